//! Waiting for other processes. Each wait fails its test if it lasts longer than [`PATIENCE`].

use std::os::fd::OwnedFd;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

pub const PATIENCE: Duration = Duration::from_secs(60);

/// Returns once every thread of the process has ended, and its files are closed.
#[track_caller]
pub fn wait_for_exit(pid: Pid) {
    match pidfd_open(pid, PidfdFlags::empty()) {
        Err(Errno::SRCH) => {}
        process => wait_until_readable(&process.unwrap(), Instant::now() + PATIENCE),
    }
}

/// Tries `condition` now, and again whenever a file in `folder` appears or changes.
#[track_caller]
pub fn watch_until(folder: &Path, mut condition: impl FnMut() -> bool) {
    let (events, deadline) =
        (inotify::init(CreateFlags::CLOEXEC).unwrap(), Instant::now() + PATIENCE);
    let changes = WatchFlags::CREATE | WatchFlags::MODIFY | WatchFlags::MOVED_TO;
    inotify::add_watch(&events, folder, changes).unwrap();
    while !condition() {
        wait_until_readable(&events, deadline);
        rustix::io::read(&events, &mut [0; 4096]).unwrap();
    }
}

/// Polls. This is only for what a server does not announce, and tells only when a command asks.
#[track_caller]
pub fn ask_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "it never happened");
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
fn wait_until_readable(source: &OwnedFd, deadline: Instant) {
    let ready = retry_on_intr(|| {
        let Some(left) = deadline.checked_duration_since(Instant::now()) else { return Ok(0) };
        poll(&mut [PollFd::new(source, PollFlags::IN)], Some(&left.try_into().unwrap()))
    });
    assert_eq!(ready, Ok(1), "it never happened");
}
