//! Taking a backup: its choices, and the order of its steps.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use flexcrypt_core::{ChunkList, Host, Kinship, LockedBackup, OpenSnapshot, Volume as Engine};
use flexcrypt_repo::Keep;

use super::catalog::Catalog;
use super::copier::{Copied, Copier};
use super::folder::BackupFolder;
use super::manifest::ManifestHead;
use super::writers::Writers;
use super::{Repository, Root, history};
use crate::needs::backup_names::own_files;
use crate::{Error, ErrorKind, Result, Volume, ciphers};

const DEFAULT_HOLD: Duration = Duration::from_secs(5);
/// How often a backup that waits looks at the volume's ciphers.
const WAIT_STEP: Duration = Duration::from_millis(200);
/// How the refusal of a weak cipher starts.
const TOO_WEAK: &str = "some data is under ";

pub(super) type Progress<'a> = &'a mut dyn FnMut(u64, u64) -> Result<()>;

/// The choices for taking a backup.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BackupOptions {
    min_rounds: f64,
    min_randomization: f64,
    min_key_bits: u32,
    pub(super) force: bool,
    pub(super) replace_newer: bool,
    pub(super) salvage: bool,
    pub(super) keep: Option<Keep>,
    wait: bool,
    snapshot: Option<String>,
    pub(super) recheck: bool,
    max_hold: Option<Duration>,
}

/// What a backup holds, and what it took.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackupReport {
    /// Keep it apart from the folder, to verify against.
    pub root: Root,
    /// The files that hold its data.
    pub chunks: u64,
    /// Their size.
    pub stored_bytes: u64,
    /// Those that this run wrote.
    pub copied_chunks: u64,
    /// Their size.
    pub copied_bytes: u64,
    /// Data that could not be read, and that a restore marks as lost.
    pub lost_bytes: u64,
    /// The longest time for which writes were held.
    pub held: Duration,
    /// What the user should be told, such as of damage to earlier versions.
    pub warnings: Vec<String>,
}

impl BackupOptions {
    /// The defaults, which each method states.
    pub fn new() -> Self {
        Self::default()
    }

    /// Refuses while any data is under a cipher with a lower [rounds score](ciphers::CipherInfo).
    /// A cipher of your own scores 0 in everything, which by default is enough.
    pub fn min_rounds(self, min_rounds: f64) -> Self {
        Self { min_rounds, ..self }
    }

    /// The same for the randomization score.
    pub fn min_randomization(self, min_randomization: f64) -> Self {
        Self { min_randomization, ..self }
    }

    /// The same for the length of the key.
    pub fn min_key_bits(self, min_key_bits: u32) -> Self {
        Self { min_key_bits, ..self }
    }

    /// Whether to pause while data is under such a cipher, until the volume has converted it. Meanwhile
    /// `progress` is called with a total of zero. A read-only volume or a snapshot is refused anyway.
    pub fn wait(self, wait: bool) -> Self {
        Self { wait, ..self }
    }

    /// Keeps the newest `count` versions, or with `u32::MAX` all of them.
    ///
    /// Any of the `keep` methods gives the folder a history, which FlexCrypt's first release cannot
    /// read. Together they replace the rule that it remembers. A version stays if any of them wants it.
    pub fn keep(self, count: u32) -> Self {
        Self { keep: Some(Keep { last: count, ..self.keep.unwrap_or_default() }), ..self }
    }

    /// Keeps the newest version of each of the last `count` days that have one, in UTC.
    pub fn keep_daily(self, count: u32) -> Self {
        Self { keep: Some(Keep { daily: count, ..self.keep.unwrap_or_default() }), ..self }
    }

    /// The same for weeks, which start on Monday.
    pub fn keep_weekly(self, count: u32) -> Self {
        Self { keep: Some(Keep { weekly: count, ..self.keep.unwrap_or_default() }), ..self }
    }

    /// The same for months.
    pub fn keep_monthly(self, count: u32) -> Self {
        Self { keep: Some(Keep { monthly: count, ..self.keep.unwrap_or_default() }), ..self }
    }

    /// Whether to read the chunk files that could be kept, and replace damaged ones. By default
    /// only their names and lengths are checked.
    pub fn recheck(self, recheck: bool) -> Self {
        Self { recheck, ..self }
    }

    /// Whether to go on when the volume has lost data of which the previous backup may have the
    /// only copy. By default that is [`Damaged`](ErrorKind::Damaged), or in a folder with a history
    /// that backup is kept too.
    pub fn force(self, force: bool) -> Self {
        Self { force, ..self }
    }

    /// Whether an older or forked copy of the volume may replace a backup that it does not descend
    /// from. By default that is [`WouldOverwrite`](ErrorKind::WouldOverwrite).
    pub fn replace_newer(self, replace_newer: bool) -> Self {
        Self { replace_newer, ..self }
    }

    /// Whether to record as lost the blocks that the store cannot read. By default they are an
    /// [`Io`](ErrorKind::Io) error, and the folder keeps its previous backup.
    pub fn salvage(self, salvage: bool) -> Self {
        Self { salvage, ..self }
    }

    /// The longest that writes are held at a time, up to a day; the default is five seconds. If
    /// three holds are too short, the backup fails as [`InUse`](ErrorKind::InUse).
    pub fn max_hold(self, max_hold: Duration) -> Self {
        Self { max_hold: Some(max_hold.min(Duration::from_secs(86_400))), ..self }
    }

    /// Backs up this snapshot in place of the volume's present data. Keys and settings are today's.
    pub fn snapshot(self, name: impl Into<String>) -> Self {
        Self { snapshot: Some(name.into()), ..self }
    }

    /// Brings `folder` up to one moment of a volume, which other threads may go on using. The
    /// folder is new, empty, or holds an earlier backup of this volume, which stays whole until the
    /// new one is.
    pub fn back_up(
        &self,
        volume: &Volume,
        folder: impl AsRef<Path>,
        progress: impl FnMut(u64, u64) -> Result<()>,
    ) -> Result<BackupReport> {
        self.back_up_to(volume, &Repository::in_folder(folder.as_ref()), progress)
    }

    /// The same for any repository.
    #[doc(hidden)]
    pub fn back_up_to(
        &self,
        volume: &Volume,
        repository: &Repository,
        mut progress: impl FnMut(u64, u64) -> Result<()>,
    ) -> Result<BackupReport> {
        loop {
            let may_wait = || self.wait && self.snapshot.is_none() && !volume.is_read_only();
            match self.attempt(volume, repository, &mut progress) {
                // The next attempt goes on from what this one has stored.
                Err(error) if may_wait() && error.to_string().starts_with(TOO_WEAK) => {
                    progress(0, 0)?;
                    thread::sleep(WAIT_STEP);
                }
                outcome => return outcome,
            }
        }
    }

    pub(super) fn hold_limit(&self) -> Duration {
        self.max_hold.unwrap_or(DEFAULT_HOLD)
    }

    fn attempt(
        &self,
        volume: &Volume,
        repository: &Repository,
        progress: Progress<'_>,
    ) -> Result<BackupReport> {
        let engine = volume.open_engine()?;
        let named = self.snapshot.as_deref().map(|name| engine.open_snapshot(name)).transpose()?;
        if named.is_none() {
            // Each nugget is checked too, but this spares the wait for it.
            self.admit(engine.status()?.bytes_by_cipher.keys())?;
        }
        let claim = |path: &Path| {
            let needs = volume.needs();
            own_files(path).iter().try_for_each(|file| needs.spare_but(None, file))?;
            BackupFolder::claim(path, &engine.volume_id())
        };
        let folder = repository.folder.as_deref().map(claim).transpose()?;
        match (repository.single_folder()?, &folder) {
            (Some(_), Some(folder)) if self.keep.is_none() => {
                self.replace_single((volume, named), folder, progress)
            }
            _ => history::back_up(self, (volume, named), (repository, folder.as_ref()), progress),
        }
    }

    fn replace_single(
        &self,
        (volume, named): (&Volume, Option<OpenSnapshot>),
        folder: &BackupFolder,
        progress: Progress<'_>,
    ) -> Result<BackupReport> {
        let engine = volume.open_engine()?;
        let sealer = engine.backup();
        if !self.replace_newer {
            spare_newer_backup(folder, engine, volume.host())?;
        }
        let Copied { catalog, moment, size_bytes, held } =
            from_one_moment(engine, named, |snapshot| {
                let sealer = sealer.of(snapshot).salvage(self.salvage);
                thread::scope(|scope| {
                    let writers = Writers::start(scope, folder, &sealer)?;
                    Copier::new(self, (engine, &sealer), folder, writers)
                        .run(snapshot.is_some(), progress)
                })
            })?;
        progress(size_bytes, size_bytes)?;
        let lost_bytes: u64 = catalog.items().map(|item| u64::from(item.lost_bytes)).sum();
        if lost_bytes > 0 && !self.force {
            spare_good_copies(folder, &catalog)?;
        }

        // First, so that no crash leaves a backup which the volume does not know for its own.
        let point = moment.point();
        engine.note_backup(point)?;
        let mut list = ChunkList::default();
        catalog.items().for_each(|item| list.push(&item.fingerprint));
        let loss = if lost_bytes > 0 { &lost_bytes.to_le_bytes()[..] } else { &[] };
        let head = ManifestHead {
            volume_id: sealer.volume_id(),
            size_bytes,
            unix_seconds: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            chunks: catalog.items().count() as u32,
            summary: [&sealer.summary(moment, &list)?[..], &point.to_bytes(), loss].concat(),
        };
        let root = folder.commit(&head, catalog.items().map(|item| &item.entry))?;
        let tidied = folder.tidy(|nugget| catalog.get(nugget).map(|item| item.entry));
        let new = || catalog.items().filter(|item| item.is_new);
        Ok(BackupReport {
            root,
            chunks: head.chunks.into(),
            stored_bytes: catalog.items().map(|item| u64::from(item.entry.length_bytes)).sum(),
            copied_chunks: new().count() as u64,
            copied_bytes: new().map(|item| u64::from(item.entry.length_bytes)).sum(),
            lost_bytes,
            held,
            warnings: Vec::from_iter(
                tidied.err().map(|error| format!("the backup is complete, but: {error}")),
            ),
        })
    }

    /// Fails if one of these ciphers scores too low.
    pub(super) fn admit<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Result<()> {
        let is_enough = |name: &str| {
            let scores = ciphers::info(name).map(|it| (it.rounds, it.randomization, it.key_bits));
            let (rounds, randomization, key_bits) = scores.unwrap_or_default();
            rounds >= self.min_rounds
                && randomization >= self.min_randomization
                && key_bits >= self.min_key_bits
        };
        let Some(weak) = names.into_iter().find(|name| !is_enough(name)) else { return Ok(()) };
        let problem = format!(
            "{TOO_WEAK}{weak}, which scores lower than this backup asks; convert it with \
             `flexcrypt switch --cipher NAME --wait`, and lift any pins to {weak}"
        );
        Err(Error::new(ErrorKind::Io, problem))
    }
}

/// Has `copy` read the `named` snapshot, or a temporary one, or else the volume itself.
pub(super) fn from_one_moment<T>(
    engine: &Engine,
    named: Option<OpenSnapshot>,
    mut copy: impl FnMut(Option<&OpenSnapshot>) -> Result<T>,
) -> Result<T> {
    let snapshot = named.or_else(|| engine.temporary_snapshot());
    match copy(snapshot.as_ref()) {
        // A temporary snapshot has given way to a write. What it stored so far is found again.
        Err(_) if snapshot.as_ref().is_some_and(|it| it.has_given_way()) => copy(None),
        outcome => outcome,
    }
}

/// Fails if the folder holds a state that the volume never had.
pub(super) fn spare_newer_backup(
    folder: &BackupFolder,
    engine: &Engine,
    host: Arc<dyn Host>,
) -> Result<()> {
    let Some(head) = folder.previous()?.map(|manifest| manifest.head) else { return Ok(()) };
    let kinship = match head.point() {
        Some(point) => engine.kinship(point),
        None => match LockedBackup::parse(&head.summary, host) {
            // No restore would take it, so there is nothing to lose.
            Err(error) if error.kind() == ErrorKind::Damaged => return Ok(()),
            summary => engine.kinship_to_summary(&summary?),
        },
    };
    let finding = match kinship {
        Kinship::Descends => return Ok(()),
        Kinship::Older => "is newer than this copy of the volume",
        Kinship::Forked => "is of another copy of the volume, from which this one has diverged",
    };
    let problem = format!(
        "the backup in {folder} {finding}, so it was kept; back up to another folder, or give \
         --replace-newer to lose what only that backup has"
    );
    Err(Error::new(ErrorKind::WouldOverwrite, problem))
}

/// Fails if a damaged nugget would replace one that the previous backup has whole.
fn spare_good_copies(folder: &BackupFolder, catalog: &Catalog) -> Result<()> {
    let is_lost = |nugget| catalog.get(nugget).is_some_and(|item| item.lost_bytes > 0);
    let previous = folder.previous()?.map(|manifest| manifest.entries).unwrap_or_default();
    if !previous.iter().any(|entry| entry.is_whole() && is_lost(entry.nugget)) {
        return Ok(());
    }
    let problem = format!(
        "the volume is damaged, and the backup in {folder} may have the only good copy of that \
         data, so it was kept; see `flexcrypt check`, then back up to another folder or give --force"
    );
    Err(Error::new(ErrorKind::Damaged, problem))
}
