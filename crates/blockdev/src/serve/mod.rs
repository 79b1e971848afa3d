//! The life of a program that serves one volume, from [`launch`] to [`ServedVolume::close`].
//!
//! The order of things matters. Mistakes in the arguments show before the prompt, the fork comes
//! before any thread, and a taken address fails before a volume is made. Memory is locked
//! before it holds a secret. The socket and the pid file go only after the volume is closed, so
//! scripts can wait for that.

mod command;
mod control;
mod launch;
mod pid_file;
mod served;
mod signals;
mod socket_file;
mod systemd;

pub use command::run_command;
pub use control::FrontEnd;
pub use launch::{LaunchOptions, Launched, launch};
pub use served::ServedVolume;
pub use signals::Signals;
pub use socket_file::{SocketFile, socket_path};
pub use systemd::take_passed_socket;
