//! Other users, fstab, and machines that lack something. These tests need root.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Output};
use std::time::Duration;

use super::{Mounted, is_mounted};
use crate::devices::{Undo, require_root};
use crate::rig::{BINARY, CHEAP, PW, Rig, expect};
use crate::wait::wait_for_exit;

const NOBODY: u32 = 65534;

fn shell(rig: &Rig, wrapper: &str, script: &str) -> Output {
    let mut command = Command::new("env");
    command.args(wrapper.split_whitespace()).args(["/bin/sh", "-ec", script]);
    command.current_dir(rig.path("")).output().unwrap()
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_mounts_and_unmounts_as_root() {
    require_root();
    let rig = Rig::new();
    let _undo = Undo("fusermount3", vec!["-uzq".into(), rig.path("m").into()]);
    // The build folder may be out of that user's reach.
    fs::copy(BINARY, rig.path("flexcrypt")).unwrap();
    for name in ["", "pw"] {
        chown(rig.path(name), Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let user = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups");
    let run =
        |script: &str, code, message| expect(shell(&rig, &user, script), code, message).stdout;
    let volume = r"'a, b\c'";
    let mount = format!("./flexcrypt mount {volume} m --create 8M {PW} {CHEAP} --log log");
    run(&format!("PATH=/nowhere {mount}"), 1, "install the package fuse3");
    assert_eq!(fs::read_dir(rig.path("")).unwrap().count(), 2);

    run(&format!("{mount}; echo mine > m/a; cd m; ../flexcrypt unmount ."), 6, "busy");
    run(&format!("./flexcrypt unmount m; ./flexcrypt check {volume} {PW}"), 0, "");
    assert_eq!(run(&format!("{mount}; sync m/a; cat m/a"), 0, ""), b"mine\n");

    let status = run(&format!("./flexcrypt status {volume} --json"), 0, "");
    let pid = &serde_json::from_slice::<serde_json::Value>(&status).unwrap()["served_by"];
    let pid = rustix::process::Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap();
    let killed = Mounted { rig: &rig, pid };
    killed.signal(rustix::process::Signal::KILL);
    run(&mount, 0, "whose process had died");
    // Root waits for the user's process too.
    assert_eq!(rig.command("unmount m").output().unwrap().stderr, b"");
    assert!(!is_mounted(&rig));
}

#[test]
#[ignore = "needs root"]
fn an_fstab_line_mounts_as_root() {
    require_root();
    let rig = Rig::with_volume();
    fs::create_dir(rig.path("m")).unwrap();
    symlink(BINARY, rig.path("flexcrypt")).unwrap();
    let here = rig.path("").canonicalize().unwrap().display().to_string();
    // mount(8) gives its helpers no PATH, so the line names the program.
    let line = |options: &str| {
        let source = format!("{here}/flexcrypt#{here}/v");
        let options = format!("passphrase_file={here}/pw,log={here}/log,{options}");
        rig.write("fstab", format!("{source} {here}/m fuse {options} 0 0\n"));
        shell(&rig, "", &format!("mount -T fstab {here}/m"))
    };
    expect(line("colour=blue"), 2, "--colour");
    let generic = "lazytime,strictatime,dirsync,nomand,silent,iversion,X-mount.mkdir,nosymfollow";
    let options =
        format!("defaults,nofail,allow_other,noexec,nosuid,x-systemd.automount,{generic}");
    expect(line(&options), 0, "");
    expect(shell(&rig, "", "mount -T fstab -a"), 0, "");
    let mounted = Mounted::found(&rig);
    rig.write("m/a", "text");
    let shown = String::from_utf8(shell(&rig, "", "findmnt -no FSTYPE,OPTIONS m").stdout).unwrap();
    assert!(
        ["fuse.flexcrypt", "allow_other", "noexec", "nosuid", "nosymfollow", "relatime"]
            .iter()
            .all(|it| shown.contains(it)),
        "{shown}"
    );
    let remount = |how| shell(&rig, "", &format!("mount -T fstab -o remount,{how} {here}/m"));
    expect(remount("ro"), 0, "");
    assert!(fs::write(rig.path("m/b"), "").is_err());
    expect(remount("rw"), 0, "");
    rig.write("m/b", "");
    expect(shell(&rig, "", "umount -l m"), 0, "");
    wait_for_exit(mounted.pid);

    expect(line("ro"), 0, "");
    assert_eq!(fs::metadata(rig.path("m/a")).unwrap().size(), 4);
    assert!(fs::write(rig.path("m/a"), "").is_err());
    let _mounted = Mounted::found(&rig);
    expect(remount("rw"), 1, "it was opened read-only");
}

#[test]
#[ignore = "needs root"]
fn a_vault_on_read_only_media_is_mounted_read_only_as_root() {
    require_root();
    let rig = Rig::new();
    let mounted = Mounted::create(&rig, "");
    rig.write("m/a", "text");
    mounted.unmount();
    let script = format!(
        "mkdir media; mount --bind -o ro . media; {BINARY} mount media/v m {PW} --create auto
         cat m/a; touch m/b || {BINARY} unmount m"
    );
    let output = expect(shell(&rig, "unshare --mount", &script), 0, "so it is mounted read-only");
    assert!(output.stdout == b"text" && !rig.path("m/b").exists());
}

#[test]
#[ignore = "needs root"]
fn without_the_fuse_device_nothing_is_made_as_root() {
    require_root();
    let rig = Rig::new();
    let script =
        format!("mount -t tmpfs none /dev; {BINARY} mount v m --create 8M {PW} --foreground");
    expect(shell(&rig, "unshare --mount", &script), 1, "modprobe fuse");
    assert_eq!(fs::read_dir(rig.path("")).unwrap().count(), 1);
}

#[test]
#[ignore = "needs root"]
fn later_trouble_goes_to_the_system_log_as_root() {
    require_root();
    let rig = Rig::with_volume();
    let logger = UnixDatagram::bind(rig.path("logger")).unwrap();
    logger.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let script = format!(
        "mkdir dev; mount -t tmpfs none dev; cp -a /dev/null /dev/fuse dev; ln -s $PWD/logger dev/log
         mount --bind dev /dev; {BINARY} mount v m {PW}; {BINARY} erase v --yes {PW}"
    );
    expect(shell(&rig, "unshare --mount", &script), 0, "");
    let mut record = [0; 200];
    let length = logger.recv(&mut record).unwrap();
    let record = String::from_utf8_lossy(&record[..length]);
    assert!(record.starts_with("<12>flexcrypt[") && record.contains("was erased"), "{record}");
}
