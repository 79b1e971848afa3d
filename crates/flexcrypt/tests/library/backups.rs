//! Backups of a volume that changes at chosen points of the run.

use std::fs;
use std::path::Path;
use std::time::Duration;

use flexcrypt::backup::{Backup, BackupOptions, RestoreOptions};
use flexcrypt::{CreateOptions, Error, ErrorKind, Secret, Volume};

const NUGGET: u64 = 16 << 10;
/// Reaches into a second folder of chunks.
const NUGGETS: u64 = 1100;

fn secret() -> Secret {
    Secret::key(b"k").unwrap()
}

/// With data in every 25th nugget.
fn volume(scratch: &Path) -> Volume {
    let options = CreateOptions::new().size_bytes(NUGGETS * NUGGET).nugget_bytes(NUGGET);
    let options = options.kdf_time(Duration::ZERO).kdf_memory_bytes(8 << 10);
    let volume = options.create(scratch.join("v"), &secret()).unwrap();
    scribble(&volume, 1);
    volume
}

fn scribble(volume: &Volume, byte: u8) {
    (0..NUGGETS).step_by(25).for_each(|at| volume.write_at(at * NUGGET, &[byte; 100]).unwrap());
}

fn content(volume: &Volume) -> Vec<u8> {
    let mut bytes = vec![0; volume.size_bytes() as usize];
    volume.read_at(0, &mut bytes).map(|()| bytes).unwrap()
}

fn restored(scratch: &Path) -> Vec<u8> {
    let (backup, path) = (Backup::open(scratch.join("b"), None).unwrap(), scratch.join("r"));
    let options = RestoreOptions::new().force(true);
    options.restore(&backup, &path, || Ok(secret()), |_, _| Ok(())).unwrap();
    content(&Volume::open(path, &secret()).unwrap())
}

#[test]
fn writes_and_trims_behind_the_copy_are_caught_up() {
    let scratch = tempfile::tempdir().unwrap();
    let (volume, mut calls) = (volume(scratch.path()), 0);
    let change = |done, total| match (calls += 1, calls).1 {
        _ if done == total => Ok(()),
        20 => volume.zero(20 * NUGGET, 200 * NUGGET),
        call => volume.write_at(call % 5 * NUGGET, &[call as u8; 5000]),
    };
    let report = BackupOptions::new().back_up(&volume, scratch.path().join("b"), change).unwrap();
    assert_eq!(report.chunks, 44 - 8 + 4);
    assert!(restored(scratch.path()) == content(&volume));

    volume.zero(1000 * NUGGET, 100 * NUGGET).unwrap();
    let report = BackupOptions::new().back_up(&volume, scratch.path().join("b"), |_, _| Ok(()));
    assert_eq!(report.unwrap().copied_chunks, 0);
    assert_eq!(fs::read_dir(scratch.path().join("b/chunks/000")).unwrap().count(), 1);
    assert!(restored(scratch.path()) == content(&volume));
}

#[test]
fn a_hold_that_runs_out_of_time_keeps_the_previous_backup() {
    let scratch = tempfile::tempdir().unwrap();
    let (volume, folder) = (volume(scratch.path()), scratch.path().join("b"));
    let options = BackupOptions::new().max_hold(Duration::ZERO);
    options.back_up(&volume, &folder, |_, _| Ok(())).unwrap();
    let before = content(&volume);
    let busy = |done, _| {
        if done > 1000 * NUGGET {
            scribble(&volume, 2);
        }
        Ok(())
    };
    assert_eq!(options.back_up(&volume, &folder, busy).unwrap_err().kind(), ErrorKind::InUse);
    assert!(restored(scratch.path()) == before);
    BackupOptions::new().back_up(&volume, &folder, busy).unwrap();
    assert!(restored(scratch.path()) == content(&volume));
}

#[test]
fn a_cancelled_run_is_resumed() {
    let scratch = tempfile::tempdir().unwrap();
    let (volume, folder) = (volume(scratch.path()), scratch.path().join("b"));
    let cancel = |done, _| match done < 1000 * NUGGET {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::Io, "cancelled")),
    };
    assert!(BackupOptions::new().back_up(&volume, &folder, cancel).is_err());
    assert_eq!(Backup::open(&folder, None).unwrap_err().kind(), ErrorKind::NotAVolume);
    let report = BackupOptions::new().back_up(&volume, &folder, |_, _| Ok(())).unwrap();
    assert!(report.chunks == 44 && report.copied_chunks <= 12, "{report:?}");
    assert!(restored(scratch.path()) == content(&volume));
}

#[test]
fn a_resize_during_the_run_is_followed_and_a_rekey_ends_it() {
    let scratch = tempfile::tempdir().unwrap();
    let (volume, folder) = (volume(scratch.path()), scratch.path().join("b"));
    let during = |change: &dyn Fn()| {
        let mut is_due = true;
        BackupOptions::new().back_up(&volume, &folder, |done, _| {
            if done > 500 * NUGGET && std::mem::take(&mut is_due) {
                change();
            }
            Ok(())
        })
    };
    let (small, full) = (100 * NUGGET + 4096, NUGGETS * NUGGET);
    for sizes in [&[small, full][..], &[full + 4096], &[small]] {
        scribble(&volume, 3);
        during(&|| sizes.iter().for_each(|size| volume.resize(*size, true).unwrap())).unwrap();
        assert!(restored(scratch.path()) == content(&volume), "{sizes:?}");
    }
    let before = content(&volume);
    volume.resize(full, false).unwrap();
    scribble(&volume, 4);
    let error = during(&|| drop(volume.rekey(&[&secret()], false).unwrap())).unwrap_err();
    assert!(error.to_string().contains("rekeyed during"), "{error}");
    assert!(restored(scratch.path()) == before);
}
