//! Sealing and opening the flakes of a region, under each integrity scheme.
//!
//! Any flake can keep its tag in its record. Two schemes spare suitable flakes that:
//!
//! | Scheme | Suitable | Stored | Proof |
//! |---|---|---|---|
//! | entropy | passes the entropy test, under a wide-block crypt | the flake, enciphered | it still passes |
//! | compress | LZ4 frees 18 bytes | length, LZ4 and zeros, sealed; then the tag | that tag |
//!
//! The record says which form a flake has, and each form has its own key. Either way the record's
//! keycount is what makes an old or misplaced flake fail.

use std::sync::Arc;

use crate::crypto::{CryptKey, Keycounts, RegionKey, entropy};
use crate::format::{Geometry, Record, RegionRoot, Root, Seal, is_crypt_name};
use crate::units::{CryptId, Flake, Nugget};
use crate::{Crypt, Error, ErrorKind, FLAKE_BYTES, Host, Integrity, Message, Result, TAG_BYTES};

/// What is sealed of a compressed flake.
const PACKED_BYTES: usize = FLAKE_BYTES - TAG_BYTES;
const LENGTH_BYTES: usize = 2;

/// How a flake is to be sealed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Choice {
    pub crypt: CryptId,
    /// Its write named the crypt.
    pub chosen: bool,
}

/// The keys, ciphers and settings of one region.
#[derive(Clone, Copy)]
pub(crate) struct FlakeSealer<'a> {
    pub geometry: &'a Geometry,
    pub root: &'a Root,
    pub region: &'a RegionRoot,
    /// Indexed like the root's names. `None` stands for a crypt that this program lacks.
    pub crypts: &'a [Option<Arc<dyn Crypt>>],
}

impl<'a> FlakeSealer<'a> {
    pub fn crypt(self, id: CryptId) -> Result<&'a dyn Crypt> {
        match self.crypts.get(usize::from(id.0)) {
            Some(Some(crypt)) => Ok(&**crypt),
            Some(None) => Err(missing_crypt(self.root.crypt_name(id))),
            None => {
                Err(Error::damaged("a block's metadata names a cipher that the volume never had"))
            }
        }
    }

    /// The crypt that a flake belongs under. A pin outranks `preferred`, and that the region's own.
    pub fn crypt_for(self, flake: Flake, preferred: Option<CryptId>) -> CryptId {
        self.root.pins.crypt_of(flake).or(preferred).unwrap_or(self.region.crypt)
    }

    /// Seals flakes of one nugget in place, each as its choice says, and gives their records. A
    /// flake without a choice is recorded as lost, and its data is wiped.
    pub fn seal_each(
        self,
        nugget: Nugget,
        choices: impl Iterator<Item = Option<Choice>>,
        keycounts: &mut Keycounts,
        mut flakes: &mut [u8],
    ) -> Result<Vec<Record>> {
        let mut records = Vec::with_capacity(flakes.len() / FLAKE_BYTES);
        let mut choices = choices.peekable();
        while let Some(choice) = choices.next() {
            let count = 1 + std::iter::from_fn(|| choices.next_if_eq(&choice)).count();
            let mut alike;
            (alike, flakes) = flakes.split_at_mut(count * FLAKE_BYTES);
            let Some(choice) = choice else {
                alike.fill(0);
                records.resize(records.len() + count, Record::Lost);
                continue;
            };
            let crypt = self.crypt(choice.crypt)?;
            let forms: Vec<bool> = match self.geometry.integrity() {
                Integrity::Entropy if crypt.wide_block().is_some() => {
                    alike.chunks(FLAKE_BYTES).map(entropy::is_low).collect()
                }
                Integrity::Compress => alike.chunks_mut(FLAKE_BYTES).map(pack).collect(),
                _ => {
                    self.seal(nugget, (crypt, choice, false), keycounts, alike, &mut records);
                    continue;
                }
            };
            for run in forms.chunk_by(PartialEq::eq) {
                let part;
                (part, alike) = alike.split_at_mut(run.len() * FLAKE_BYTES);
                self.seal(nugget, (crypt, choice, run[0]), keycounts, part, &mut records);
            }
        }
        Ok(records)
    }

    fn seal(
        self,
        nugget: Nugget,
        (crypt, choice, tagless): (&dyn Crypt, Choice, bool),
        keycounts: &mut Keycounts,
        flakes: &mut [u8],
        records: &mut Vec<Record>,
    ) {
        let (extra_bytes, count) = (crypt.extra_bytes(), flakes.len() / FLAKE_BYTES);
        let room_bytes = if extra_bytes == 0 { 0 } else { self.geometry.extra_room_bytes() };
        let form = self.form(tagless);
        let mut extras = vec![0; count * room_bytes];
        let mut rooms = extras.chunks_mut(room_bytes.max(1));
        let mut tag_rooms = Vec::new();
        let mut batch = Vec::with_capacity(count);
        for mut flake in flakes.chunks_mut(FLAKE_BYTES) {
            if form == Integrity::Compress {
                tag_rooms.extend(flake.split_off_mut(PACKED_BYTES..));
            }
            let extra = rooms.next().map_or(&mut [][..], |room| &mut room[..extra_bytes]);
            batch.push(Message::new(keycounts.take(), flake, extra));
        }

        let key = self.key_for(&self.region.key, nugget, choice.crypt, form);
        match crypt.wide_block().filter(|_| form == Integrity::Entropy) {
            Some(cipher) => cipher.encipher(key.expose(), &mut batch),
            None => crypt.seal(key.expose(), &mut batch),
        }
        for (room, message) in tag_rooms.into_iter().zip(&batch) {
            room.copy_from_slice(&message.tag);
        }
        records.extend(batch.iter().map(|message| {
            let mut extra = message.extra.to_vec();
            extra.resize(room_bytes, 0);
            Record::Written(Seal {
                crypt: choice.crypt,
                key_generation: self.region.key_generation,
                chosen: choice.chosen,
                keycount: message.nonce,
                tag: (!tagless).then_some(message.tag),
                extra: extra.into(),
            })
        }));
    }

    /// Opens flakes of one nugget in place, and says whether all were authentic.
    pub fn open(self, nugget: Nugget, mut flakes: Vec<(&mut Seal, &mut [u8])>) -> Result<bool> {
        let kind_of = |seal: &Seal| (seal.crypt, seal.key_generation, seal.tag.is_none());
        for alike in flakes.chunk_by_mut(|left, right| kind_of(left.0) == kind_of(right.0)) {
            let (crypt_id, key_generation, tagless) = kind_of(alike[0].0);
            let (crypt, form) = (self.crypt(crypt_id)?, self.form(tagless));
            let Some(key) = self.region.key_of(key_generation) else { return Ok(false) };
            let key = self.key_for(key, nugget, crypt_id, form);
            let mut batch = Vec::with_capacity(alike.len());
            for (seal, flake) in &mut *alike {
                let Some(extra) = seal.extra.get_mut(..crypt.extra_bytes()) else {
                    return Ok(false);
                };
                let (data, tag) = match form {
                    Integrity::Compress => flake
                        .split_last_chunk_mut()
                        .map(|(data, tag)| (data, *tag))
                        .expect("a flake"),
                    _ => (&mut **flake, seal.tag.unwrap_or_default()),
                };
                batch.push(Message::new(seal.keycount, data, extra).with_tag(tag));
            }

            let is_authentic = if form == Integrity::Entropy {
                crypt
                    .wide_block()
                    .inspect(|cipher| cipher.decipher(key.expose(), &mut batch))
                    .is_some()
                    && batch.iter().all(|message| entropy::is_low(message.data))
            } else {
                // Only what has been verified is decompressed.
                crypt.open(key.expose(), &mut batch).is_ok()
                    && (form != Integrity::Compress
                        || alike.iter_mut().all(|(_, flake)| unpack(flake)))
            };
            if !is_authentic {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn form(self, tagless: bool) -> Integrity {
        if tagless { self.geometry.integrity() } else { Integrity::Merkle }
    }

    fn key_for(self, key: &RegionKey, nugget: Nugget, crypt: CryptId, form: Integrity) -> CryptKey {
        key.nugget_key(nugget, form as u8, self.root.crypt_name(crypt))
    }
}

/// Compresses a flake in place if that leaves room for a tag, and says whether it did.
fn pack(flake: &mut [u8]) -> bool {
    let mut packed = [0; lz4_flex::block::get_maximum_output_size(FLAKE_BYTES)];
    let length = match lz4_flex::block::compress_into(flake, &mut packed) {
        Ok(length) if length <= PACKED_BYTES - LENGTH_BYTES => length,
        _ => return false,
    };
    flake[..LENGTH_BYTES].copy_from_slice(&(length as u16).to_le_bytes());
    flake[LENGTH_BYTES..][..length].copy_from_slice(&packed[..length]);
    flake[LENGTH_BYTES + length..].fill(0);
    true
}

/// The reverse of `pack`. The output is bounded by the flake, and must fill it.
fn unpack(flake: &mut [u8]) -> bool {
    let length = usize::from(u16::from_le_bytes([flake[0], flake[1]]));
    let mut packed = [0; PACKED_BYTES - LENGTH_BYTES];
    let Some(packed) = packed.get_mut(..length) else { return false };
    packed.copy_from_slice(&flake[LENGTH_BYTES..][..length]);
    matches!(lz4_flex::block::decompress_into(packed, flake), Ok(FLAKE_BYTES))
}

pub(crate) fn missing_crypt(name: &str) -> Error {
    Error::new(
        ErrorKind::MissingCipher,
        format!(
            "the volume needs the cipher `{name}`; open it with a program that has that cipher"
        ),
    )
}

/// The crypt that a user asked for by `name`, if it fits `extra_room_bytes`.
pub(crate) fn requested_crypt(
    host: &dyn Host,
    name: &str,
    extra_room_bytes: usize,
) -> Result<Arc<dyn Crypt>> {
    if !is_crypt_name(name) {
        return Err(Error::invalid(format!(
            "{name:?} is no cipher name: those have 1 to 32 of a-z, 0-9 and -"
        )));
    }
    let crypt =
        host.crypt(name).ok_or_else(|| Error::invalid(format!("there is no cipher `{name}`")))?;
    if crypt.extra_bytes() > extra_room_bytes {
        return Err(Error::invalid(format!(
            "`{name}` stores {} extra bytes per block and this volume has room for \
             {extra_room_bytes}; create a volume with --expansion, or pick another cipher",
            crypt.extra_bytes()
        )));
    }
    Ok(crypt)
}
