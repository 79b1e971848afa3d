//! Files that are deleted, replaced, moved or cut short while the volume is open.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use flexcrypt::{ErrorKind, OpenOptions, RegionRole, Result, Volume};
use tempfile::TempDir;

use crate::{SIZE, cheap, read, secret};

fn with_data() -> (TempDir, PathBuf, Volume) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a");
    let volume = cheap().create(&path, &secret()).unwrap();
    volume.write_at(0, b"early").unwrap();
    volume.flush().unwrap();
    (folder, path, volume)
}

fn mirrored() -> (TempDir, [PathBuf; 2], Volume) {
    let (folder, first, volume) = with_data();
    let second = folder.path().join("b");
    volume.add_mirror_in("chacha20", &second, false).unwrap();
    volume.wait_for_sweep(|_| Ok(())).unwrap();
    (folder, [first, second], volume)
}

#[track_caller]
fn fails(result: Result<()>, message: &str) -> String {
    let error = result.unwrap_err();
    assert!(error.kind() == ErrorKind::Io && error.to_string().contains(message), "{error}");
    error.to_string()
}

fn delete(path: &Path) {
    fs::remove_file(path).unwrap();
}

fn replace(path: &Path) {
    fs::copy(path, path.with_extension("new")).unwrap();
    fs::rename(path.with_extension("new"), path).unwrap();
}

fn truncate(path: &Path) {
    File::create(path).unwrap();
}

fn delete_as_nfs_does(path: &Path) {
    fs::rename(path, path.with_file_name(".nfs00000000012a40c700000003")).unwrap();
}

#[test]
fn a_deleted_store_fails_every_flush_and_can_be_saved() {
    for lose in [delete, replace, delete_as_nfs_does] {
        for has_new_writes in [false, true] {
            let (folder, path, volume) = with_data();
            lose(&path);
            if has_new_writes {
                // The timer's flush may have noticed already.
                let _ = volume.write_at(4096, b"late");
            }
            let message = fails(volume.flush(), "deleted or replaced");
            fails(volume.flush(), "deleted or replaced");
            fails(volume.write_at(8192, b"later"), "deleted or replaced");
            assert_eq!(read(&volume, 0, 5), b"early");

            let open_file = message.split(' ').find(|word| word.starts_with("/proc/")).unwrap();
            let saved = folder.path().join("saved");
            fs::copy(open_file, &saved).unwrap();
            fails(volume.close(), "deleted or replaced");
            assert_eq!(read(&Volume::open(saved, &secret()).unwrap(), 0, 5), b"early");
        }
    }
}

#[test]
fn closing_notices_too_unless_nothing_could_be_written() {
    let (_folder, path, volume) = with_data();
    replace(&path);
    fails(volume.close(), "deleted or replaced");
    let reader = OpenOptions::new().read_only(true).open(&path, &secret()).unwrap();
    delete(&path);
    reader.flush().and(reader.close()).unwrap();
}

#[test]
fn a_store_that_keeps_a_name_goes_on() {
    let link = |from: &Path, to: &Path| fs::hard_link(from, to).map(|()| replace(from));
    for keep in [|from: &Path, to: &Path| fs::rename(from, to), link] {
        let (folder, path, volume) = with_data();
        let kept = folder.path().join("kept");
        keep(&path, &kept).unwrap();
        volume.write_at(0, b"later").unwrap();
        volume.resize(SIZE * 8, false).and(volume.resize(SIZE / 2, true)).unwrap();
        volume.flush().and(volume.close()).unwrap();
        assert_eq!(read(&Volume::open(kept, &secret()).unwrap(), 0, 5), b"later");
    }
}

#[test]
fn a_store_that_is_cut_short_is_written_no_more() {
    let (_folder, path, volume) = with_data();
    truncate(&path);
    fails(volume.flush(), "cut short");
    fails(volume.resize(2 * SIZE, false), "cut short");
    fails(volume.close(), "cut short");
    assert_eq!(fs::metadata(path).unwrap().len(), 0);
}

#[test]
fn a_mirror_goes_on_in_the_store_that_is_left() {
    for (lost, lose) in [delete, truncate].into_iter().flat_map(|lose| [(0, lose), (1, lose)]) {
        let (_folder, paths, volume) = mirrored();
        lose(&paths[lost]);
        assert!(volume.drop_region(1 - lost).is_err());
        volume.flush().unwrap();
        assert_eq!(volume.status().unwrap().regions[lost].role, RegionRole::Stale);
        volume.write_at(5, b" and late").unwrap();
        volume.drop_region(lost).unwrap();
        volume.close().unwrap();
        let volume = Volume::open(&paths[1 - lost], &secret()).unwrap();
        assert_eq!(read(&volume, 0, 14), b"early and late");
    }
}

#[test]
fn a_mirror_fails_with_its_last_whole_store() {
    let (_folder, paths, volume) = mirrored();
    delete(&paths[1]);
    volume.flush().unwrap();
    delete(&paths[0]);
    fails(volume.flush(), "deleted or replaced");
    assert_eq!(read(&volume, 0, 5), b"early");
    fails(volume.close(), "deleted or replaced");

    let (folder, path, volume) = with_data();
    volume.pause_sweeps(true);
    volume.add_mirror_in("chacha20", folder.path().join("b"), false).unwrap();
    delete(&path);
    fails(volume.flush(), "deleted or replaced");
}

#[test]
fn a_deleted_counter_file_fails_the_next_commit() {
    let (folder, _, volume) = with_data();
    let counter = folder.path().join("counter");
    volume.attach_counter(&format!("file:{}", counter.display()), None, false).unwrap();
    delete(&counter);
    let error = volume.write_at(0, b"later").and_then(|()| volume.flush()).unwrap_err();
    assert!(error.to_string().contains("counter"), "{error}");
}
