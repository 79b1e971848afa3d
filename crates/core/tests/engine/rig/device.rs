//! Stores that do the worst that `BlockDevice` allows.
//!
//! Writes, discards and sizes wait in a cache until a later sync of their store. A power cut
//! lands any subset of them, torn at 512 bytes. A failed write may land in part. A failed sync
//! loses a subset for good, yet goes on showing it until the process ends, as Linux does. A
//! discard may overtake a later write. Stores are sparse files: a block takes room on the host from
//! its first write or reservation until it is discarded.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use flexcrypt_core::BlockDevice;
use parking_lot::Mutex;

use super::image::{Cached, SECOND_STORE, blocks_of, torn};
use super::{BLOCK, BLOCK_BYTES, Block, Chips, Image, Rng, SimCounters, Spell, Way};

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
    /// A store that `fault` leaves alone.
    pub spared: Option<usize>,
    pub spells: Vec<Spell>,
    /// The host has no space for blocks that are not allocated yet, whatever is freed.
    pub full: bool,
    /// The most blocks that the host has room for, in both stores together.
    pub capacity_blocks: Option<u64>,
    /// A write may be wiped by an earlier discard, unless a sync came between them.
    pub late_discards: bool,
    /// Failed writes leave no trace, as when the process is gone.
    pub failed_writes_vanish: bool,
    /// Reservations of fewer blocks do nothing.
    pub least_reservation_blocks: u64,
    /// Bad sectors: reads fail until the block is written.
    pub unreadable: BTreeSet<u64>,
    pub ignored_syncs: Option<SyncFilter>,
    /// How many power cuts to imagine just before each sync, when the most is at stake.
    pub cuts_per_sync: u32,
    /// A thread to unpark at each call.
    pub wakes: Option<std::thread::Thread>,
    /// How to let another thread run before each call, to shake up their order.
    pub yields: Option<fn()>,
}

/// What happened since the last [`SimDevice::take_log`].
#[derive(Default)]
pub struct Log {
    pub written: Vec<u64>,
    pub syncs: u64,
    /// Calls other than reads.
    pub changes: u64,
    pub failed: Vec<Call>,
    /// How many of those failed for lack of room.
    pub out_of_room: usize,
    /// What the imagined power cuts would have left.
    pub cuts: Vec<Cut>,
}

struct State {
    durable: Image,
    cached: Vec<Cached>,
    /// The discards since the last sync of their store.
    discards: Vec<Range<u64>>,
    size_bytes: [u64; 2],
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
    fn begin(&mut self, call: Call, blocks: &Range<u64>) -> io::Result<()> {
        self.calls += 1;
        self.log.changes += u64::from(call != Call::Read);
        let (spells, rng) = (&mut self.behaviour.spells, &mut self.rng);
        if spells.iter_mut().any(|spell| spell.strikes(call, blocks, rng)) {
            return Err(self.fail(call, io::ErrorKind::Other));
        }
        let store = (blocks.start / SECOND_STORE) as usize;
        match &mut self.behaviour.fault {
            _ if self.behaviour.spared == Some(store) => {}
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

    fn blocks(&self, store: usize, offset_bytes: u64, length_bytes: u64) -> Range<u64> {
        let end = offset_bytes + length_bytes;
        assert!(
            (offset_bytes | end).is_multiple_of(BLOCK_BYTES),
            "{offset_bytes}..{end} unaligned"
        );
        assert!(end <= self.size_bytes[store], "{offset_bytes}..{end} is outside the store");
        let first = store as u64 * SECOND_STORE;
        first + offset_bytes / BLOCK_BYTES..first + end / BLOCK_BYTES
    }

    fn block(&self, index: u64) -> &Block {
        self.visible.get(&index).unwrap_or_else(|| self.durable.block(index))
    }

    fn cache(&mut self, index: u64, block: Block) {
        self.visible.insert(index, block.clone());
        self.cached.push(Cached { call: self.calls, index, block });
    }

    fn allocate(&mut self, call: Call, index: u64) -> io::Result<()> {
        let allocated = &self.durable.allocated;
        let is_full = self.behaviour.full
            || self.behaviour.capacity_blocks.is_some_and(|most| allocated.len() as u64 >= most);
        if is_full && !allocated.contains(&index) {
            self.log.out_of_room += 1;
            return Err(self.fail(call, io::ErrorKind::StorageFull));
        }
        self.durable.allocate(index);
        Ok(())
    }

    fn cut(&mut self) -> Image {
        let mut image = self.durable.clone();
        image.land_some(&self.cached, &mut self.rng);
        if image.size_bytes != self.size_bytes && self.rng.one_in(2) {
            image.size_bytes = self.size_bytes;
        }
        image
    }

    fn free(&mut self, blocks: Range<u64>) {
        let left = Arc::new([self.rng.pick(&[0, 0x5c]); BLOCK]);
        let freed: Vec<u64> = self.durable.allocated.range(blocks).copied().collect();
        for index in freed {
            Arc::make_mut(&mut self.durable.allocated).remove(&index);
            self.cache(index, left.clone());
        }
    }
}

/// Both stores of a machine, which lose power together.
pub struct SimDevice(Mutex<State>);

impl SimDevice {
    pub fn new(image: Image, counters: SimCounters, rng: Rng) -> Arc<Self> {
        Arc::new(Self(Mutex::new(State {
            size_bytes: image.size_bytes,
            durable: image,
            cached: Vec::new(),
            discards: Vec::new(),
            visible: BTreeMap::new(),
            counters,
            calls: 0,
            behaviour: Behaviour::default(),
            log: Log::default(),
            rng,
        })))
    }

    pub fn store(self: &Arc<Self>, number: usize) -> Arc<dyn BlockDevice> {
        Arc::new(SimStore { machine: self.clone(), number })
    }

    pub fn way(&self) -> Way {
        self.0.lock().durable.way
    }

    pub fn change_way(&self, change: impl FnOnce(&mut Way)) {
        change(&mut self.0.lock().durable.way);
    }

    pub fn behave<T>(&self, change: impl FnOnce(&mut Behaviour) -> T) -> T {
        change(&mut self.0.lock().behaviour)
    }

    pub fn take_log(&self) -> Log {
        std::mem::take(&mut self.0.lock().log)
    }

    /// The blocks that take room on the host.
    pub fn allocated(&self) -> Arc<BTreeSet<u64>> {
        self.0.lock().durable.allocated.clone()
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
        image.size_bytes = state.size_bytes;
        state.cached.iter().for_each(|write| image.set_block(write.index, write.block.clone()));
        image
    }

    /// Changes the store behind the back of whoever has it open.
    pub fn replace(&self, image: Image) {
        let mut state = self.0.lock();
        state.size_bytes = image.size_bytes;
        (state.durable, state.cached, state.visible) = (image, Vec::new(), BTreeMap::new());
    }

    /// The process ended. Cached writes stay cached, but what a failed sync lost stops showing.
    pub fn end_process(&self) {
        let mut state = self.0.lock();
        state.visible = state.cached.iter().map(|w| (w.index, w.block.clone())).collect();
    }

    fn lock_after_yield(&self) -> parking_lot::MutexGuard<'_, State> {
        if let Some(yield_now) = self.behave(|behaviour| behaviour.yields) {
            yield_now();
        }
        let state = self.0.lock();
        state.behaviour.wakes.iter().for_each(std::thread::Thread::unpark);
        state
    }
}

struct SimStore {
    machine: Arc<SimDevice>,
    number: usize,
}

impl BlockDevice for SimStore {
    fn size_bytes(&self) -> io::Result<u64> {
        Ok(self.machine.0.lock().size_bytes[self.number])
    }

    fn read_at(&self, offset_bytes: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut state = self.machine.lock_after_yield();
        if offset_bytes + buffer.len() as u64 > state.size_bytes[self.number] {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let blocks = state.blocks(self.number, offset_bytes, buffer.len() as u64);
        state.begin(Call::Read, &blocks).inspect_err(|_| buffer.fill(0xee))?;
        for (index, bytes) in blocks.zip(buffer.as_chunks_mut().0) {
            if state.behaviour.unreadable.contains(&index) {
                return Err(state.fail(Call::Read, io::ErrorKind::Other));
            }
            *bytes = **state.block(index);
        }
        Ok(())
    }

    fn write_at(&self, offset_bytes: u64, data: &[u8]) -> io::Result<()> {
        let state = &mut *self.machine.lock_after_yield();
        let blocks = state.blocks(self.number, offset_bytes, data.len() as u64);
        let outcome = state.begin(Call::Write, &blocks);
        for (index, bytes) in blocks.zip(data.as_chunks().0) {
            let mut block = Arc::new(*bytes);
            if outcome.is_err() {
                match state.rng.below(3) {
                    _ if state.behaviour.failed_writes_vanish => continue,
                    0 => continue,
                    1 => block = torn(&state.block(index).clone(), &block, &mut state.rng),
                    _ => {}
                }
            }
            state.allocate(Call::Write, index)?;
            state.behaviour.unreadable.remove(&index);
            state.log.written.push(index);
            state.cache(index, block);
            if state.discards.iter().any(|range| range.contains(&index)) && state.rng.one_in(2) {
                state.free(index..index + 1);
            }
        }
        outcome
    }

    fn sync(&self) -> io::Result<()> {
        let began = self.machine.0.lock().calls;
        let state = &mut *self.machine.lock_after_yield();
        for _ in 0..state.behaviour.cuts_per_sync {
            let cut = Cut { image: state.cut(), chips: state.counters.chips() };
            state.log.cuts.push(cut);
        }
        let ignored = state.behaviour.ignored_syncs.as_ref().is_some_and(|pick| pick(&state.log));
        state.log.syncs += 1;
        let is_own = |write: &Cached| write.index / SECOND_STORE == self.number as u64;
        state.discards.retain(|range| range.start / SECOND_STORE != self.number as u64);
        if let Err(error) = state.begin(Call::Sync, &blocks_of(self.number)) {
            let own: Vec<_> = state.cached.extract_if(.., |write| is_own(write)).collect();
            state.durable.land_some(&own, &mut state.rng);
            return Err(error);
        }
        if ignored {
            return Ok(());
        }
        for write in state.cached.extract_if(.., |write| is_own(write) && write.call <= began) {
            state.durable.set_block(write.index, write.block);
        }
        state.durable.size_bytes[self.number] = state.size_bytes[self.number];
        Ok(())
    }

    fn queue_handle(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.machine.way().is_queued.then(|| Arc::new(self.number) as _)
    }

    fn set_size(&self, size_bytes: u64) -> io::Result<()> {
        let state = &mut *self.machine.lock_after_yield();
        state.begin(Call::Space, &blocks_of(self.number))?;
        if let Some(cut_bytes) = state.size_bytes[self.number].checked_sub(size_bytes) {
            state.free(state.blocks(self.number, size_bytes, cut_bytes));
        }
        state.size_bytes[self.number] = size_bytes;
        Ok(())
    }

    fn discard(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        let state = &mut *self.machine.lock_after_yield();
        let blocks = state.blocks(self.number, offset_bytes, length_bytes);
        state.begin(Call::Space, &blocks)?;
        if state.behaviour.late_discards {
            state.discards.push(blocks.clone());
        }
        state.free(blocks);
        Ok(())
    }

    fn reserve(&self, offset_bytes: u64, length_bytes: u64) -> io::Result<()> {
        let state = &mut *self.machine.lock_after_yield();
        let mut blocks = state.blocks(self.number, offset_bytes, length_bytes);
        state.begin(Call::Space, &blocks)?;
        let (wanted, allocated) =
            (blocks.end - blocks.start, state.durable.allocated.range(blocks.clone()));
        if wanted < state.behaviour.least_reservation_blocks || allocated.count() as u64 == wanted {
            return Ok(());
        }
        blocks.try_for_each(|index| state.allocate(Call::Space, index))
    }
}
