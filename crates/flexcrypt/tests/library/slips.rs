//! Calls that are aimed at the wrong copy or the wrong file.

use std::fs;

use flexcrypt::backup::BackupOptions;
use flexcrypt::{CounterPolicy, ErrorKind, OpenOptions, Volume};

use crate::{cheap, read, secret};

#[test]
fn an_old_copy_harms_neither_the_open_volume_nor_its_backup() {
    let scratch = tempfile::tempdir().unwrap();
    let [path, old, counter, folder] = ["v", "old", "c", "b"].map(|name| scratch.path().join(name));
    let options = cheap().counter(format!("file:{}", counter.display()));
    options.create(&path, &secret()).unwrap().close().unwrap();
    fs::copy(&path, &old).unwrap();
    let volume = Volume::open(&path, &secret()).unwrap();
    volume.write_at(0, b"new").unwrap();
    BackupOptions::new().back_up(&volume, &folder, |_, _| Ok(())).unwrap();

    let accept = OpenOptions::new().counter_policy(CounterPolicy::Accept);
    assert_eq!(accept.open(&old, &secret()).unwrap_err().kind(), ErrorKind::InUse);
    let copy = accept.clone().read_only(true).open(&old, &secret()).unwrap();
    assert_eq!(read(&copy, 0, 3), [0; 3]);
    let back_up = |options: BackupOptions| options.back_up(&copy, &folder, |_, _| Ok(()));
    assert_eq!(back_up(BackupOptions::new()).unwrap_err().kind(), ErrorKind::WouldOverwrite);
    back_up(BackupOptions::new().replace_newer(true)).unwrap();
    copy.close().unwrap();

    let refusal = volume.add_mirror_in("chacha8", &counter, true).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
    let refusal = cheap().force(true).create(&counter, &secret()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::WouldOverwrite);
    volume.write_at(0, b"newer").unwrap();
    volume.close().unwrap();
    accept.open(&old, &secret()).unwrap();
}
