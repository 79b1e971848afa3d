//! The AEAD of RFC 8439 with 8, 12 or 20 rounds, on the fastest code that this CPU can run. The
//! bytes are the same on all.

use std::sync::Arc;

use chacha20::cipher::consts::{U12, U32};
use chacha20::cipher::{KeyIvInit, StreamCipher, StreamCipherSeek};
use chacha20::{ChaCha8, ChaCha12, ChaCha20};
use flexcrypt_core::{Crypt, Forged, KEY_BYTES, Message};
use flexcrypt_simd::{ChaChaKey, Nonce, Rounds};

use crate::cpu::{self, KERNEL};
use crate::wipe::{BATCH_STACK_BYTES, wiping_stack};
use crate::{aead, tag};

const BLOCK_BYTES: u32 = 64;
/// The messages whose one-time keys are made together.
const GROUP: usize = 16;

pub(crate) fn crypt(name: &'static str, rounds: Rounds) -> Arc<dyn Crypt> {
    match rounds {
        Rounds::Twenty if !cpu::kernel_beats_aws_lc() => Arc::new(aead::CHACHA20),
        _ => Arc::new(ChaChaPoly { name, rounds }),
    }
}

pub(crate) struct ChaChaPoly {
    pub name: &'static str,
    pub rounds: Rounds,
}

impl ChaChaPoly {
    /// For a CPU with no kernel.
    fn portable_xor(&self, key: &ChaChaKey, nonce: &Nonce, block: u32, data: &mut [u8]) {
        fn xor<C>(key: &ChaChaKey, nonce: &Nonce, block: u32, data: &mut [u8])
        where
            C: KeyIvInit<KeySize = U32, IvSize = U12> + StreamCipher + StreamCipherSeek,
        {
            let mut cipher = C::new(key.into(), nonce.into());
            cipher.seek(block * BLOCK_BYTES);
            cipher.apply_keystream(data);
        }
        match self.rounds {
            Rounds::Eight => xor::<ChaCha8>(key, nonce, block, data),
            Rounds::Twelve => xor::<ChaCha12>(key, nonce, block, data),
            Rounds::Twenty => xor::<ChaCha20>(key, nonce, block, data),
        }
    }

    /// The data starts at block 1.
    fn xor(&self, key: &ChaChaKey, message: &mut Message<'_>) {
        match &*KERNEL {
            Some(kernel) => kernel.xor(self.rounds, key, &message.nonce, message.data),
            None => self.portable_xor(key, &message.nonce, 1, message.data),
        }
    }

    /// Gives `work` each message with its tag's key, which is the start of block 0.
    fn each(
        &self,
        key: &ChaChaKey,
        batch: &mut [Message<'_>],
        work: impl Fn(&ChaChaKey, &mut Message<'_>) -> Result<(), Forged>,
    ) -> Result<(), Forged> {
        wiping_stack::<BATCH_STACK_BYTES, _>(|| {
            batch.chunks_mut(GROUP).try_for_each(|group| {
                let (mut nonces, mut keys) = ([[0; _]; GROUP], [[0; _]; GROUP]);
                let (nonces, keys) = (&mut nonces[..group.len()], &mut keys[..group.len()]);
                nonces.iter_mut().zip(&*group).for_each(|(nonce, message)| *nonce = message.nonce);
                match &*KERNEL {
                    Some(kernel) => kernel.one_time_keys(self.rounds, key, nonces, keys),
                    None => (nonces.iter().zip(&mut *keys))
                        .for_each(|(nonce, tag_key)| self.portable_xor(key, nonce, 0, tag_key)),
                }
                keys.iter().zip(group).try_for_each(|(tag_key, message)| work(tag_key, message))
            })
        })
    }
}

impl Crypt for ChaChaPoly {
    fn name(&self) -> &str {
        self.name
    }

    fn seal(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) {
        let sealed = self.each(key, batch, |tag_key, message| {
            self.xor(key, message);
            tag::attach(tag_key, message);
            Ok(())
        });
        sealed.expect("sealing verifies nothing");
    }

    fn open(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) -> Result<(), Forged> {
        self.each(key, batch, |tag_key, message| {
            tag::verify(tag_key, message).map(|()| self.xor(key, message))
        })
    }
}
