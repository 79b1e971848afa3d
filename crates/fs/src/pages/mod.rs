//! The file that holds the namespace's B-tree, and the two places of each of its pages.

mod duplicated_block;
mod file;
mod map;

pub use self::duplicated_block::{DuplicatedBlock, write_zeros};
pub use self::file::{PageFile, RedbBackend};
pub use self::map::{PageMap, PageRun};
