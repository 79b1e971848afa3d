//! A message that owns its bytes.

use flexcrypt_core::{Crypt, Forged, Message};

pub const KEY: [u8; 32] = *b"thirty-two bytes for a test key.";
pub const NONCE: [u8; 12] = *b"twelve bytes";

#[derive(Clone, PartialEq, Debug)]
pub struct SealedMessage {
    pub nonce: [u8; 12],
    pub data: Vec<u8>,
    pub extra: Vec<u8>,
    pub tag: [u8; 16],
}

impl SealedMessage {
    pub fn new(crypt: &dyn Crypt, nonce: [u8; 12], plaintext: &[u8]) -> Self {
        seal_all(crypt, &[(nonce, plaintext.to_vec())]).remove(0)
    }

    pub fn open(self, crypt: &dyn Crypt, key: &[u8; 32]) -> Result<Vec<u8>, Forged> {
        let mut alone = [self];
        crypt.open(key, &mut batch(&mut alone))?;
        let [Self { data, .. }] = alone;
        Ok(data)
    }
}

pub fn plaintext(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

pub fn batch(all: &mut [SealedMessage]) -> Vec<Message<'_>> {
    all.iter_mut()
        .map(|s| Message::new(s.nonce, &mut s.data, &mut s.extra).with_tag(s.tag))
        .collect()
}

/// Seals plaintexts as one batch.
pub fn seal_all(crypt: &dyn Crypt, plaintexts: &[([u8; 12], Vec<u8>)]) -> Vec<SealedMessage> {
    let blank = |(nonce, data)| SealedMessage {
        nonce,
        data,
        extra: vec![0; crypt.extra_bytes()],
        tag: [0; 16],
    };
    let mut all: Vec<SealedMessage> = plaintexts.iter().cloned().map(blank).collect();
    let mut messages = batch(&mut all);
    crypt.seal(&KEY, &mut messages);
    let tags: Vec<_> = messages.iter().map(|message| message.tag).collect();
    all.iter_mut().zip(tags).for_each(|(sealed, tag)| sealed.tag = tag);
    all
}
