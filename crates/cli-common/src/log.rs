//! Where warnings and errors go: standard error, until a program in the background says otherwise.

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::sync::OnceLock;

const SYSTEM_LOG: &str = "/dev/log";

/// The program's name in the system log, once messages go there.
static SYSTEM_LOG_NAME: OnceLock<&str> = OnceLock::new();

pub(crate) fn use_system_log(program: &'static str) {
    let _ = SYSTEM_LOG_NAME.set(program);
}

pub(crate) fn is_system_log() -> bool {
    SYSTEM_LOG_NAME.get().is_some()
}

/// Takes one whole message with each write.
pub(crate) struct Log;

impl Write for Log {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        match SYSTEM_LOG_NAME.get() {
            None => io::stderr().write_all(message)?,
            Some(program) => {
                let socket = UnixDatagram::unbound()?;
                // The logger may be waiting for a file that this process serves.
                socket.set_nonblocking(true)?;
                let text = String::from_utf8_lossy(message);
                socket.send_to(record(program, &text).as_bytes(), SYSTEM_LOG)?;
            }
        }
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// In the format of RFC 3164, under the facility "user".
fn record(program: &str, text: &str) -> String {
    let severity = match text.split(':').next() {
        Some("debug") => 7,
        Some("info") => 6,
        Some("warning") => 4,
        _ => 3,
    };
    format!("<{}>{program}[{}]: {}", 8 + severity, std::process::id(), text.trim_end())
}
