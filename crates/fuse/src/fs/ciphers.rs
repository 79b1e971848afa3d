//! A cipher per file, or per range of one: the papers' Selective switching.
//!
//! Every write to such a file names its cipher, and the volume's sweeps leave named flakes alone.
//! A file is listed until what it already holds is converted, so a crash does not end that early.

use std::ops::Range;
use std::sync::atomic::Ordering;

use flexcrypt::{Error, ErrorKind};
use rustix::fs::FileType;
use rustix::io::Errno;

use super::Filesystem;
use super::data::{STEP_BYTES, blocks_of, file_range};
use super::extents::Extent;
use super::fault::Result;
use super::inode::{Ciphers, Inode, Time};
use super::record::{BLOCK_BYTES, Ino, Key, Topic, length};

/// The most ranges of one file that can have ciphers of their own.
pub const MAX_PINS: usize = 64;

impl Ciphers {
    /// The cipher of a block, and a block up to which it surely stays the same.
    pub(super) fn at(&self, block: u64) -> (Option<&str>, u64) {
        match self.pins.iter().find(|(blocks, _)| blocks.end > block) {
            Some((blocks, cipher)) if blocks.start <= block => (Some(cipher), blocks.end),
            next => (self.whole.as_deref(), next.map_or(u64::MAX, |(blocks, _)| blocks.start)),
        }
    }

    fn pin(&mut self, blocks: &Range<u64>, cipher: Option<&str>) {
        let mut pins = Vec::from_iter(cipher.map(|cipher| (blocks.clone(), cipher.to_owned())));
        for (Range { start, end }, cipher) in self.pins.drain(..) {
            let outside = [start..end.min(blocks.start), start.max(blocks.end)..end];
            pins.extend(outside.map(|blocks| (blocks, cipher.clone())));
        }
        pins.retain(|(blocks, _)| !blocks.is_empty());
        pins.sort_by_key(|(blocks, _)| blocks.start);
        for (blocks, cipher) in pins {
            match self.pins.last_mut() {
                Some(last) if last.0.end == blocks.start && last.1 == cipher => {
                    last.0.end = blocks.end
                }
                _ => self.pins.push((blocks, cipher)),
            }
        }
    }
}

impl Filesystem {
    /// Converts a file to a cipher and keeps it there, or with `None` leaves it to the volume again.
    /// Ranges with a cipher of their own keep that. A folder passes it to what is made in it.
    pub fn set_cipher(&self, ino: Ino, cipher: Option<&str>) -> Result<()> {
        let cipher = cipher.map(|it| self.usable(it)).transpose()?;
        self.choose(ino, 0..u64::MAX, |ciphers| ciphers.whole = cipher.map(str::to_owned))
    }

    /// The same for the blocks that some bytes of a regular file touch, which may lie past its end.
    pub fn pin(&self, ino: Ino, offset: u64, count: u64, cipher: Option<&str>) -> Result<()> {
        let (cipher, blocks) =
            (cipher.map(|it| self.usable(it)).transpose()?, blocks_of(&file_range(offset, count)?));
        self.regular_file(ino)?;
        self.choose(ino, blocks.clone(), |ciphers| ciphers.pin(&blocks, cipher))
    }

    /// Finishes the conversions that a crash cut short, for as long as `go_on` says so.
    pub fn resume_conversions(&self, go_on: &dyn Fn() -> bool) -> Result<()> {
        while let Some(ino) = self.first_listed(Topic::Converting)?.filter(|_| go_on()) {
            self.convert(ino, 0..u64::MAX, &self.inode(ino)?.ciphers, go_on)?;
        }
        Ok(())
    }

    /// Makes the requests that are converting give up. The next mount resumes their work.
    pub fn stop_converting(&self) {
        self.stops_converting.store(true, Ordering::Relaxed);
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

    fn choose(&self, ino: Ino, blocks: Range<u64>, edit: impl Fn(&mut Ciphers)) -> Result<()> {
        let (key, alone) =
            (Key::at(Ino::NONE, Topic::Converting, ino.0), self.file_lock(ino).write());
        let stale = self.change(|store| {
            let mut inode = store.inode(ino)?;
            if !matches!(inode.kind(), FileType::RegularFile | FileType::Directory) {
                return Err(Errno::PERM.into());
            }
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
            inode.changed = Time::now();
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
        let go_on = || !self.stops_converting.load(Ordering::Relaxed);
        self.convert(ino, blocks, &wanted, &go_on)?;
        if go_on() { Ok(()) } else { Err(Errno::NOTCONN.into()) }
    }

    fn convert(
        &self,
        ino: Ino,
        mut blocks: Range<u64>,
        wanted: &Ciphers,
        go_on: &dyn Fn() -> bool,
    ) -> Result<()> {
        let mut buffer = Vec::new();
        while go_on() {
            let _alone = self.file_lock(ino).write();
            let Some(extent) =
                self.look(|store| store.extents(ino, &blocks, 1))?.into_iter().next()
            else {
                return self.change(|store| match store.inode(ino) {
                    // Whoever changed them again has more to do.
                    Ok(inode) if inode.ciphers != *wanted => Ok(()),
                    _ => store.table.remove(Key::at(Ino::NONE, Topic::Converting, ino.0)),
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
    fn rewrite(&self, inode: &Inode, extent: &Extent, buffer: &mut Vec<u8>) -> Result<()> {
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
