//! The stored bytes, read as `docs/reference/format.md` says and with none of the filesystem's code.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use flexcrypt::{Error, ErrorKind, Volume};
use redb::{ReadableDatabase, ReadableTable, TableDefinition};

use super::rig::{FILE, create, make, mount};
use crate::{Filesystem, Ino, Inode, NewFile, Timestamp, XattrPresence};

fn blocks(volume: &Volume, first: u64, count: u64) -> Vec<u8> {
    let mut bytes = vec![0; count as usize * 4096];
    volume.read_at(first * 4096, &mut bytes).unwrap();
    bytes
}

fn numbers(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|&number| u64::from_be_bytes(number)).collect()
}

fn long(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
}

fn short(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_be_bytes()).collect()
}

fn key(ino: u64, topic: u8, suffix: &[u8]) -> Vec<u8> {
    [&long(&[ino])[..], &[topic], suffix].concat()
}

/// Every record, from the first or the second copy of a namespace that has one sheet.
fn records(volume: &Volume, copy: usize) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let (sheet, file) =
        (blocks(volume, [0, 128][copy], 1), tempfile::NamedTempFile::new().unwrap());
    assert_eq!(&sheet[..24], b"FlexCrypt files\0\0\0\0\x01\0\0\0\0");
    assert_eq!(sheet[32..64], [0; 32]);
    for run in sheet[64..].chunks(32).map(numbers) {
        file.as_file().write_all_at(&blocks(volume, run[2 + copy], run[1]), run[0] * 4096).unwrap();
    }
    file.as_file().set_len(numbers(&sheet[24..32])[0]).unwrap();
    assert_eq!(std::fs::read(&file).unwrap()[64], 3, "redb has changed its file format");

    let database = redb::Database::open(file.path()).unwrap();
    let definition = TableDefinition::<&[u8], &[u8]>::new("records");
    let table = database.begin_read().unwrap().open_table(definition).unwrap();
    let records = table.iter().unwrap().map(Result::unwrap);
    records.map(|(key, value)| (key.value().to_vec(), value.value().to_vec())).collect()
}

#[test]
fn the_records_are_frozen() {
    let (_, volume) = create(8 << 20);
    let filesystem = mount(&volume);
    let ino = make(&filesystem, Ino::ROOT, "f", FILE).unwrap();
    let link = NewFile { mode: 0o120_777, target: b"f", ..NewFile::default() };
    filesystem.make(Ino::ROOT, Some(b"l"), link).unwrap();
    filesystem.set_cipher(ino, Some("salsa20")).unwrap();
    filesystem.pin(ino, 8192, 12_288, Some("hc128")).unwrap();
    filesystem.write(ino, 4096, &[7; 5000]).unwrap();
    filesystem.set_attribute(ino, b"user.a", Some(b"value"), XattrPresence::Either).unwrap();
    let fix = |inode: &mut Inode| {
        (inode.uid, inode.gid, inode.device) = (10, 11, 12);
        [inode.accessed, inode.modified, inode.changed, inode.born] =
            [(-1, 1), (2, 3), (4, 5), (6, 7)]
                .map(|(seconds, nanoseconds)| Timestamp { seconds, nanoseconds });
    };
    filesystem.change(|store| store.edit(ino, fix)).unwrap();
    let nameless = make(&filesystem, Ino::ROOT, "n", FILE).unwrap();
    filesystem.hold(nameless).unwrap();
    filesystem.remove(Ino::ROOT, b"n", false).unwrap();
    filesystem.sync().unwrap();

    let found = records(&volume, 0);
    assert!(found == records(&volume, 1));
    let times =
        [(u64::MAX, 1), (2, 3), (4, 5), (6, 7)].map(|(s, n)| [long(&[s]), short(&[n])].concat());
    let inode = [
        &short(&[0o100_644, 10, 11, 1, 12])[..],
        &long(&[9096, 2, 1, 2]),
        &times.concat(),
        b"\x07salsa20",
        &long(&[2, 3]),
        b"\x05hc128",
    ];
    for (key, value) in [
        (key(2, 0, b""), inode.concat()),
        (key(1, 1, b"l"), long(&[3, 3])),
        (key(1, 2, &long(&[3])), [long(&[3]), short(&[0o120_000]), b"l".into()].concat()),
        (key(2, 4, b"user.a"), b"value".into()),
        (key(3, 5, b""), b"f".into()),
        (key(0, 21, &long(&[128])), long(&[1])),
        (key(0, 22, &long(&[4])), Vec::new()),
        (key(0, 24, b""), Vec::new()),
    ] {
        assert_eq!(found.get(&key), Some(&value), "{key:?}");
    }
    let extent = numbers(&found[&key(2, 3, &long(&[1]))]);
    assert_eq!(blocks(&volume, extent[0], extent[1]), [&[7; 5000][..], &[0; 3192]].concat());

    let free = found.range(key(0, 17, b"")..key(0, 18, b"")).map(|(start, count)| {
        assert!(found[&key(0, 18, &[count, &start[9..]].concat())].is_empty());
        numbers(count)[0]
    });
    assert_eq!(found[&key(0, 16, b"")], long(&[2048, free.sum(), 0, 4, 4]));
}

#[test]
fn an_unknown_version_or_feature_is_named_and_left_alone() {
    for (at, byte, words) in
        [(19, 2, "format version 2,"), (20, 0x80, "flags 0x80000000,"), (23, 4, "flags 0x4,")]
    {
        let (_, volume) = create(4 << 20);
        mount(&volume).close().unwrap();
        volume.write_at(at, &[byte]).unwrap();
        let before = blocks(&volume, 0, 1024);
        let opened = Filesystem::open(volume.clone()).map(drop);
        for error in [opened, crate::mend(&volume)].map(|it| Error::from(it.unwrap_err())) {
            assert_eq!(error.kind(), ErrorKind::NewerFormat);
            assert!(error.to_string().contains(words), "{error}");
        }
        assert!(blocks(&volume, 0, 1024) == before);
    }
}
