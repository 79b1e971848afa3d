//! ChaCha of RFC 8439 with any number of rounds. Each lane computes one block.

// A closure would not get the CPU's features, so loops stand where iterators might.

use crate::lanes::{MAX_LANES, Words};
use crate::{ChaChaKey, Nonce};

const BLOCK_BYTES: usize = 64;
const PAIR_BYTES: usize = 2 * MAX_LANES * BLOCK_BYTES;
const COUNTER: usize = 12;
const LANE_NUMBERS: [u32; MAX_LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];

/// Which ChaCha.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounds {
    /// ChaCha8.
    Eight = 8,
    /// ChaCha12.
    Twelve = 12,
    /// ChaCha20.
    Twenty = 20,
}

#[inline(always)]
fn first_state<W: Words>(key: &ChaChaKey, nonce: &Nonce) -> [W; 16] {
    let mut bytes = [0; BLOCK_BYTES];
    bytes[..16].copy_from_slice(b"expand 32-byte k");
    bytes[16..48].copy_from_slice(key);
    bytes[52..].copy_from_slice(nonce);
    let mut state = [W::splat(0); 16];
    for (word, bytes) in state.iter_mut().zip(bytes.as_chunks().0) {
        *word = W::splat(u32::from_le_bytes(*bytes));
    }
    state
}

#[inline(always)]
fn quarter_round<W: Words>(states: &mut [[W; 16]], a: usize, b: usize, c: usize, d: usize) {
    for x in states {
        x[a] = x[a].add(x[b]);
        x[d] = x[d].xor_rotate::<16, 16>(x[a]);
        x[c] = x[c].add(x[d]);
        x[b] = x[b].xor_rotate::<12, 20>(x[c]);
        x[a] = x[a].add(x[b]);
        x[d] = x[d].xor_rotate::<8, 24>(x[a]);
        x[c] = x[c].add(x[d]);
        x[b] = x[b].xor_rotate::<7, 25>(x[c]);
    }
}

/// Adds the keystream to `GROUPS` times `LANES` blocks, and moves the counter past them.
#[inline(always)]
fn xor_blocks<W: Words, const GROUPS: usize>(
    rounds: Rounds,
    state: &mut [W; 16],
    blocks: &mut [u8],
) {
    let (mut x, step) = ([*state; GROUPS], W::splat(W::LANES as u32));
    for group in 1..GROUPS {
        x[group][COUNTER] = x[group - 1][COUNTER].add(step);
    }
    for _ in 0..rounds as usize / 2 {
        quarter_round(&mut x, 0, 4, 8, 12);
        quarter_round(&mut x, 1, 5, 9, 13);
        quarter_round(&mut x, 2, 6, 10, 14);
        quarter_round(&mut x, 3, 7, 11, 15);
        quarter_round(&mut x, 0, 5, 10, 15);
        quarter_round(&mut x, 1, 6, 11, 12);
        quarter_round(&mut x, 2, 7, 8, 13);
        quarter_round(&mut x, 3, 4, 9, 14);
    }
    for (x, blocks) in x.iter_mut().zip(blocks.chunks_exact_mut(BLOCK_BYTES * W::LANES)) {
        for (word, first) in x.iter_mut().zip(&*state) {
            *word = word.add(*first);
        }
        W::xor_blocks(x, blocks);
        state[COUNTER] = state[COUNTER].add(step);
    }
}

#[inline(always)]
pub(crate) fn xor<W: Words>(rounds: Rounds, key: &ChaChaKey, nonce: &Nonce, data: &mut [u8]) {
    let mut state = first_state::<W>(key, nonce);
    state[COUNTER] = W::load(&LANE_NUMBERS).add(W::splat(1));
    // Four quarter rounds at a time leave a wide CPU idle, if it has the registers for eight.
    let paired = if W::LANES == MAX_LANES { data.len() / PAIR_BYTES * PAIR_BYTES } else { 0 };
    let (pairs, data) = data.split_at_mut(paired);
    for pair in pairs.chunks_exact_mut(PAIR_BYTES) {
        xor_blocks::<W, 2>(rounds, &mut state, pair);
    }
    let mut groups = data.chunks_exact_mut(BLOCK_BYTES * W::LANES);
    for group in &mut groups {
        xor_blocks::<W, 1>(rounds, &mut state, group);
    }
    let rest = groups.into_remainder();
    if !rest.is_empty() {
        let mut padded = [0; BLOCK_BYTES * MAX_LANES];
        padded[..rest.len()].copy_from_slice(rest);
        xor_blocks::<W, 1>(rounds, &mut state, &mut padded[..BLOCK_BYTES * W::LANES]);
        rest.copy_from_slice(&padded[..rest.len()]);
    }
}

#[inline(always)]
pub(crate) fn one_time_keys<W: Words>(
    rounds: Rounds,
    key: &ChaChaKey,
    nonces: &[Nonce],
    keys: &mut [ChaChaKey],
) {
    // One block is quicker in the integer registers.
    if nonces.len() == 1 {
        keys_in_lanes::<u32>(rounds, key, nonces, keys);
    } else {
        keys_in_lanes::<W>(rounds, key, nonces, keys);
    }
}

#[inline(always)]
fn keys_in_lanes<W: Words>(
    rounds: Rounds,
    key: &ChaChaKey,
    nonces: &[Nonce],
    keys: &mut [ChaChaKey],
) {
    let mut state = first_state::<W>(key, &[0; 12]);
    for (nonces, keys) in nonces.chunks(W::LANES).zip(keys.chunks_mut(W::LANES)) {
        for word in 0..3 {
            let mut lanes = [0; MAX_LANES];
            for (lane, nonce) in lanes.iter_mut().zip(nonces) {
                *lane = u32::from_le_bytes(nonce.as_chunks().0[word]);
            }
            state[COUNTER + 1 + word] = W::load(&lanes);
        }
        let mut blocks = [[0; BLOCK_BYTES]; MAX_LANES];
        xor_blocks::<W, 1>(rounds, &mut { state }, blocks[..W::LANES].as_flattened_mut());
        for (key, block) in keys.iter_mut().zip(&blocks) {
            key.copy_from_slice(&block[..32]);
        }
    }
}
