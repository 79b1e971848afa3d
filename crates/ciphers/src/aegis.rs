//! AEGIS-256X4 with a tag of 128 bits, on libaegis, which picks its vector code at run time.
//!
//! The nonce is the keycount, then 20 zeros. There is no associated data.

use aegis::aegis256x4::Aegis256X4;
use flexcrypt_core::{Crypt, Forged, KEY_BYTES, Message, NONCE_BYTES, TAG_BYTES};

use crate::wipe::wiping_stack;

/// Many times the state, which libaegis keeps on the stack and does not wipe.
const STACK_BYTES: usize = 8 << 10;

pub(crate) struct Aegis;

fn cipher(key: &[u8; KEY_BYTES], message: &Message<'_>) -> Aegis256X4<TAG_BYTES> {
    let mut nonce = [0; 32];
    nonce[..NONCE_BYTES].copy_from_slice(&message.nonce);
    Aegis256X4::new(key, &nonce)
}

impl Crypt for Aegis {
    fn name(&self) -> &str {
        "aegis256x4"
    }

    fn seal(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) {
        wiping_stack::<STACK_BYTES, _>(|| {
            for message in batch {
                message.tag = cipher(key, message).encrypt_in_place(message.data, &[]);
            }
        })
    }

    fn open(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) -> Result<(), Forged> {
        wiping_stack::<STACK_BYTES, _>(|| {
            batch.iter_mut().try_for_each(|message| {
                let cipher = cipher(key, message);
                cipher.decrypt_in_place(message.data, &message.tag, &[]).map_err(|_| Forged)
            })
        })
    }
}

/// The two vectors of the CFRG's specification. The tag depends on all the ciphertext.
#[test]
fn the_library_gives_the_tags_of_the_specification() {
    let counting_from = |first: u8| std::array::from_fn(|at| first + at as u8);
    for (associated, mut data, tag) in [
        (vec![], vec![], "3b7fee6cee7bf17888ad11ed2397beb4"),
        ([1, 2, 3, 4].repeat(2), [4, 5, 6, 7].repeat(30), "b63b611b13975e2f3dc3cb6c2397bfcd"),
    ] {
        let cipher = Aegis256X4::<TAG_BYTES>::new(&counting_from(0), &counting_from(16));
        assert_eq!(hex::encode(cipher.encrypt_in_place(&mut data, &associated)), tag);
        assert!(
            data.is_empty() || hex::encode(&data).starts_with("bfc2085b7e8017da99b0b6d646ae4d01")
        );
    }
}
