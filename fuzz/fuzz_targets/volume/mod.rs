//! A small volume that a fuzzer can rewrite as if it held the key.
//!
//! Random bytes never pass authentication, and so never reach a parser. Here the crypt changes
//! nothing and accepts every tag, and the header's MAC and the log's chain are made good after each
//! edit. Whatever the result, the engine must not panic, hang or allocate without bound.

#![allow(dead_code, reason = "each target uses one part")]

pub mod backup;
mod machine;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};

use blake2::digest::consts::U32;
use blake2::digest::{FixedOutput, Update};
use blake2::{Blake2b256, Blake2bMac, Digest};
use flexcrypt_core::{
    Access, Format, JournalSize, KeySlot, Locked, Result, SecretKind, SlotKey, Volume,
};
use flexcrypt_testkit::Memory;
use machine::{OpenHost, blocks_of, store_with};

const BLOCK: usize = 4096;
const NUGGET_BYTES: u64 = 16 << 10;
/// The nuggets in use, under two different branches.
const NUGGETS: [u64; 4] = [0, 1, 2, 65];
/// Every key and salt.
const KEY: [u8; 32] = [0x42; 32];
const HEADERS: [u64; 2] = [0, 272];
const ROOTS: [u64; 2] = [1, 273];
const LOG: std::ops::Range<u64> = 288..288 + 2 * 64;
/// Where a commit has the digest of the one before.
const CHAIN: std::ops::Range<usize> = 72..104;

type Blocks = BTreeMap<u64, Arc<[u8; BLOCK]>>;

/// The metadata that a target edits.
#[derive(Clone, Copy)]
pub enum Part {
    HeaderAndRoot,
    Journal,
    Tree,
}

/// Edits `part` as `input` says, then uses the volume.
pub fn fuzz(part: Part, input: &[u8]) {
    let mut blocks = BASE.blocks.clone();
    let choices: Vec<&[u64]> = match part {
        Part::HeaderAndRoot => vec![&HEADERS, &ROOTS, &HEADERS[..1], &ROOTS[1..]],
        Part::Journal => BASE.commits.chunks(1).collect(),
        Part::Tree => BASE.pages.chunks(1).collect(),
    };
    for edit in edits(input) {
        for index in choices[edit.choice % choices.len()] {
            edit.apply(block_mut(&mut blocks, *index));
        }
    }
    authenticate(&mut blocks);
    rechain(&mut blocks, &BASE.commits);
    let device = store_with(BASE.size_bytes, &blocks);
    let host = Arc::new(OpenHost(AtomicU64::new(1 << 32)));
    for read_only in [true, false, true] {
        if let Ok(volume) = open(&device, &host, read_only) {
            exercise(&volume);
        }
    }
}

/// New bytes for a place in one of several blocks.
struct Edit<'a> {
    choice: usize,
    offset: usize,
    bytes: &'a [u8],
}

impl Edit<'_> {
    fn apply(&self, block: &mut [u8]) {
        block[self.offset..].iter_mut().zip(self.bytes).for_each(|(old, new)| *old = *new);
    }
}

/// Each edit is a choice of block (1 byte), an offset (2), a length (1), and that many bytes.
fn edits(mut input: &[u8]) -> impl Iterator<Item = Edit<'_>> {
    std::iter::from_fn(move || {
        let (&[choice, low, high, length], rest) = input.split_first_chunk()?;
        // Most fields are near the start of their block.
        let reach = if high < 0xe0 { 768 } else { BLOCK };
        let offset = usize::from(u16::from_le_bytes([low, high])) % reach;
        let bytes;
        (bytes, input) = rest.split_at(usize::from(length % 32 + 1).min(rest.len()));
        Some(Edit { choice: choice.into(), offset, bytes })
    })
}

fn block_mut(blocks: &mut Blocks, index: u64) -> &mut [u8; BLOCK] {
    Arc::make_mut(blocks.get_mut(&index).expect("the block was written"))
}

fn authenticate(blocks: &mut Blocks) {
    HEADERS.into_iter().for_each(|index| sign_header(block_mut(blocks, index)));
}

fn sign_header(block: &mut [u8]) {
    let (signed, checksum) = block.split_at_mut(BLOCK - 32);
    let (fields, mac) = signed.split_at_mut(BLOCK - 64);
    let label = b"flexcrypt header";
    let keyed = Blake2bMac::<U32>::new_with_salt_and_personal(Some(&KEY), &[], label).unwrap();
    mac.copy_from_slice(&keyed.chain(fields).finalize_fixed());
    checksum.copy_from_slice(&Blake2b256::digest(signed));
}

fn rechain(blocks: &mut Blocks, commits: &[u64]) {
    for pair in commits.windows(2) {
        let label = b"flexcrypt chain ";
        let keyed = Blake2bMac::<U32>::new_with_salt_and_personal(Some(&KEY), &[], label).unwrap();
        let digest = keyed.chain(&blocks[&pair[0]][..]).finalize_fixed();
        block_mut(blocks, pair[1])[CHAIN].copy_from_slice(&digest);
    }
}

fn exercise(volume: &Volume) {
    let _ = volume.status();
    let _ = volume.extents(0, volume.size_bytes(), 64);
    let _ = volume.check(&mut |_, _| Ok(()));
    for nugget in NUGGETS {
        let _ = volume.read(nugget * NUGGET_BYTES + 1, &mut [0; 4 * BLOCK - 2]);
    }
    let _ = use_every_route(volume);
    let _ = volume.close();
}

/// Flushes after each change.
fn use_every_route(volume: &Volume) -> Result<()> {
    let outcomes = [
        volume.write(100, &[0xda; 100]).and(volume.flush()),
        volume.write(NUGGET_BYTES, &[0xda; 4 * BLOCK]).and(volume.flush()),
        volume.zero(2 * NUGGET_BYTES, 9000).and(volume.flush()),
        volume.write(66 * NUGGET_BYTES, &[0xda; BLOCK]).and(volume.flush()),
    ];
    outcomes.into_iter().collect()
}

struct SampleVolume {
    size_bytes: u64,
    blocks: Blocks,
    commits: Vec<u64>,
    pages: Vec<u64>,
}

/// A volume with a tree, killed with commits in its log.
static BASE: LazyLock<SampleVolume> = LazyLock::new(|| {
    let mut format = Format::new(70 * NUGGET_BYTES, "extra");
    format.metadata_crypt = "plain".into();
    format.nugget_bytes = NUGGET_BYTES as u32;
    format.extra_room_bytes = 32;
    format.journal = Some(JournalSize { data_blocks: 16, log_blocks: 64, spare_slots: 2 });
    let size_bytes = format.store_bytes().unwrap();
    let device = Arc::new(Memory::new(size_bytes));
    let host = Arc::new(OpenHost(AtomicU64::new(0)));
    let changed_by = |work: &dyn Fn() -> Result<()>| -> Vec<u64> {
        let before = blocks_of(&device);
        work().unwrap();
        let after = blocks_of(&device);
        after.keys().copied().filter(|index| before.get(index) != after.get(index)).collect()
    };
    let (slot, key) = secret();
    let volume = Volume::create(device.clone(), host.clone(), &format, &slot, &key, &access(false));
    let volume = volume.unwrap();
    for nugget in NUGGETS {
        volume.write(nugget * NUGGET_BYTES, &[0xd0; 4 * BLOCK]).unwrap();
    }
    let mut pages = changed_by(&|| volume.checkpoint());
    pages.retain(|&index| index >= LOG.end);
    let mut commits = changed_by(&|| use_every_route(&volume));
    commits.retain(|index| LOG.contains(index));

    // If the format moves away from the constants above, say so rather than fuzz nothing.
    let blocks = blocks_of(&device);
    let mut remade = blocks.clone();
    authenticate(&mut remade);
    rechain(&mut remade, &commits);
    assert!(remade == blocks && commits.len() == 4 && !pages.is_empty(), "the format changed");
    assert!(open(&device, &host, true).unwrap().recovery().replayed_commits >= 4);
    SampleVolume { size_bytes, blocks, commits, pages }
});

fn secret() -> (KeySlot, SlotKey) {
    let kind = SecretKind::Passphrase;
    (
        KeySlot { kind, memory_kib: 8, passes: 1, lanes: 1, salt: KEY, token: Vec::new() },
        SlotKey::new(KEY.into()),
    )
}

fn access(read_only: bool) -> Access {
    let mut access = Access::default();
    (access.read_only, access.cache_bytes) = (read_only, 1 << 20);
    access
}

fn open(device: &Arc<Memory>, host: &Arc<OpenHost>, read_only: bool) -> Result<Volume> {
    let (slot, key) = secret();
    Locked::read(device.clone(), host.clone())?.unlock(&slot, &key)?.open(&access(read_only))
}
