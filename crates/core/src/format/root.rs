//! The root: the whole state of a volume as of its last checkpoint, sealed in an envelope.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use zerocopy::IntoBytes;
use zerocopy::little_endian::U64;
use zeroize::Zeroizing;

use super::header::take_crypt_name;
use super::identities::Identities;
use super::missed::Missed;
use super::region_root::{MAX_EXTENTS, blocks_in, put_extents, take_extents};
use super::settings::Pins;
use super::snapshots::{SnapshotId, SnapshotRoot};
use super::wire::{
    put_bytes, put_list, put_optional, take, take_bytes, take_flag, take_list, take_optional,
    take_text,
};
use super::{
    Geometry, Head, History, ROOT_MAX_BLOCKS, ReadRule, RegionRoot, RegionState, SNAPSHOT_AREA,
    StoreExtent, Sweep, Usage,
};
use crate::crypto::Digest;
use crate::units::{BLOCK_BYTES, CryptId, Flake, Nugget, RegionId, StoreBlock, StoreId};
use crate::{CounterLink, Error, NONCE_BYTES, Result};

/// How many different crypts a volume can meet in its life.
pub(crate) const MAX_CRYPTS: usize = 64;
pub(crate) const MAX_ADDRESS_BYTES: usize = 4200;
/// Counts stay under this, so that adding to them cannot overflow.
pub(crate) const MAX_COUNT: u64 = 1 << 62;

#[derive(Clone, Default)]
pub(crate) struct Root {
    /// Rises with every root that is written. Of two copies, the higher counts.
    pub stamp: Head,
    /// Random marks, drawn anew whenever more changes than a checkpoint would: this root's, its
    /// parent's, and the one that the newest commit named when this was written. The last commit
    /// must name one of them, or the root comes from another branch.
    pub marks: [Digest; 3],
    /// Any header but this one, or one that is based on it, is a replay.
    pub header: Head,
    /// The first generation of writes that the trees do not hold.
    pub generation: u64,
    /// The last commit that they do hold.
    pub head: Head,
    pub size_bytes: u64,
    /// The size that the regions are laid out for. It is larger while a shrink is being finished.
    pub span_bytes: u64,
    /// The version of the header when the last rekey began.
    pub rekeyed_header_version: u64,
    /// Indexed by [`CryptId`]. Names are only ever added.
    pub crypt_names: Vec<String>,
    /// The region that serves reads. It exists, and is complete.
    pub primary: RegionId,
    pub regions: [Option<RegionRoot>; 2],
    pub counter: Option<Arc<CounterLink>>,
    /// The commits up to `head`, at most two, that the counter may still name.
    pub counter_heads: Vec<Head>,
    /// Where the stores are, if there are two.
    pub addresses: [String; 2],
    pub pins: Pins,
    pub read_rule: ReadRule,
    pub sweep: Option<Sweep>,
    /// Drawn whenever a second store is added. Copies and restored backups share the volume's id
    /// and keys, so only this shows that two stores belong together.
    pub pairing: [u8; 16],
    /// For each region, the nonce of the top page that its tree replaced. Two trees can lie whole
    /// in a store at once, and only this shows which is the later.
    pub replaced_tops: [[u8; NONCE_BYTES]; 2],
    /// The log reaches at least this commit. A close that cannot empty the journal sets it, and so
    /// does any root that builds on commits which are only in the log.
    pub closed_at_version: u64,
    /// All of the regions' space is allocated, and none is ever handed back.
    pub preallocated: bool,
    pub history: History,
    /// Present from a first snapshot until all that snapshots kept is gone.
    pub snapshots: Option<SnapshotRoot>,
    pub identities: Identities,
    /// What the stale region lacks, if that is known.
    pub missed: Option<Missed>,
}

impl Root {
    pub fn region(&self, id: RegionId) -> Option<&RegionRoot> {
        self.regions[id.index()].as_ref()
    }

    pub fn regions(&self) -> impl Iterator<Item = &RegionRoot> {
        self.regions.iter().flatten()
    }

    pub fn region_mut(&mut self, id: RegionId) -> &mut RegionRoot {
        self.regions[id.index()].as_mut().expect("the caller has seen the region")
    }

    pub fn primary_region(&self) -> &RegionRoot {
        self.region(self.primary).expect("a root is decoded only with its primary region")
    }

    /// The part of the snapshot area that there is room for.
    pub fn snapshot_nuggets(&self) -> Range<Nugget> {
        SNAPSHOT_AREA.start..SNAPSHOT_AREA.start + self.snapshots.map_or(0, |it| it.nuggets)
    }

    /// Gives every region the extents for so many nuggets of the snapshot area.
    pub fn extend_snapshot_area(&mut self, geometry: &Geometry, nuggets: u32) -> Result<()> {
        self.snapshots.get_or_insert_default().nuggets = nuggets;
        for id in RegionId::ALL {
            let Some(region) = self.region(id) else { continue };
            let mut extents = region.snapshot_extents.clone();
            let more = geometry.snapshot_blocks(nuggets).saturating_sub(blocks_in(&extents));
            self.allocate(geometry, region.store, more, &mut extents)?;
            self.region_mut(id).snapshot_extents = extents;
        }
        Ok(())
    }

    /// Ends any sweep at `end`.
    pub fn cut_sweep(&mut self, end: Nugget) {
        if let Some(sweep) = self.sweep.take() {
            self.start_sweep(sweep.cursor.min(end)..sweep.nuggets.end.min(end), sweep.converge);
        }
    }

    pub fn stale_region(&self) -> Option<(RegionId, &RegionRoot)> {
        let mut all = RegionId::ALL.into_iter().filter_map(|id| Some((id, self.region(id)?)));
        all.find(|(_, region)| region.state == RegionState::Stale)
    }

    /// Takes the region in `store` out of use, as of its present tree.
    pub fn mark_stale(&mut self, store: StoreId) {
        for region in self.regions.iter_mut().flatten().filter(|it| it.store == store) {
            if std::mem::replace(&mut region.state, RegionState::Stale) != RegionState::Stale {
                self.missed = Some(Missed::default());
            }
        }
    }

    /// Drops `missed` from a root that succeeds `before`, if it no longer tells the whole story:
    /// shrinking, a rekey and the end of the snapshot area change trees without passing the log.
    pub fn review_missed(&mut self, before: &Self) {
        if self.stale_region().is_none()
            || self.size_bytes.min(self.span_bytes) < before.span_bytes
            || self.snapshot_nuggets().end < before.snapshot_nuggets().end
            || self.regions().chain(before.regions()).any(|region| region.old_key.is_some())
        {
            self.missed = None;
        }
    }

    pub fn is_mirrored(&self) -> bool {
        self.regions.iter().all(Option::is_some)
    }

    pub fn uses(&self, store: StoreId) -> bool {
        self.regions().any(|region| region.store == store)
    }

    pub fn crypt_name(&self, id: CryptId) -> &str {
        self.crypt_names.get(usize::from(id.0)).map_or("unknown", String::as_str)
    }

    pub fn crypt_id(&self, name: &str) -> Option<CryptId> {
        self.crypt_names.iter().position(|known| known == name).map(|index| CryptId(index as u8))
    }

    /// Brings `replaced_tops` up to date in a root that succeeds `before`.
    pub fn note_replaced_tops(&mut self, before: &Self) {
        for id in RegionId::ALL {
            let top = |root: &Self| root.region(id).map(|region| region.top.nonce);
            if top(self) != top(before) {
                self.replaced_tops[id.index()] = top(before).unwrap_or_default();
            }
        }
    }

    /// Starts a sweep that also covers what is left of any under way.
    pub fn start_sweep(&mut self, mut nuggets: Range<Nugget>, mut converge: bool) {
        if let Some(old) = &self.sweep {
            nuggets = nuggets.start.min(old.cursor)..nuggets.end.max(old.nuggets.end);
            converge |= old.converge;
        }
        self.sweep =
            Some(Sweep { id: self.stamp.version + 1, cursor: nuggets.start, nuggets, converge });
    }

    /// Appends to `extents` the lowest `blocks` blocks of a store that no region uses. They may
    /// reach past its present end.
    pub fn allocate(
        &self,
        geometry: &Geometry,
        store: StoreId,
        mut blocks: u64,
        extents: &mut Vec<StoreExtent>,
    ) -> Result<()> {
        let in_store = self.regions().filter(|region| region.store == store);
        let mut used: Vec<_> = in_store.flat_map(RegionRoot::all_extents).collect();
        used.push(StoreBlock(u64::MAX)..StoreBlock(u64::MAX));
        used.sort_by_key(|extent| extent.start);
        let mut start = geometry.fixed_blocks().end;
        for next in used {
            let taken = blocks.min(next.start.max(start) - start);
            match extents.last_mut() {
                _ if taken == 0 => {}
                Some(last) if last.end == start => last.end = start + taken,
                _ => extents.push(start..start + taken),
            }
            (start, blocks) = (next.end, blocks - taken);
        }
        if extents.len() > MAX_EXTENTS {
            return Err(Error::invalid(format!(
                "a copy of the data can lie in at most {MAX_EXTENTS} pieces of its store; drop the \
                 mirror first"
            )));
        }
        Ok(())
    }

    pub fn encode(&self) -> Zeroizing<Vec<u8>> {
        // Room for the largest root, so that no growing leaves a copy of the keys behind.
        let mut body = Zeroizing::new(Vec::with_capacity(ROOT_MAX_BLOCKS * BLOCK_BYTES));
        let out = &mut *body;
        self.stamp.encode(out);
        out.put_slice(self.marks.as_flattened());
        self.header.encode(out);
        out.put_u64_le(self.generation);
        self.head.encode(out);
        out.put_slice([self.size_bytes, self.span_bytes].map(U64::new).as_bytes());
        out.put_u64_le(self.rekeyed_header_version);
        put_list(out, &self.crypt_names, |name, out| put_bytes(out, name));
        out.put_u8(self.primary.number());
        self.regions.iter().for_each(|region| put_optional(out, region, RegionRoot::encode));
        put_optional(out, &self.counter, |link, out| {
            put_bytes(out, &link.address);
            put_bytes(out, &*link.credential);
            out.put_u32_le(link.interval_seconds);
        });
        put_list(out, &self.counter_heads, Head::encode);
        self.addresses.iter().for_each(|address| put_bytes(out, address));
        self.pins.encode(out);
        self.read_rule.encode(out);
        put_optional(out, &self.sweep, Sweep::encode);
        out.put_slice(&self.pairing);
        out.put_slice(self.replaced_tops.as_flattened());
        out.put_u64_le(self.closed_at_version);
        out.put_u8(self.preallocated.into());
        self.history.encode(out);
        if let Some(SnapshotRoot { nuggets, reverting }) = self.snapshots {
            out.put_u32_le(nuggets);
            out.put_u32_le(reverting.unwrap_or_default().0);
            for region in self.regions() {
                put_extents(out, &region.snapshot_extents);
                region.snapshot_usage.encode(out);
            }
        } else {
            out.put_u32_le(0);
        }
        self.identities.encode(out);
        put_optional(out, &self.missed, Missed::encode);
        body
    }

    pub fn decode(mut body: &[u8], geometry: &Geometry) -> Option<Self> {
        let input = &mut body;
        let size = |input: &mut &[u8]| {
            input.try_get_u64_le().ok().filter(|&it| geometry.check_size(it).is_ok())
        };
        let size_bytes;
        let mut root = Self {
            stamp: Head::decode(input)?,
            marks: *take(input)?,
            header: Head::decode(input)?,
            generation: input.try_get_u64_le().ok().filter(|&generation| generation < MAX_COUNT)?,
            head: Head::decode(input)?,
            size_bytes: {
                size_bytes = size(input)?;
                size_bytes
            },
            span_bytes: size(input).filter(|&span| span >= size_bytes)?,
            rekeyed_header_version: input.try_get_u64_le().ok()?,
            crypt_names: take_list(input, MAX_CRYPTS, take_crypt_name)?,
            primary: RegionId::new(input.try_get_u8().ok()?)?,
            regions: [
                take_optional(input, RegionRoot::decode)?,
                take_optional(input, RegionRoot::decode)?,
            ],
            counter: take_optional(input, decode_counter)?,
            counter_heads: take_list(input, 2, Head::decode)?,
            addresses: [take_text(input, MAX_ADDRESS_BYTES)?, take_text(input, MAX_ADDRESS_BYTES)?],
            pins: Pins::decode(input, Flake::end_of(size_bytes))?,
            read_rule: ReadRule::decode(input)?,
            sweep: take_optional(input, |it| Sweep::decode(it, SNAPSHOT_AREA.end))?,
            pairing: *take(input)?,
            // A root without these ends here, or in padding, which reads as the defaults too.
            replaced_tops: [(); 2].map(|()| take(input).copied().unwrap_or_default()),
            closed_at_version: input.try_get_u64_le().unwrap_or(0),
            preallocated: take_flag(input).unwrap_or(false),
            history: History::decode(input)?,
            snapshots: None,
            identities: Identities::default(),
            missed: None,
        };
        let mut swept_end = geometry.end_nugget(size_bytes);
        if let nuggets @ 1.. = input.try_get_u32_le().unwrap_or(0) {
            let reverting = Some(SnapshotId(input.try_get_u32_le().ok()?)).filter(|id| id.0 > 0);
            (root.snapshots, swept_end) =
                (Some(SnapshotRoot { nuggets, reverting }), SNAPSHOT_AREA.end);
            let fits = nuggets <= SNAPSHOT_AREA.end - SNAPSHOT_AREA.start
                && root.span_bytes <= geometry.max_size_with_snapshots_bytes();
            fits.then_some(())?;
            for region in root.regions.iter_mut().flatten() {
                (region.snapshot_extents, region.snapshot_usage) =
                    (take_extents(input)?, Usage::decode(input)?);
                (blocks_in(&region.snapshot_extents) >= geometry.snapshot_blocks(nuggets))
                    .then_some(())?;
            }
        }
        root.identities = Identities::decode(input)?;
        root.missed = take_optional(input, Missed::decode).flatten();
        let is_sound = |region: &RegionRoot| {
            usize::from(region.crypt.0) < root.crypt_names.len()
                && region.spare.len() == geometry.spare_slots() as usize
                && region.blocks() >= geometry.region_blocks(root.span_bytes)
                && region.all_extents().all(|extent| extent.start >= geometry.fixed_blocks().end)
        };
        (root.region(root.primary)?.is_complete()
            && root.sweep.as_ref().is_none_or(|sweep| sweep.nuggets.end <= swept_end)
            && root.pins.all().iter().all(|pin| usize::from(pin.crypt.0) < root.crypt_names.len())
            && root.regions().all(is_sound))
        .then_some(root)
    }
}

fn decode_counter(input: &mut &[u8]) -> Option<Arc<CounterLink>> {
    Some(Arc::new(CounterLink {
        address: take_text(input, CounterLink::MAX_ADDRESS_BYTES)?,
        credential: Zeroizing::new(take_bytes(input, CounterLink::MAX_CREDENTIAL_BYTES)?.to_vec()),
        interval_seconds: input.try_get_u32_le().ok()?,
    }))
}
