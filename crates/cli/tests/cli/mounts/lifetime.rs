//! How a mount starts, and each way in which it ends.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use rustix::process::Signal;

use super::{Mounted, is_mounted, write_durably};
use crate::devices::require_root;
use crate::rig::{BINARY, CHEAP, MIB, PW, Rig, expect, pattern};
use crate::wait::{ask_until, watch_until};

#[test]
fn files_outlast_the_mount_and_the_volume_is_closed_at_once() {
    let rig = Rig::new();
    let mounted = Mounted::create(&rig, "");
    rig.write("m/a", pattern(1, 3 * MIB));
    rig.fails(&format!("mount v m {PW}"), 6, "unmount it first");
    rig.fails(&format!("mount v other {PW} --foreground"), 6, "in use");
    assert!(!rig.path("other").exists());
    mounted.unmount();
    rig.ok(&format!("check v {PW}"));
    rig.fails("unmount m", 1, "no FlexCrypt volume is mounted");

    let store = rig.read("v");
    let mounted = Mounted::new(&rig, "--read-only");
    assert!(rig.read("m/a") == pattern(1, 3 * MIB));
    assert_eq!(File::create(rig.path("m/b")).unwrap_err().raw_os_error(), Some(30));
    mounted.unmount();
    assert!(rig.read("v") == store);
    assert_eq!(rig.read("log"), b"");
}

#[test]
fn it_keeps_no_pipe_and_leaves_the_session() {
    let rig = Rig::with_volume();
    // `output` returns only once every copy of both pipes is closed.
    let line = format!("cat pw | {BINARY} mount v m --passphrase-file - --log log 7>&1 8>&2");
    expect(
        Command::new("sh").args(["-c", &line]).current_dir(rig.path("")).output().unwrap(),
        0,
        "",
    );
    let mounted = Mounted::found(&rig);
    assert_eq!(rustix::process::getsid(Some(mounted.pid)), Ok(mounted.pid));
}

/// Only root may look into a process that holds keys.
#[test]
#[ignore = "needs root"]
fn it_keeps_no_working_folder_as_root() {
    require_root();
    let rig = Rig::with_volume();
    let mounted = Mounted::new(&rig, "");
    let folder = fs::read_link(format!("/proc/{}/cwd", mounted.pid.as_raw_nonzero()));
    assert_eq!(folder.unwrap(), *"/");
}

#[test]
fn mistakes_show_before_anything_is_made() {
    let rig = Rig::new();
    fs::create_dir(rig.path("full")).unwrap();
    std::os::unix::fs::symlink("full", rig.path("link")).unwrap();
    for (line, code, message) in [
        ("v m", 1, "add --create"),
        ("v no/m --create 8M", 1, "cannot mount on no/m"),
        ("v pw --create 8M", 2, "not a folder"),
        ("v m --create 1M", 2, "at least 4M"),
        ("v . --create 8M", 2, "would hide it"),
        ("link/v full/ --create 8M", 2, "would hide it"),
        ("v full --create 8M --counter file:full/c", 2, "would hide it"),
        ("v m --create 8M --policy none", 1, "policy"),
        ("v m --create 8M --cipher rot13", 2, "rot13"),
    ] {
        rig.fails(&format!("mount {line} {PW} {CHEAP} --foreground"), code, message);
        assert_eq!(fs::read_dir(rig.path("")).unwrap().count(), 3, "{line}");
        assert_eq!(fs::read_dir(rig.path("full")).unwrap().count(), 0, "{line}");
    }
    rig.fails(&format!("mount v m --create 8M {PW} --log pw"), 2, "name another file");
}

#[test]
fn a_refusal_in_the_background_keeps_its_exit_code() {
    let (rig, data) = Rig::with_data();
    rig.write("wrong", "guess\n");
    rig.fails("mount v m --passphrase-file wrong --log log", 3, "");
    rig.fails(&format!("mount wrong m {PW} --log log"), 7, "");
    rig.fails(&format!("mount v m {PW} --log log"), 1, "--image");
    assert!(!rig.path("m").exists() && rig.export("v") == data);
}

#[test]
fn a_busy_folder_stays_unless_forced() {
    let rig = Rig::new();
    let _mounted = Mounted::create(&rig, "");
    let mut file = File::create(rig.path("m/open")).unwrap();
    rig.fails("unmount m", 6, "busy");
    file.write_all(b"unsynced").unwrap();
    rig.ok("unmount m/ --force");
    assert!(!is_mounted(&rig) && file.write_all(b"late").is_err());
    let _mounted = Mounted::new(&rig, "");
    assert_eq!(rig.read("m/open"), b"unsynced");
}

#[test]
fn signals_and_an_outside_unmount_save_everything() {
    let rig = Rig::with_volume();
    for (seed, signal) in (1..).zip([Some(Signal::INT), Some(Signal::TERM), None]) {
        let mut child = rig.command(&format!("mount v m {PW} --foreground")).spawn().unwrap();
        ask_until(|| {
            is_mounted(&rig)
                && rig
                    .command("status v")
                    .output()
                    .is_ok_and(|it| String::from_utf8_lossy(&it.stdout).contains("mounted on"))
        });
        let mounted = Mounted::found(&rig);
        let mut file = File::create(rig.path("m/a")).unwrap();
        file.write_all(&pattern(seed, MIB)).unwrap();
        if let Some(signal) = signal {
            mounted.signal(signal);
        } else {
            drop(file);
            assert!(
                Command::new("fusermount3")
                    .arg("-uz")
                    .arg(rig.path("m"))
                    .status()
                    .unwrap()
                    .success()
            );
        }
        assert!(child.wait().unwrap().success() && !is_mounted(&rig));
        let again = Mounted::new(&rig, "");
        assert!(rig.read("m/a") == pattern(seed, MIB));
        again.unmount();
    }
}

#[test]
fn after_a_kill_it_mounts_again_with_all_that_was_synced() {
    let rig = Rig::new();
    let killed = Mounted::create(&rig, "--counter file:counter");
    for seed in 0..20 {
        write_durably(&rig, &format!("m/{seed}"), &pattern(seed, 100_001));
        rig.write(&format!("m/unsynced{seed}"), pattern(seed, 50_000));
    }
    killed.signal(Signal::KILL);
    rig.fails(&format!("mount v m/ {PW} --log log"), 0, "whose process had died");
    let again = Mounted::found(&rig);
    assert!((0..20).all(|seed| rig.read(&format!("m/{seed}")) == pattern(seed, 100_001)));
    rig.ok("check v");
    again.signal(Signal::KILL);
    again.unmount_with(0, "had died");
}

#[test]
fn an_older_copy_is_refused() {
    let rig = Rig::new();
    Mounted::create(&rig, "--counter file:counter").unmount();
    let old = rig.read("v");
    let mounted = Mounted::new(&rig, "");
    rig.write("m/a", "newer");
    mounted.unmount();
    rig.write("v", old);
    rig.fails(&format!("mount v m {PW} --log log"), 5, "");
    assert!(!is_mounted(&rig));
}

#[test]
fn a_failed_close_is_reported_and_logged() {
    let rig = Rig::new();
    fs::create_dir(rig.path("stick")).unwrap();
    let mounted = Mounted::create(&rig, "--counter file:stick/counter --counter-interval 600");
    rig.write("m/a", "written");
    fs::remove_dir_all(rig.path("stick")).unwrap();
    mounted.unmount_with(1, "counter");
    watch_until(&rig.path(""), || String::from_utf8(rig.read("log")).unwrap().contains("counter"));
}
