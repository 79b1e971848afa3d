//! What the engine asks of a cipher.
//!
//! A crypt sees a key, nonces and bytes, and nothing of the volume. The engine never gives it the
//! same key and nonce twice for sealing.

/// The length of a crypt's key.
pub const KEY_BYTES: usize = 32;
/// The length of a nonce (the papers' keycount).
pub const NONCE_BYTES: usize = 12;
/// The length of an authentication tag.
pub const TAG_BYTES: usize = 16;

/// One message of a batch: a flake of data, or a piece of the engine's metadata.
#[non_exhaustive]
pub struct Message<'a> {
    /// Unique under the batch's key.
    pub nonce: [u8; NONCE_BYTES],
    /// Changed in place. The length is a multiple of 16, and at least 16. Only the crypt that
    /// seals metadata sees more than 4096 bytes.
    pub data: &'a mut [u8],
    /// [`Crypt::extra_bytes`] bytes that are stored beside the data. The tag must cover them.
    pub extra: &'a mut [u8],
    /// Set by sealing, checked by opening.
    pub tag: [u8; TAG_BYTES],
}

impl<'a> Message<'a> {
    /// A message with a blank tag.
    pub fn new(nonce: [u8; NONCE_BYTES], data: &'a mut [u8], extra: &'a mut [u8]) -> Self {
        Self { nonce, data, extra, tag: [0; TAG_BYTES] }
    }

    /// The same message with the tag that sealing gave it, ready to be opened.
    #[must_use]
    pub fn with_tag(self, tag: [u8; TAG_BYTES]) -> Self {
        Self { tag, ..self }
    }
}

/// A message failed authentication.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forged;

impl std::fmt::Display for Forged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a message failed authentication")
    }
}

impl std::error::Error for Forged {}

/// An authenticated cipher. Messages come in batches so that vector code can fill its lanes.
pub trait Crypt: Send + Sync {
    /// The name that users type and that volumes store: up to 32 of `a-z`, `0-9` and `-`. It must
    /// mean the same bytes for ever.
    fn name(&self) -> &str;

    /// How many bytes the cipher stores per message, besides the data and the tag.
    fn extra_bytes(&self) -> usize {
        0
    }

    /// The bare cipher, if it is a wide-block one. Volumes with the entropy scheme use that.
    fn wide_block(&self) -> Option<&dyn WideBlock> {
        None
    }

    /// Encrypts each message in place, and fills in its extra bytes and its tag.
    fn seal(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]);

    /// Verifies and decrypts each message in place.
    ///
    /// # Errors
    /// If any message is not authentic. The engine then throws away the whole batch.
    fn open(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]) -> Result<(), Forged>;
}

/// A strong pseudorandom permutation of whole flakes, tweaked by the nonce: changing any bit of the
/// ciphertext or the nonce makes all of the plaintext random. Tags and extra bytes are not used, and
/// a key given here is never given to the crypt's other methods.
pub trait WideBlock {
    /// Enciphers each message in place.
    fn encipher(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]);

    /// Deciphers each message in place.
    fn decipher(&self, key: &[u8; KEY_BYTES], batch: &mut [Message<'_>]);
}
