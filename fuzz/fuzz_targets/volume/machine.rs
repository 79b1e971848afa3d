//! A store in memory, and a host whose keys are known and whose crypts accept every tag.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flexcrypt_core::{BlockDevice, Crypt, Forged, Host, Message, Result};
use flexcrypt_testkit::Memory;

use super::{BLOCK, Blocks, KEY};

/// A store that holds `blocks`, and zeros elsewhere.
pub fn store_with(size_bytes: u64, blocks: &Blocks) -> Arc<Memory> {
    let store = Memory::new(size_bytes);
    for (index, block) in blocks {
        store.write_at(index * BLOCK as u64, &**block).unwrap();
    }
    Arc::new(store)
}

/// The blocks of `store` that are not zeros.
pub fn blocks_of(store: &Memory) -> Blocks {
    let mut bytes = vec![0; store.size_bytes().unwrap() as usize];
    store.read_at(0, &mut bytes).unwrap();
    let blocks = (0..).zip(bytes.as_chunks().0).filter(|(_, block)| **block != [0; BLOCK]);
    blocks.map(|(index, block)| (index, Arc::new(*block))).collect()
}

/// Keys are fixed, and nonces come from a counter.
pub struct OpenHost(pub AtomicU64);

impl Host for OpenHost {
    fn fill_random(&self, bytes: &mut [u8]) -> Result<()> {
        bytes.fill(KEY[0]);
        if bytes.len() == flexcrypt_core::NONCE_BYTES {
            bytes[4..].copy_from_slice(&self.0.fetch_add(1, Ordering::Relaxed).to_le_bytes());
        }
        Ok(())
    }

    fn crypt(&self, name: &str) -> Option<Arc<dyn Crypt>> {
        match name {
            "plain" => Some(Arc::new(NullCrypt("plain", 0))),
            "extra" => Some(Arc::new(NullCrypt("extra", 24))),
            _ => None,
        }
    }
}

struct NullCrypt(&'static str, usize);

impl Crypt for NullCrypt {
    fn name(&self) -> &str {
        self.0
    }

    fn extra_bytes(&self) -> usize {
        self.1
    }

    fn seal(&self, _: &[u8; 32], _: &mut [Message<'_>]) {}

    fn open(&self, _: &[u8; 32], _: &mut [Message<'_>]) -> Result<(), Forged> {
        Ok(())
    }
}
