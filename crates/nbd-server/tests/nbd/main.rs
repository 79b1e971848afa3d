//! The server's tests: the protocol against a disk in memory, then the real program against real
//! clients.

mod client;
mod command_line;
mod end_to_end;
mod exports;
mod ext4;
mod failing_store;
mod manual;
mod memory_disk;
mod overlap;
mod policy;
mod program;
mod protocol;
mod rude_clients;
mod service;
mod switching;
mod tls;

use std::time::{Duration, Instant};

const MIB: usize = 1 << 20;
/// How long anything may take before a test calls it a hang.
const PATIENCE: Duration = Duration::from_secs(120);

/// For what happens in another process, and offers no event.
#[track_caller]
fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A xorshift generator, so that every run sees the same data.
struct Random(u64);

impl Random {
    fn new(seed: u64) -> Self {
        Self(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1)
    }

    fn next(&mut self) -> u64 {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        self.0
    }

    fn below(&mut self, limit: usize) -> usize {
        (self.next() % limit as u64) as usize
    }
}

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut random = Random::new(seed);
    let mut bytes = vec![0; length];
    for word in bytes.chunks_mut(8) {
        word.copy_from_slice(&random.next().to_le_bytes()[..word.len()]);
    }
    bytes
}
