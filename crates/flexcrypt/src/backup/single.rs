//! Replacing the one backup of a folder with no history.

use std::sync::Arc;
use std::thread;

use flexcrypt_core::{ChunkList, Host, LockedBackup, OpenSnapshot, Volume as Engine};

use super::catalog::Catalog;
use super::copier::{Copied, Copier};
use super::folder::BackupFolder;
use super::manifest::ManifestHead;
use super::take::{Progress, finding_of, from_one_moment};
use super::writers::Writers;
use super::{BackupOptions, BackupReport};
use crate::{Error, ErrorKind, Result, Volume};

pub(super) fn back_up(
    options: &BackupOptions,
    (volume, named): (&Volume, Option<OpenSnapshot>),
    folder: &BackupFolder,
    progress: Progress<'_>,
) -> Result<BackupReport> {
    let engine = volume.open_engine()?;
    let sealer = engine.backup();
    if !options.replace_newer {
        spare_newer_backup(folder, engine, volume.host())?;
    }
    let Copied { catalog, moment, size_bytes, held } =
        from_one_moment(engine, named, |snapshot| {
            let sealer = sealer.of(snapshot).salvage(options.salvage);
            thread::scope(|scope| {
                let writers = Writers::start(scope, folder, &sealer)?;
                Copier::new(options, (engine, &sealer), folder, writers)
                    .run(snapshot.is_some(), progress)
            })
        })?;
    progress(size_bytes, size_bytes)?;
    let lost_bytes: u64 = catalog.items().map(|item| u64::from(item.lost_bytes)).sum();
    if lost_bytes > 0 && !options.force {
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
        unix_seconds: crate::unix_time().as_secs(),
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
    let Some(finding) = finding_of(kinship) else { return Ok(()) };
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
