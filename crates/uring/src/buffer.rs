//! Page-aligned memory for requests.
//!
//! Buffers come from one arena that the process keeps, since rings can register that with the kernel
//! once and for all. What does not fit gets a mapping of its own.

#![allow(unsafe_code)]

use std::io;
use std::ops::{Deref, DerefMut, Range};
use std::sync::LazyLock;

use memmap2::{Advice, MmapMut, MmapRaw};
use parking_lot::Mutex;
use rustix::mm::madvise;

use crate::ALIGNMENT_BYTES;

const ARENA_BYTES: usize = 64 << 20;
/// The start of the arena, which rings register. That keeps it resident.
const REGISTERED_BYTES: usize = 16 << 20;
/// Larger buffers would leave too little of the arena to the others.
const MAX_IN_ARENA_BYTES: usize = ARENA_BYTES / 2;

static ARENA: LazyLock<Option<Arena>> = LazyLock::new(|| {
    let memory = map(ARENA_BYTES).ok()?.into();
    Some(Arena { memory, free: Mutex::new(std::iter::once(0..ARENA_BYTES).collect()) })
});

struct Arena {
    memory: MmapRaw,
    /// Byte ranges, rising, of which no two touch.
    free: Mutex<Vec<Range<usize>>>,
}

impl Arena {
    /// Takes the lowest range that fits, which is the likeliest to be in the CPU's cache.
    fn take(&self, length: usize) -> Option<Range<usize>> {
        let mut free = self.free.lock();
        let at = free.iter().position(|range| range.len() >= length)?;
        let taken = free[at].start..free[at].start + length;
        free[at].start = taken.end;
        if free[at].is_empty() {
            free.remove(at);
        }
        Some(taken)
    }

    fn give_back(&self, mut range: Range<usize>) {
        let mut free = self.free.lock();
        let at = free.partition_point(|other| other.start < range.start);
        if free.get(at).is_some_and(|next| next.start == range.end) {
            range.end = free.remove(at).end;
        }
        match at.checked_sub(1).filter(|&before| free[before].end == range.start) {
            Some(before) => free[before].end = range.end,
            None => free.insert(at, range),
        }
    }
}

/// The addresses that a ring may register. They are never unmapped, nor given back to the system.
#[allow(dead_code, reason = "some architectures have no ring")]
pub(crate) fn arena_addresses() -> Range<usize> {
    let start = |arena: &Arena| arena.memory.as_ptr() as usize;
    ARENA.as_ref().map_or(0..0, |arena| start(arena)..start(arena) + REGISTERED_BYTES)
}

fn map(length: usize) -> io::Result<MmapMut> {
    let memory = MmapMut::map_anon(length)?;
    // Huge pages make fewer faults, and fewer segments for the disk. They are only a hint.
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

/// Bytes that start at a page. A new buffer holds whatever an earlier request left there.
#[derive(Default)]
pub struct Buffer {
    backing: Backing,
    length: usize,
}

#[derive(Default)]
enum Backing {
    #[default]
    Empty,
    Arena(&'static Arena, Range<usize>),
    Mapping(MmapMut),
}

impl Buffer {
    /// Never waits. The caller bounds how much it holds.
    pub fn new(length: usize) -> io::Result<Self> {
        let arena = ARENA.as_ref().filter(|_| (1..=MAX_IN_ARENA_BYTES).contains(&length));
        let take = |arena: &'static Arena| {
            Some(Backing::Arena(arena, arena.take(length.next_multiple_of(ALIGNMENT_BYTES))?))
        };
        let backing = match arena.and_then(take) {
            Some(backing) => backing,
            None if length == 0 => Backing::Empty,
            None => Backing::Mapping(map(length)?),
        };
        Ok(Self { backing, length })
    }

    /// Has the system provide the memory that rings register, which can take long enough for the
    /// first requests to feel it.
    pub fn prepare() {
        if let Ok(mut registered) = Self::new(REGISTERED_BYTES) {
            registered.fill(0);
        }
    }

    /// Gives the system back the memory that only a burst of large requests has used.
    pub fn release_spare() {
        let Some(Arena { memory, free }) = &*ARENA else { return };
        for range in free.lock().iter().filter(|range| range.end > REGISTERED_BYTES) {
            // Pages may be larger than buffers.
            let page = rustix::param::page_size();
            let start = range.start.max(REGISTERED_BYTES).next_multiple_of(page);
            let length = range.end.saturating_sub(start) / page * page;
            let start = memory.as_mut_ptr().wrapping_add(start).cast();
            // SAFETY: no buffer has these pages, and the lock keeps it so.
            let _ = unsafe { madvise(start, length, rustix::mm::Advice::LinuxDontneedLocked) };
        }
    }

    /// Hides all past `length`.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.backing {
            Backing::Empty => &[],
            // SAFETY: the range lies in the arena, is at least this long, and is this buffer's alone.
            Backing::Arena(arena, range) => unsafe {
                std::slice::from_raw_parts(arena.memory.as_ptr().add(range.start), self.length)
            },
            Backing::Mapping(memory) => &memory[..self.length],
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.backing {
            Backing::Empty => &mut [],
            // SAFETY: as above.
            Backing::Arena(arena, range) => unsafe {
                let start = arena.memory.as_mut_ptr().add(range.start);
                std::slice::from_raw_parts_mut(start, self.length)
            },
            Backing::Mapping(memory) => &mut memory[..self.length],
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Backing::Arena(arena, range) = &self.backing {
            arena.give_back(range.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buffers_never_overlap_and_the_arena_is_whole_again_after_them() {
        let lengths = (0..200).map(|number| number * 7919 % 1_200_000);
        let mut held: Vec<_> = lengths.map(|length| Buffer::new(length).unwrap()).collect();
        assert!(held.iter().any(|buffer| matches!(buffer.backing, Backing::Mapping(_))));
        for round in 0..3 {
            (0..).zip(&mut held).for_each(|(mark, buffer)| buffer.fill(mark));
            Buffer::release_spare();
            for (mark, buffer) in (0..).zip(&mut held) {
                assert!(buffer.iter().all(|&byte| byte == mark));
                assert!(buffer.is_empty() || buffer.as_ptr().addr() % ALIGNMENT_BYTES == 0);
                if mark % 3 == round {
                    *buffer = Buffer::new(buffer.len() / 2).unwrap();
                }
            }
        }
        drop(held);
        assert_eq!(
            ARENA.as_ref().unwrap().free.lock().iter().collect::<Vec<_>>(),
            [&(0..ARENA_BYTES)]
        );
    }
}
