//! Adding one moment of a volume in use to a repository with a history.
//!
//! As in `copier`, passes go on while they get shorter, and writes are held for the last.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use flexcrypt_core::{Moment, OpenSnapshot, Volume as Engine, Watch};
use flexcrypt_repo::names::{CATALOG, VERSIONS};
use flexcrypt_repo::{Claim, Keep, Update, UpdateReport, Version};

use super::copier::{ATTEMPTS, too_busy};
use super::folder::BackupFolder;
use super::repository::prune;
use super::single::spare_newer_backup;
use super::take::{Progress, finding_of, from_one_moment};
use super::{BackupOptions, BackupReport, Repository, Root};
use crate::volume::hold::while_held;
use crate::{Error, ErrorKind, Result, Volume};

/// With no more changed than this, another pass would not shorten the hold.
const FEW_BYTES: u64 = 4 << 20;

/// `folder` is the repository's, if it has one, and is claimed.
pub(super) fn back_up(
    options: &BackupOptions,
    (volume, named): (&Volume, Option<OpenSnapshot>),
    (repository, folder): (&Repository, Option<&BackupFolder>),
    progress: Progress<'_>,
) -> Result<BackupReport> {
    let (engine, objects) = (volume.open_engine()?, &*repository.objects);
    repository.must_be_own()?;
    let single = folder.map(BackupFolder::previous).transpose()?.flatten().map(|it| it.entry());
    let mut claim = Claim::prepare(objects, engine.volume_id(), single)?;
    if !options.replace_newer && options.keep.unwrap_or(claim.catalog().keep) != Keep::ALL {
        folder.map_or(Ok(()), |folder| spare_newer_backup(folder, engine, volume.host()))?;
        spare_newer_versions(repository, &claim, engine)?;
    }
    if let Some(entry) = single {
        objects.put(
            &entry.id.name(VERSIONS),
            objects.get(CATALOG, u64::MAX)?.unwrap_or_default().into(),
        )?;
    }
    claim.begin(options.keep)?;

    let (report, held) = from_one_moment(engine, named, |snapshot| {
        let (source, admit) =
            (engine.backup_of(snapshot).salvage(options.salvage), |name: &_| options.admit([name]));
        let claim = &mut claim;
        thread::scope(|scope| {
            let watch = engine.watch();
            let recheck = options.recheck.then_some(&mut *progress as _);
            let mut update = Update::start(scope, claim, (&source, &admit), recheck)?;
            update.pass(Vec::new(), progress)?;
            let (moment, held) = match snapshot {
                Some(_) => (source.moment()?, Duration::ZERO),
                None => {
                    catch_up(options, (engine, &watch), &mut update, || source.moment(), progress)?
                }
            };
            // First, so that no crash leaves a version which the volume does not know for its own.
            engine.note_backup(moment.point())?;
            Ok((update.publish(moment, !options.force)?, held))
        })
    })?;
    prune(&claim, folder);
    let UpdateReport { version, sent_packs: copied_chunks, sent_bytes: copied_bytes } = report;
    let ((chunks, stored_bytes), Version { id, lost_bytes, .. }) = (version.stored(), version);
    Ok(BackupReport {
        root: Root(id.root),
        chunks,
        stored_bytes,
        copied_chunks,
        copied_bytes,
        lost_bytes,
        held,
        warnings: claim.into_warnings(),
    })
}

/// Gives the moment that `update` has reached, and the longest hold.
fn catch_up(
    options: &BackupOptions,
    (engine, watch): (&Engine, &Watch<'_>),
    update: &mut Update<'_, '_>,
    moment: impl Fn() -> Result<Moment>,
    progress: Progress<'_>,
) -> Result<(Moment, Duration)> {
    let (mut longest, max_hold) = (Duration::ZERO, options.hold_limit());
    for _ in 0..ATTEMPTS {
        let mut before = u64::MAX;
        loop {
            // While writes are held, nothing should be left to wait for.
            update.flush()?;
            let changed = watch.take_changed();
            let bytes: u64 = changed.iter().map(|Range { start, end }| end - start).sum();
            update.pass(changed, progress)?;
            if bytes <= FEW_BYTES || bytes > std::mem::replace(&mut before, bytes) / 4 * 3 {
                break;
            }
        }
        update.flush()?;
        if !engine.is_read_only() {
            engine.flush()?;
        }
        let last_pass = |_: &mut dyn FnMut()| {
            let start = Instant::now();
            let reached =
                update.pass(watch.take_changed(), &mut |_, _| Ok(())).and_then(|()| moment());
            longest = longest.max(start.elapsed().min(max_hold));
            reached
        };
        if let Some(moment) = while_held(engine, (max_hold, max_hold), last_pass)? {
            return Ok((moment, longest));
        }
    }
    Err(too_busy(max_hold))
}

/// Fails if the newest version is of a state that the volume never had. In time it would be pruned.
fn spare_newer_versions(repository: &Repository, claim: &Claim<'_>, engine: &Engine) -> Result<()> {
    let versions = claim.catalog().entries.iter().rev().filter(|it| it.id.epoch > 0);
    let mut kinships = versions.map(|it| {
        Version::read(&*repository.objects, it.id, None).map(|it| engine.kinship(it.point))
    });
    // No restore would take a damaged one, but those before it are still worth keeping.
    let is_damaged =
        |found: &Result<_>| found.as_ref().is_err_and(|it| it.kind() == ErrorKind::Damaged);
    let Some(newest) = kinships.find(|found| !is_damaged(found)) else { return Ok(()) };
    let Some(finding) = finding_of(newest?) else { return Ok(()) };
    let problem = format!(
        "the last backup in {repository} {finding}, and would be pruned in time; back up somewhere \
         else, or give --replace-newer to go on from this copy"
    );
    Err(Error::new(ErrorKind::WouldOverwrite, problem))
}
