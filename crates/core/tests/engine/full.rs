//! On a full host, deleting gives space back and a close protects what was flushed.

use flexcrypt_core::{ErrorKind, Format, Volume};

use crate::rig::{BLOCK, BLOCK_BYTES, Image, Rig, layout, link, read, tiny_format};

const SIZE: u64 = 1 << 20;

fn set_full(rig: &Rig, full: bool) {
    rig.device.behave(|behaviour| behaviour.full = full);
}

/// A crashed volume whose pages were never allocated, as on a host that cannot promise space.
fn stuck(prepare: impl Fn(&Volume)) -> Rig {
    let rig = Rig::new(tiny_format(SIZE), 1);
    let volume = rig.create().unwrap();
    prepare(&volume);
    rig.device.take_log();
    volume.write(0, &[7; 4 * BLOCK]).unwrap();
    volume.flush().unwrap();
    let (written, crashed) = (rig.device.take_log().written, rig.device.cut());
    let sparse = rig.with_image(Image::blank(crashed.size_bytes[0], false));
    for block in (0..layout::log(64).end).chain(written) {
        sparse.device.store(0).write_at(block * BLOCK_BYTES, &crashed.block(block)[..]).unwrap();
    }
    set_full(&sparse, true);
    sparse
}

#[test]
fn a_checkpoint_needs_no_space_on_any_route() {
    let rig = Rig::new(tiny_format(SIZE), 1);
    let volume = rig.create().unwrap();
    let steps: [&dyn Fn(); 5] = [
        &|| volume.write(0, &[1; 7 * BLOCK]).unwrap(),
        &|| volume.write(0, &[2; BLOCK]).unwrap(),
        &|| volume.write(0, &[3; 3 * BLOCK]).unwrap(),
        &|| volume.zero(0, BLOCK_BYTES).unwrap(),
        &|| [4, 5].into_iter().for_each(|byte| volume.write(0, &[byte; BLOCK]).unwrap()),
    ];
    for step in steps {
        step();
        set_full(&rig, true);
        volume.checkpoint().unwrap();
        set_full(&rig, false);
    }
}

#[test]
fn a_full_host_takes_overwrites_and_gets_back_what_is_trimmed() {
    let rig = Rig::new(tiny_format(SIZE), 1);
    let volume = rig.create().unwrap();
    volume.write(0, &[1; SIZE as usize / 4]).unwrap();
    volume.allocate(0, SIZE / 2).unwrap();
    assert_eq!(read(&volume, SIZE / 4 - 1..SIZE / 4 + 1).unwrap(), [1, 0]);
    volume.flush().unwrap();
    set_full(&rig, true);
    volume.write(0, &[2; SIZE as usize / 2]).unwrap();
    assert_eq!(volume.write(SIZE / 2, b"new").unwrap_err().kind(), ErrorKind::NoSpace);
    volume.zero(0, BLOCK_BYTES).unwrap();
    volume.checkpoint().unwrap();

    let before_bytes = rig.device.cut().allocated_bytes();
    volume.zero(0, SIZE).unwrap();
    volume.close().unwrap();
    assert_eq!(before_bytes - rig.device.cut().allocated_bytes(), SIZE / 2 - BLOCK_BYTES);
}

#[test]
fn a_volume_that_cannot_checkpoint_opens_any_number_of_times() {
    let rig = stuck(|volume| volume.attach_counter(link("chip", 0), false).unwrap());
    for _ in 0..200 {
        rig.open().unwrap().close().unwrap();
    }
    let volume = rig.open().unwrap();
    volume.zero(0, SIZE).unwrap();
    volume.flush().unwrap();
    volume.erase().unwrap();
}

#[test]
fn a_close_that_cannot_checkpoint_never_loses_its_last_commit_silently() {
    let rig = stuck(|_| ());
    rig.open().unwrap().close().unwrap();
    let (closed, mut noticed) = (rig.device.cut(), 0);
    for block in closed.used_blocks() {
        let mut image = closed.clone();
        image.set_block(block, [0; BLOCK].into());
        match rig.with_image(image).open_read_only().and_then(|it| read(&it, 0..4 * BLOCK_BYTES)) {
            Ok(found) => assert!(found == [7; 4 * BLOCK], "block {block}"),
            Err(error) => noticed += u32::from(error.kind() == ErrorKind::Damaged),
        }
    }
    assert_eq!(noticed, 5, "the commit and its four flakes");
}

#[test]
fn a_preallocated_volume_keeps_all_its_space() {
    let mut format = Format::new(SIZE, "aes256-gcm");
    format.preallocate = true;
    let rig = Rig::new(format, 1);
    let volume = rig.create().unwrap();
    volume.resize(2 * SIZE).unwrap();
    set_full(&rig, true);
    for _ in 0..2 {
        volume.write(0, &vec![1; 2 * SIZE as usize]).unwrap();
        volume.checkpoint().unwrap();
        volume.zero(0, 2 * SIZE).unwrap();
        volume.checkpoint().unwrap();
    }
    let image = rig.device.cut();
    assert_eq!(image.allocated_bytes(), image.size_bytes[0]);
}

#[test]
fn trims_that_free_nothing_leave_the_last_of_the_log_to_one_that_does() {
    let rig = Rig::new(tiny_format(4 << 20), 0);
    rig.device.behave(|behaviour| behaviour.least_reservation_blocks = 16);
    let volume = rig.create().unwrap();
    // More than the ballast and the pages, which get the freed space first.
    volume.write(0, &vec![1; 2 << 20]).unwrap();
    volume.flush().unwrap();
    // Nothing is reserved, and a neighbour takes the ballast, so no checkpoint can end.
    rig.device.behave(|behaviour| behaviour.full = true);
    for _ in 0..200 {
        volume.zero(3 << 20, 4096).and_then(|()| volume.flush()).unwrap();
    }
    let before = rig.device.allocated().len();
    volume.zero(0, 2 << 20).and_then(|()| volume.flush()).unwrap();
    rig.device.behave(|it| (it.full, it.capacity_blocks) = (false, Some(before as u64)));
    volume.checkpoint().unwrap();
    assert!(rig.device.allocated().len() < before);
}
