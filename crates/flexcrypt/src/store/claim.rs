//! Who holds a store that several machines can reach. `docs/reference/format.md` has the layout.

use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixDatagram;
use std::{fmt, fs};

use blake2::{Blake2s256, Digest};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::LockedStore;
use crate::Result;

const MAGIC: [u8; 16] = *b"FlexCrypt writer";

/// It fits in one sector, which a power cut does not tear.
#[derive(Clone, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Claim {
    magic: [u8; 16],
    /// Random for each opening.
    holder: [u8; 16],
    beats: U64,
    /// Hashes, or zeros where the machine does not tell.
    machine: [u8; 16],
    boot: [u8; 16],
    lock: [u8; 16],
    process: U32,
    host: [u8; 64],
}

fn hash(parts: &[&[u8]]) -> [u8; 16] {
    let digest = Blake2s256::digest(parts.join(&0));
    if parts.iter().any(|part| part.is_empty()) {
        [0; 16]
    } else {
        std::array::from_fn(|at| digest[at])
    }
}

fn content(path: &str) -> Vec<u8> {
    fs::read(path).unwrap_or_default().trim_ascii().to_vec()
}

fn host_name() -> Vec<u8> {
    content("/proc/sys/kernel/hostname")
}

fn machine() -> [u8; 16] {
    hash(&[&content("/etc/machine-id"), &host_name()])
}

fn boot() -> [u8; 16] {
    hash(&[&content("/proc/sys/kernel/random/boot_id")])
}

/// Equal for processes that would meet at the store's lock.
fn lock_of(store: &LockedStore) -> [u8; 16] {
    let network =
        fs::metadata("/proc/self/ns/net").map(|it| format!("{} {}", it.ino(), network_cookie()));
    let store = store.identities().first().map(ToString::to_string);
    hash(&[
        &content("/proc/sys/kernel/random/boot_id"),
        network.unwrap_or_default().as_bytes(),
        store.unwrap_or_default().as_bytes(),
    ])
}

/// Unlike its inode, this is never given to a later namespace. It is 0 before Linux 5.14.
#[allow(unsafe_code, reason = "rustix lacks this option")]
fn network_cookie() -> u64 {
    const SO_NETNS_COOKIE: libc::c_int = 71;
    let (mut cookie, mut length) = (0u64, 8);
    if let Ok(socket) = UnixDatagram::unbound() {
        // SAFETY: the kernel writes at most `length` bytes to `cookie`.
        unsafe {
            libc::getsockopt(
                socket.as_raw_fd(),
                libc::SOL_SOCKET,
                SO_NETNS_COOKIE,
                (&raw mut cookie).cast(),
                &raw mut length,
            )
        };
    }
    cookie
}

impl Claim {
    pub fn new(store: &LockedStore) -> Result<Self> {
        let (machine, boot, lock, process) =
            (machine(), boot(), lock_of(store), std::process::id().into());
        let mut claim = Self { magic: MAGIC, machine, boot, lock, process, ..Self::new_zeroed() };
        claim.host.iter_mut().zip(host_name()).for_each(|(place, byte)| *place = byte);
        getrandom::fill(&mut claim.holder)
            .map_err(|error| crate::Error::io("get random bytes", error.into()))?;
        Ok(claim)
    }

    pub fn decode(block: &[u8]) -> Option<Self> {
        Self::read_from_prefix(block).ok().map(|it| it.0).filter(|claim| claim.magic == MAGIC)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut block = self.as_bytes().to_vec();
        block.resize(4096, 0);
        block
    }

    pub fn advance(&mut self) {
        self.beats += 1;
    }

    pub fn has_holder_of(&self, other: &Self) -> bool {
        self.holder == other.holder
    }

    /// Then its holder is dead, since this process has that lock now.
    pub fn was_under_lock_of(&self, store: &LockedStore) -> bool {
        self.lock != [0; 16] && self.lock == lock_of(store)
    }

    pub fn is_from_earlier_boot(&self) -> bool {
        self.machine != [0; 16] && self.machine == machine() && self.boot != boot()
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.host.split(|&byte| byte == 0).next().unwrap_or_default();
        write!(formatter, "the host {} (process {})", host.escape_ascii(), self.process)
    }
}
