//! One copy of the data: its blocks, through its extents, and its flakes, through its keys.

use crate::format::layout::Geometry;
use crate::format::record::{Record, Seal};
use crate::format::root::RegionRoot;
use crate::keys::Keycounts;
use crate::store::Store;
use crate::units::{BLOCK_BYTES, Block, CryptId, FLAKE_BYTES, Nugget, RegionId, bytes_of};
use crate::view::View;
use crate::{Error, Message, Result};

/// The scheme in which the record holds the flake's tag.
const TAG_IN_RECORD: u8 = 0;

/// How a flake is to be sealed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Choice {
    pub crypt: CryptId,
    /// Its write named the crypt.
    pub chosen: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    pub id: RegionId,
    pub root: &'a RegionRoot,
    pub view: &'a View,
    pub store: &'a Store,
}

impl<'a> Region<'a> {
    pub fn geometry(self) -> &'a Geometry {
        &self.view.geometry
    }

    /// Calls `each` with the store block and the length in blocks of each part of a run.
    fn map(
        self,
        start: Block,
        blocks: u64,
        mut each: impl FnMut(u64, u64) -> Result<()>,
    ) -> Result<()> {
        let (mut skip, mut left) = (start.0, blocks);
        for extent in &self.root.extents {
            let taken = left.min(extent.blocks.saturating_sub(skip));
            if taken > 0 {
                each(extent.start_block + skip, taken)?;
            }
            (skip, left) = (skip.saturating_sub(extent.blocks), left - taken);
        }
        if left > 0 {
            return Err(Error::damaged("the volume's metadata points outside the volume"));
        }
        Ok(())
    }

    fn map_buffer<'b>(
        self,
        start: Block,
        mut buffer: &'b mut [u8],
        mut each: impl FnMut(u64, &'b mut [u8]) -> Result<()>,
    ) -> Result<()> {
        self.map(start, (buffer.len() / BLOCK_BYTES) as u64, |block, blocks| {
            let (part, rest) = std::mem::take(&mut buffer).split_at_mut(bytes_of(blocks) as usize);
            buffer = rest;
            each(block, part)
        })
    }

    pub fn read_many<'b>(
        self,
        reads: impl IntoIterator<Item = (Block, &'b mut [u8])>,
    ) -> Result<()> {
        let mut parts = Vec::new();
        for (start, buffer) in reads {
            self.map_buffer(start, buffer, |block, part| {
                parts.push((bytes_of(block), part));
                Ok(())
            })?;
        }
        self.store.read_many(&mut parts)
    }

    /// See [`Store::read_around_damage`].
    pub fn read_around_damage(self, start: Block, buffer: &mut [u8]) -> Result<bool> {
        let mut whole = true;
        self.map_buffer(start, buffer, |block, part| {
            whole &= self.store.read_around_damage(block, part)?;
            Ok(())
        })?;
        Ok(whole)
    }

    pub fn write_many<'b>(self, writes: impl IntoIterator<Item = (Block, &'b [u8])>) -> Result<()> {
        let mut parts = Vec::new();
        for (start, mut data) in writes {
            self.map(start, (data.len() / BLOCK_BYTES) as u64, |block, blocks| {
                let (part, rest) = data.split_at(bytes_of(blocks) as usize);
                data = rest;
                parts.push((bytes_of(block), part));
                Ok(())
            })?;
        }
        self.store.write_many(&parts)
    }

    pub fn discard(self, start: Block, blocks: u64) -> Result<()> {
        self.map(start, blocks, |block, blocks| {
            self.store.discard(block, blocks);
            Ok(())
        })
    }

    pub fn reserve_journal(self) -> Result<()> {
        let blocks = self.geometry().journal_blocks();
        self.map(Block(0), blocks, |block, blocks| self.store.reserve(block, blocks))
    }

    /// The crypt that a flake belongs under. A pin outranks `preferred`, and that the region's own.
    pub fn crypt_for(self, flake: u64, preferred: Option<CryptId>) -> CryptId {
        self.view.root.pins.crypt_of(flake).or(preferred).unwrap_or(self.root.crypt)
    }

    /// Seals flakes of one nugget in place, each as its choice says, and appends their records. A
    /// flake without a choice is recorded as lost, and its data is wiped.
    pub fn seal_each(
        self,
        nugget: Nugget,
        choices: impl Iterator<Item = Option<Choice>>,
        keycounts: &mut Keycounts,
        mut flakes: &mut [u8],
        records: &mut Vec<Record>,
    ) -> Result<()> {
        let mut choices = choices.peekable();
        while let Some(choice) = choices.next() {
            let count = 1 + std::iter::from_fn(|| choices.next_if_eq(&choice)).count();
            let alike;
            (alike, flakes) = flakes.split_at_mut(count * FLAKE_BYTES);
            if let Some(choice) = choice {
                self.seal(nugget, choice, keycounts, alike, records)?;
            } else {
                alike.fill(0);
                records.resize(records.len() + count, Record::Lost);
            }
        }
        Ok(())
    }

    fn seal(
        self,
        nugget: Nugget,
        Choice { crypt: crypt_id, chosen }: Choice,
        keycounts: &mut Keycounts,
        flakes: &mut [u8],
        records: &mut Vec<Record>,
    ) -> Result<()> {
        let crypt = self.view.crypt(crypt_id)?;
        let (extra_bytes, count) = (crypt.extra_bytes(), flakes.len() / FLAKE_BYTES);
        let room_bytes = if extra_bytes == 0 { 0 } else { self.geometry().extra_room_bytes() };
        let mut extras = vec![0; count * room_bytes];
        let mut rooms = extras.chunks_mut(room_bytes.max(1));
        let mut batch: Vec<_> = (flakes.chunks_mut(FLAKE_BYTES))
            .map(|flake| {
                let extra = rooms.next().map_or(&mut [][..], |room| &mut room[..extra_bytes]);
                Message::new(keycounts.take(), flake, extra)
            })
            .collect();
        let key = self.root.key.nugget_key(nugget, TAG_IN_RECORD, self.view.crypt_name(crypt_id));
        crypt.seal(key.expose(), &mut batch);
        records.extend(batch.iter().map(|message| {
            let mut extra = message.extra.to_vec();
            extra.resize(room_bytes, 0);
            Record::Written(Seal {
                crypt: crypt_id,
                key_generation: self.root.key_generation,
                chosen,
                keycount: message.nonce,
                tag: message.tag,
                extra: extra.into(),
            })
        }));
        Ok(())
    }

    /// Opens flakes of one nugget in place, and says whether all were authentic.
    pub fn open(self, nugget: Nugget, mut flakes: Vec<(&mut Seal, &mut [u8])>) -> Result<bool> {
        let key_of = |seal: &Seal| (seal.crypt, seal.key_generation);
        for alike in flakes.chunk_by_mut(|left, right| key_of(left.0) == key_of(right.0)) {
            let (crypt_id, key_generation) = key_of(alike[0].0);
            let crypt = self.view.crypt(crypt_id)?;
            let Some(key) = self.root.key_of(key_generation) else { return Ok(false) };
            let key = key.nugget_key(nugget, TAG_IN_RECORD, self.view.crypt_name(crypt_id));
            let mut batch = Vec::with_capacity(alike.len());
            for (seal, flake) in alike {
                let Some(extra) = seal.extra.get_mut(..crypt.extra_bytes()) else {
                    return Ok(false);
                };
                batch.push(Message::new(seal.keycount, flake, extra).with_tag(seal.tag));
            }
            if crypt.open(key.expose(), &mut batch).is_err() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
