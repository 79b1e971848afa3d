//! Who may do what, compared with the filesystem of /var/tmp. These tests need root.

use flexcrypt_fuse::MountOptions;

use crate::rig::Rig;

#[test]
#[ignore = "needs root"]
fn set_id_bits_go_when_they_do_on_the_host_as_root() {
    let said = Rig::shared().assert_as_on_the_host(
        r#"member() { setpriv --reuid 1234 --regid 1234 --groups 50 "$@"; }
           owner() { setpriv --reuid 40 --regid 40 --clear-groups "$@"; }
           for who in env stranger member owner; do for mode in 6777 6666 2666; do
           for change in 'echo >>f' 'echo 1<>f' ': >f' 'truncate -s 1 f' 'fallocate -l 9 f' \
               'fallocate -pl 1 f' 'chown : f' 'chgrp 40 f' 'setfacl -m u:7:r f' 'touch f'; do
               rm -f f; echo old >f; chown 40:50 f; chmod $mode f
               $who sh -c "$change" 2>/dev/null; echo "$who $mode $change: $? $(stat -c %a f)"
           done; done; done"#,
    );
    assert!(
        said.contains("stranger 2666 echo >>f: 0 666")
            && said.contains("member 2666 echo >>f: 0 2666")
    );
}

#[test]
#[ignore = "needs root"]
fn access_control_lists_are_enforced_inherited_and_kept_as_root() {
    let rig = Rig::shared();
    let said = rig.assert_as_on_the_host(
        "echo secret >f; chmod 600 f; setfacl -m u:1234:rw f; stranger cat f; stat -c %a f
         chmod 600 f; stranger cat f; getfacl f; setfacl -b f; getfattr -dm - f; stat -c %a f
         mkdir d; setfacl -dm u:1234:rwx,o::- d; umask 077
         touch d/f; mkdir d/d; mkfifo d/p; ln -s f d/l; touch plain; getfacl d/[dfp] plain
         setfacl -k d; setfacl -k d; touch d/later; stat -c %a d/later d/l; setfacl -dm u:1:r f",
    );
    assert!(said.starts_with("secret\n660\ncat: f: Permission denied"), "{said}");
    assert!(rig.remount().shell("getfacl -n d/d").contains("default:user:1234:rwx"));
}

#[test]
#[ignore = "needs root"]
fn immutable_and_append_only_files_refuse_what_they_do_on_the_host_as_root() {
    let rig = Rig::shared();
    let said = rig.assert_as_on_the_host(
        r#"for flag in i a; do
           for change in 'echo >>f' 'echo 1<>f' ': >f' 'rm -f f' 'mv f g' 'mv -f x f' 'ln f g' 'chmod 600 f' \
               'chown 1 f' 'touch -c f' 'touch -cd @0 f' 'setfattr -n user.a f' 'setfacl -m u:1:r f' \
               'touch d/new' 'rm -f d/f' 'mv d/f g' 'mv x d' 'chmod 700 d'; do
               mkdir d; echo old | tee f x >d/f; chattr +$flag f d
               sh -c "$change" 2>/dev/null; echo "$flag $change: $?"; chattr -$flag f d; rm -rf ./*
           done; done
           touch f; chown 1234 f; stranger chattr +i f; stranger chattr +dA f; lsattr f | tr -cd dAi"#,
    );
    assert!(
        said.contains("a echo >>f: 0") && said.contains("i rm -f f: 1") && said.ends_with("dA")
    );
    // The number that a 32-bit kernel uses reaches the mount with no check of who is asking.
    rig.shell(
        "! setpriv --reuid 1234 /usr/bin/python3 -c \
         'import fcntl; fcntl.ioctl(open(\"f\"), 0x40046602, bytes([16, 0, 0, 0]))'; echo >f; chattr +i f",
    );
    assert_eq!(
        rig.remount().shell("rm -f f 2>&1 || true"),
        "rm: cannot remove 'f': Operation not permitted"
    );
}

#[test]
#[ignore = "needs root"]
fn trusted_attributes_are_listed_only_for_an_administrator_as_root() {
    let said = Rig::shared().assert_as_on_the_host(
        "touch f; setfattr -n trusted.a f; list='import os; print(os.listxattr(\"f\"))'
         for who in env stranger 'setpriv --bounding-set -sys_admin' 'stranger unshare -r'; do
             $who /usr/bin/python3 -c \"$list\"
         done",
    );
    assert!(said.starts_with("['trusted.a']\n[]\n[]"), "{said}");
}

#[test]
#[ignore = "needs root"]
fn a_mount_for_another_user_leaves_the_stored_owners_alone_as_root() {
    let (uid, gid) = (Some(1234), Some(99));
    let options = MountOptions { uid, gid, allow_other: true, suid: true, ..Default::default() };
    let rig = Rig::with(8 << 20, &options);
    let said = rig.shell(
        "setpriv --reuid 1234 --regid 1234 --clear-groups sh -c 'umask 077; echo mine >f; chown 1234 f'
         stat -c %u:%g . f; chown 5 f 2>&1 || true; findmnt -no OPTIONS \"$PWD\" | grep -o nosuid",
    );
    assert_eq!(
        said,
        "1234:99\n1234:99\nchown: changing ownership of 'f': Operation not permitted\nnosuid"
    );
    assert_eq!(rig.remount().shell("stat -c %u:%g f"), "0:0");
}
