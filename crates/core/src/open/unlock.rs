//! From a store to a header that is authentic and the store's own, in stages whose types say so.

use std::cmp::Reverse;
use std::sync::Arc;

use super::arbitrate;
use super::arbitrate::{Candidate, Verdict};
use crate::format::{HEADER_BLOCKS, KeyedHeader, StoredHeader, UnverifiedHeader};
use crate::sealing::missing_crypt;
use crate::store::{Headers, RootBytes, Store, read_headers};
use crate::units::{StoreBlock, StoreId};
use crate::{BlockDevice, Crypt, Error, ErrorKind, HeaderClaims, Host, KeySlot, Result, SlotKey};

/// A volume whose header has been read. Nothing that it says is authenticated yet.
pub struct Locked {
    store: Arc<Store>,
    host: Arc<dyn Host>,
    /// The whole copies, newest first. There is at least one.
    headers: Vec<UnverifiedHeader>,
    /// Where the first of them lies.
    newest_place: StoreBlock,
    /// Why the other copy could not be read.
    unreadable: Option<String>,
}

/// A header that a secret has opened.
struct Opened {
    keyed: KeyedHeader,
    number: StoreId,
    crypt: Arc<dyn Crypt>,
}

/// A volume whose key is known and whose header is authentic.
pub struct Unlocked {
    pub(super) store: Arc<Store>,
    /// Which of the volume's stores that is.
    pub(super) number: StoreId,
    pub(super) host: Arc<dyn Host>,
    pub(super) header: KeyedHeader,
    /// The slot that opened it.
    pub(super) slot: KeySlot,
    pub(super) metadata_crypt: Arc<dyn Crypt>,
    /// Whether the other copy of the header is shown not to be the better one.
    pub(super) is_sure: bool,
}

impl Opened {
    /// The root in `place`, if this header's keys open it.
    fn candidate(&self, place: &RootBytes, volume: &Locked) -> Option<Candidate> {
        let Self { keyed, number, crypt } = self;
        let copy = place.open(keyed, &**crypt)?;
        Some(Candidate::new(copy, keyed, (*number, &volume.store), (&*volume.host, crypt)))
    }
}

impl Locked {
    /// Reads the header.
    ///
    /// # Errors
    /// If the device holds no volume, one of a newer format, or one with both headers damaged.
    pub fn read(device: Arc<dyn BlockDevice>, host: Arc<dyn Host>) -> Result<Self> {
        let store = Arc::new(Store::new(device));
        let Headers { whole: headers, newest_place, unreadable } = read_headers(&store)?;
        let unreadable = unreadable.map(|error| error.to_string());
        Ok(Self { store, host, headers, newest_place, unreadable })
    }

    /// Random, fixed at create, and shared by copies.
    pub fn volume_id(&self) -> [u8; 16] {
        self.headers[0].claims.volume_id
    }

    /// What the newest copy says.
    pub fn claims(&self) -> HeaderClaims {
        HeaderClaims { slots: self.slots(), ..self.headers[0].claims.public() }
    }

    fn metadata_crypt(&self) -> &str {
        &self.headers[0].claims.metadata_crypt
    }

    /// The key slots that are worth trying, with their numbers. Should the two copies of the header
    /// differ, these are the slots of both, since either could be the false one.
    pub fn slots(&self) -> Vec<(usize, KeySlot)> {
        let mut slots: Vec<(usize, KeySlot)> = Vec::new();
        for (number, slot) in self.headers.iter().flat_map(|header| header.claims.key_slots()) {
            if slots.iter().all(|(_, known)| *known != slot) {
                slots.push((number, slot));
            }
        }
        slots
    }

    /// Tries one slot.
    ///
    /// # Errors
    /// [`ErrorKind::WrongSecret`] if `slot_key` does not open it; another slot may still.
    pub fn unlock(&self, slot: &KeySlot, slot_key: &SlotKey) -> Result<Unlocked> {
        if self.headers.iter().all(|it| self.host.crypt(&it.claims.metadata_crypt).is_none()) {
            return Err(missing_crypt(self.metadata_crypt()));
        }
        let wrong_secret = || match &self.unreadable {
            // The secret may well open the copy that could not be read.
            Some(error) => Error::new(ErrorKind::Io, error.clone()),
            None => Error::new(
                ErrorKind::WrongSecret,
                "no key slot opens with this secret; check it and try again",
            ),
        };
        let mut opened = self.open_headers(slot, slot_key)?;
        if opened.is_empty() {
            return Err(wrong_secret());
        }
        let is_sure = self.settle_number(&mut opened)? & self.keep_own(&mut opened, slot)?;
        let Opened { keyed: header, number, crypt: metadata_crypt } = opened.swap_remove(0);
        // Otherwise only a stale copy still has this slot: it was removed.
        header.header.slot(slot).ok_or_else(wrong_secret)?;
        let (store, host, slot) = (Arc::clone(&self.store), Arc::clone(&self.host), slot.clone());
        Ok(Unlocked { store, number, host, header, slot, metadata_crypt, is_sure })
    }

    /// The copies that are authentic under a key which the slot holds in either, newest first.
    fn open_headers(&self, slot: &KeySlot, slot_key: &SlotKey) -> Result<Vec<Opened>> {
        let unwrap = |claims: &StoredHeader| {
            // A forged header must not steer the slot key into a crypt that cannot take it.
            let crypt =
                self.host.crypt(&claims.metadata_crypt).filter(|crypt| crypt.extra_bytes() == 0)?;
            Some((claims.slot(slot)?.wrapped.open(&*crypt, slot_key)?, crypt))
        };
        let keys = || self.headers.iter().filter_map(|copy| unwrap(&copy.claims));
        let open = |copy: &UnverifiedHeader| {
            keys().find_map(|(key, crypt)| {
                let keyed = KeyedHeader::new(copy.verify(&key)?, key, &*crypt);
                Some(Opened { keyed, number: copy.store, crypt })
            })
        };
        let opened: Vec<Opened> = self.headers.iter().filter_map(open).collect();
        if opened.is_empty() && keys().next().is_some() {
            return Err(Error::damaged("the header was tampered with; restore a backup"));
        }
        Ok(opened)
    }

    /// A header from the volume's other store is just as authentic, and calls this store by the wrong
    /// number. Gives both copies the number whose data is here, and says whether that is shown.
    fn settle_number(&self, opened: &mut [Opened]) -> Result<bool> {
        if !matches!(opened, [first, second] if first.number != second.number) {
            return Ok(true);
        }
        let (places, mut shown) = (RootBytes::read_both(&self.store)?, Vec::new());
        for header in &*opened {
            for root in places.iter().filter_map(|place| header.candidate(place, self)) {
                if root.is_shown_to_be_own()? {
                    shown.push(header.number);
                    break;
                }
            }
        }
        let [own] = shown[..] else { return RootBytes::require_readable(places).map(|()| false) };
        opened.iter_mut().for_each(|copy| copy.number = own);
        Ok(true)
    }

    /// Where the two copies differ, puts the one first that goes with the store's own root, and says
    /// whether that is beyond doubt.
    fn keep_own(&self, opened: &mut [Opened], slot: &KeySlot) -> Result<bool> {
        let [newest, other] = &self.headers[..] else { return Ok(true) };
        if newest.claims.stamp == other.claims.stamp {
            return Ok(true);
        }
        let places = RootBytes::read_both(&self.store)?;
        let candidate = |place| opened.iter().find_map(|header| header.candidate(place, self));
        let candidates = places.each_ref().map(candidate);
        // A header that the secret does not open may have a root of its own in the other place.
        let has_rival = opened.len() == 1 && candidates.iter().any(Option::is_none);
        let is_mixed = newest.claims.volume_id != other.claims.volume_id;
        let foreign = || {
            Error::damaged(
                "the secret opens only a copy of the header that may have come from another \
                 volume; try another secret, or restore a backup",
            )
        };
        let Some(Verdict { winner, mut is_sure }) = arbitrate::arbitrate(candidates)? else {
            RootBytes::require_readable(places)?;
            return if is_mixed || opened.len() == 1 { Err(foreign()) } else { Ok(true) };
        };
        if has_rival {
            if is_mixed && !winner.is_shown_to_be_own()? {
                return Err(foreign());
            }
            is_sure &= is_mixed || opened[0].keyed.header.stamp == newest.claims.stamp;
        }

        let named = winner.copy.root.header;
        let rank = |Opened { keyed, .. }: &Opened| {
            let header = &keyed.header;
            // A change of keys writes the first place first, so this is no crash in the middle of one.
            let beats_newer = header.stamp == named
                && self.newest_place != HEADER_BLOCKS[0]
                && header.slot(slot).is_some();
            let has_key = keyed.keys().any(|key| key.is_same_as(&winner.copy.key));
            (has_key, beats_newer, [header.stamp, header.based_on].contains(&named))
        };
        opened.sort_by_key(|opened| Reverse(rank(opened)));
        Ok(is_sure)
    }
}
