//! A region's Merkle tree of sealed pages: reading it, and writing its next version.

mod reader;
mod writer;

pub(crate) use self::writer::TreeWriter;
