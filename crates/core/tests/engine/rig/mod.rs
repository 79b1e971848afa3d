//! Everything that surrounds a volume under test: a store, a host, counters, and a model.

mod backup;
mod counter;
mod data;
mod device;
mod host;
mod image;
mod model;
mod rng;
mod spell;

use std::ops::Range;
use std::sync::Arc;

use flexcrypt_core::{
    Access, Error, ErrorKind, Format, Integrity, JournalSize, KeySlot, Locked, Result, SecondStore,
    SecretKind, SlotKey, Unlocked, Volume,
};
use zeroize::Zeroizing;

pub use backup::Pieces;
pub use counter::{Chips, Mishap, SimCounters, link};
pub use data::Data;
pub use device::{Call, Cut, Fault, Log, SimDevice};
pub use host::{EXTRA_CRYPT, Sealed, SimHost};
pub use image::{Image, SECOND_STORE, Way, blocks_of};
pub use model::{Contents, Model};
pub use rng::Rng;
pub use spell::Spell;

/// The size of a flake and of a block of the store.
pub const BLOCK: usize = 4096;
/// [`BLOCK`], for offsets.
pub const BLOCK_BYTES: u64 = BLOCK as u64;

/// The addresses of a machine's stores.
pub const STORES: [&str; 2] = ["sim:0", "sim:1"];

/// A flake or a block. Shared, so that copying a whole store is cheap.
pub type Block = Arc<[u8; BLOCK]>;

/// `Err` describes a broken promise.
pub type Verdict<T = ()> = std::result::Result<T, String>;

/// Where the fixed parts of a store lie, in blocks.
pub mod layout {
    pub const HEADERS: [u64; 2] = [0, 272];
    pub const ROOTS: [u64; 2] = [1, 273];

    /// Both halves of a log with `log_blocks` in each.
    pub fn log(log_blocks: u32) -> std::ops::Range<u64> {
        288..288 + 2 * u64::from(log_blocks)
    }
}

/// The smallest geometry, in which every route and a checkpoint are a few writes away.
pub fn tiny_format(size_bytes: u64) -> Format {
    let mut format = Format::new(size_bytes, "aes256-gcm");
    format.nugget_bytes = 16 << 10;
    format.journal = Some(JournalSize { data_blocks: 8, log_blocks: 64, spare_slots: 2 });
    format
}

/// The schemes that store no tag for some flakes, each with a crypt under which it does so.
pub const SCHEMES: [(Integrity, &str); 3] = [
    (Integrity::Entropy, "adiantum"),
    (Integrity::Compress, "aes256-gcm"),
    (Integrity::Compress, EXTRA_CRYPT),
];

/// One machine, on which volumes are created and opened.
#[derive(Clone)]
pub struct Rig {
    pub device: Arc<SimDevice>,
    pub host: Arc<SimHost>,
    pub format: Format,
    pub access: Access,
    /// Whether opening tries the other store when it is told to.
    pub follows_advice: bool,
}

impl Rig {
    /// A blank store of just the size that `format` needs.
    pub fn new(format: Format, seed: u64) -> Self {
        let mut rng = Rng::new(seed);
        let mut image = Image::blank(format.store_bytes().expect("a valid format"), rng.one_in(2));
        image.way.is_queued = seed % 2 == 1;
        let counters = SimCounters::new(Chips::default(), rng.fork());
        Self {
            device: SimDevice::new(image, counters.clone(), rng.fork()),
            host: SimHost::new(counters, rng.fork()),
            format,
            access: Access::default(),
            follows_advice: false,
        }
    }

    /// A machine with another store. It shares the counters and the nonce monitor.
    pub fn with_image(&self, image: Image) -> Self {
        let device = SimDevice::new(image, self.host.counters.clone(), self.device.fork_rng());
        Self { device, ..self.clone() }
    }

    /// The machine that an imagined power cut leaves. It shares only the nonce monitor.
    pub fn after(&self, Cut { image, chips }: Cut) -> Self {
        let host = self.host.with_counters(SimCounters::new(chips, self.device.fork_rng()));
        Self { host, ..self.clone() }.with_image(image)
    }

    pub fn create(&self) -> Result<Volume> {
        let (slot, key) = secret(0);
        let (device, host) = (self.device.store(0), self.host.on(&self.device));
        Volume::create(device, host, &self.format, &slot, &key, &self.access)
    }

    /// Creates the volume and fills its start with random bytes, which are returned too.
    pub fn create_filled(&self, bytes: u64) -> (Volume, Vec<u8>) {
        let (volume, data) = (self.create().unwrap(), self.device.fork_rng().bytes(bytes));
        volume.write(0, &data).unwrap();
        volume.checkpoint().unwrap();
        (volume, data)
    }

    pub fn open(&self) -> Result<Volume> {
        self.open_as(false)
    }

    pub fn open_read_only(&self) -> Result<Volume> {
        self.open_as(true)
    }

    fn open_as(&self, read_only: bool) -> Result<Volume> {
        match self.open_by_way(read_only) {
            // A store that failed during a change of keys says where to go instead.
            Err(error)
                if error.to_string().contains("missed a change of keys") && self.follows_advice =>
            {
                self.device.change_way(|way| way.store = 1 - way.store);
                self.open_by_way(read_only)
            }
            outcome => outcome,
        }
    }

    fn open_by_way(&self, read_only: bool) -> Result<Volume> {
        let mut access = self.access.clone();
        access.read_only = read_only;
        let [first, second] = self.device.way().secrets;
        match self.unlock(first).and_then(|unlocked| unlocked.open(&access)) {
            Err(error) if error.kind() == ErrorKind::WrongSecret && first != second => {
                let is_wrong = |other: &Error| other.kind() == ErrorKind::WrongSecret;
                let unlocked = self.unlock(second);
                unlocked
                    .map_err(|other| if is_wrong(&other) { error } else { other })?
                    .open(&access)
            }
            outcome => outcome,
        }
    }

    pub fn locked(&self) -> Result<Locked> {
        Locked::read(self.device.store(self.device.way().store), self.host.on(&self.device))
    }

    pub fn unlock(&self, number: u8) -> Result<Unlocked> {
        let (slot, key) = secret(number);
        self.locked()?.unlock(&slot, &key)
    }

    /// A copy of this machine, on which the volume is opened through one store, without the other.
    pub fn alone(&self, store: usize) -> Self {
        let mut rig = self.with_image(self.device.copy());
        rig.device.change_way(|way| way.store = store);
        rig.access.alone = true;
        rig
    }

    /// The store that the volume is not opened through, for a mirror.
    pub fn second_store(&self) -> SecondStore {
        let own = self.device.way().store;
        let (address, first_address) = (STORES[1 - own].into(), STORES[own].into());
        SecondStore { device: self.device.store(1 - own), address, first_address }
    }
}

/// One of the owner's secrets. Volumes are created with number 0.
pub fn secret(number: u8) -> (KeySlot, SlotKey) {
    let kind = SecretKind::Passphrase;
    let slot =
        KeySlot { kind, memory_kib: 8, passes: 1, lanes: 1, salt: [number; 32], token: Vec::new() };
    (slot, SlotKey::new(Zeroizing::new([!number; 32])))
}

/// Written flakes by crypt, in the region that serves reads.
pub fn flakes_by_crypt(volume: &Volume) -> String {
    let usage = volume.status().unwrap().bytes_by_cipher;
    let parts = usage.iter().map(|(crypt, bytes)| format!("{crypt} {}", bytes / BLOCK_BYTES));
    parts.collect::<Vec<_>>().join(", ")
}

/// Runs background work to its end.
pub fn finish_sweep(volume: &Volume) -> Result<()> {
    while volume.convert_step()? {}
    Ok(())
}

pub fn read(volume: &Volume, range: Range<u64>) -> Result<Vec<u8>> {
    // Not zeros, so that a read which skips a part of the buffer is caught.
    let mut bytes = vec![0xa5; (range.end - range.start) as usize];
    volume.read(range.start, &mut bytes)?;
    Ok(bytes)
}

/// Reads `windows`, which are aligned to flakes, as far as the volume reaches.
pub fn observe(volume: &Volume, windows: &[Range<u64>]) -> Verdict<Contents> {
    observe_image(volume.image(None), windows)
}

/// The same for a volume or a snapshot.
pub fn observe_image(
    image: flexcrypt_core::Image<'_>,
    windows: &[Range<u64>],
) -> Verdict<Contents> {
    let mut contents = Contents::default();
    for window in windows.iter().filter(|window| window.start < image.size_bytes()) {
        let mut bytes = vec![0xa5; (window.end.min(image.size_bytes()) - window.start) as usize];
        image.read(window.start, &mut bytes).map_err(|e| format!("read {window:?}: {e}"))?;
        for (flake, bytes) in (window.start / BLOCK_BYTES..).zip(bytes.as_chunks().0) {
            contents.set(flake, Some(Arc::new(*bytes)));
        }
    }
    Ok(contents)
}
