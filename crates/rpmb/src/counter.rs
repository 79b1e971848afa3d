//! One block as one volume's trusted counter.

use flexcrypt_core::{Counter, CounterValue};
use parking_lot::Mutex;

use crate::frame::Block;
use crate::record::{BlockContent, decode, encode};
use crate::{Error, Result, RpmbClient, Transport};

/// Counters live in the blocks below this: 128 KiB, which even the smallest RPMB has.
pub const COUNTER_BLOCKS: u16 = 512;

/// The block for a new counter: the `named` one, or else a blank one. It writes nothing.
///
/// # Errors
/// If the chip has expired or is full, or other software filled the named block.
pub fn choose_block(client: &mut RpmbClient<impl Transport>, named: Option<u16>) -> Result<u16> {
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
        if BlockContent::of(&client.read(address)?) == BlockContent::Blank {
            return Ok(address);
        }
    }
    Err(Error::Full)
}

/// A [`Counter`] in one block of a chip.
pub struct BlockCounter<T> {
    client: Mutex<RpmbClient<T>>,
    address: u16,
    name: String,
}

impl<T> BlockCounter<T> {
    /// The counter in block `address`. Its errors call the chip `name`.
    pub fn new(client: RpmbClient<T>, address: u16, name: impl Into<String>) -> Self {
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
