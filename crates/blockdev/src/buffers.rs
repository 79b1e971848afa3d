//! Request buffers that all connections share under one memory budget.
//!
//! Buffers on loan and spare ones together never exceed the budget. Borrowers wait in order of
//! arrival, so small requests cannot starve a large one. Buffers are mappings of their own, since
//! an allocator would keep freed ones in per-thread arenas, outside the budget.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::MmapMut;
use parking_lot::{Condvar, Mutex};

/// The most that can be lent at once.
pub const MAX_BUFFER_BYTES: usize = 32 << 20;
const SMALLEST_BYTES: usize = 4096;
const SIZE_CLASSES: usize = (MAX_BUFFER_BYTES / SMALLEST_BYTES).ilog2() as usize + 1;

/// The buffers of one server.
pub struct BufferPool {
    budget_bytes: usize,
    state: Mutex<PoolState>,
    changed: Condvar,
}

#[derive(Default)]
struct PoolState {
    /// By size, each class twice the one before. The last one returned is the warmest.
    spare: [Vec<MmapMut>; SIZE_CLASSES],
    spare_bytes: usize,
    lent_bytes: usize,
    next_ticket: u64,
    serving_ticket: u64,
    used_lately: bool,
}

/// How many buffers one connection has on loan.
#[derive(Default)]
pub struct Loans(AtomicUsize);

impl Loans {
    /// Whether there is even one.
    pub fn any(&self) -> bool {
        self.0.load(Relaxed) > 0
    }
}

impl BufferPool {
    /// The budget is raised, if need be, to hold the largest request.
    pub fn new(budget_bytes: usize) -> Self {
        let budget_bytes = budget_bytes.max(MAX_BUFFER_BYTES);
        Self { budget_bytes, state: Mutex::default(), changed: Condvar::new() }
    }

    /// Lends a buffer with stale contents, waiting for room. The caller must hold no other.
    pub fn lend<'a>(&'a self, length: usize, loans: &'a Loans) -> io::Result<PooledBuffer<'a>> {
        let mut state = self.state.lock();
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        while state.serving_ticket != ticket || !self.has_room(&state, length) {
            self.changed.wait(&mut state);
        }
        state.serving_ticket += 1;
        self.changed.notify_all();
        self.take(&mut state, length, loans)
    }

    /// Lends a buffer if that takes no waiting.
    pub fn try_lend<'a>(&'a self, length: usize, loans: &'a Loans) -> Option<PooledBuffer<'a>> {
        let mut state = self.state.lock();
        if state.serving_ticket != state.next_ticket || !self.has_room(&state, length) {
            return None;
        }
        self.take(&mut state, length, loans).ok()
    }

    /// Whether somebody is waiting for a buffer.
    pub fn is_contended(&self) -> bool {
        let state = self.state.lock();
        state.serving_ticket != state.next_ticket
    }

    /// Gives the spare buffers back to the system, if none was lent since the last call.
    pub fn shrink_if_idle(&self) {
        let mut state = self.state.lock();
        if !std::mem::take(&mut state.used_lately) {
            state.spare = Default::default();
            state.spare_bytes = 0;
        }
    }

    fn has_room(&self, state: &PoolState, length: usize) -> bool {
        state.lent_bytes + capacity_bytes(length) <= self.budget_bytes
    }

    fn take<'a>(
        &'a self,
        state: &mut PoolState,
        length: usize,
        loans: &'a Loans,
    ) -> io::Result<PooledBuffer<'a>> {
        let capacity = capacity_bytes(length);
        let memory = if let Some(memory) = state.spare[size_class(capacity)].pop() {
            state.spare_bytes -= capacity;
            memory
        } else {
            for class in state.spare.iter_mut().rev() {
                while state.lent_bytes + state.spare_bytes + capacity > self.budget_bytes
                    && let Some(evicted) = class.pop()
                {
                    state.spare_bytes -= evicted.len();
                }
            }
            MmapMut::map_anon(capacity)?
        };
        state.lent_bytes += capacity;
        state.used_lately = true;
        loans.0.fetch_add(1, Relaxed);
        Ok(PooledBuffer { memory: Some(memory), length, pool: self, loans })
    }
}

/// What a buffer of this length takes from the budget.
pub(crate) fn capacity_bytes(length: usize) -> usize {
    length.max(SMALLEST_BYTES).next_power_of_two()
}

fn size_class(capacity_bytes: usize) -> usize {
    (capacity_bytes / SMALLEST_BYTES).ilog2() as usize
}

/// Memory on loan from the pool.
pub struct PooledBuffer<'a> {
    /// Present until the buffer is dropped.
    memory: Option<MmapMut>,
    length: usize,
    pool: &'a BufferPool,
    loans: &'a Loans,
}

impl Deref for PooledBuffer<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.memory.as_ref().map_or(&[], |memory| &memory[..self.length])
    }
}

impl DerefMut for PooledBuffer<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.memory.as_mut().map_or(&mut [], |memory| &mut memory[..self.length])
    }
}

impl Drop for PooledBuffer<'_> {
    fn drop(&mut self) {
        let Some(memory) = self.memory.take() else { return };
        self.loans.0.fetch_sub(1, Relaxed);
        let mut state = self.pool.state.lock();
        state.lent_bytes -= memory.len();
        state.spare_bytes += memory.len();
        state.spare[size_class(memory.len())].push(memory);
        self.pool.changed.notify_all();
    }
}
