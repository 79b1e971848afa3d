//! One suite, run over the whole registry.

use flexcrypt_ciphers::{Crypt, auto, by_name, names};
use flexcrypt_core::{Forged, Message};

const KEY: [u8; 32] = [7; 32];

#[derive(Clone, PartialEq, Debug)]
struct Sealed {
    nonce: [u8; 12],
    data: Vec<u8>,
    extra: Vec<u8>,
    tag: [u8; 16],
}

fn plaintext() -> Vec<u8> {
    (0..4096).map(|at| (at % 251) as u8).collect()
}

fn seal(crypt: &dyn Crypt, nonce: [u8; 12]) -> Sealed {
    let (mut data, mut extra) = (plaintext(), vec![0; crypt.extra_bytes()]);
    let mut batch = [Message::new(nonce, &mut data, &mut extra)];
    crypt.seal(&KEY, &mut batch);
    let tag = batch[0].tag;
    Sealed { nonce, data, extra, tag }
}

fn open(crypt: &dyn Crypt, key: &[u8; 32], mut sealed: Sealed) -> Result<Vec<u8>, Forged> {
    let message = Message::new(sealed.nonce, &mut sealed.data, &mut sealed.extra);
    crypt.open(key, &mut [message.with_tag(sealed.tag)])?;
    Ok(sealed.data)
}

#[test]
fn only_what_was_sealed_opens() {
    for name in names() {
        let crypt = &*by_name(name).unwrap();
        let sealed = seal(crypt, [1; 12]);
        assert_ne!(sealed.data, plaintext(), "{name}");
        assert_eq!(open(crypt, &KEY, sealed.clone()), Ok(plaintext()), "{name}");
        assert_eq!(open(crypt, &[8; 32], sealed.clone()), Err(Forged), "{name}");
        let changes: [fn(&mut Sealed); 4] = [
            |s| s.data[0] ^= 1,
            |s| s.data[4095] ^= 0x80,
            |s| s.tag[15] ^= 1,
            |s| s.nonce[11] ^= 1,
        ];
        for change in changes {
            let mut forged = sealed.clone();
            change(&mut forged);
            assert_eq!(open(crypt, &KEY, forged), Err(Forged), "{name}");
        }
    }
}

#[test]
fn auto_is_a_built_in_cipher() {
    assert_eq!(by_name(auto()).unwrap().name(), auto());
    assert!(by_name("rot13").is_none());
}
