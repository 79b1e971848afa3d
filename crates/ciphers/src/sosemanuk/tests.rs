use super::Sosemanuk;
use crate::published::{array, bytes, check_encryption, each};

fn keystream(key: &[u8], iv: &[u8], length: usize) -> Vec<u8> {
    let mut stream = vec![0; length];
    Sosemanuk::new(key, iv.try_into().unwrap()).apply(&mut stream);
    stream
}

#[test]
#[ignore = "needs ../shared"]
fn matches_the_published_vectors() {
    each("sosemanuk", |vector| {
        let (key, iv) = (bytes(&vector["key"]), array(&vector["iv"]));
        check_encryption(vector, |data| Sosemanuk::new(&key, &iv).apply(data));
    });
}

#[test]
fn the_keystream_is_frozen() {
    let key: Vec<u8> = (0..32).collect();
    let stream = keystream(&key, b"an IV for a test", 4096);
    assert_eq!(
        hex::encode([&stream[..16], &stream[4080..]].concat()),
        "3a1fa5a1f57987eb13e87be7b64bd32d36f2c79173ba414d1214ff702cc7fb6e"
    );
}

#[test]
fn every_length_gets_the_start_of_the_same_keystream() {
    let whole = keystream(&[1; 32], &[2; 16], 600);
    for length in 0..whole.len() {
        assert_eq!(keystream(&[1; 32], &[2; 16], length), whole[..length]);
    }
}
