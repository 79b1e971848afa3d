//! Any bytes as the manifest of a backup cause no panic and no unbounded allocation, and a backup
//! without chunk files verifies only if it lists none.

#![no_main]

use std::fs;

use flexcrypt::backup::Backup;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // The same bytes again as the entries behind a sound head, which takes over 4 KiB.
    let chunks = bytes.len() as u32 / 56;
    let head: [&[u8]; 5] = [
        b"FlexCrypt backup\x01\0\0\0",
        &[0; 32],
        &chunks.to_le_bytes(),
        &[0, 16, 0, 0],
        &[0; 4096],
    ];
    let folder = tempfile::tempdir().unwrap();
    for manifest in [bytes, &[&head.concat(), bytes].concat()] {
        fs::write(folder.path().join("manifest"), manifest).unwrap();
        if let Ok(backup) = Backup::open(folder.path(), None) {
            assert_eq!(backup.verify(|_, _| Ok(())).is_ok(), backup.chunks() == 0);
        }
    }
});
