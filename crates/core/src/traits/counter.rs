//! What the engine asks of a trusted counter: a few bytes that the adversary cannot wind back.

use zeroize::Zeroizing;

use crate::Result;

/// One state of one volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterValue {
    /// Whose state it is.
    pub volume_id: [u8; 16],
    /// The number of a commit.
    pub version: u64,
    /// A hash of that commit's digest, which tells forks apart.
    pub digest: [u8; 32],
}

impl CounterValue {
    /// The length of [`to_bytes`](Self::to_bytes).
    pub const BYTES: usize = 56;

    /// The form in which counters store a value: id, little-endian version, digest.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..16].copy_from_slice(&self.volume_id);
        bytes[16..24].copy_from_slice(&self.version.to_le_bytes());
        bytes[24..].copy_from_slice(&self.digest);
        bytes
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        Self {
            volume_id: std::array::from_fn(|at| bytes[at]),
            version: u64::from_le_bytes(std::array::from_fn(|at| bytes[16 + at])),
            digest: std::array::from_fn(|at| bytes[24 + at]),
        }
    }
}

/// Trusted storage for one [`CounterValue`]. `None` stands for a blank counter.
pub trait Counter: Send + Sync {
    /// What the counter holds now. The answer must be authentic and fresh.
    ///
    /// # Errors
    /// If the counter cannot be reached, or its answer cannot be trusted.
    fn read(&self) -> Result<Option<CounterValue>>;

    /// Durably replaces `expected` by `new`, and says whether the counter now holds `new`. That it
    /// held `new` already counts as success; anything else is left as it is.
    ///
    /// # Errors
    /// If the outcome is not known. The engine then repeats the same call before any other swap.
    fn swap(&self, expected: Option<&CounterValue>, new: Option<&CounterValue>) -> Result<bool>;
}

/// How a volume finds its counter. It is stored sealed in the root, so it is authentic and secret.
pub struct CounterLink {
    /// Such as `file:/var/lib/disk.counter`. At most [`Self::MAX_ADDRESS_BYTES`].
    pub address: String,
    /// What authenticates the counter's replies. At most [`Self::MAX_CREDENTIAL_BYTES`].
    pub credential: Zeroizing<Vec<u8>>,
    /// With zero, every flush moves the counter. Otherwise the host calls
    /// [`Volume::advance_counter`](crate::Volume::advance_counter) this often.
    pub interval_seconds: u32,
}

impl CounterLink {
    /// The longest address.
    pub const MAX_ADDRESS_BYTES: usize = 4200;
    /// The longest credential.
    pub const MAX_CREDENTIAL_BYTES: usize = 256;
}
