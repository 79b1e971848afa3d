//! Published vectors, read from `../shared` when that is there.

use std::io::Write;

use flexcrypt_core::Message;
use serde_json::Value;

#[test]
fn aeads_match_their_standards() {
    let path =
        concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/specs/vectors/stream-ciphers.json");
    let Ok(text) = std::fs::read_to_string(path) else {
        // Straight to the stream, since the test harness hides `eprintln!`.
        writeln!(std::io::stderr(), "SKIPPED: no published vectors at {path}").unwrap();
        return;
    };
    let all: Value = serde_json::from_str(&text).unwrap();
    for (name, set) in [("aes256-gcm", "aes-256-gcm"), ("chacha20", "chacha20-poly1305")] {
        let mut matched = 0;
        for vector in all["ciphers"][set].as_array().unwrap() {
            let field = |name: &str| hex::decode(vector[name].as_str().unwrap()).unwrap();
            let Ok(nonce) = field("iv").try_into() else { continue };
            let mut data = field("plaintext");
            let mut batch = [Message::new(nonce, &mut data, &mut [])];
            flexcrypt_ciphers::by_name(name)
                .unwrap()
                .seal(&field("key").try_into().unwrap(), &mut batch);
            // A crypt takes no associated data, which changes only the tag.
            if field("aad").is_empty() {
                assert_eq!(batch[0].tag[..], field("tag"), "{vector}");
            }
            assert_eq!(data, field("ciphertext"), "{vector}");
            matched += 1;
        }
        assert!(matched > 0, "no vector for {name}");
    }
}
