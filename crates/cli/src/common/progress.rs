//! Showing how far a request is, and ending it cleanly on Ctrl-C.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_cli_common::format_size;
use flexcrypt_control::{Observer, Progress, Task};
use indicatif::ProgressBar;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use super::output;

const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// A bar on a terminal. It vanishes when dropped.
#[derive(Default)]
pub struct Meter {
    bar: Option<ProgressBar>,
    task: Option<Task>,
    /// When the next line is due, if lines stand in for a bar that cannot be shown.
    next_line: Option<Instant>,
    interrupt: Interrupt,
}

impl Meter {
    /// Also writes a line now and then where there is no terminal, and cancels on `interrupt`.
    pub fn for_waiting(interrupt: Interrupt) -> Self {
        Self { bar: None, task: None, next_line: Some(Instant::now()), interrupt }
    }
}

impl Observer for Meter {
    fn progress(&mut self, progress: Progress) -> Result<()> {
        let Progress { task, done_bytes, total_bytes, .. } = progress;
        if self.task.replace(task) != Some(task) && task == Task::BackupPaused {
            self.bar = None;
            tracing::warn!("the backup pauses until no data is under a cipher that scores too low");
        }
        let bar = self.bar.get_or_insert_with(|| {
            // Work that resumes did not get this far in no time.
            let bar = output::progress(verb(task), Some(total_bytes)).with_position(done_bytes);
            bar.reset_eta();
            bar
        });
        bar.set_message(verb(task));
        bar.set_length(total_bytes);
        bar.set_position(done_bytes);
        if bar.is_hidden() && self.next_line.is_some_and(|due| Instant::now() >= due) {
            self.next_line = Some(Instant::now() + LINE_INTERVAL);
            let _ = writeln!(io::stderr(), "{}: {}", verb(task), share(done_bytes, total_bytes));
        }
        match self.interrupt.signal() {
            None => Ok(()),
            Some(_) => Err(Error::new(ErrorKind::Io, "interrupted")),
        }
    }
}

pub fn verb(task: Task) -> &'static str {
    match task {
        Task::Check => "Checking",
        Task::Converge => "Converting",
        Task::Pin => "Converting pinned data",
        Task::Backup => "Backing up",
        Task::BackupPaused => "Paused",
        Task::Fill => "Filling the mirror",
        Task::Rekey => "Rekeying",
        _ => "Working",
    }
}

pub fn share(done_bytes: u64, total_bytes: u64) -> String {
    let percent = u128::from(done_bytes) * 100 / u128::from(total_bytes.max(1));
    format!("{percent}% of {}", format_size(total_bytes))
}

/// The signal that asked this process to stop, if one has.
#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicUsize>);

impl Interrupt {
    /// From now on a first SIGINT or SIGTERM is only noted. A second one kills.
    pub fn catch(&self) -> Result<()> {
        let again = Arc::new(AtomicBool::new(false));
        let catch = |signal| {
            flag::register_conditional_default(signal, again.clone())?;
            flag::register(signal, again.clone())?;
            flag::register_usize(signal, self.0.clone(), signal as usize).map(drop)
        };
        [SIGINT, SIGTERM].into_iter().try_for_each(catch).map_err(|e| Error::io("catch signals", e))
    }

    /// Dies of the noted signal, if any, so that a script around this command stops too.
    pub fn obey(&self, last_words: &str) {
        if let Some(signal) = self.signal() {
            let _ = writeln!(io::stderr(), "flexcrypt: {last_words}");
            let _ = low_level::emulate_default_handler(signal);
        }
    }

    fn signal(&self) -> Option<i32> {
        Some(self.0.load(Relaxed) as i32).filter(|&signal| signal != 0)
    }
}
