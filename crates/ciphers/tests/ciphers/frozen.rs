//! What each crypt gave once its cipher matched the published vectors. Volumes hold these bytes, so
//! a change here loses data.

use flexcrypt_ciphers::{by_name, names};

use crate::sealed::{KEY, NONCE, SealedMessage, plaintext};

/// Each line is a name, then in hex the tag, data and extra bytes of 80 sealed bytes. If the cipher
/// is not randomized, the tags of 4080 and 4096 bytes follow, which depend on all their ciphertext.
const FROZEN: &str = include_str!("frozen.txt");

#[test]
fn every_crypt_gives_and_opens_its_frozen_bytes() {
    assert_eq!(FROZEN.lines().count(), names().count());
    for (name, line) in names().zip(FROZEN.lines()) {
        let crypt = &*by_name(name).unwrap();
        let fields = line.strip_prefix(name).unwrap().split_whitespace();
        let fields: Vec<_> = fields.map(|field| hex::decode(field).unwrap()).collect();
        let (tag, rest) = fields[0].split_first_chunk().unwrap();
        let (data, extra) = rest.split_at(80);
        let sealed =
            SealedMessage { nonce: NONCE, data: data.into(), extra: extra.into(), tag: *tag };
        assert_eq!(sealed.open(crypt, &KEY), Ok(plaintext(80)), "{name}");
        if extra.is_empty() {
            let tags = [4080, 4096].map(|n| SealedMessage::new(crypt, NONCE, &plaintext(n)).tag);
            assert_eq!(fields[1..], tags, "{name}");
        }
    }
}

/// The kernel is picked once in a process, so each gets a process of its own.
#[test]
#[cfg(target_arch = "x86_64")]
fn every_kernel_gives_the_same_bytes() {
    let names = flexcrypt_simd::Kernel::available().map(|kernel| kernel.name());
    for kernel in names.chain(["none"]) {
        let mut test = std::process::Command::new(std::env::current_exe().unwrap());
        let output = test.arg("its_frozen_bytes").env("FLEXCRYPT_KERNEL", kernel).output().unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(text.contains("ok. 1 passed"), "{kernel}: {text}");
    }
}
