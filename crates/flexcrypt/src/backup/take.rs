//! Taking a backup: its choices, and the order of its steps.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, SystemTime};

use flexcrypt_core::{ChunkList, Host, Kinship, LockedBackup, OpenSnapshot, Volume as Engine};

use super::Root;
use super::catalog::Catalog;
use super::copier::{Copied, Copier};
use super::folder::BackupFolder;
use super::manifest::ManifestHead;
use super::writers::Writers;
use crate::needs::backup_names::own_files;
use crate::{Error, ErrorKind, Result, Volume, ciphers};

/// The choices for taking a backup.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BackupOptions {
    min_rounds: f64,
    min_randomization: f64,
    min_key_bits: u32,
    force: bool,
    replace_newer: bool,
    salvage: bool,
    snapshot: Option<String>,
    pub(super) recheck: bool,
    pub(super) max_hold: Option<Duration>,
}

/// What a backup holds, and what it took.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BackupReport {
    /// Keep it apart from the folder, to verify against.
    pub root: Root,
    /// The chunk files: one for each nugget that holds data.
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

    /// Whether to read the chunk files that could be kept, and replace damaged ones. By default
    /// only their names and lengths are checked.
    pub fn recheck(self, recheck: bool) -> Self {
        Self { recheck, ..self }
    }

    /// Whether to go on when the volume has lost data of which the previous backup may have the
    /// only copy. By default that is [`Damaged`](ErrorKind::Damaged).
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
        mut progress: impl FnMut(u64, u64) -> Result<()>,
    ) -> Result<BackupReport> {
        let engine = volume.open_engine()?;
        let named = self.snapshot.as_deref().map(|name| engine.open_snapshot(name)).transpose()?;
        if named.is_none() {
            // Each nugget is checked too, but this spares the wait for it.
            self.admit(engine.status()?.bytes_by_cipher.keys())?;
        }
        let needs = volume.needs();
        own_files(folder.as_ref()).iter().try_for_each(|file| needs.spare_but(None, file))?;
        let sealer = engine.backup();
        let folder = BackupFolder::claim(folder.as_ref(), &sealer.volume_id())?;
        if !self.replace_newer {
            spare_newer_backup(&folder, engine, volume.host())?;
        }
        let mut copy = |snapshot: Option<&OpenSnapshot>| {
            let sealer = engine.backup_of(snapshot).salvage(self.salvage);
            thread::scope(|scope| {
                let writers = Writers::start(scope, &folder, &sealer)?;
                let copier = Copier::new(self, (engine, &sealer), &folder, writers);
                copier.run(snapshot.is_some(), &mut progress)
            })
        };
        let snapshot = named.or_else(|| engine.temporary_snapshot());
        let Copied { catalog, moment, size_bytes, held } = match copy(snapshot.as_ref()) {
            // A temporary snapshot has given way to a write. What it copied so far is found again.
            Err(_) if snapshot.as_ref().is_some_and(|it| !it.exists()) => copy(None),
            outcome => outcome,
        }?;
        drop(snapshot);
        progress(size_bytes, size_bytes)?;
        let lost_bytes = catalog.items().map(|item| u64::from(item.lost_bytes)).sum();
        if lost_bytes > 0 && !self.force {
            spare_good_copies(&folder, &catalog)?;
        }

        // First, so that no crash leaves a backup which the volume does not know for its own.
        let point = moment.point();
        engine.note_backup(point)?;
        let mut list = ChunkList::default();
        catalog.items().for_each(|item| list.push(&item.fingerprint));
        let head = ManifestHead {
            volume_id: sealer.volume_id(),
            size_bytes,
            unix_seconds: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            chunks: catalog.items().count() as u32,
            summary: [&sealer.summary(moment, &list)?[..], &point.to_bytes()].concat(),
        };
        let root = folder.commit(&head, catalog.items().map(|item| &item.entry))?;
        if let Err(error) = folder.tidy(|nugget| catalog.get(nugget).map(|item| item.entry)) {
            tracing::warn!("the backup is complete, but: {error}");
        }
        let new = || catalog.items().filter(|item| item.is_new);
        Ok(BackupReport {
            root,
            chunks: head.chunks.into(),
            stored_bytes: catalog.items().map(|item| u64::from(item.entry.length_bytes)).sum(),
            copied_chunks: new().count() as u64,
            copied_bytes: new().map(|item| u64::from(item.entry.length_bytes)).sum(),
            lost_bytes,
            held,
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
            "some data is under {weak}, which scores lower than this backup asks; convert it with \
             `flexcrypt switch --cipher NAME --wait`, and lift any pins to {weak}"
        );
        Err(Error::new(ErrorKind::Io, problem))
    }
}

/// Fails if the folder holds a state that the volume never had.
fn spare_newer_backup(folder: &BackupFolder, engine: &Engine, host: Arc<dyn Host>) -> Result<()> {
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
