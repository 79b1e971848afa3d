//! Real programs at work, checked after a remount.

use crate::rig::Rig;

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src");

#[test]
fn git_commits_packs_and_clones() {
    let rig = Rig::new(64 << 20);
    rig.shell(&format!(
        "export GIT_CONFIG_GLOBAL=/dev/null; cp -r {SOURCES:?} a; cd a; git init -q; git add .
         git -c user.name=A -c user.email=a@example.org commit -qm one; git gc -q; git clone -q . ../b"
    ));
    let check = format!("cd b; git fsck --strict; git status -s; diff -r -x .git . {SOURCES:?}");
    assert_eq!(rig.remount().shell(&check), "");
}

#[test]
fn sqlite_takes_writers_at_once_in_both_journal_modes() {
    let rig = Rig::new(64 << 20);
    rig.shell(
        "for mode in wal delete; do
             sqlite3 $mode \"pragma journal_mode=$mode; create table t(v)\"
             seq 30 | xargs -P3 -I{} sqlite3 -cmd '.timeout 60000' $mode \
                 'insert into t values (randomblob(30000))'
         done",
    );
    let check =
        "for f in wal delete; do sqlite3 $f 'pragma integrity_check; select count(*) from t'; done";
    assert_eq!(rig.remount().shell(check), "ok\n30\nok\n30");
}

#[test]
fn tar_and_rsync_find_nothing_changed() {
    let rig = Rig::new(64 << 20);
    rig.shell(&format!(
        "mkdir t r; cp -r {SOURCES:?} t/a; cd t/a; ln lib.rs hard; ln -s lib.rs soft; mkfifo pipe
         truncate -s 3M sparse; python3 -c 'import os; os.setxattr(\"hard\", \"user.k\", b\"v\")'
         cd ../..; tar -C t --xattrs -Scf ../a.tar a; rsync -aHX t/a r; rm -r t/a
         tar -C t --xattrs -xpf ../a.tar"
    ));
    let check = format!(
        "tar -C r -df ../a.tar; rsync -aHXcni t/a r; diff -r {SOURCES:?}/folder r/a/folder
         python3 -c 'import os; print(os.getxattr(\"r/a/lib.rs\", \"user.k\"))'"
    );
    assert_eq!(rig.remount().shell(&check), "b'v'");
}

#[test]
fn a_program_is_built_once_and_runs() {
    let rig = Rig::new(16 << 20);
    rig.shell("printf '#include <stdio.h>\\nint main() { puts(\"built\"); }' >p.c; make p");
    assert_eq!(rig.remount().shell("make -q p; ./p"), "built");
}
