//! Taking a backup: its choices, and the order of its steps.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use flexcrypt_core::{Kinship, OpenSnapshot, Volume as Engine};
use flexcrypt_repo::Keep;

use super::folder::BackupFolder;
use super::{Repository, Root, history, single};
use crate::needs::backup_names::own_files;
use crate::{Error, ErrorKind, Result, Volume, ciphers};

const DEFAULT_HOLD: Duration = Duration::from_secs(5);
/// How often a backup that waits looks at the volume's ciphers.
const WAIT_STEP: Duration = Duration::from_millis(200);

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
    /// Set when an attempt meets a cipher that scores too low. Each attempt has its own.
    has_met_weak_cipher: Arc<AtomicBool>,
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
    #[doc(hidden)]
    pub fn wait(self, wait: bool) -> Self {
        Self { wait, ..self }
    }

    /// Keeps the newest `count` versions, or with `u32::MAX` all of them.
    ///
    /// Any of the `keep` methods gives the folder a history, which FlexCrypt's first release cannot
    /// read. Together they replace the rule that it remembers. A version stays if any of them wants it.
    pub fn keep_last(self, count: u32) -> Self {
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
            let options = Self { has_met_weak_cipher: Arc::default(), ..self.clone() };
            match options.attempt(volume, repository, &mut progress) {
                // The next attempt goes on from what this one has stored.
                Err(_) if may_wait() && options.has_met_weak_cipher.load(Relaxed) => {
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
                single::back_up(self, (volume, named), folder, progress)
            }
            _ => history::back_up(self, (volume, named), (repository, folder.as_ref()), progress),
        }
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
        self.has_met_weak_cipher.store(true, Relaxed);
        let problem = format!(
            "some data is under {weak}, which scores lower than this backup asks; convert it with \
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
    let is_named = named.is_some();
    let snapshot = named.or_else(|| engine.temporary_snapshot());
    match copy(snapshot.as_ref()) {
        // A temporary snapshot has given way to a write. What it stored so far is found again.
        Err(_) if snapshot.as_ref().is_some_and(|it| it.has_given_way()) => copy(None),
        // The volume may be whole where the snapshots' index is not.
        Err(error) if error.is_local() && snapshot.is_some() && !is_named => copy(None),
        outcome => outcome,
    }
}

/// What a backup is to a volume that must not replace it.
pub(super) fn finding_of(kinship: Kinship) -> Option<&'static str> {
    match kinship {
        Kinship::Descends => None,
        Kinship::Older => Some("is newer than this copy of the volume"),
        Kinship::Forked => {
            Some("is of another copy of the volume, from which this one has diverged")
        }
    }
}
