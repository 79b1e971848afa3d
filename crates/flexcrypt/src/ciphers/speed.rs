//! Timing ciphers on this machine.

use std::time::{Duration, Instant};

use super::{CipherInfo, all, by_name};
use crate::{Crypt, Message, Result, invalid};

const FLAKE_BYTES: usize = 4096;
/// A request of 64 KiB: short enough that most run without the scheduler cutting in.
const BATCH_FLAKES: usize = 16;
const BATCH_BYTES: usize = BATCH_FLAKES * FLAKE_BYTES;
const MIN_BATCHES: u64 = 3;
const MAX_TIMINGS: usize = 1 << 16;
const PICKING_TIME: Duration = Duration::from_millis(30);

/// How fast one core runs a cipher on 4 KiB flakes, authentication included.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Speed {
    /// Sealing, which writes do.
    pub seal_bytes_per_second: f64,
    /// Opening, which reads do.
    pub open_bytes_per_second: f64,
    /// How much was sealed, and opened again, to find out.
    pub measured_bytes: u64,
}

/// Seals and opens batches of 16 flakes for about `time`, and takes the median of each. Fails if the
/// cipher does not decrypt what it encrypted.
pub fn measure(cipher: &dyn Crypt, time: Duration) -> Result<Speed> {
    const FILL: u8 = 0xa5;
    let key = [1; _];
    let mut data = vec![FILL; BATCH_BYTES];
    let mut extras = vec![vec![0; cipher.extra_bytes()]; BATCH_FLAKES];
    let mut batch: Vec<_> = (data.chunks_mut(FLAKE_BYTES).zip(&mut extras))
        .map(|(flake, extra)| Message::new([0; _], flake, extra))
        .collect();
    let (mut seals, mut opens, mut batches) = (Vec::new(), Vec::new(), 0);
    let mut keycounts = 0u64..;
    let mut all_opened = true;
    let start = Instant::now();
    while all_opened && (batches < MIN_BATCHES || start.elapsed() < time) {
        for (message, keycount) in batch.iter_mut().zip(&mut keycounts) {
            message.nonce[..8].copy_from_slice(&keycount.to_le_bytes());
        }
        let before = Instant::now();
        cipher.seal(&key, &mut batch);
        let between = Instant::now();
        all_opened = cipher.open(&key, &mut batch).is_ok();
        if seals.len() < MAX_TIMINGS {
            opens.push(between.elapsed());
            seals.push(between - before);
        }
        batches += 1;
    }
    if !all_opened || data.iter().any(|&byte| byte != FILL) {
        let problem =
            format!("{:?} does not decrypt what it encrypted; do not use it", cipher.name());
        return Err(invalid(problem));
    }
    Ok(Speed {
        seal_bytes_per_second: median_rate(seals),
        open_bytes_per_second: median_rate(opens),
        measured_bytes: batches * BATCH_BYTES as u64,
    })
}

/// Of the built-in ciphers that `accept` allows, the one that takes the least time to seal a flake
/// and open it again; none if it allows none. Measuring takes about 30 ms for each.
///
/// ```
/// let cipher = flexcrypt::ciphers::fastest(|info| info.rounds >= 1.0 && info.key_bits >= 256)?;
/// println!("{}", cipher.unwrap().name);
/// # Ok::<(), flexcrypt::Error>(())
/// ```
pub fn fastest(accept: impl Fn(&CipherInfo) -> bool) -> Result<Option<&'static CipherInfo>> {
    let (mut best, mut least_seconds) = (None, f64::INFINITY);
    for info in all().filter(|info| accept(info)) {
        let speed = measure(&*by_name(info.name).expect("it is built in"), PICKING_TIME)?;
        let seconds = speed.seal_bytes_per_second.recip() + speed.open_bytes_per_second.recip();
        if seconds < least_seconds {
            (best, least_seconds) = (Some(info), seconds);
        }
    }
    Ok(best)
}

fn median_rate(mut timings: Vec<Duration>) -> f64 {
    let middle = timings.len() / 2;
    let median = *timings.select_nth_unstable(middle).1;
    // A coarse clock can show no time at all.
    BATCH_BYTES as f64 / median.max(Duration::from_nanos(1)).as_secs_f64()
}
