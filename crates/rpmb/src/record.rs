//! What a counter's block holds.
//!
//! ```text
//! 0 "FlexCrypt RPMB "   15 version, the digit 1   16 the value (56)   72 zeros
//! ```
//!
//! A block that is neither blank nor of this form is never written.

use flexcrypt_core::CounterValue;

use crate::frame::{BLOCK_BYTES, Block};
use crate::{Error, Result};

const MAGIC: &[u8; 15] = b"FlexCrypt RPMB ";
const VERSION: u8 = b'1';
const VALUE_AT: usize = MAGIC.len() + 1;

/// What a block holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockContent {
    /// Nothing: all zeros, or all ones, as some chips are delivered.
    Blank,
    /// The counter of a FlexCrypt volume.
    Counter(CounterValue),
    /// The data of other software, or of a newer FlexCrypt.
    Foreign,
}

impl BlockContent {
    /// Classifies a block.
    pub fn of(block: &Block) -> Self {
        if *block == [0; BLOCK_BYTES] || *block == [0xff; BLOCK_BYTES] {
            return Self::Blank;
        }
        let value = CounterValue::from_bytes(&std::array::from_fn(|at| block[VALUE_AT + at]));
        if *block == encode(Some(&value)) { Self::Counter(value) } else { Self::Foreign }
    }
}

pub(crate) fn encode(value: Option<&CounterValue>) -> Block {
    let mut block = [0; BLOCK_BYTES];
    if let Some(value) = value {
        block[..MAGIC.len()].copy_from_slice(MAGIC);
        block[MAGIC.len()] = VERSION;
        block[VALUE_AT..][..CounterValue::BYTES].copy_from_slice(&value.to_bytes());
    }
    block
}

pub(crate) fn decode(block: &Block, address: u16) -> Result<Option<CounterValue>> {
    match (BlockContent::of(block), block.strip_prefix(MAGIC)) {
        (BlockContent::Blank, _) => Ok(None),
        (BlockContent::Counter(value), _) => Ok(Some(value)),
        (BlockContent::Foreign, Some(&[version, ..])) if version != VERSION => {
            Err(Error::NewerBlock { address, version })
        }
        (BlockContent::Foreign, _) => Err(Error::ForeignBlock(address)),
    }
}
