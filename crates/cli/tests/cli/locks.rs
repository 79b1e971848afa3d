//! One writer or many readers, and what a kill leaves behind.

use std::fs;
use std::io::{Read, Write};
use std::process::{Child, Stdio};

use crate::rig::{CHEAP, MIB, PW, Rig, pattern};

/// An import that has the volume open and waits for more. It has taken more than a pipe holds.
pub fn stalled_import(rig: &Rig, volume: &str, data: &[u8]) -> Child {
    let mut command = rig.command(&format!("import {volume} - {PW}"));
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(data).unwrap();
    child
}

/// An export that has the volume open and waits for its reader.
pub fn stalled_export(rig: &Rig, volume: &str) -> Child {
    let mut child = rig.command(&format!("export {volume} - {PW}")).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child
}

pub fn kill(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn a_writer_excludes_everyone_by_every_name_until_it_is_killed() {
    let rig = Rig::with_volume();
    fs::hard_link(rig.path("v"), rig.path("link")).unwrap();
    let writer = stalled_import(&rig, "v", &pattern(1, 2 * MIB));
    rig.fails("import link pw", 6, "in use");
    rig.fails("check v", 6, "in use");
    rig.fails(&format!("create link --size 1M --force {PW} {CHEAP}"), 6, "in use");
    assert_eq!(rig.json("status link")["size"], 8 * MIB);
    kill(writer);
    rig.import("link", b"next");
}

#[test]
fn readers_share_but_exclude_a_writer() {
    let rig = Rig::with_volume();
    let reader = stalled_export(&rig, "v");
    rig.ok(&format!("check v {PW}"));
    rig.fails("import v pw", 6, "in use");
    kill(reader);
}

#[test]
fn reading_changes_no_byte_even_after_a_kill() {
    let rig = Rig::with_volume();
    let (old, new) = (pattern(1, 8 * MIB), pattern(2, 6 * MIB));
    rig.import("v", &old);
    kill(stalled_import(&rig, "v", &new));
    let store = || (rig.read("v"), fs::metadata(rig.path("v")).unwrap().modified().unwrap());
    let before = store();
    rig.ok(&format!("status v {PW}"));
    rig.ok(&format!("check v {PW}"));
    let found = rig.export("v");
    assert!(store() == before);
    let cut = found.iter().zip(&new).take_while(|(a, b)| a == b).count();
    assert!(cut.is_multiple_of(MIB) && found[cut..] == old[cut..], "not a prefix: {cut}");
}

#[test]
fn a_process_with_keys_dumps_no_core() {
    let rig = Rig::with_volume();
    let mut reader =
        rig.wrapped("prlimit --core=4096:", &format!("export v - {PW}")).spawn().unwrap();
    reader.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let limits = fs::read_to_string(format!("/proc/{}/limits", reader.id())).unwrap();
    kill(reader);
    let core = limits.lines().find_map(|line| line.strip_prefix("Max core file size")).unwrap();
    assert_eq!(core.split_whitespace().next(), Some("0"));
}
