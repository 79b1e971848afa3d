//! The volume as clients see it: one disk, under the empty name and under each cipher's.

use std::sync::Arc;

use flexcrypt::{Result, Volume, ciphers};
use flexcrypt_policy::Policy;

use crate::{Disk, Export, Extent};

/// The default export, then one for each cipher.
pub fn all(volume: &Arc<Volume>, policy: Option<&Policy>) -> Vec<Export> {
    let named = ciphers::all().map(|info| Export {
        name: info.name.to_owned(),
        disk: VolumeDisk::shared(volume, Some(info.name)),
        refusal: objection(info.name, volume, policy)
            .map(|objection| format!("{objection}; `nbdinfo --list` shows the other exports")),
    });
    [Export::new("", default_disk(volume))].into_iter().chain(named).collect()
}

/// The disk that writes with the volume's active cipher.
pub fn default_disk(volume: &Arc<Volume>) -> Arc<dyn Disk> {
    VolumeDisk::shared(volume, None)
}

fn objection(cipher: &str, volume: &Volume, policy: Option<&Policy>) -> Option<String> {
    if !volume.can_use(cipher) {
        return Some(format!(
            "{cipher} stores extra bytes, and the volume was created without --expansion"
        ));
    }
    policy?.objection(cipher)
}

struct VolumeDisk {
    volume: Arc<Volume>,
    /// What writes ask for, instead of the active cipher.
    cipher: Option<&'static str>,
    /// As at the start. A volume that fails later must not pass for a read-only disk, whose flushes
    /// succeed: a flush on a new connection vouches for the writes of the earlier ones.
    is_read_only: bool,
}

impl VolumeDisk {
    fn shared(volume: &Arc<Volume>, cipher: Option<&'static str>) -> Arc<dyn Disk> {
        Arc::new(Self { volume: volume.clone(), cipher, is_read_only: volume.is_read_only() })
    }
}

impl Disk for VolumeDisk {
    fn size_bytes(&self) -> u64 {
        self.volume.size_bytes()
    }

    fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    fn read(&self, offset_bytes: u64, data: &mut [u8]) -> Result<()> {
        self.volume.read_at(offset_bytes, data)
    }

    fn write(&self, offset_bytes: u64, data: &mut [u8]) -> Result<()> {
        match self.cipher {
            Some(cipher) => self.volume.write_scratch_at_as(offset_bytes, data, cipher),
            None => self.volume.write_scratch_at(offset_bytes, data),
        }
    }

    fn zero(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        self.volume.zero(offset_bytes, length_bytes)
    }

    fn flush(&self) -> Result<()> {
        self.volume.flush()
    }

    fn extents(&self, offset_bytes: u64, length_bytes: u64, limit: usize) -> Result<Vec<Extent>> {
        let extents = self.volume.extents(offset_bytes, length_bytes, limit)?.into_iter();
        Ok(extents
            .map(|run| Extent { length_bytes: run.length_bytes, written: run.written })
            .collect())
    }

    fn prefetch(&self, offset_bytes: u64, length_bytes: u64) -> Result<()> {
        self.volume.prefetch(offset_bytes, length_bytes)
    }
}
