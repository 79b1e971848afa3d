//! Help texts and usage errors. `UPDATE_SNAPSHOTS=1` rewrites the files in `help/`.

use std::path::Path;
use std::{env, fs};

use crate::rig::Rig;

#[test]
fn help_matches_its_snapshots() {
    let rig = Rig::new();
    let commands =
        "ciphers create status check import export switch pin unpin mirror sweep counter rpmb";
    for command in commands.split(' ').chain([
        "backup",
        "verify-backup",
        "restore",
        "key",
        "rekey",
        "resize",
        "erase",
        "mount",
        "unmount",
        "",
    ]) {
        let help = String::from_utf8(rig.ok(&format!("{command} --help"))).unwrap();
        let name = if command.is_empty() { "flexcrypt" } else { command };
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/cli/help/{name}.txt"));
        if env::var_os("UPDATE_SNAPSHOTS").is_some() {
            fs::write(&path, &help).unwrap();
        }
        assert_eq!(help, fs::read_to_string(path).unwrap());
    }
}

#[test]
fn misuse_exits_with_2() {
    let rig = Rig::new();
    rig.fails("", 2, "Usage");
    rig.fails("import v", 2, "<FILE>");
    rig.fails("create v --size 1,5G", 2, "such as 512M");
    rig.fails("create nbd+unix:/// --size 1M", 2, "URI is not valid");
}

#[test]
fn a_name_cannot_drive_the_terminal() {
    Rig::new().fails("status \x1b[2Jv", 1, r"cannot open \u{1b}[2Jv");
}
