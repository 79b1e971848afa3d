//! `mount --image`.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;
use rustix::process::Signal;

use super::Mounted;
use crate::devices::{Undo, mount, require_root, system};
use crate::rig::{MIB, PW, Rig, pattern};

const IMAGE: &str = "m/volume.img";
const M: u64 = MIB as u64;

#[test]
fn the_file_has_holes_and_the_size_of_the_volume() {
    let rig = Rig::with_volume();
    let killed = Mounted::new(&rig, "--image");
    let names: Vec<_> =
        fs::read_dir(rig.path("m")).unwrap().map(|it| it.unwrap().file_name()).collect();
    assert_eq!(names, ["volume.img"]);
    let file = File::options().read(true).write(true).open(rig.path(IMAGE)).unwrap();
    assert_eq!(seek(&file, SeekFrom::Data(0)), Err(Errno::NXIO), "it was formatted");

    file.write_all_at(&pattern(1, 3 * MIB), M).unwrap();
    fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 2 * M, M).unwrap();
    let places =
        [SeekFrom::Data(0), SeekFrom::Hole(M), SeekFrom::Data(2 * M), SeekFrom::Hole(3 * M)];
    assert_eq!(places.map(|place| seek(&file, place).unwrap()), [M, 2 * M, 3 * M, 4 * M]);
    assert_eq!(file.metadata().unwrap().blocks() * 512, 2 * M);
    assert!(file.set_len(0).is_err() && File::create(rig.path(IMAGE)).is_err());

    assert_eq!(file.write_at(b"end", 8 * M - 1).unwrap(), 1);
    assert_eq!(file.write_at(b"end", 8 * M).unwrap_err().raw_os_error(), Some(28));
    assert_eq!(file.read_at(&mut [0], 9 * M).unwrap(), 0);
    rig.ok("resize v --size 9M");
    assert_eq!(file.metadata().unwrap().len(), 9 * M);
    file.write_all_at(b"nd", 8 * M).unwrap();
    file.sync_all().unwrap();
    killed.signal(Signal::KILL);

    let mut expected = [vec![0; MIB], pattern(1, 3 * MIB), vec![0; 5 * MIB]].concat();
    expected[2 * MIB..3 * MIB].fill(0);
    expected[8 * MIB - 1..][..3].copy_from_slice(b"end");
    assert!(rig.export("v") == expected);
    rig.ok(&format!("resize v --size 8M --force {PW}"));
}

#[test]
fn qemu_img_writes_and_reads_it() {
    let (rig, _) = Rig::with_data();
    let source = [pattern(2, MIB), vec![0; 6 * MIB], pattern(3, MIB)].concat();
    rig.write("source", &source);
    let mounted = Mounted::new(&rig, "--image");
    system(&rig, &format!("qemu-img convert -n -t none -f raw -O raw source {IMAGE}"));
    system(&rig, &format!("qemu-img convert -f raw -O qcow2 {IMAGE} copy"));
    system(&rig, "qemu-img compare source copy");
    assert_eq!(rig.allocated_bytes(IMAGE), 2 * MIB);
    mounted.unmount();
    assert!(rig.export("v") == source);
}

#[test]
#[ignore = "needs root"]
fn ext4_lives_on_a_loop_device_over_it_as_root() {
    require_root();
    let rig = Rig::new();
    let mounted = Mounted::create(&rig, "--image");
    let device = system(&rig, &format!("losetup --find --show {IMAGE}"));
    let detach = Undo("losetup", vec!["--detach".into(), (&device).into()]);
    system(&rig, &format!("mkfs.ext4 -q -b 4096 {device}"));
    let unmount = mount(&rig, &device);
    super::write_durably(&rig, "mnt/kept", &pattern(1, MIB));
    super::write_durably(&rig, "mnt/gone", &pattern(2, 16 * MIB));
    let full_bytes = rig.allocated_bytes(IMAGE);
    fs::remove_file(rig.path("mnt/gone")).unwrap();
    system(&rig, "sync -f mnt");
    system(&rig, "fstrim mnt");
    assert!(rig.allocated_bytes(IMAGE) < full_bytes - 15 * MIB);
    rig.fails("unmount m", 6, "busy");
    drop((unmount, detach));
    mounted.unmount();

    rig.ok(&format!("export v plain {PW}"));
    system(&rig, "e2fsck -fn plain");
    rig.write("script", "dump kept out\n");
    system(&rig, "debugfs -f script plain");
    assert!(rig.read("out") == pattern(1, MIB));
}
