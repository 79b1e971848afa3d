//! A store that does the worst that `BlockDevice` allows.
//!
//! Writes and discards wait in a volatile cache until a sync that began after them. A power cut
//! lands any subset of them, torn at 512 bytes. A failed write may land in part. A failed sync
//! loses a subset for good, yet goes on showing it until the process ends, as Linux does.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use flexcrypt_core::BlockDevice;
use parking_lot::Mutex;

use super::{BLOCK, BLOCK_BYTES, Block, Chips, Rng, SimCounters};

const SECTOR: usize = 512;

/// The bytes of a store at rest.
#[derive(Clone)]
pub struct Image {
    size_bytes: u64,
    blocks: BTreeMap<u64, Block>,
    /// What the blocks that were never written hold.
    blank: Block,
    /// The blocks that take space on the host, and so can be written when it is full.
    allocated: Arc<BTreeSet<u64>>,
}

impl Image {
    /// An unused store: zeros, or, if `dirty`, somebody's old bytes.
    pub fn blank(size_bytes: u64, dirty: bool) -> Self {
        let blank = Arc::new([if dirty { 0xdb } else { 0 }; BLOCK]);
        Self { size_bytes, blocks: BTreeMap::new(), blank, allocated: Arc::default() }
    }

    pub fn block(&self, index: u64) -> &Block {
        self.blocks.get(&index).unwrap_or(&self.blank)
    }

    pub fn set_block(&mut self, index: u64, block: Block) {
        self.blocks.insert(index, block);
    }

    pub fn block_count(&self) -> u64 {
        self.size_bytes / BLOCK_BYTES
    }

    /// The blocks that were ever written.
    pub fn used_blocks(&self) -> Vec<u64> {
        self.blocks.keys().copied().collect()
    }

    pub fn allocated_bytes(&self) -> u64 {
        self.allocated.len() as u64 * BLOCK_BYTES
    }

    fn allocate(&mut self, index: u64) {
        if !self.allocated.contains(&index) {
            Arc::make_mut(&mut self.allocated).insert(index);
        }
    }

    /// Lands some of `cached`. Losing just one block or one call finds the orderings that a
    /// coin per block would hardly ever produce.
    fn land_some(&mut self, cached: &[Cached], rng: &mut Rng) {
        let Some(last) = cached.last() else { return };
        let victim = rng.below(cached.len() as u64) as usize;
        let (style, tears) = (rng.below(9), rng.one_in(2));
        for (position, write) in cached.iter().enumerate() {
            let lands = match style {
                0 => false,
                1 => true,
                2 => position != victim,
                3 => write.call != cached[victim].call,
                4 => write.call == last.call,
                5 => position >= victim,
                6 => !rng.one_in(8),
                _ => rng.one_in(2),
            };
            if lands {
                self.set_block(write.index, write.block.clone());
            } else if tears {
                self.set_block(write.index, torn(self.block(write.index), &write.block, rng));
            }
        }
    }
}

fn torn(old: &Block, new: &Block, rng: &mut Rng) -> Block {
    let mut block = **old;
    for (sector, new) in block.chunks_mut(SECTOR).zip(new.chunks(SECTOR)) {
        if rng.one_in(2) {
            sector.copy_from_slice(new);
        }
    }
    Arc::new(block)
}

/// What a power cut leaves of a machine.
pub struct Cut {
    pub image: Image,
    pub chips: Chips,
}

/// The calls that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Read,
    Write,
    Sync,
    /// `discard` and `reserve`.
    Space,
}

/// Lets `after` calls pass, then fails `count` of them. Without a `call`, all kinds count.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub call: Option<Call>,
    pub after: u64,
    pub count: u64,
}

impl Fault {
    /// The store stops answering, as it does when its power goes.
    pub fn outage(after: u64) -> Self {
        Self { call: None, after, count: u64::MAX }
    }
}

/// Chooses syncs to answer without doing them, from what came before them.
pub type SyncFilter = Box<dyn Fn(&Log) -> bool + Send>;

/// The ways in which the store misbehaves at present.
#[derive(Default)]
pub struct Behaviour {
    pub fault: Option<Fault>,
    /// The host has no space for blocks that are not allocated yet.
    pub full: bool,
    /// Bad sectors: reads fail until the block is written.
    pub unreadable: BTreeSet<u64>,
    pub ignored_syncs: Option<SyncFilter>,
    /// How many power cuts to imagine just before each sync, when the most is at stake.
    pub cuts_per_sync: u32,
    /// Yield the processor around calls, to shake up the order of threads.
    pub yields: bool,
}

/// What happened since the last [`SimDevice::take_log`].
#[derive(Default)]
pub struct Log {
    pub written: Vec<u64>,
    pub syncs: u64,
    /// Calls other than reads.
    pub changes: u64,
    pub failed: Vec<Call>,
    /// What the imagined power cuts would have left.
    pub cuts: Vec<Cut>,
}

struct Cached {
    call: u64,
    index: u64,
    block: Block,
}

struct State {
    durable: Image,
    cached: Vec<Cached>,
    /// What reads see instead of `durable`.
    visible: BTreeMap<u64, Block>,
    /// Those of the same machine, which an imagined power cut catches at the same moment.
    counters: SimCounters,
    calls: u64,
    behaviour: Behaviour,
    log: Log,
    rng: Rng,
}

impl State {
    fn begin(&mut self, call: Call) -> io::Result<()> {
        self.calls += 1;
        self.log.changes += u64::from(call != Call::Read);
        match &mut self.behaviour.fault {
            Some(fault) if fault.call.is_some_and(|only| only != call) => {}
            Some(fault) if fault.after > 0 => fault.after -= 1,
            Some(fault) if fault.count > 0 => {
                fault.count -= 1;
                return Err(self.fail(call, io::ErrorKind::Other));
            }
            _ => {}
        }
        Ok(())
    }

    fn fail(&mut self, call: Call, kind: io::ErrorKind) -> io::Error {
        self.log.failed.push(call);
        io::Error::new(kind, "simulated fault")
    }

    fn blocks(&self, offset_bytes: u64, length_bytes: u64) -> Range<u64> {
        let end = offset_bytes + length_bytes;
        assert!(
            (offset_bytes | end).is_multiple_of(BLOCK_BYTES),
            "{offset_bytes}..{end} unaligned"
        );
        assert!(end <= self.durable.size_bytes, "{offset_bytes}..{end} is outside the store");
        offset_bytes / BLOCK_BYTES..end / BLOCK_BYTES
    }

    fn block(&self, index: u64) -> &Block {
        self.visible.get(&index).unwrap_or_else(|| self.durable.block(index))
    }

    fn cache(&mut self, index: u64, block: Block) {
        self.visible.insert(index, block.clone());
        self.cached.push(Cached { call: self.calls, index, block });
    }

    fn allocate(&mut self, call: Call, index: u64) -> io::Result<()> {
        if self.behaviour.full && !self.durable.allocated.contains(&index) {
            return Err(self.fail(call, io::ErrorKind::StorageFull));
        }
        self.durable.allocate(index);
        Ok(())
    }

    fn cut(&mut self) -> Image {
        let mut image = self.durable.clone();
        image.land_some(&self.cached, &mut self.rng);
        image
    }
}

pub struct SimDevice(Mutex<State>);

impl SimDevice {
    pub fn new(image: Image, counters: SimCounters, rng: Rng) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            durable: image,
            cached: Vec::new(),
            visible: BTreeMap::new(),
            counters,
            calls: 0,
            behaviour: Behaviour::default(),
            log: Log::default(),
            rng,
        })))
    }

    pub fn behave<T>(&self, change: impl FnOnce(&mut Behaviour) -> T) -> T {
        change(&mut self.0.lock().behaviour)
    }

    pub fn take_log(&self) -> Log {
        std::mem::take(&mut self.0.lock().log)
    }

    pub fn fork_rng(&self) -> Rng {
        self.0.lock().rng.fork()
    }

    /// What a power cut might leave now. The store itself carries on.
    pub fn cut(&self) -> Image {
        self.0.lock().cut()
    }

    /// What copying the store would give now.
    pub fn copy(&self) -> Image {
        let state = self.0.lock();
        let mut image = state.durable.clone();
        state.cached.iter().for_each(|write| image.set_block(write.index, write.block.clone()));
        image
    }

    /// Changes the store behind the back of whoever has it open.
    pub fn replace(&self, image: Image) {
        let mut state = self.0.lock();
        (state.durable, state.cached, state.visible) = (image, Vec::new(), BTreeMap::new());
    }

    /// The process ended. Cached writes stay cached, but what a failed sync lost stops showing.
    pub fn end_process(&self) {
        let mut state = self.0.lock();
        state.visible = state.cached.iter().map(|w| (w.index, w.block.clone())).collect();
    }

    fn lock_after_yield(&self) -> parking_lot::MutexGuard<'_, State> {
        if self.behave(|behaviour| behaviour.yields) {
            std::thread::yield_now();
        }
        self.0.lock()
    }
}

impl BlockDevice for SimDevice {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.0.lock().durable.size_bytes)
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut state = self.lock_after_yield();
        let blocks = state.blocks(offset_bytes, buffer.len() as u64);
        state.begin(Call::Read).inspect_err(|_| buffer.fill(0xee))?;
        for (index, bytes) in blocks.zip(buffer.as_chunks_mut().0) {
            if state.behaviour.unreadable.contains(&index) {
                return Err(state.fail(Call::Read, io::ErrorKind::Other));
            }
            *bytes = **state.block(index);
        }
        Ok(())
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        let state = &mut *self.lock_after_yield();
        let blocks = state.blocks(offset_bytes, data.len() as u64);
        let outcome = state.begin(Call::Write);
        for (index, bytes) in blocks.zip(data.as_chunks().0) {
            let mut block = Arc::new(*bytes);
            if outcome.is_err() {
                match state.rng.below(3) {
                    0 => continue,
                    1 => block = torn(&state.block(index).clone(), &block, &mut state.rng),
                    _ => {}
                }
            }
            state.allocate(Call::Write, index)?;
            state.behaviour.unreadable.remove(&index);
            state.log.written.push(index);
            state.cache(index, block);
        }
        outcome
    }

    fn sync(&self) -> io::Result<()> {
        let began = self.0.lock().calls;
        let state = &mut *self.lock_after_yield();
        for _ in 0..state.behaviour.cuts_per_sync {
            let cut = Cut { image: state.cut(), chips: state.counters.chips() };
            state.log.cuts.push(cut);
        }
        let ignored = state.behaviour.ignored_syncs.as_ref().is_some_and(|pick| pick(&state.log));
        state.log.syncs += 1;
        if let Err(error) = state.begin(Call::Sync) {
            state.durable.land_some(&std::mem::take(&mut state.cached), &mut state.rng);
            return Err(error);
        }
        if ignored {
            return Ok(());
        }
        let covered = state.cached.partition_point(|write| write.call <= began);
        for write in state.cached.drain(..covered) {
            state.durable.set_block(write.index, write.block);
        }
        Ok(())
    }

    fn discard(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        let state = &mut *self.lock_after_yield();
        let blocks = state.blocks(offset_bytes, length_bytes);
        state.begin(Call::Space)?;
        let left = Arc::new([state.rng.pick(&[0, 0x5c]); BLOCK]);
        let freed: Vec<u64> = state.durable.allocated.range(blocks).copied().collect();
        for index in freed {
            Arc::make_mut(&mut state.durable.allocated).remove(&index);
            state.cache(index, left.clone());
        }
        Ok(())
    }

    fn reserve(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        let state = &mut *self.lock_after_yield();
        let mut blocks = state.blocks(offset_bytes, length_bytes);
        state.begin(Call::Space)?;
        blocks.try_for_each(|index| state.allocate(Call::Space, index))
    }
}
