//! Direct I/O on a file beside the build, which must be on a real disk.

use std::io::ErrorKind;
use std::sync::Arc;

use flexcrypt_uring::DirectFile;

#[test]
fn batches_of_any_size_and_alignment_come_back_and_a_read_past_the_end_fails() {
    let file = Arc::new(tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let direct = DirectFile::switch(&file).expect("the target folder takes direct I/O");
    // More scattered blocks than a ring holds, neighbours, and a part larger than a batch.
    let places = (0..700).map(|at| (at * 8192, 4096)).chain([(4096, 4096), (8 << 20, 9 << 20)]);
    let content =
        |offset: u64, length: u64| (0..=length).map(move |at| ((offset + at) % 251) as u8);
    let data: Vec<(u64, Vec<u8>)> = places.map(|(at, n)| (at, content(at, n).collect())).collect();
    direct.write_many(&Vec::from_iter(data.iter().map(|(at, data)| (*at, &data[1..])))).unwrap();

    let mut found: Vec<_> =
        data.iter().map(|(at, data)| (*at, vec![data[0]; data.len()])).collect();
    let mut reads = Vec::from_iter(found.iter_mut().rev().map(|(at, data)| (*at, &mut data[1..])));
    direct.read_many(&mut reads).unwrap();
    assert!(found == data);

    let mut reads = [(0, &mut [0; 4096][..]), ((17 << 20) - 4096, &mut [0; 8192])];
    assert_eq!(direct.read_many(&mut reads).unwrap_err().kind(), ErrorKind::UnexpectedEof);

    file.set_len(5000).unwrap();
    for (at, length) in [(0, 5), (100, 3996), (4000, 1000)] {
        let mut found = vec![0; length];
        direct.read_many(&mut [(at, &mut found)]).unwrap();
        assert!(found.into_iter().eq(content(at + 1, length as u64 - 1)));
    }
    let error = direct.read_many(&mut [(4000, &mut [0; 1001])]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
}

#[test]
fn tmpfs_is_left_as_it_is() {
    let file = Arc::new(tempfile::tempfile_in("/dev/shm").unwrap());
    assert!(DirectFile::switch(&file).is_err());
    std::os::unix::fs::FileExt::write_all_at(&*file, b"odd", 1).unwrap();
}
