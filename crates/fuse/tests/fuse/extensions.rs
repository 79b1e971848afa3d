//! What Linux has beyond POSIX.

use std::time::{Duration, SystemTime};

use flexcrypt_fuse::MountOptions;

use crate::rig::Rig;

#[test]
fn a_nameless_file_can_be_linked_or_dropped() {
    let rig = Rig::new(8 << 20);
    let script = "
kept, dropped = (os.open('.', os.O_TMPFILE | os.O_RDWR, 0o666) for _ in 'ab')
os.write(kept, b'draft'); os.write(dropped, bytes(10**6)); print(os.fstat(kept).st_nlink, os.listdir())
os.link(f'/proc/self/fd/{kept}', 'f', dst_dir_fd=os.open('.', 0)); print(os.fstat(kept).st_nlink)";
    assert_eq!(rig.python(script), "0 []\n1");
    assert_eq!(rig.remount().shell("cat f; df --output=iused . | tail -1 | xargs"), "draft2");
}

#[test]
fn the_time_of_birth_is_kept() {
    let (rig, start) = (Rig::new(8 << 20), SystemTime::now() - Duration::from_secs(1));
    rig.shell("touch -d 2001-01-01 f");
    let born = rig.path("f").metadata().unwrap().created().unwrap();
    assert!((start..=SystemTime::now()).contains(&born));
    assert_eq!(rig.remount().path("f").metadata().unwrap().created().unwrap(), born);
}

#[test]
fn reads_set_the_time_of_access_only_with_relatime() {
    let script = "mkdir d; echo text >f; cp f g; ln -s f l; cat f >/dev/null; touch -had @5 d f g l
                  ls d; cat l >/dev/null; dd if=g iflag=noatime status=none >/dev/null
                  stat -c %X d f g l | sed 's/^..*.$/now/' | xargs";
    for (relatime, times) in [(false, "5 5 5 5"), (true, "now now 5 now")] {
        let options = MountOptions { relatime, ..Default::default() };
        assert_eq!(Rig::with(8 << 20, &options).shell(script), times);
    }
}

#[test]
fn names_and_writes_are_durable_at_once_where_that_is_asked_for() {
    let rig = Rig::with(8 << 20, &MountOptions { dirsync: true, ..Default::default() });
    rig.shell("mkdir a; mv a b");
    assert_eq!(rig.snapshot(true).shell("ls"), "b");
    rig.shell("touch f g; chattr +S f; printf one >>f");
    assert_eq!(rig.snapshot(true).shell("cat f"), "one");
    rig.shell("printf two | dd of=g oflag=dsync status=none");
    assert_eq!(rig.snapshot(true).shell("cat g"), "two");
}

#[test]
fn a_feature_flag_waits_for_the_first_use() {
    let rig = Rig::new(8 << 20);
    let flags_after = |script| {
        rig.shell(&format!("{script}; sync ."));
        let mut head = [0; 24];
        rig.volume.read_at(0, &mut head).unwrap();
        head[23]
    };
    assert_eq!(flags_after("touch f; setfacl -m u::rwx f; setfacl -k .; chattr -d f"), 0);
    assert_eq!(flags_after("setfacl -m u:1:r f"), 1);
    assert_eq!(flags_after("chattr +d f"), 3);
}

#[test]
#[ignore = "needs root"]
fn it_holds_the_upper_layer_of_an_overlay_as_root() {
    let rig = Rig::shared();
    let script = |work: &str| {
        let options = "lowerdir=../low,upperdir=up,workdir=work";
        format!("unshare -m sh -ec 'mount -t overlay none -o {options} ../all; cd ../all; {work}'")
    };
    rig.shell("mkdir -p up work ../all ../low/d; echo low | tee ../low/{a,b,c,d/e}");
    rig.shell(&script("echo more >>a; rm -r b d; mv c moved; mkdir d"));
    assert_eq!(
        rig.remount().shell(&script("find . | sort | xargs; cat a")),
        ". ./a ./d ./moved\nlow\nmore"
    );
}

#[test]
#[ignore = "needs root"]
fn a_file_handle_outlasts_the_mount_but_not_its_file_as_root() {
    let prelude = "
import ctypes; libc = ctypes.CDLL(None, use_errno=True)
def save(name):
    handle = ctypes.create_string_buffer((128).to_bytes(4, sys.byteorder), 136)
    assert libc.name_to_handle_at(-100, name, handle, ctypes.byref(ctypes.c_int()), 0) == 0
    print(handle.raw, end=',')
def load(handle):
    file = libc.open_by_handle_at(os.open('.', 0), handle, 0)
    return os.readlink(f'/proc/self/fd/{file}')[-4:] if file >= 0 else errno.errorcode[ctypes.get_errno()]";
    let rig = Rig::shared();
    rig.shell("mkdir -p a/b; touch a/f gone; sync .");
    let before_cut = rig.snapshot(false);
    rig.shell("touch lost");
    let handles =
        rig.python(&format!("{prelude}\nfor name in b'a/b', b'a/f', b'gone', b'lost': save(name)"));
    // This file gets the number of the one that the cut took back.
    before_cut.shell("rm gone; sleep 0.02; touch other");
    let said = before_cut.remount().python(&format!("{prelude}\nprint(*map(load, [{handles}]))"));
    assert!(
        said.starts_with("/a/b ")
            && said.ends_with(" ESTALE ESTALE")
            && said.matches("ESTALE").count() == 2,
        "{said}"
    );
}
