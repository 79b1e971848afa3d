//! AES-256-GCM on the fastest assembly that this CPU can run. The bytes are the same on all.
//!
//! AWS-LC uses the vector AES instructions only with AVX-512. `ring` uses them with AVX2, which is
//! all that Zen 3 and Intel's desktop and laptop CPUs have.

use std::sync::Arc;

use flexcrypt_core::Crypt;

use crate::aead;

pub(crate) fn crypt() -> Arc<dyn Crypt> {
    #[cfg(target_arch = "x86_64")]
    if crate::cpu::has_vector_aes_without_avx512() {
        return Arc::new(on_ring::Gcm);
    }
    Arc::new(aead::AES256_GCM)
}

#[cfg(target_arch = "x86_64")]
mod on_ring {
    use flexcrypt_core::{Crypt, Forged, KEY_BYTES, Message};
    use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

    use crate::aead;
    use crate::wipe::wiping_stack;

    /// Many times the schedule, which `ring` keeps on the stack and does not wipe.
    const STACK_BYTES: usize = 8 << 10;

    pub(super) struct Gcm;

    fn with_schedule<T>(key: &[u8; KEY_BYTES], work: impl FnOnce(&LessSafeKey) -> T) -> T {
        wiping_stack::<STACK_BYTES, _>(|| {
            work(&LessSafeKey::new(UnboundKey::new(&AES_256_GCM, key).expect("a 256-bit key")))
        })
    }

    impl Crypt for Gcm {
        fn name(&self) -> &str {
            aead::AES256_GCM.name()
        }

        fn seal(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) {
            with_schedule(key, |key| {
                for message in batch {
                    let nonce = Nonce::assume_unique_for_key(message.nonce);
                    let tag = key
                        .seal_in_place_separate_tag(nonce, Aad::empty(), message.data)
                        .expect("sealing fails only on messages of many gigabytes");
                    message.tag.copy_from_slice(tag.as_ref());
                }
            })
        }

        fn open(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) -> Result<(), Forged> {
            with_schedule(key, |key| {
                batch.iter_mut().try_for_each(|message| {
                    let (nonce, tag) = (Nonce::assume_unique_for_key(message.nonce), message.tag);
                    key.open_in_place_separate_tag(
                        nonce,
                        Aad::empty(),
                        tag.into(),
                        message.data,
                        0..,
                    )
                    .map_or(Err(Forged), |_| Ok(()))
                })
            })
        }
    }

    #[test]
    fn each_library_opens_what_the_other_seals_and_nothing_else() {
        let pairs: [[&dyn Crypt; 2]; 2] = [[&Gcm, &aead::AES256_GCM], [&aead::AES256_GCM, &Gcm]];
        for [sealer, opener] in pairs {
            for length in (16..=1024).step_by(16).chain([4080, 4096, 61440]) {
                let plain: Vec<_> = (0..length).map(|at| (at % 251) as u8).collect();
                let (key, nonce, mut data) = ([length as u8; _], [7; _], plain.clone());
                let mut batch = [Message::new(nonce, &mut data, &mut [])];
                sealer.seal(&key, &mut batch);
                let (tag, mut forged) = (batch[0].tag, data.clone());
                forged[length - 1] ^= 1;
                let open = |data: &mut [u8]| {
                    opener.open(&key, &mut [Message::new(nonce, data, &mut []).with_tag(tag)])
                };
                assert_eq!((open(&mut forged), open(&mut data)), (Err(Forged), Ok(())));
                assert_eq!(data, plain);
            }
        }
    }
}
