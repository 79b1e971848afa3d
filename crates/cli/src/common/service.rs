//! The requests that have to know of the filesystem in a volume, whether that is mounted or not.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};

use flexcrypt::{Result, Volume};
use flexcrypt_control::requests::{
    BackUp, Check, CreateSnapshot, Erase, Export, GetStatus, Repair,
};
use flexcrypt_control::{Job, Operation, Service};
use flexcrypt_fs::FsError;
use flexcrypt_fuse::Mount;

/// For a volume that this command has opened itself.
pub fn for_closed(volume: Volume) -> Service {
    // Other commands may join a long one, and a filesystem must not be opened twice.
    let volume = Arc::new(volume);
    let named = Arc::new(Mutex::new(volume.clone()));
    let mended = named.clone();
    let alone = "a panic ends the command";
    with_filesystem(
        volume,
        move |damaged| flexcrypt_fs::files_in(&named.lock().expect(alone), damaged),
        move || flexcrypt_fs::mend(&mended.lock().expect(alone)),
    )
}

/// `stop` hears when the volume has been erased.
pub fn for_mount(volume: &Arc<Volume>, mount: &Arc<Mount>, stop: Sender<()>) -> Service {
    let [named, mended, erased, synced] = [(); _].map(|()| mount.clone());
    let folder = mount.folder().to_string_lossy().into_owned();
    let files_in =
        move |damaged: &[_]| named.filesystem().map_or(Ok(Vec::new()), |it| it.files_in(damaged));
    let mend = move || {
        mended.filesystem().map_or(Ok(()), |it| it.mend_namespace().and_then(|()| it.sync()))
    };
    with_filesystem(volume.clone(), files_in, mend)
        .handle(after_sync::<Export>(mount))
        .handle(after_sync::<BackUp>(mount))
        .handle(after_sync::<Check>(mount))
        .handle(move |request: CreateSnapshot, job| synced.sync().and_then(|()| request.run(job)))
        .handle(move |request: GetStatus, job| {
            let mut status = request.run(job)?;
            status.state.mounted_on = Some(folder.clone());
            Ok(status)
        })
        .handle(move |request: Erase, job| {
            let outcome = request.run(job);
            if job.volume().is_erased() {
                tracing::warn!("the volume was erased, so it is mounted no more");
                // Closing unmounts too, but only after the client has its answer.
                let _ = (erased.unmount_lazily(), stop.send(()));
            }
            outcome
        })
}

fn after_sync<R: Operation>(
    mount: &Arc<Mount>,
) -> impl Fn(R, &mut Job<'_>) -> Result<R::Reply> + use<R> {
    let mount = mount.clone();
    move |request, job| {
        // When the store is full or failing, a copy of the last saved state matters most of all.
        if let Err(error) = mount.sync() {
            tracing::warn!("{} may lack the latest changes: {error}", R::NAME);
        }
        request.run(job)
    }
}

fn with_filesystem(
    volume: Arc<Volume>,
    files_in: impl Fn(&[Range<u64>]) -> Result<Vec<PathBuf>, FsError> + Send + Sync + 'static,
    mend: impl Fn() -> Result<(), FsError> + Send + Sync + 'static,
) -> Service {
    Service::new(volume)
        .name_files(move |damaged| {
            let files = files_in(damaged).inspect_err(|error| {
                tracing::warn!("cannot tell which files are damaged: {error}")
            });
            files.iter().flatten().map(|file| file.to_string_lossy().into_owned()).collect()
        })
        .handle(move |request: Repair, job| {
            // The volume first, since writing to a nugget needs its metadata.
            let repaired = request.run(job)?;
            if repaired.damaged_bytes == 0 || !job.volume().holds_filesystem().unwrap_or(false) {
                return Ok(repaired);
            }
            if let Err(error) = mend() {
                tracing::warn!("cannot repair the filesystem: {error}");
            }
            repaired.revise(job)
        })
}
