//! Results and progress. A reader that goes away early, such as `head`, is not an error here.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;

use flexcrypt::{Error, Result};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Prints a result and a line feed.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match writeln!(stdout, "{text}").and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(|error| Error::io("write to standard output", error)),
    }
}

pub fn print_json(value: &serde_json::Value) -> Result<()> {
    print(&format!("{value:#}"))
}

/// In UTC, as RFC 3339 has it.
pub fn time(unix_seconds: u64) -> String {
    let time = jiff::Timestamp::from_second(unix_seconds.try_into().unwrap_or(i64::MAX));
    time.map_or_else(|_| "unknown".to_owned(), |time| time.to_string())
}

/// A bar on standard error if that is a terminal. It vanishes when dropped.
pub fn progress(verb: &'static str, total_bytes: Option<u64>) -> ProgressBar {
    let (bar, template) = match total_bytes {
        Some(total) => (
            ProgressBar::new(total),
            "{msg} {wide_bar} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left",
        ),
        None => (ProgressBar::no_length(), "{msg} {bytes}, {bytes_per_sec}"),
    };
    styled(bar, verb, template)
}

/// Like [`progress`], for work that is counted in steps.
pub fn steps(verb: &'static str, total: u64) -> ProgressBar {
    styled(ProgressBar::new(total), verb, "{msg} {wide_bar} {pos}/{len}")
}

fn styled(bar: ProgressBar, verb: &'static str, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are well formed");
    bar.with_style(style).with_message(verb).with_finish(ProgressFinish::AndClear)
}

/// A standard stream without the standard library's buffering.
pub fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    Ok(stream.as_fd().try_clone_to_owned()?.into())
}
