//! Counter intervals: all the records of a nugget, in the room of its parent's entry.
//!
//! A flake with no tag in its record needs only its keycount, and flakes written in sequence have
//! consecutive ones. If three such runs cover a nugget, it has no leaf to read or write.

use super::{Record, Seal};
use crate::NONCE_BYTES;
use crate::units::FlakeSet;

const RUNS: usize = 3;

/// Flake `i` of a run has the keycount `base + i`, modulo 2^96.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Intervals {
    pub bases: [[u8; NONCE_BYTES]; RUNS],
    /// Where the second and the third run start. 128 or more means that there is none.
    pub starts: [u8; RUNS - 1],
    pub chosen: bool,
}

fn shifted(keycount: &[u8; NONCE_BYTES], by: i128) -> [u8; NONCE_BYTES] {
    let mut bytes = [0; 16];
    bytes[..NONCE_BYTES].copy_from_slice(keycount);
    let sum = u128::from_le_bytes(bytes).wrapping_add_signed(by).to_le_bytes();
    *sum.first_chunk().expect("16 bytes hold 12")
}

impl Intervals {
    /// The intervals of the `written` flakes, and one of their seals, if those differ only in
    /// their keycounts and fit.
    pub fn of(written: FlakeSet, record: impl Fn(usize) -> Record) -> Option<(Self, Seal)> {
        let mut intervals = Self { starts: [u8::MAX; RUNS - 1], ..Self::default() };
        let (mut model, mut run) = (None::<Seal>, 0);
        for index in written.iter() {
            let Record::Written(seal @ Seal { tag: None, .. }) = record(index) else { return None };
            let base = shifted(&seal.keycount, -(index as i128));
            let first = model.get_or_insert_with(|| {
                (intervals.bases[0], intervals.chosen) = (base, seal.chosen);
                seal.clone()
            });
            if !seal.extra.is_empty() || *first != (Seal { keycount: first.keycount, ..seal }) {
                return None;
            }
            if base != intervals.bases[run] {
                *intervals.starts.get_mut(run)? = index as u8;
                run += 1;
                intervals.bases[run] = base;
            }
        }
        Some((intervals, model?))
    }

    pub fn keycount(&self, index: usize) -> [u8; NONCE_BYTES] {
        let run = self.starts.iter().take_while(|&&start| usize::from(start) <= index).count();
        shifted(&self.bases[run], index as i128)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::CryptId;

    fn record(keycount: [u8; NONCE_BYTES]) -> Record {
        let (crypt, extra) = (CryptId(1), Box::default());
        Record::Written(Seal {
            crypt,
            key_generation: 0,
            chosen: false,
            keycount,
            tag: None,
            extra,
        })
    }

    #[test]
    fn three_runs_fit_across_holes_and_the_wrap_and_four_do_not() {
        let written = FlakeSet::of(5..60) | FlakeSet::of(70..128);
        let keycount = |index: usize, run_flakes: usize| {
            shifted(&[0xff; 12], (index / run_flakes * 1000 + index) as i128 - 9)
        };
        let (intervals, _) = Intervals::of(written, |index| record(keycount(index, 50))).unwrap();
        assert!(written.iter().all(|index| intervals.keycount(index) == keycount(index, 50)));
        assert_eq!(Intervals::of(written, |index| record(keycount(index, 40))), None);
    }
}
