//! Making a new version: the index of an earlier one, brought up to date with the volume.
//!
//! The index has a [`Mark`](flexcrypt_core::Mark) for each flake, so the volume's metadata alone shows
//! what has changed. Any index of the same volume will do to start from. That is how an unfinished
//! backup is resumed, and how a further pass catches up with a volume that is being written.

mod base;
mod group;

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::thread::Scope;
use std::time::SystemTime;

use flexcrypt_core::{Backup as Source, FLAKE_BYTES, Moment, PackItem, PackSealer, Result};
use rangemap::RangeSet;
use zeroize::Zeroizing;

use crate::claim::unless_damaged;
use crate::fetch::Fetcher;
use crate::index::{BRANCH_GROUPS, Branch, GROUP_BYTES, PackRange, encode_branch};
use crate::names::VersionId;
use crate::packer::Packer;
use crate::reader::LEAF_BATCH;
use crate::tidying::Tidying;
use crate::version::PackTable;
use crate::{Claim, Version, sha256};

const BRANCH_BYTES: u64 = BRANCH_GROUPS as u64 * GROUP_BYTES;
/// The work is saved each time that it has grown by a quarter, within these bounds.
const SAVE_BYTES: Range<u64> = 64 << 20..2 << 30;

/// Hears the bytes done and their total. An error from it ends the work.
type Progress<'p> = &'p mut dyn FnMut(u64, u64) -> Result<()>;

/// What a new version is, and what it took.
pub struct UpdateReport {
    /// The version.
    pub version: Version,
    /// The packs that were sent.
    pub sent_packs: u64,
    /// All that was sent.
    pub sent_bytes: u64,
}

/// A version in the making.
pub struct Update<'a, 'c> {
    claim: &'a mut Claim<'c>,
    source: &'a Source<'a>,
    /// Fails if data under the crypt with this name must not be backed up.
    admit: &'a dyn Fn(&String) -> Result<()>,
    admitted: [bool; 256],
    sealer: PackSealer,
    packer: Packer<'a>,
    base: VersionId,
    top: BTreeMap<u32, PackRange>,
    /// The packs of the base that are missing or damaged.
    bad_packs: HashSet<u32>,
    tidying: Tidying,
    /// That of the last pass, once there was one.
    size_bytes: Option<u64>,
    lost_flakes: u64,
    next_save_bytes: u64,
    nugget: Zeroizing<Vec<u8>>,
}

type AdmitCipher<'a> = &'a dyn Fn(&String) -> Result<()>;

impl<'a, 'c> Update<'a, 'c> {
    /// With `recheck`, every pack of the last version is read, and the bad ones are not built on.
    pub fn start(
        scope: &'a Scope<'a, '_>,
        claim: &'a mut Claim<'c>,
        (source, admit): (&'a Source<'a>, AdmitCipher<'a>),
        recheck: Option<Progress<'_>>,
    ) -> Result<Self> {
        let (objects, epoch) = (claim.objects(), claim.catalog().epoch);
        let (base, table, top, bad_packs) = match base::choose(claim, source)? {
            Some(base) => {
                let bad_packs = base::bad_packs(claim, &base, recheck)?;
                (base.id, base.packs, base.top, bad_packs)
            }
            None => (
                VersionId { epoch, root: [0; 32] },
                PackTable::default(),
                BTreeMap::new(),
                HashSet::new(),
            ),
        };
        Ok(Self {
            packer: Packer::start(scope, objects, epoch, table)?,
            admitted: [false; _],
            sealer: source.pack_sealer(),
            tidying: Tidying::default(),
            size_bytes: None,
            lost_flakes: 0,
            next_save_bytes: SAVE_BYTES.start,
            nugget: Zeroizing::new(vec![0; source.nugget_bytes() as usize]),
            claim,
            source,
            admit,
            base,
            top,
            bad_packs,
        })
    }

    /// Brings these byte ranges up to date. The first pass covers everything, whatever it is given.
    pub fn pass(&mut self, changed: Vec<Range<u64>>, progress: Progress<'_>) -> Result<()> {
        let size_bytes = self.source.size_bytes();
        let mut due: RangeSet<u64> =
            changed.into_iter().filter(|range| !range.is_empty()).collect();
        match self.size_bytes {
            None => due.insert(0..u64::MAX),
            // A resize changes what lies past the old or the new end without a write.
            Some(before) if before != size_bytes => due.insert(before.min(size_bytes)..u64::MAX),
            Some(_) if due.is_empty() => return Ok(()),
            Some(_) => {}
        }
        self.flush()?;
        let end = self.top.last_key_value().map_or(0, |(number, _)| number + 1);
        for number in 0..end.max(size_bytes.div_ceil(BRANCH_BYTES) as u32) {
            let start = u64::from(number) * BRANCH_BYTES;
            if self.is_due(&due, start..start + BRANCH_BYTES, self.top.contains_key(&number))? {
                self.update_branch(number, &due, &mut |done| {
                    progress(done.min(size_bytes), size_bytes)
                })?;
            }
        }
        self.size_bytes = Some(size_bytes);
        Ok(())
    }

    /// Waits until all so far is stored, so that the next pass need not.
    pub fn flush(&mut self) -> Result<()> {
        self.packer.flush()
    }

    /// Publishes the version. The volume was at `moment` throughout the last pass.
    ///
    /// If it `spares_whole`, no rule prunes a version that has lost less data than all later ones.
    pub fn publish(mut self, moment: Moment, spares_whole: bool) -> Result<UpdateReport> {
        let packs = self.packer.finish()?;
        let (version, file) = self.seal_version(packs, moment)?;
        let (sent_packs, sent_bytes) =
            (self.packer.sent().0, self.packer.sent().1 + file.len() as u64);
        self.claim.publish(version.entry(), file, spares_whole)?;
        Ok(UpdateReport { version, sent_packs, sent_bytes })
    }

    fn is_first_pass(&self) -> bool {
        self.size_bytes.is_none()
    }

    /// Whether the index may be out of date for these bytes.
    fn is_due(&self, due: &RangeSet<u64>, bytes: Range<u64>, is_indexed: bool) -> Result<bool> {
        let nugget =
            |offset: u64| (offset / self.source.nugget_bytes()).min(u32::MAX.into()) as u32;
        Ok(due.overlaps(&bytes)
            && (is_indexed
                || self.source.next_nugget(nugget(bytes.start)..nugget(bytes.end))?.is_some()))
    }

    fn update_branch(
        &mut self,
        number: u32,
        due: &RangeSet<u64>,
        progress: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let page = self.top.get(&number).copied();
        let sound = page.filter(|page| !self.bad_packs.contains(&page.pack));
        let found = sound
            .map(|page| self.or_start_afresh(self.fetcher().branch(page)))
            .transpose()?
            .flatten();
        let (mut branch, mut groups) = (found.unwrap_or([None; _]), Vec::new());
        for (at, start) in (u64::from(number) * BRANCH_BYTES..)
            .step_by(GROUP_BYTES as usize)
            .take(BRANCH_GROUPS)
            .enumerate()
        {
            groups.extend(
                self.is_due(due, start..start + GROUP_BYTES, branch[at].is_some())?
                    .then_some((at, start)),
            );
        }
        for batch in groups.chunks(LEAF_BATCH) {
            let pages = batch
                .iter()
                .map(|&(at, _)| branch[at].filter(|it| !self.bad_packs.contains(&it.pack)));
            for (&(at, start), leaf) in
                batch.iter().zip(self.fetcher().leaves(&Vec::from_iter(pages))?)
            {
                let old = self.or_start_afresh(leaf)?.unwrap_or_default();
                branch[at] = self.update_group(start, &old, due, progress)?;
                if self.packer.sent().1 >= self.next_save_bytes {
                    self.put_branch(number, &branch)?;
                    self.save()?;
                }
            }
        }
        let moves = |page: PackRange| self.tidying.moves_page(self.packer.table(), page.pack);
        if found != Some(branch) || page.is_some_and(moves) {
            self.put_branch(number, &branch)?;
        }
        self.top.get(&number).inspect(|page| self.packer.need(page.pack, page.length_bytes.into()));
        Ok(())
    }

    /// What the last version has lost is sent again. A later pass reads pages that this backup needs.
    fn or_start_afresh<T>(&self, page: Result<T>) -> Result<Option<T>> {
        if !self.is_first_pass() {
            return page.map(Some);
        }
        let warning =
            page.as_ref().err().map(|error| format!("{error}; earlier versions may need it"));
        unless_damaged(page).inspect(|_| warning.into_iter().for_each(|it| self.claim.warn(it)))
    }

    fn put_branch(&mut self, number: u32, branch: &Branch) -> Result<()> {
        match branch.iter().any(Option::is_some) {
            true => self.top.insert(
                number,
                self.packer.add(&self.sealer, PackItem::Page, &encode_branch(branch))?,
            ),
            false => self.top.remove(&number),
        };
        Ok(())
    }

    /// Lets the next backup go on from here. It is no moment of the volume, and is never shown.
    fn save(&mut self) -> Result<()> {
        let packs = self.packer.end_run()?;
        let (version, file) = self.seal_version(packs, self.source.moment()?)?;
        self.claim.note_unfinished(version.id, file)?;
        let sent_bytes = self.packer.sent().1;
        self.next_save_bytes =
            sent_bytes + (sent_bytes / 4).clamp(SAVE_BYTES.start, SAVE_BYTES.end);
        Ok(())
    }

    fn seal_version(&self, packs: PackTable, moment: Moment) -> Result<(Version, Vec<u8>)> {
        let mut version = Version {
            id: VersionId { epoch: self.claim.catalog().epoch, root: [0; 32] },
            volume_id: self.source.volume_id(),
            size_bytes: self.size_bytes.unwrap_or_default(),
            unix_seconds: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            lost_bytes: self.lost_flakes * FLAKE_BYTES as u64,
            point: moment.point(),
            packs,
            top: self.top.clone(),
            summary: Vec::new(),
        };
        version.summary = self.source.summary(moment, &version.binding())?;
        let file = [&version.encode_head()[..], &version.summary].concat();
        version.id.root = sha256(&file);
        Ok((version, file))
    }

    fn fetcher(&self) -> Fetcher<'_> {
        Fetcher {
            objects: self.claim.objects(),
            version: self.base,
            packs: self.packer.table(),
            sealer: &self.sealer,
        }
    }
}
