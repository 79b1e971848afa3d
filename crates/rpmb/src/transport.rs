//! The way to a chip. It is not trusted: it may drop, delay, replay or alter any frame.

use std::io;

use crate::frame::Frame;

/// Carries frames to a chip and back. Nothing may come between the steps of one call.
pub trait Transport {
    /// Sends `request` and receives the reply.
    ///
    /// # Errors
    /// If there is no reply.
    fn query(&mut self, request: &Frame) -> io::Result<Frame>;

    /// Sends `request` as a reliable write, asks for its result and receives that. With `pause`,
    /// the chip is first given time to finish, which a few boards need.
    ///
    /// # Errors
    /// If there is no reply. The write may have happened, or may yet happen.
    fn write(&mut self, request: &Frame, pause: bool) -> io::Result<Frame>;

    /// Asks other writers to wait until [`end_turn`](Self::end_turn). That only saves retries, so
    /// it need not succeed, and must not wait long.
    fn begin_turn(&mut self) {}

    /// Lets other writers go on.
    fn end_turn(&mut self) {}
}
