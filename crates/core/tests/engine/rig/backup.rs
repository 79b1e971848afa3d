//! A backup, kept in memory.

use flexcrypt_core::{ChunkList, LockedBackup, Result, UnlockedBackup, Volume};

use super::{Rig, secret};

#[derive(Clone)]
pub struct Pieces {
    pub summary: Vec<u8>,
    pub chunks: Vec<Vec<u8>>,
    /// Each chunk was as its survey had said, which it need not be if a store failed in between.
    fingerprints_agree: bool,
}

impl Pieces {
    pub fn take(volume: &Volume) -> Result<Self> {
        let (backup, mut list, mut chunks) = (volume.backup(), ChunkList::default(), Vec::new());
        let (mut from, mut fingerprints_agree) = (0, true);
        while let Some(nugget) = backup.next_nugget(from..u32::MAX)? {
            from = nugget + 1;
            if let Some(survey) = backup.survey(nugget)? {
                let chunk = backup.chunk(nugget)?;
                fingerprints_agree &=
                    (chunk.fingerprint, &chunk.crypts) == (survey.fingerprint, &survey.crypts);
                list.push(&chunk.fingerprint);
                chunks.push(chunk.bytes);
            }
        }
        Ok(Self { summary: backup.summary(backup.moment()?, &list)?, chunks, fingerprints_agree })
    }

    /// Takes the backup of a healthy volume.
    pub fn of(volume: &Volume) -> Self {
        let pieces = Self::take(volume).unwrap();
        assert!(pieces.fingerprints_agree);
        pieces
    }

    pub fn check(&self, rig: &Rig) -> Result<()> {
        self.unlock(rig)?.check(self.chunks.iter().cloned().map(Ok)).map(drop)
    }

    pub fn unlock(&self, rig: &Rig) -> Result<UnlockedBackup> {
        let (slot, key) = secret(rig.device.way().secrets[0]);
        LockedBackup::parse(&self.summary, rig.host.on(&rig.device))?.unlock(&slot, &key)
    }

    /// Gives the bytes that the backup had recorded as lost.
    pub fn restore(&self, rig: &Rig) -> Result<u64> {
        let mut restore = self.unlock(rig)?.restore(rig.device.store(0), &rig.access)?;
        self.chunks.iter().try_for_each(|chunk| restore.add(chunk))?;
        restore.finish()
    }
}
