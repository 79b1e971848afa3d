//! The AEAD of RFC 8439 with fewer rounds, and no other change.

use std::marker::PhantomData;

use chacha20::cipher::consts::{U12, U32};
use chacha20::cipher::{KeyIvInit, StreamCipher};
use flexcrypt_core::{Crypt, Forged, KEY_BYTES, Message};
use zeroize::Zeroizing;

use crate::tag::{self, OneTimeKey};
use crate::wipe::{BATCH_STACK_BYTES, wiping_stack};

const BLOCK_BYTES: usize = 64;

pub(crate) struct ChaChaPoly<C> {
    name: &'static str,
    cipher: PhantomData<fn() -> C>,
}

impl<C: KeyIvInit<KeySize = U32, IvSize = U12> + StreamCipher> ChaChaPoly<C> {
    pub fn new(name: &'static str) -> Self {
        Self { name, cipher: PhantomData }
    }

    /// Block 0 gives the tag's key, and the data starts at block 1.
    fn start(key: &[u8; KEY_BYTES], message: &Message) -> (C, Zeroizing<OneTimeKey>) {
        let mut cipher = C::new(key.into(), &message.nonce.into());
        let mut block = Zeroizing::new([0; BLOCK_BYTES]);
        cipher.apply_keystream(&mut *block);
        (cipher, Zeroizing::new(*block.first_chunk().expect("a block is longer than a key")))
    }
}

impl<C: KeyIvInit<KeySize = U32, IvSize = U12> + StreamCipher> Crypt for ChaChaPoly<C> {
    fn name(&self) -> &str {
        self.name
    }

    fn seal(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) {
        wiping_stack::<BATCH_STACK_BYTES, _>(|| {
            for message in batch {
                let (mut cipher, tag_key) = Self::start(key, message);
                cipher.apply_keystream(message.data);
                tag::attach(&tag_key, message);
            }
        });
    }

    fn open(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) -> Result<(), Forged> {
        wiping_stack::<BATCH_STACK_BYTES, _>(|| {
            for message in batch {
                let (mut cipher, tag_key) = Self::start(key, message);
                tag::verify(&tag_key, message)?;
                cipher.apply_keystream(message.data);
            }
            Ok(())
        })
    }
}
