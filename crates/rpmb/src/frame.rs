//! The 512-byte frame that carries every RPMB request and reply. Numbers are big-endian.
//!
//! Any 512 bytes are a frame. Nothing in one means anything until [`Frame::is_signed_by`] holds.

use aws_lc_rs::hmac;
use zeroize::Zeroize;

use crate::Key;

/// The length of a frame.
pub(crate) const FRAME_BYTES: usize = 512;
/// The length of a block.
pub(crate) const BLOCK_BYTES: usize = 256;
/// The unit in which the chip stores data.
pub type Block = [u8; BLOCK_BYTES];

const MAC_AT: usize = 196;
/// The MAC covers everything from here on.
const DATA_AT: usize = 228;
const NONCE_AT: usize = 484;
const COUNTER_AT: usize = 500;
const ADDRESS_AT: usize = 504;
const COUNT_AT: usize = 506;
const RESULT_AT: usize = 508;
const TYPE_AT: usize = 510;

/// What a frame asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RequestType {
    /// Set the key, once and for all.
    ProgramKey = 1,
    /// Report the write counter.
    ReadCounter = 2,
    /// Store a block.
    Write = 3,
    /// Report a block.
    Read = 4,
    /// Report how the preceding write went.
    FetchResult = 5,
}

/// Result codes.
pub(crate) mod outcome {
    pub const OK: u16 = 0;
    pub const GENERAL_FAILURE: u16 = 1;
    pub const AUTHENTICATION_FAILURE: u16 = 2;
    pub const COUNTER_FAILURE: u16 = 3;
    pub const ADDRESS_FAILURE: u16 = 4;
    pub const WRITE_FAILURE: u16 = 5;
    pub const READ_FAILURE: u16 = 6;
    pub const NO_KEY: u16 = 7;
    /// A flag that joins every code once the write counter has expired.
    pub const EXPIRED: u16 = 0x80;
}

/// One request or reply. It is wiped on drop, since one kind carries the key.
#[derive(Clone)]
pub struct Frame(pub [u8; FRAME_BYTES]);

impl Frame {
    /// A request with no other field set.
    pub(crate) fn new(request: RequestType) -> Self {
        Self([0; FRAME_BYTES]).with(TYPE_AT, &(request as u16).to_be_bytes())
    }

    /// The request that programs `key`, which it carries in the clear.
    pub(crate) fn program_key(key: &Key) -> Self {
        let mut frame = Self::new(RequestType::ProgramKey);
        frame.0[MAC_AT..DATA_AT].copy_from_slice(key.bytes());
        frame
    }

    /// A request for the write counter.
    pub(crate) fn read_counter(nonce: &[u8; 16]) -> Self {
        Self::new(RequestType::ReadCounter).with(NONCE_AT, nonce)
    }

    /// A request for one block.
    pub fn read(address: u16, nonce: &[u8; 16]) -> Self {
        Self::new(RequestType::Read).with(NONCE_AT, nonce).with(ADDRESS_AT, &address.to_be_bytes())
    }

    /// A signed request to store one block, valid while the write counter is `counter`.
    pub fn write(key: &Key, counter: u32, address: u16, data: &Block) -> Self {
        let frame = Self::new(RequestType::Write)
            .with(DATA_AT, data)
            .with(COUNTER_AT, &counter.to_be_bytes())
            .with(ADDRESS_AT, &address.to_be_bytes())
            .with(COUNT_AT, &1u16.to_be_bytes());
        let mac = hmac::sign(&mac_key(key), &frame.0[DATA_AT..]);
        frame.with(MAC_AT, mac.as_ref())
    }

    /// Whether the MAC is right, compared in constant time.
    pub fn is_signed_by(&self, key: &Key) -> bool {
        hmac::verify(&mac_key(key), &self.0[DATA_AT..], &self.0[MAC_AT..DATA_AT]).is_ok()
    }

    /// Whether this has the type of a reply to `request`.
    pub fn answers(&self, request: RequestType) -> bool {
        u16::from_be_bytes(self.field(TYPE_AT)) == (request as u16) << 8
    }

    /// The block carried.
    pub fn data(&self) -> Block {
        self.field(DATA_AT)
    }

    /// The nonce, which a reply to a read echoes.
    pub fn nonce(&self) -> [u8; 16] {
        self.field(NONCE_AT)
    }

    /// The write counter.
    pub fn counter(&self) -> u32 {
        u32::from_be_bytes(self.field(COUNTER_AT))
    }

    /// The number of the block.
    pub fn address(&self) -> u16 {
        u16::from_be_bytes(self.field(ADDRESS_AT))
    }

    /// The result code, less the flag that tells of an expired write counter. 0 is success.
    pub fn outcome(&self) -> u16 {
        u16::from_be_bytes(self.field(RESULT_AT)) & !outcome::EXPIRED
    }

    /// Whether the chip says that its write counter has expired.
    pub(crate) fn is_expired(&self) -> bool {
        u16::from_be_bytes(self.field(RESULT_AT)) & outcome::EXPIRED != 0
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[at + index])
    }

    fn with(mut self, at: usize, bytes: &[u8]) -> Self {
        self.0[at..at + bytes.len()].copy_from_slice(bytes);
        self
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}

fn mac_key(key: &Key) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, key.bytes())
}
