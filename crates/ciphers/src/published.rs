//! Published vectors, read from `../shared`. A test that uses them is ignored by default, and has
//! `published_vectors` in its name, which is how `scripts/test` knows what it needs.

use serde_json::Value;

/// A file of vectors.
pub fn load(file: &str) -> Value {
    let path = format!("{}/../../../shared/specs/vectors/{file}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    serde_json::from_str(&text).unwrap()
}

/// The bytes of a hex string.
pub fn bytes(value: &Value) -> Vec<u8> {
    hex::decode(value.as_str().unwrap()).unwrap()
}

/// The same, of a known length.
pub fn array<const N: usize>(value: &Value) -> [u8; N] {
    bytes(value).try_into().unwrap()
}

/// Calls `check` with each vector of one set of `stream-ciphers.json`.
pub fn each(set: &str, check: impl Fn(&Value)) {
    let all = load("stream-ciphers.json");
    let vectors = all["ciphers"][set].as_array().unwrap();
    assert!(!vectors.is_empty(), "no vector for {set}");
    vectors.iter().for_each(check);
}

/// Holds `encrypt` to a vector, which gives either a ciphertext or slices of a keystream.
pub fn check_encryption(vector: &Value, encrypt: impl Fn(&mut [u8])) {
    let Some(slices) = vector["keystream"].as_array() else {
        let mut data = bytes(&vector["plaintext"]);
        encrypt(&mut data);
        return assert_eq!(data, bytes(&vector["ciphertext"]), "{}", vector["name"]);
    };
    for slice in slices {
        let (offset, expected) =
            (slice["offset"].as_u64().unwrap() as usize, bytes(&slice["bytes"]));
        let mut stream = vec![0; offset + expected.len()];
        encrypt(&mut stream);
        assert_eq!(stream[offset..], expected, "{} at {offset}", vector["name"]);
    }
}
