//! ChaCha's rounds, and the chain of hashes that marks where a block stopped.

/// ChaCha's sixteen words.
pub(super) type StateWords = [u32; 16];

/// The round counts at which a walk may stop.
#[derive(Clone, Copy)]
pub(super) struct RoundRange {
    /// How many rounds the state has had before the walk.
    pub done: u8,
    pub min: u8,
    pub max: u8,
    /// It divides `min` and `max`.
    pub interval: u8,
}

impl RoundRange {
    /// Applies rounds to `state` until `is_end` accepts a round count and its hash, and returns
    /// those. No two hashes of a walk are equal, so a hash names one round count.
    #[inline(always)]
    fn walk(self, state: &mut StateWords, is_end: impl Fn(u8, u8) -> bool) -> Option<(u8, u8)> {
        let mut is_taken = [false; 256];
        let (mut hash, mut next_stop) = (0u8, self.min);
        for done in self.done..self.max {
            let count = done + 1;
            round(state, count);
            if count != next_stop {
                continue;
            }
            hash =
                fold(count.into(), hash.into(), &[[state[3], state[6], state[9], state[12]]]) as u8;
            // There are fewer than 256 stops, so a free hash exists.
            while std::mem::replace(&mut is_taken[usize::from(hash)], true) {
                hash = hash.wrapping_add(1);
            }
            if is_end(count, hash) {
                return Some((count, hash));
            }
            next_stop = next_stop.wrapping_add(self.interval);
        }
        None
    }

    /// Walks to round `count`, which is one of the stops, and returns its hash.
    pub fn produce(self, state: &mut StateWords, count: u8) -> u8 {
        self.walk(state, |reached, _| reached == count).expect("the count is a stop").1
    }

    /// Walks to the round that has `hash`, if any has, and returns its count.
    pub fn search(self, state: &mut StateWords, hash: u8) -> Option<u8> {
        self.walk(state, |_, reached| reached == hash).map(|(count, _)| count)
    }
}

/// Applies one round. They are numbered from 1: odd ones mix columns, even ones diagonals.
#[inline(always)]
pub(super) fn round(state: &mut StateWords, number: u8) {
    if number % 2 == 1 { quarter_rounds::<0>(state) } else { quarter_rounds::<1>(state) }
}

#[inline(always)]
fn quarter_rounds<const SLANT: usize>(state: &mut StateWords) {
    for column in 0..4 {
        let at = |row: usize| 4 * row + (column + SLANT * row) % 4;
        let (a, b, c, d) = (state[at(0)], state[at(1)], state[at(2)], state[at(3)]);
        let (a, d) = mix(a, d, b, 16);
        let (c, b) = mix(c, b, d, 12);
        let (a, d) = mix(a, d, b, 8);
        let (c, b) = mix(c, b, d, 7);
        (state[at(0)], state[at(1)], state[at(2)], state[at(3)]) = (a, b, c, d);
    }
}

/// Absorbs words into two registers, and returns the first.
#[inline(always)]
pub(super) fn fold(mut u: u32, mut v: u32, inputs: &[[u32; 4]]) -> u32 {
    for input in inputs {
        (u, v) = mix(u, v, input[0], 16);
        (v, u) = mix(v, u, input[1], 12);
        (u, v) = mix(u, v, input[2], 8);
        (v, u) = mix(v, u, input[3], 7);
    }
    u
}

#[inline(always)]
fn mix(sum: u32, rotated: u32, input: u32, bits: u32) -> (u32, u32) {
    let sum = sum.wrapping_add(input);
    (sum, (rotated ^ sum).rotate_left(bits))
}
