//! The client against real servers, and against scripted ones that misbehave.

mod real_servers;
mod rude_servers;
mod tls;

use std::fmt::Debug;
use std::io;

const MIB: usize = 1 << 20;

/// Bytes that differ from block to block and from seed to seed.
fn pattern(seed: usize, length: usize) -> Vec<u8> {
    (0..length).map(|at| ((at + at / 512 * 7 + seed) % 251) as u8).collect()
}

#[track_caller]
fn fails<T: Debug>(result: io::Result<T>, message: &str) -> io::Error {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(message), "expected {message:?} in: {error}");
    error
}
