//! Blocks that wait in memory: the pages of the namespace's B-tree, each with its two places, and
//! the blocks of files that take many small writes.

mod duplicated_block;
mod file;
mod held_blocks;
mod map;

pub use self::duplicated_block::{DuplicatedBlock, write_zeros};
pub use self::file::{PageFile, RedbBackend};
pub use self::held_blocks::HeldBlocks;
pub use self::map::{PageMap, PageRun};
