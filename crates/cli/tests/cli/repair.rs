//! `check --repair` and `export --salvage`, and stores that were overwritten or cut short.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde_json::Value;

use crate::rig::{CHEAP, MIB, PW, Rig, pattern};
use crate::server::Served;

const SECOND_HEADER: usize = 272 * 4096;
const LOG_BLOCK: usize = 288;
const VERSION_AT: usize = 12;

fn store(rig: &Rig) -> File {
    File::options().write(true).open(rig.path("v")).unwrap()
}

/// With a full volume `v` that has one bad flake, and what was written.
fn with_bad_flake() -> (Rig, Vec<u8>) {
    let rig = Rig::with_volume();
    let (empty, image) = (rig.read("v"), pattern(1, 8 * MIB));
    rig.import("v", &image);
    rig.damage_data("v", &empty);
    (rig, image)
}

#[track_caller]
fn report(rig: &Rig, line: &str, code: i32) -> Value {
    serde_json::from_slice(&rig.fails(&format!("{line} --json {PW}"), code, "").stdout).unwrap()
}

fn ranges(report: &Value) -> Vec<Range<usize>> {
    let field = |range: &Value, name| range[name].as_u64().unwrap() as usize;
    let listed = report["damaged"].as_array().unwrap().iter();
    listed.map(|at| field(at, "offset")..field(at, "offset") + field(at, "length")).collect()
}

/// A salvage must list exactly `lost`, and give all the rest of `image`.
#[track_caller]
fn assert_salvages(rig: &Rig, image: &[u8], lost: &[Range<usize>]) {
    let (mut expected, mut list) = (image.to_vec(), String::new());
    for range in lost {
        expected[range.clone()].fill(0);
        list += &format!("Skipped: offset {}, length {}\n", range.start, range.len());
    }
    rig.fails(&format!("export v out --salvage {PW}"), 4, &list);
    assert!(rig.read("out") == expected);
    assert!(rig.fails(&format!("export v - --salvage {PW}"), 4, &list).stdout == expected);
}

#[test]
fn what_has_no_second_copy_stays_lost_until_it_is_overwritten() {
    for is_served in [false, true] {
        let (rig, image) = with_bad_flake();
        let server = is_served.then(|| Served::start(&rig, "v"));
        let lost = ranges(&report(&rig, "check v", 4));
        assert_eq!(lost.iter().map(Range::len).collect::<Vec<_>>(), [4096]);
        rig.fails(&format!("export v out {PW}"), 4, "--salvage");
        assert_salvages(&rig, &image, &lost);

        assert_eq!(ranges(&report(&rig, "check v --repair", 4)), lost);
        let text = rig.fails(&format!("check v --repair {PW}"), 4, "overwritten").stdout;
        let line = format!("Damaged: offset {}, length 4096\n", lost[0].start);
        assert!(text.starts_with(line.as_bytes()));
        assert_salvages(&rig, &image, &lost);

        match &server {
            Some(server) => server.write(&image),
            None => rig.import("v", &image),
        }
        rig.ok(&format!("check v --repair {PW}"));
        assert!(rig.ok(&format!("export v - --salvage {PW}")) == image);
    }
}

#[test]
fn a_mirror_mends_a_bad_flake() {
    for is_served in [false, true] {
        let rig = Rig::with_volume();
        let (empty, image) = (rig.read("v"), pattern(1, 8 * MIB));
        rig.import("v", &image);
        rig.ok(&format!("mirror add v --cipher chacha8 --store w --wait {PW}"));
        rig.damage_data("v", &empty);
        let _server = is_served.then(|| Served::start(&rig, "v"));
        rig.fails(&format!("check v {PW}"), 4, "--repair");
        let left = report(&rig, "check v --repair", 0);
        assert!(left["clean"] == true && left["mended_copies"] == 1, "{left}");
        rig.ok(&format!("check v {PW}"));
        assert!(rig.export("v") == image);
    }
}

#[test]
fn the_first_mib_holds_nothing_that_is_not_elsewhere() {
    let (rig, image) = Rig::with_data();
    let whole = rig.read("v");
    rig.ok(&format!("create other --size 4M {PW} {CHEAP}"));
    let signed = |at: usize, signature: &[u8]| {
        let mut stray = vec![0; MIB];
        stray[at..][..signature.len()].copy_from_slice(signature);
        stray
    };
    let strays = [
        pattern(9, MIB),
        signed(510, b"\x55\xaaEFI PART"),
        signed(0, b"LUKS\xba\xbe\0\x02"),
        signed(0, b"QFI\xfb\0\0\0\x03"),
        signed(0, &whole[..64]),
        rig.read("other")[..MIB].to_vec(),
    ];
    for stray in strays {
        rig.write("v", [&stray, &whole[MIB..]].concat());
        assert!(
            rig.fails(&format!("export v - {PW}"), 0, "one copy of the header").stdout == image
        );
        assert_eq!(report(&rig, "check v", 4)["damaged_bytes"], 0);
        rig.fails(&format!("check v --repair {PW}"), 0, "now repaired");
        assert!(rig.fails(&format!("check v {PW}"), 0, "").stderr.is_empty());
        assert!(rig.export("v") == image);
    }
}

#[test]
fn a_truncated_store_is_given_up_only_by_force() {
    let (rig, image) = Rig::with_data();
    let whole = rig.read("v");
    let last_data = whole.iter().rposition(|&byte| byte != 0).unwrap();
    let cut = &whole[..last_data - 2 * MIB];
    rig.write("v", cut);
    rig.fails(&format!("import v pw {PW}"), 4, "truncated");
    rig.fails(&format!("check v --repair {PW}"), 4, "--repair --force");
    let lost = ranges(&report(&rig, "check v", 4));
    assert!((MIB..3 * MIB).contains(&lost.iter().map(Range::len).sum()), "{lost:?}");
    assert_salvages(&rig, &image, &lost);
    assert!(rig.read("v") == cut);

    assert_eq!(ranges(&report(&rig, "check v --repair --force", 4)), lost);
    assert_salvages(&rig, &image, &lost);
    rig.import("v", &image);
    rig.ok(&format!("check v {PW}"));

    for length in [100, 4096, MIB, SECOND_HEADER + 8192] {
        rig.write("v", &whole[..length]);
        for line in ["check v", "check v --repair --force", "export v out --salvage"] {
            rig.fails(&format!("{line} {PW}"), 4, &format!("truncated to {length} bytes"));
        }
        assert!(rig.read("v") == whole[..length]);
    }
}

#[test]
fn writes_beyond_a_break_in_the_journal_are_given_up_only_by_force() {
    for counter in ["", "--counter file:c"] {
        let rig = Rig::new();
        rig.ok(&format!("create v --size 1M {counter} {PW} {CHEAP}"));
        let (server, kept) = (Served::start(&rig, "v"), pattern(1, MIB));
        server.write(&kept);
        let before = rig.read("v");
        (2..6).for_each(|seed| server.write(&pattern(seed, 4096)));
        drop(server);
        let after = rig.read("v");
        let mut blocks = before.chunks(4096).zip(after.chunks(4096)).skip(LOG_BLOCK);
        let commit = LOG_BLOCK + blocks.position(|(old, new)| old != new).unwrap();
        store(&rig).write_all_at(&[0; 4096], commit as u64 * 4096).unwrap();
        let broken = rig.read("v");

        for line in ["check v", "check v --repair", "export v out"] {
            rig.fails(&format!("{line} {PW}"), 4, "the journal is damaged");
        }
        let accept = if counter.is_empty() { "" } else { "--accept-rollback" };
        if !counter.is_empty() {
            rig.fails(&format!("export v out --salvage {PW}"), 5, accept);
            rig.fails(&format!("check v --repair --force {PW}"), 5, accept);
        }
        rig.fails(&format!("export v out --salvage {accept} {PW}"), 4, "lacks the writes");
        assert!(rig.read("out") == kept && rig.read("v") == broken);

        let left = report(&rig, &format!("check v --repair --force {accept}"), 0);
        assert!(left["lost_commits"].as_u64().unwrap() >= 4);
        assert_eq!(report(&rig, "check v", 0)["lost_commits"], 0);
        assert!(rig.export("v") == kept);
    }
}

#[test]
fn luks_and_a_newer_format_are_named_and_left_alone() {
    let rig = Rig::with_volume();
    crate::moving_in::create_luks(&rig);
    let mut header = rig.read("v")[..4096 - 32].to_vec();
    header[VERSION_AT] += 1;
    header.extend(crate::newer_formats::digest(&rig, &["b2sum", "-l", "256"], &header));
    store(&rig).write_all_at(&header, 0).unwrap();

    for (name, message) in [("v", "upgrade FlexCrypt"), ("old.luks", "a LUKS volume")] {
        let before = rig.read(name);
        for line in ["status {}", "check {} --repair --force", "export {} out --salvage"] {
            rig.fails(&line.replace("{}", name), 7, message);
        }
        assert!(rig.read(name) == before);
    }
}
