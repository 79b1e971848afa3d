//! A cipher per file, or per range of one: the papers' Selective switching.
//!
//! Every write to such a file names its cipher, and the volume's sweeps leave named flakes alone.
//! A file is listed until what it already holds is converted, so a crash does not end that early.

use std::ops::Range;

use flexcrypt::{Error, ErrorKind};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::Filesystem;
use super::data::{STEP_BYTES, blocks_of, file_range};
use crate::Result;
use crate::format::{
    BLOCK_BYTES, FileCiphers, FileExtent, Ino, Inode, PROTECTIONS, RecordKey, Timestamp, Topic,
    length,
};

/// The most ranges of one file that can have ciphers of their own.
pub const MAX_PINS: usize = 64;

impl Filesystem {
    /// Converts a file to a cipher and keeps it there, or with `None` leaves it to the volume.
    /// Ranges with a cipher of their own keep that. A folder passes it to what is made in it.
    pub fn set_cipher(&self, ino: Ino, cipher: Option<&str>) -> Result<()> {
        let cipher = cipher.map(|it| self.usable(it)).transpose()?;
        self.choose(ino, 0..u64::MAX, |ciphers| ciphers.whole = cipher.map(str::to_owned))
    }

    /// The same for the blocks that some bytes of a regular file touch, which may lie past its end.
    pub fn pin(&self, ino: Ino, offset: u64, count: u64, cipher: Option<&str>) -> Result<()> {
        let cipher = cipher.map(|it| self.usable(it)).transpose()?;
        let blocks = blocks_of(&file_range(offset, count)?);
        self.regular_file(ino)?;
        self.choose(ino, blocks.clone(), |ciphers| match cipher {
            _ if blocks.is_empty() => {}
            Some(cipher) => ciphers.pins.insert(blocks.clone(), cipher.to_owned()),
            None => ciphers.pins.remove(blocks.clone()),
        })
    }

    /// Finishes the conversions that a crash cut short, for as long as `go_on` says so.
    pub(super) fn resume_conversions(&self, go_on: &dyn Fn() -> bool) -> Result<()> {
        while let Some(ino) = self.next_listed(Topic::Converting, Ino::NONE)?.filter(|_| go_on()) {
            self.convert(ino, 0..u64::MAX, &self.inode(ino)?.ciphers, go_on)?;
        }
        Ok(())
    }

    /// The proper name of a cipher, if the volume can use it.
    pub fn usable<'a>(&self, cipher: &'a str) -> Result<&'a str> {
        let find = || {
            let cipher = self.volume.resolve_cipher(cipher)?;
            // An empty write makes the volume say whether the cipher fits.
            self.volume.write_scratch_at_as(0, &mut [], cipher).map(|()| cipher)
        };
        find().map_err(|error| match error.kind() {
            ErrorKind::MissingCipher => {
                Error::new(ErrorKind::InvalidInput, error.to_string()).into()
            }
            _ => error.into(),
        })
    }

    fn choose(&self, ino: Ino, blocks: Range<u64>, edit: impl Fn(&mut FileCiphers)) -> Result<()> {
        let (key, alone) = (RecordKey::listing(Topic::Converting, ino), self.lock_file(ino)?);
        let stale = self.change(|store| {
            let mut inode = store.inode(ino)?;
            if !matches!(inode.kind(), FileType::RegularFile | FileType::Directory) {
                return Err(Errno::PERM.into());
            }
            inode.forbid(PROTECTIONS)?;
            let before = inode.ciphers.clone();
            edit(&mut inode.ciphers);
            if inode.ciphers.pins.len() > MAX_PINS {
                return Err(Errno::TOOBIG.into());
            }
            if inode.ciphers.pins.len() > before.pins.len()
                || (inode.ciphers.whole.is_some() && before.whole.is_none())
            {
                store.require_room(0)?;
            }
            inode.changed = Timestamp::now();
            store.save(&inode);
            if store.table.get(&key)?.is_some() {
                return Ok(Some((0..u64::MAX, inode.ciphers)));
            } else if inode.ciphers == before || inode.blocks == 0 {
                return Ok(None);
            }
            store.table.put(key.clone(), Vec::new());
            Ok(Some((blocks.clone(), inode.ciphers)))
        })?;
        drop(alone);
        let Some((blocks, wanted)) = stale else { return Ok(()) };
        // First, or a crash could leave flakes under a cipher that the file never asked for.
        self.store()?.commit()?;
        let go_on = || self.alarm.goes_on();
        self.convert(ino, blocks, &wanted, &go_on)?;
        if go_on() { Ok(()) } else { Err(Errno::NOTCONN.into()) }
    }

    fn convert(
        &self,
        ino: Ino,
        mut blocks: Range<u64>,
        wanted: &FileCiphers,
        go_on: &dyn Fn() -> bool,
    ) -> Result<()> {
        let mut buffer = Vec::new();
        while go_on() {
            let _alone = self.lock_file(ino)?;
            let extents = self.look(|store| store.extents(ino, &blocks, 1))?;
            let Some(extent) = extents.first() else {
                return self.change(|store| match store.inode(ino) {
                    // Whoever changed them again has more to do.
                    Ok(inode) if inode.ciphers != *wanted => Ok(()),
                    _ => store.table.remove(RecordKey::listing(Topic::Converting, ino)),
                });
            };
            let first = extent.blocks.start.max(blocks.start);
            let step =
                extent.clip(&(first..blocks.end.min(first + STEP_BYTES as u64 / BLOCK_BYTES)));
            self.rewrite(&self.inode(ino)?, &step, &mut buffer)?;
            blocks.start = step.blocks.end;
        }
        Ok(())
    }

    /// Damage stays as it is, and does not stop the rest.
    fn rewrite(&self, inode: &Inode, extent: &FileExtent, buffer: &mut Vec<u8>) -> Result<()> {
        let count = length(&extent.blocks);
        buffer.resize((count * BLOCK_BYTES) as usize, 0);
        match self.volume.read_at(extent.start * BLOCK_BYTES, buffer) {
            Ok(()) => self.put(inode, extent, extent.blocks.start * BLOCK_BYTES, buffer, false),
            Err(error) if error.kind() != ErrorKind::Damaged => Err(error.into()),
            Err(_) if count == 1 => Ok(()),
            Err(_) => (extent.blocks.clone()).try_for_each(|block| {
                self.rewrite(inode, &extent.clip(&(block..block + 1)), buffer)
            }),
        }
    }
}
