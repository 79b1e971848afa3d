//! What a seed fixes for a whole run: the geometry, and the parts of the volume in use.

use std::ops::Range;

use flexcrypt_core::{Format, Integrity, JournalSize};

use crate::rig::{BLOCK_BYTES, Data, EXTRA_CRYPT, Rng, SCHEMES};

#[derive(Debug)]
pub struct Scenario {
    pub format: Format,
    pub cache_bytes: u64,
    pub data: Data,
    /// If the run uses counters: one call to them in this many goes wrong, or none with zero.
    pub mishap_odds: Option<u64>,
    /// Whether the run switches ciphers, pins and mirrors.
    pub switches: bool,
    /// Whether a mirror may go to a store of its own.
    pub second_store: bool,
    /// Whether the run changes keys and sizes.
    pub lives: bool,
    /// Whether the run takes snapshots.
    pub snapshots: bool,
    /// Sorted, disjoint and aligned to flakes. Nothing else is ever written, so that a huge volume
    /// is as quick to verify as a small one.
    pub windows: Vec<Range<u64>>,
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        let mut format = Format::new(0, rng.pick(&["aes256-gcm", "aes256-gcm", "chacha20"]));
        let mut data = Data::Random;
        if rng.one_in(3) {
            let (integrity, crypt) = rng.pick(&SCHEMES);
            (format.integrity, format.crypt, data) =
                (integrity, crypt.into(), rng.pick(&Data::ALL));
        } else if rng.one_in(4) {
            format.crypt = EXTRA_CRYPT.into();
        }
        if format.crypt == EXTRA_CRYPT {
            format.extra_room_bytes = rng.pick(&[32, 96, 256]);
        }
        if !rng.one_in(16) {
            format.nugget_bytes = rng.pick(&[16, 16, 16, 32, 64]) << 10;
            format.journal = Some(JournalSize {
                data_blocks: rng.pick(&[8, 9, 16, 40]),
                log_blocks: rng.pick(&[64, 64, 100]),
                spare_slots: rng.pick(&[1, 2, 3, 8]),
            });
        }
        let nugget = u64::from(format.nugget_bytes) / BLOCK_BYTES;
        // In flakes: the volume, how many windows it has, and the most in one window.
        let (size, count, width) = match rng.below(8) {
            _ if format.journal.is_none() => (rng.within(300..400), 1, u64::MAX),
            0 => (rng.within(1..3 * nugget), 1, u64::MAX),
            1 | 2 => (nugget * rng.within(65..300), 6, 3 * nugget),
            3 => (nugget * rng.within(4097..20_000) + 1, 12, 2 * nugget),
            4 => (nugget * rng.within(262_145..300_000), 40, 3),
            _ => (rng.within(3 * nugget..10 * nugget), 1, u64::MAX),
        };
        format.size_bytes = size * BLOCK_BYTES;
        let share = size / count;
        let width = width.min(share);
        let windows = (0..count).map(|index| {
            let start = match index {
                _ if index == count - 1 => size - width,
                _ => index * share + rng.below(share - width + 1),
            };
            start * BLOCK_BYTES..(start + width) * BLOCK_BYTES
        });
        let windows = windows.collect();
        let cache_bytes = rng.pick(&[0, 32 << 10, 256 << 10, 4 << 20]);
        let mishap_odds = rng.one_in(2).then(|| rng.pick(&[0, 3, 3, 10]));
        let (switches, lives) = (rng.one_in(2), rng.one_in(3));
        let second_store = switches && rng.one_in(2);
        let fits = format.journal.is_none_or(|journal| u64::from(journal.data_blocks) >= nugget);
        let snapshots =
            fits && (rng.one_in(2) || super::setting("FLEXCRYPT_SIM_SNAPSHOTS") == Some(1));
        Self {
            format,
            cache_bytes,
            data,
            mishap_odds,
            switches,
            second_store,
            lives,
            snapshots,
            windows,
        }
    }

    /// The longest write that is all or nothing.
    pub fn atomic_bytes(&self) -> u64 {
        let flakes = self.format.journal.map_or(256, |journal| journal.data_blocks - 1);
        u64::from(flakes.min(256)) * BLOCK_BYTES
    }

    /// A range within one window, shaped to reach each of the write routes. `cursor` is where the
    /// last write ended.
    pub fn range(&self, rng: &mut Rng, cursor: u64, size_bytes: u64) -> Range<u64> {
        let nugget = u64::from(self.format.nugget_bytes);
        let (window, start) = match self.windows.iter().find(|window| window.contains(&cursor)) {
            Some(window) if rng.one_in(3) => (window.clone(), cursor),
            _ => {
                let window = rng.pick(&self.windows);
                let unit = rng.pick(&[1, 512, BLOCK_BYTES, BLOCK_BYTES, BLOCK_BYTES, nugget]);
                let start = (rng.within(window.clone()) / unit * unit).max(window.start);
                (window, start)
            }
        };
        let length = match rng.below(12) {
            0 => rng.within(1..600),
            1 => rng.within(1..3 * BLOCK_BYTES),
            2 => nugget,
            3 => nugget / 2,
            4 => self.atomic_bytes(),
            5 => rng.within(1..3 * nugget),
            6 | 7 => rng.within(1..5) * BLOCK_BYTES,
            _ => BLOCK_BYTES,
        };
        start.min(size_bytes)..(start + length).min(window.end).min(size_bytes)
    }

    /// A crypt that fits the volume.
    pub fn crypt(&self, rng: &mut Rng) -> &'static str {
        let third =
            if self.format.integrity == Integrity::Entropy { "adiantum" } else { "chacha8" };
        let crypts = ["aes256-gcm", "chacha20", third, EXTRA_CRYPT];
        rng.pick(&crypts[..if self.format.extra_room_bytes > 0 { 4 } else { 3 }])
    }
}
