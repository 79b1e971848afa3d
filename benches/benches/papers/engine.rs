//! The engine under the default cipher, on files of the papers' four sizes.

use std::path::Path;

use flexcrypt::Volume;
use flexcrypt_benches::store::TempStore;
use flexcrypt_benches::workload::{MIB, fill};
use flexcrypt_benches::{Result, shuffle};

use crate::suite::Suite;

const BLOCK_BYTES: u64 = 4096;
const SIZES: [(&str, u64); 4] =
    [("4KiB", BLOCK_BYTES), ("512KiB", MIB / 2), ("5MiB", 5 * MIB), ("40MiB", 40 * MIB)];
/// A whole number of files of every size.
const VOLUME_BYTES: u64 = 80 * MIB;

pub fn run(suite: &mut Suite) {
    for (size, file_bytes) in SIZES {
        for (order, is_random) in [("sequential", false), ("random", true)] {
            let prepare = |folder: &Path| Files::new(folder, file_bytes, is_random);
            let name = |action| format!("engine/{size}/{order}/{action}");
            suite.repeated(&name("read"), file_bytes, prepare, |files| files.next(Volume::read_at));
            suite.repeated(&name("write"), file_bytes, prepare, |files| {
                files.next(Volume::write_scratch_at)?;
                Ok(files.volume.flush()?)
            });
        }
    }
}

/// A full volume, cut into files that take turns.
struct Files {
    volume: Volume,
    _store: TempStore,
    /// The offsets of each file's requests.
    files: Vec<Vec<u64>>,
    turn: usize,
    buffer: Vec<u8>,
}

impl Files {
    fn new(folder: &Path, file_bytes: u64, is_random: bool) -> Result<Self> {
        let store = TempStore::new(folder)?;
        let volume = store.create(VOLUME_BYTES, "auto")?;
        // Twice, so that the store has allocated its spare slots too.
        (0..2).try_for_each(|_| fill(&volume, (0..VOLUME_BYTES).step_by(MIB as usize)))?;
        let request_bytes = if is_random { BLOCK_BYTES } else { file_bytes.min(MIB) } as usize;
        let mut files: Vec<Vec<_>> = (0..VOLUME_BYTES)
            .step_by(file_bytes as usize)
            .map(|start| (start..start + file_bytes).step_by(request_bytes).collect())
            .collect();
        if is_random {
            shuffle(&mut files, 0);
            files.iter_mut().for_each(|offsets| shuffle(offsets, 0));
        }
        Ok(Self { volume, _store: store, files, turn: 0, buffer: vec![0xa5; request_bytes] })
    }

    /// Goes through the next file.
    fn next(
        &mut self,
        request: fn(&Volume, u64, &mut [u8]) -> flexcrypt::Result<()>,
    ) -> Result<()> {
        self.turn = (self.turn + 1) % self.files.len();
        let mut offsets = self.files[self.turn].iter();
        Ok(offsets.try_for_each(|&offset| request(&self.volume, offset, &mut self.buffer))?)
    }
}
