//! What pjdfstest and fsx leave out. `scripts/test-posix` runs those.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{AtFlags, CWD, RenameFlags, Timespec, Timestamps, XattrFlags};
use rustix::io::Errno;

use crate::rig::{Rig, eventually};

fn files_in_use(rig: &Rig) -> u64 {
    let usage = rustix::fs::statvfs(rig.mount.folder()).unwrap();
    usage.f_files - usage.f_ffree
}

#[test]
fn locks_keep_other_processes_out() {
    let rig = Rig::new(8 << 20);
    assert_eq!(
        rig.shell("flock f sh -c 'flock -n f true; echo $?'; flock -n f echo free"),
        "1\nfree"
    );
    let script = "
file = open('f', 'w'); fcntl.lockf(file, fcntl.LOCK_EX, 10, 0)
if os.fork(): os.wait(); sys.exit()
for start in 5, 10:
    try: fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, start); print('free')
    except BlockingIOError: print('locked')";
    assert_eq!(rig.python(script), "locked\nfree");
}

#[test]
fn a_shared_mapping_agrees_with_other_processes_and_is_saved() {
    let rig = Rig::new(8 << 20);
    let script = "
file = os.open('f', os.O_RDWR | os.O_CREAT); os.ftruncate(file, 9000); m = mmap.mmap(file, 9000)
if not os.fork(): m[4094:4098] = b'edge'; os._exit(0)
os.wait(); os.pwrite(file, b'end', 8997); print(os.pread(file, 4, 4094), m[8997:])";
    assert_eq!(rig.python(script), "b'edge' b'end'");
    assert_eq!(rig.remount().shell("tr -d '\\0' <f"), "edgeend");
}

#[test]
fn what_is_open_outlives_its_name_and_no_longer() {
    let rig = Rig::new(8 << 20);
    let said = rig.shell(
        "echo old >f; echo new >g; exec 3<f; mv g f; cat - f <&3
         exec 4>>f 5<f; rm f; echo more >&4; cat <&5
         mkfifo p; exec 6<>p; rm p; echo piped >&6; head -1 <&6; stat -Lc %h /dev/fd/6
         mkdir d; cd d; rmdir ../d; ls -A; stat -c %h .",
    );
    assert_eq!(said, "old\nnew\nnew\nmore\npiped\n0\n0");
    eventually("their deletion", || files_in_use(&rig) == 1);
}

#[test]
fn a_name_that_is_renamed_over_is_never_missing() {
    let rig = Rig::new(16 << 20);
    fs::write(rig.path("f"), "whole").unwrap();
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for _ in 0..1500 {
                fs::write(rig.path("new"), "whole").unwrap();
                fs::rename(rig.path("new"), rig.path("f")).unwrap();
            }
        });
        while !writer.is_finished() {
            assert_eq!(fs::read(rig.path("f")).unwrap(), b"whole");
        }
    });
    eventually("the old files' deletion", || files_in_use(&rig) == 2);
}

#[test]
fn creating_never_fails_for_a_name_that_is_being_unlinked() {
    let rig = Rig::new(16 << 20);
    std::thread::scope(|scope| {
        let creator =
            scope.spawn(|| (0..5000).for_each(|_| drop(File::create(rig.path("f")).unwrap())));
        while !creator.is_finished() {
            let _ = fs::remove_file(rig.path("f"));
        }
    });
    eventually("the old files' deletion", || files_in_use(&rig) <= 2);
}

#[test]
fn a_file_that_is_only_written_stays_true_for_its_readers() {
    let script = "
writer = os.open('f', os.O_WRONLY | os.O_CREAT); reader = os.open('f', os.O_RDONLY)
os.write(writer, b'one'); view = mmap.mmap(reader, 3, prot=mmap.PROT_READ); print(view[:])
os.pwrite(writer, b'two!', 0); print(view[:], os.pread(reader, 9, 0))";
    assert_eq!(Rig::new(8 << 20).python(script), "b'one'\nb'two' b'two!'");
}

#[test]
fn deleting_many_files_gives_all_their_space_back_at_once() {
    let rig = Rig::new(64 << 20);
    let available = || rustix::fs::statvfs(rig.mount.folder()).unwrap().f_bavail;
    let before = available();
    rig.shell("mkdir d; cd d; seq -f %0200g 12000 | xargs touch; sync .");
    assert!(available() + 3000 < before);
    rig.shell("rm -r d");
    assert!(available() + 400 > before, "{} of {before}", available());
    rig.shell("head -c 60M /dev/zero >f");
}

#[test]
fn renames_exchange_or_refuse() {
    let rig = Rig::new(8 << 20);
    rig.shell("echo one >f; mkdir d; ls -a d");
    let rename = |flags| rustix::fs::renameat_with(CWD, rig.path("f"), CWD, rig.path("d"), flags);
    assert_eq!(rename(RenameFlags::NOREPLACE), Err(Errno::EXIST));
    rename(RenameFlags::EXCHANGE).unwrap();
    assert_eq!(rig.remount().shell("cat d; ls -a f"), "one\n.\n..");
}

#[test]
fn names_are_any_bytes_and_a_long_listing_misses_none() {
    let rig = Rig::new(32 << 20);
    let bytes = (1..=255).filter(|&byte| byte != b'/');
    let mut names: Vec<_> = bytes.flat_map(|byte| [3, 100, 255].map(|n| vec![byte; n])).collect();
    for name in &names {
        fs::write(rig.path(OsStr::from_bytes(name)), name).unwrap();
    }
    let too_long = fs::write(rig.path("x".repeat(256)), "").unwrap_err();
    assert_eq!(too_long.kind(), io::ErrorKind::InvalidFilename);
    let rig = rig.remount();
    for entry in fs::read_dir(rig.path("")).unwrap().map(Result::unwrap) {
        let name = names.pop().unwrap();
        assert_eq!(
            (entry.file_name().as_bytes(), fs::read(entry.path()).unwrap()),
            (&*name, name.clone())
        );
        fs::remove_file(entry.path()).unwrap();
    }
    assert!(names.is_empty());
}

#[test]
fn any_time_is_kept_to_the_nanosecond() {
    let times =
        [(0, 1), (-1, 999_999_999), (-1 << 40, 5), (1 << 40, 7), (i64::MIN, 0), (i64::MAX, 0)];
    let rig = Rig::new(8 << 20);
    for (tv_sec, tv_nsec) in times {
        let (path, time) = (rig.path(tv_sec.to_string()), Timespec { tv_sec, tv_nsec });
        fs::write(&path, "").unwrap();
        let both = Timestamps { last_access: time, last_modification: time };
        rustix::fs::utimensat(CWD, &path, &both, AtFlags::empty()).unwrap();
    }
    let rig = rig.remount();
    for (seconds, nanoseconds) in times {
        let found = fs::metadata(rig.path(seconds.to_string())).unwrap();
        assert_eq!((found.mtime(), found.mtime_nsec()), (seconds, nanoseconds as _));
    }
}

#[test]
fn holes_take_no_space_and_can_be_found() {
    let rig = Rig::new(8 << 20);
    rig.shell("truncate -s 1P f; fallocate -o 1T -l 12K f; fallocate -p -o 1T -l 4K f");
    let script = "
file = os.open('f', os.O_RDONLY); data = os.lseek(file, 0, os.SEEK_DATA)
print(data - 2**40, os.lseek(file, data, os.SEEK_HOLE) - data, os.fstat(file).st_blocks)";
    assert_eq!(rig.python(script), "4096 8192 16");
}

#[test]
fn attributes_keep_to_their_limits() {
    let rig = Rig::new(16 << 20);
    let (top, value) = (rig.path(""), vec![7; 65_536]);
    let set = |name, flags| rustix::fs::setxattr(&top, name, &value, flags);
    set("user.big", XattrFlags::CREATE).unwrap();
    assert_eq!(set("user.big", XattrFlags::CREATE), Err(Errno::EXIST));
    assert_eq!(set("other.big", XattrFlags::empty()), Err(Errno::OPNOTSUPP));
    assert_eq!(set("user.", XattrFlags::empty()), Err(Errno::INVAL));
    let both = XattrFlags::CREATE | XattrFlags::REPLACE;
    assert_eq!(
        [set("user.big", both), set("user.new", both)],
        [Errno::EXIST, Errno::NODATA].map(Err)
    );
    assert_eq!(rustix::fs::getxattr(&top, "other.big", &mut [0; 9]), Err(Errno::OPNOTSUPP));
    assert_eq!(rustix::fs::getxattr(&top, "user.big", &mut [0; 9]), Err(Errno::RANGE));
    assert_eq!(rig.remount().python("print(sum(os.getxattr('.', 'user.big')))"), "458752");
}

/// The mount tells the kernel that privileges are its own business, so that writes are quick.
#[test]
#[ignore = "needs root"]
fn a_changed_file_loses_its_capabilities_as_root() {
    assert!(rustix::process::geteuid().is_root(), "this test needs root");
    let script = "
for change in 'echo x >>f', 'truncate -s 1 f', 'chown 1 f', 'fallocate -l 9 f':
    open('f', 'w').write('old')
    os.setxattr('f', 'security.capability', bytes([0, 0, 0, 2, 1]) + bytes(15))
    assert os.system(change) == 0 and os.listxattr('f') == [], change";
    Rig::new(8 << 20).python(script);
}

#[test]
fn a_full_volume_fails_the_write_and_deleting_or_growing_helps() {
    let rig = Rig::new(16 << 20);
    let fill = |name| {
        let mut file = File::create(rig.path(name)).unwrap();
        let failure =
            std::iter::repeat_with(|| file.write_all(&[1; 100_000])).find_map(Result::err);
        assert_eq!(failure.unwrap().kind(), io::ErrorKind::StorageFull);
        file.sync_all().unwrap();
        file.metadata().unwrap().len() >> 20
    };
    assert!(fill("f") >= 13);
    fs::remove_file(rig.path("f")).unwrap();
    assert!(fill("g") >= 13);
    rig.volume.resize(32 << 20, false).unwrap();
    assert!(fill("h") >= 15);
    assert_eq!(rig.remount().shell("cat g h | tr -d '\\1' | wc -c"), "0");
}
