//! The set-up of one message, and the keystream of its blocks.

use zeroize::{Zeroize, Zeroizing};

use super::draws::Draws;
use super::walk::{RoundRange, StateWords, fold, round};
use super::{BLOCK_BYTES, Parameters};
use crate::words::xor_into;

/// The walks that make init hashes, under any parameters.
const PROBE: RoundRange = RoundRange { done: 4, min: 8, max: 32, interval: 1 };
const MAX_INIT_HASHES: usize = 56;
/// A wrong pepper fits an init hash with chance 25/256. With this many hashes that is 2⁻⁹⁴, so the
/// sender need not try all the smaller peppers, which would be most of its work.
const UNAMBIGUOUS_INIT_HASHES: usize = 28;
const PEPPER_WORD: usize = 0;
const COUNTER_WORD: usize = 12;

/// The secret round counts behind the init hashes, then zeros.
type InitRounds = Zeroizing<[u8; MAX_INIT_HASHES]>;

/// The state that key, nonce and parameters give, before any random choice.
pub(super) struct KeyedState {
    parameters: Parameters,
    state: Zeroizing<StateWords>,
}

impl KeyedState {
    /// The key has 32 or 16 bytes.
    pub fn new(parameters: Parameters, key: &[u8], nonce: &[u8; 12]) -> Self {
        let label = if key.len() == 16 { b"expand 16-byte k" } else { b"expand 32-byte k" };
        let parts = [label, &key[..16], &key[key.len() - 16..], &[0; 4], nonce];
        let mut state = Zeroizing::new([0; 16]);
        for (word, bytes) in state.iter_mut().zip(parts.iter().flat_map(|part| part.as_chunks().0))
        {
            *word = u32::from_le_bytes(*bytes);
        }
        state[0] ^= parameters.word();
        (1..=PROBE.done).for_each(|number| round(&mut state, number));
        Self { parameters, state }
    }

    /// The sender's set-up, which fills in `init_hashes`.
    pub fn send(&self, draws: &mut impl Draws, init_hashes: &mut [u8]) -> Context {
        let pepper = draws.pepper(self.parameters.pepper_bits);
        let mut counts = InitRounds::new([0; _]);
        let mut probe = Zeroizing::new([0; 16]);
        for (index, hash) in init_hashes.iter_mut().enumerate() {
            counts[index] = draws.count(PROBE);
            *probe = self.probe(pepper, index);
            *hash = PROBE.produce(&mut probe, counts[index]);
        }
        // The receiver takes the first pepper that fits, so the sender must too.
        let rivals = if init_hashes.len() < UNAMBIGUOUS_INIT_HASHES { 0..pepper } else { 0..0 };
        self.first_fit(rivals, init_hashes).unwrap_or_else(|| self.context(pepper, &counts))
    }

    /// The receiver's set-up, if any pepper fits.
    pub fn receive(&self, init_hashes: &[u8]) -> Option<Context> {
        self.first_fit(0..=u32::MAX >> (32 - self.parameters.pepper_bits), init_hashes)
    }

    fn first_fit(&self, mut peppers: impl Iterator<Item = u32>, hashes: &[u8]) -> Option<Context> {
        let mut counts = InitRounds::new([0; _]);
        let mut probe = Zeroizing::new([0; 16]);
        let pepper = peppers.find(|&pepper| {
            hashes.iter().enumerate().all(|(index, &hash)| {
                *probe = self.probe(pepper, index);
                PROBE.search(&mut probe, hash).map(|count| counts[index] = count).is_some()
            })
        })?;
        Some(self.context(pepper, &counts))
    }

    fn probe(&self, pepper: u32, index: usize) -> StateWords {
        let mut state = *self.state;
        state[PEPPER_WORD] = state[PEPPER_WORD].wrapping_add(pepper);
        state[COUNTER_WORD] = state[COUNTER_WORD].wrapping_add(index as u32);
        state
    }

    fn context(&self, pepper: u32, counts: &InitRounds) -> Context {
        let rounds = self.parameters.rounds;
        let mut context =
            Context { rounds, input: self.probe(pepper, 0), counter_mask: 0, working: [0; _] };
        for (index, group) in counts.as_chunks::<7>().0.iter().enumerate() {
            let [a, b, c, d, e, f, g] = group.map(u32::from);
            let mask = fold(0, 0, &[[a, b, c, d], [e, f, g, a]]);
            match index {
                0 => context.counter_mask = mask,
                _ => context.input[index] ^= mask,
            }
        }
        (1..=rounds.done).for_each(|number| round(&mut context.input, number));
        context
    }
}

/// The keystream of one message, from some block on.
pub(super) struct Context {
    rounds: RoundRange,
    /// That of the next block.
    input: StateWords,
    counter_mask: u32,
    working: StateWords,
}

impl Context {
    /// Encrypts `data`, and fills in one of `hashes` for each block.
    pub fn encrypt(mut self, draws: &mut impl Draws, data: &mut [u8], hashes: &mut [u8]) {
        for (block, hash) in data.chunks_mut(BLOCK_BYTES).zip(hashes) {
            self.start_block();
            *hash = self.rounds.produce(&mut self.working, draws.count(self.rounds));
            self.finish_block(block);
        }
    }

    /// Decrypts `data`, up to the first block whose hash names no round.
    pub fn decrypt(mut self, data: &mut [u8], hashes: &[u8]) -> Option<()> {
        for (block, &hash) in data.chunks_mut(BLOCK_BYTES).zip(hashes) {
            self.start_block();
            self.rounds.search(&mut self.working, hash)?;
            self.finish_block(block);
        }
        Some(())
    }

    /// Moves on by some blocks.
    pub fn skip(&mut self, blocks: u32) {
        self.input[COUNTER_WORD] = self.input[COUNTER_WORD].wrapping_add(blocks);
    }

    fn start_block(&mut self) {
        self.working = self.input;
        self.working[COUNTER_WORD] ^= self.counter_mask;
    }

    fn finish_block(&mut self, block: &mut [u8]) {
        for (word, input) in self.working.iter_mut().zip(&self.input) {
            *word = word.wrapping_add(*input);
        }
        xor_into(block, &self.working);
        self.skip(1);
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.input.zeroize();
        self.counter_mask.zeroize();
        self.working.zeroize();
    }
}
