//! The signals that ask a serving program to close its volume and exit.

use rustix::process::Signal;

const STOPPING: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::HUP];

/// Those to catch. SIGHUP is left out if it is ignored, so that `nohup` keeps working.
pub fn stop_signals() -> impl Iterator<Item = Signal> {
    STOPPING.into_iter().filter(|&signal| signal != Signal::HUP || !is_ignored(signal))
}

/// Makes them do nothing.
#[allow(unsafe_code, reason = "rustix has no sigaction")]
pub fn ignore_stop_signals() {
    for signal in STOPPING {
        // SAFETY: ignoring a signal installs no code.
        unsafe { libc::signal(signal.as_raw(), libc::SIG_IGN) };
    }
}

#[allow(unsafe_code, reason = "rustix has no sigaction")]
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid `sigaction`. With no new action, the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
