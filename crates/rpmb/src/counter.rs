//! One block as one volume's trusted counter: a 16-byte mark, the value, then zeros.
//!
//! A block that is neither blank nor marked belongs to other software, and is never written.

use flexcrypt_core::{Counter, CounterValue};
use parking_lot::Mutex;

use crate::frame::{BLOCK_BYTES, Block};
use crate::{Client, Error, Result, Transport};

/// Counters live in the blocks below this: 128 KiB, which even the smallest RPMB has.
pub const COUNTER_BLOCKS: u16 = 512;

const MARK: &[u8; 16] = b"FlexCrypt RPMB 1";

/// What a block holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Nothing: all zeros, or all ones, as some chips are delivered.
    Blank,
    /// The counter of a FlexCrypt volume.
    Counter(CounterValue),
    /// The data of other software.
    Foreign,
}

impl Content {
    /// Classifies a block.
    pub fn of(block: &Block) -> Self {
        if *block == [0; BLOCK_BYTES] || *block == [0xff; BLOCK_BYTES] {
            return Self::Blank;
        }
        let value = CounterValue::from_bytes(&std::array::from_fn(|at| block[MARK.len() + at]));
        if *block == encode(Some(&value)) { Self::Counter(value) } else { Self::Foreign }
    }
}

fn encode(value: Option<&CounterValue>) -> Block {
    let mut block = [0; BLOCK_BYTES];
    if let Some(value) = value {
        block[..MARK.len()].copy_from_slice(MARK);
        block[MARK.len()..][..CounterValue::BYTES].copy_from_slice(&value.to_bytes());
    }
    block
}

fn decode(block: &Block, address: u16) -> Result<Option<CounterValue>> {
    match Content::of(block) {
        Content::Blank => Ok(None),
        Content::Counter(value) => Ok(Some(value)),
        Content::Foreign => Err(Error::ForeignBlock(address)),
    }
}

/// The block for a new counter: the `named` one, or else a blank one. It writes nothing.
///
/// # Errors
/// If the chip has expired or is full, or other software filled the named block.
pub fn choose_block(client: &mut Client<impl Transport>, named: Option<u16>) -> Result<u16> {
    if client.write_counter()?.expired {
        return Err(Error::Expired);
    }
    if let Some(address) = named {
        return decode(&client.read(address)?, address).map(|_| address);
    }
    // Start anywhere, so that volumes being created at the same time seldom want the same block.
    let random = getrandom::u32().map_err(|cause| Error::io("get random bytes", cause))?;
    let start = random as u16 % COUNTER_BLOCKS;
    for address in (start..COUNTER_BLOCKS).chain(0..start) {
        if Content::of(&client.read(address)?) == Content::Blank {
            return Ok(address);
        }
    }
    Err(Error::Full)
}

/// A [`Counter`] in one block of a chip.
pub struct BlockCounter<T> {
    client: Mutex<Client<T>>,
    address: u16,
    name: String,
}

impl<T> BlockCounter<T> {
    /// The counter in block `address`. Its errors call the chip `name`.
    pub fn new(client: Client<T>, address: u16, name: impl Into<String>) -> Self {
        Self { client: Mutex::new(client), address, name: name.into() }
    }
}

impl<T: Transport + Send> Counter for BlockCounter<T> {
    fn read(&self) -> flexcrypt_core::Result<Option<CounterValue>> {
        let block = self.client.lock().read(self.address);
        block.and_then(|block| decode(&block, self.address)).map_err(|error| error.at(&self.name))
    }

    fn swap(
        &self,
        expected: Option<&CounterValue>,
        new: Option<&CounterValue>,
    ) -> flexcrypt_core::Result<bool> {
        // `new` passes too, since a blank block of ones is not byte for byte what we would write.
        let is_expected = |block: &Block| {
            decode(block, self.address).map(|held| [expected, new].contains(&held.as_ref()))
        };
        let swapped = self.client.lock().swap_if(self.address, &encode(new), is_expected);
        swapped.map_err(|error| error.at(&self.name))
    }
}
