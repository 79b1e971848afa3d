//! A backup of the small volume, edited as if by a holder of its key, and then restored.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock};

use flexcrypt_core::{ChunkList, LockedBackup, Result};
use flexcrypt_testkit::Memory;

use super::machine::{OpenHost, store_with};
use super::{BASE, BLOCK, access, edits, exercise, open, secret, sign_header};

/// The summary, and then the chunks.
static FILES: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let device = store_with(BASE.size_bytes, &BASE.blocks);
    let volume = open(&device, &Arc::new(OpenHost(AtomicU64::new(1 << 32))), true);
    let volume = volume.unwrap();
    let (backup, mut list, mut files) = (volume.backup(), ChunkList::default(), Vec::new());
    let mut from = 0;
    while let Some(nugget) = backup.next_nugget(from..u32::MAX).unwrap() {
        from = nugget + 1;
        let chunk = backup.chunk(nugget).unwrap();
        list.push(&chunk.fingerprint);
        files.push(chunk.bytes);
    }
    files.insert(0, backup.summary(backup.moment().unwrap(), &list).unwrap());
    restore(&files).expect("the unedited backup is whole");
    files
});

/// Edits the summary's header, its root and the heads of the chunks as `input` says.
pub fn fuzz(input: &[u8]) {
    let mut files = FILES.clone();
    for edit in edits(input) {
        match edit.choice % (FILES.len() + 1) {
            0 => edit.apply(&mut files[0][BLOCK..]),
            file => edit.apply(&mut files[file - 1][..BLOCK]),
        }
    }
    sign_header(&mut files[0][..BLOCK]);
    let _ = restore(&files);
}

fn restore(files: &[Vec<u8>]) -> Result<()> {
    let (host, (slot, key)) = (Arc::new(OpenHost(AtomicU64::new(2 << 32))), secret());
    let backup = LockedBackup::parse(&files[0], host.clone())?.unlock(&slot, &key)?;
    let _ = backup.check(files[1..].iter().cloned().map(Ok));
    let device = Arc::new(Memory::new(BASE.size_bytes));
    let mut restore = backup.restore(device.clone(), &access(false))?;
    files[1..].iter().try_for_each(|chunk| restore.add(chunk))?;
    restore.finish()?;
    open(&device, &host, false).map(|volume| exercise(&volume))
}
