//! Volumes that the first release stored, which every later one must open.
//!
//! `tests/frozen/make-format-1` says what each holds. If a test here fails, the program is wrong:
//! the archives are never made again. The Python reader holds `docs/reference/format.md` to the same bytes.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::{Command, Output};

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;
use serde_json::{Value, json};

use crate::rig::{PW, Rig, expect, pattern};

const TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests");
const FLAKE: u64 = 4096;

const CIPHERS: &str = "chacha8 chacha12 chacha20 salsa8 salsa12 salsa20 aes128-ctr aes256-ctr \
    aes256-xts aes256-gcm hc128 hc256 rabbit sosemanuk adiantum freestyle-min freestyle-fast \
    freestyle-balanced freestyle-strong";

pub fn unpack(name: &str) -> Rig {
    let (rig, mut tar) = (Rig::new(), Command::new("tar"));
    tar.arg("-xf").arg(format!("{TESTS}/frozen/format-1/{name}.tar.xz"));
    expect(tar.current_dir(rig.path("")).output().unwrap(), 0, "");
    rig
}

/// A file's size, and its flakes that are not zeros. One is too large to read whole.
#[derive(PartialEq)]
struct SparseImage(u64, BTreeMap<u64, Vec<u8>>);

impl SparseImage {
    fn load(rig: &Rig, name: &str) -> Self {
        let file = File::open(rig.path(name)).unwrap();
        let (mut flakes, mut next) = (BTreeMap::new(), 0);
        loop {
            let flake = match seek(&file, SeekFrom::Data(next * FLAKE)) {
                Err(Errno::NXIO) => return Self(file.metadata().unwrap().len(), flakes),
                found => found.unwrap() / FLAKE,
            };
            let mut data = vec![0; FLAKE as usize];
            file.read_exact_at(&mut data, flake * FLAKE).unwrap();
            flakes.extend(data.iter().any(|&byte| byte != 0).then_some((flake, data)));
            next = flake + 1;
        }
    }
}

/// An unpacked archive, and what its volume `v` must hold.
struct Frozen {
    rig: Rig,
    plain: SparseImage,
    /// The last flake is lost.
    has_loss: bool,
    /// What the program runs behind.
    wrapper: &'static str,
}

impl Frozen {
    fn new(name: &str) -> Self {
        let rig = unpack(name);
        let plain = SparseImage::load(&rig, "plain");
        assert!(!plain.1.is_empty());
        Self { rig, plain, has_loss: false, wrapper: "" }
    }

    /// Shows the folder to the program where it was made, for a volume that remembers paths.
    fn at_home(self) -> Self {
        self.rig.write("home", r#"mount --bind . /var/opt && cd /var/opt && exec "$@""#);
        Self { wrapper: "unshare --map-root-user --mount sh home", ..self }
    }

    #[track_caller]
    fn run(&self, line: &str, code: i32) -> Output {
        expect(self.rig.wrapped(self.wrapper, line).output().unwrap(), code, "")
    }

    #[track_caller]
    fn ok(&self, line: &str) {
        self.run(&format!("{line} {PW}"), 0);
    }

    fn lost(&self) -> Vec<u64> {
        Vec::from_iter(self.has_loss.then_some(self.plain.0 / FLAKE - 1))
    }

    /// The keys of `fields` are JSON pointers.
    #[track_caller]
    fn has_status(&self, fields: Value) {
        let status = self.run(&format!("status v --json {PW}"), 0).stdout;
        let status: Value = serde_json::from_slice(&status).unwrap();
        assert_eq!(status["size"], self.plain.0);
        for (pointer, value) in fields.as_object().unwrap() {
            assert_eq!(status.pointer(pointer), Some(value), "{pointer} of {status}");
        }
    }

    #[track_caller]
    fn exports(&self, arguments: &str) {
        let (salvage, code) = if self.has_loss { ("--salvage", 4) } else { ("", 0) };
        let output = self.run(&format!("export {arguments} out {salvage}"), code);
        let stderr = String::from_utf8(output.stderr).unwrap();
        let skipped: Vec<_> = stderr.lines().filter(|line| line.starts_with("Skipped")).collect();
        let line = |flake| format!("Skipped: offset {}, length {FLAKE}", flake * FLAKE);
        assert_eq!(skipped, Vec::from_iter(self.lost().into_iter().map(line)));
        assert!(SparseImage::load(&self.rig, "out") == self.plain);
    }

    #[track_caller]
    fn is_intact(&self) {
        self.exports(&format!("v {PW}"));
        self.run(&format!("check v {PW}"), if self.has_loss { 4 } else { 0 });
    }

    #[track_caller]
    fn reads_and_writes(&mut self) {
        self.is_intact();
        let new = pattern(7, 2 * FLAKE as usize);
        self.rig.write("patch", &new);
        self.ok("import v patch");
        self.plain.1.extend((0..).zip(new.chunks(FLAKE as usize).map(Vec::from)));
        self.is_intact();
    }

    /// Runs the Python reader, and gives the number of commits that it replayed. It can only verify
    /// the flakes in `undecrypted`.
    #[track_caller]
    fn reader_agrees(&self, arguments: &str, undecrypted: &[u64]) -> u64 {
        let mut python = Command::new("/usr/bin/python3");
        python.arg("-B").arg(format!("{TESTS}/reader")).args(arguments.split(' ')).arg("read");
        let output = expect(python.current_dir(self.rig.path("")).output().unwrap(), 0, "");
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!(report["lost"], json!(self.lost()));
        assert_eq!(report["undecrypted"], json!(undecrypted));
        let mut due = self.plain.1.clone();
        due.retain(|flake, _| !undecrypted.contains(flake));
        assert!(SparseImage::load(&self.rig, "read") == SparseImage(self.plain.0, due));
        report["commits"].as_u64().unwrap()
    }
}

#[test]
fn every_cipher_and_every_kind_of_secret() {
    let mut frozen = Frozen::new("ciphers");
    let ciphers: Vec<_> = (120..).zip(CIPHERS.split(' ')).collect();
    let pin = |&(flake, name)| json!({"offset": flake * FLAKE, "length": FLAKE, "cipher": name});
    frozen.has_status(json!({
        "/cipher": "aes256-gcm",
        "/metadata_cipher": "aes256-gcm",
        "/integrity": "merkle",
        "/pins": Vec::from_iter(ciphers.iter().map(pin)),
        "/bytes_by_cipher": BTreeMap::from_iter(ciphers.iter().map(|(_, name)| (name, FLAKE))),
        "/key_slots/0/kind": "passphrase",
        "/key_slots/1/kind": "key-file",
        "/key_slots/2/kind": "recovery-key",
    }));

    let in_reader = |name: &str| ["chacha", "aes", "adiantum"].iter().any(|s| name.starts_with(s));
    let undecrypted: Vec<_> = ciphers.iter().filter(|c| !in_reader(c.1)).map(|c| c.0).collect();
    for secret in ["--key-file key", "--passphrase-file recovery", "--passphrase-file accented"] {
        frozen.exports(&format!("v {secret}"));
        frozen.reader_agrees(&format!("{secret} v"), &undecrypted);
    }
    frozen.rig.write("decomposed", "cafe\u{301} \n");
    frozen.exports("v --passphrase-file decomposed");
    frozen.reads_and_writes();
}

#[test]
fn the_entropy_scheme() {
    let mut frozen = Frozen::new("entropy");
    frozen.has_status(json!({
        "/integrity": "entropy",
        "/bytes_by_cipher": {"adiantum": 9 * FLAKE},
        "/tagless_bytes": 7 * FLAKE,
        "/record_page_bytes": FLAKE,
    }));
    frozen.reader_agrees(&format!("{PW} v"), &[]);
    frozen.reads_and_writes();
}

#[test]
fn the_compress_scheme() {
    let mut frozen = Frozen::new("compress");
    frozen.has_status(json!({
        "/integrity": "compress",
        "/metadata_cipher": "chacha20",
        "/bytes_by_cipher/chacha20": 7 * FLAKE,
        "/tagless_bytes": 9 * FLAKE,
    }));
    frozen.reader_agrees(&format!("{PW} v"), &[132]);
    frozen.reads_and_writes();
}

#[test]
fn an_unreplayed_journal_under_a_counter() {
    let mut frozen = Frozen::new("journal").at_home();
    frozen.has_status(json!({
        "/nugget_size": 16 << 10,
        "/counter/address": "file:/var/opt/counter",
        "/counter/interval_seconds": 0,
        "/bytes_by_cipher": {"aes256-gcm": 11 * FLAKE, "freestyle-min": FLAKE},
    }));
    assert!(frozen.reader_agrees(&format!("{PW} --counter counter v"), &[20]) >= 3);
    frozen.run(&format!("check older {PW}"), 5);
    frozen.reads_and_writes();
}

#[test]
fn a_mirrored_volume_that_has_grown() {
    let mut frozen = Frozen::new("mirror");
    frozen.has_status(json!({
        "/size": 257u64 << 30,
        "/expansion": false,
        "/regions/0/role": "serving",
        "/regions/0/bytes_by_cipher": {"chacha20": 6 * FLAKE},
        "/regions/1/role": "mirror",
        "/regions/1/bytes_by_cipher": {"aes256-gcm": 6 * FLAKE},
    }));
    for region in 0..2 {
        frozen.reader_agrees(&format!("{PW} --region {region} v"), &[]);
    }
    frozen.reads_and_writes();
    frozen.ok("mirror drop v --region 0");
    frozen.is_intact();
}

#[test]
fn a_mirror_in_a_second_store() {
    let mut frozen = Frozen::new("two-stores").at_home();
    frozen.has_status(json!({
        "/regions/0/store": "/var/opt/v",
        "/regions/1/store": "/var/opt/w",
        "/regions/1/role": "mirror",
        "/regions/1/bytes_by_cipher": {"chacha20": 3 * FLAKE},
    }));
    for (region, store) in ["v", "w"].into_iter().enumerate() {
        assert!(frozen.reader_agrees(&format!("{PW} --region {region} {store}"), &[]) > 0);
        frozen.exports(&format!("{store} --alone {PW}"));
    }
    frozen.reads_and_writes();
    frozen.exports(&format!("w --alone {PW}"));
}

#[test]
fn an_unfinished_rekey_and_a_lost_flake() {
    let mut frozen = Frozen { has_loss: true, ..Frozen::new("sweep") };
    frozen.has_status(json!({
        "/cipher": "aes256-gcm",
        "/on_read": "second",
        "/ahead": 3,
        "/sweep/tasks": ["rekey", "converge"],
    }));
    frozen.reader_agrees(&format!("{PW} v"), &[]);
    frozen.reads_and_writes();
    frozen.ok("sweep v --wait");
    frozen.has_status(json!({"/sweep": null, "/bytes_by_cipher": {"aes256-gcm": 7 * FLAKE}}));
    frozen.is_intact();
}

#[test]
fn a_backup_and_its_increment() {
    let mut frozen = Frozen::new("backups");
    let root = String::from_utf8(frozen.rig.read("root")).unwrap();
    frozen.run(&format!("verify-backup new --root {root}"), 0);
    frozen.run(&format!("verify-backup old --root {root}"), 4);
    for (folder, plain, has_loss) in [("old", "old-plain", false), ("new", "plain", true)] {
        (frozen.plain, frozen.has_loss) = (SparseImage::load(&frozen.rig, plain), has_loss);
        frozen.reader_agrees(&format!("{PW} {folder}"), &[4200]);
        frozen.ok(&format!("restore {folder} v --force"));
        frozen.has_status(json!({
            "/integrity": "compress",
            "/cipher": "chacha20",
            "/pins": [{"offset": 4200 * FLAKE, "length": FLAKE, "cipher": "freestyle-min"}],
        }));
        frozen.reads_and_writes();
    }

    // A restore of the older one cannot replace the newer.
    frozen.ok("restore old stale");
    frozen.run(&format!("backup stale new {PW}"), 1);
    // One of the newer can, even under keys that no longer open it.
    frozen.ok("rekey v --wait");
    frozen.ok("backup v new");

    // The original volume can go on with its folder, and keeps all that it has not changed.
    let report = frozen.rig.json(&format!("backup source old {PW}"));
    assert_eq!((&report["copied_chunks"], &report["chunks"]), (&json!(2), &json!(4)));
    frozen.plain = SparseImage::load(&frozen.rig, "plain");
    frozen.reader_agrees(&format!("{PW} old"), &[4200]);
}

/// `tests/frozen/make-snapshots` says what it holds.
#[test]
fn snapshots_under_aegis() {
    let mut frozen = Frozen::new("snapshots");
    frozen.has_status(json!({"/cipher": "aegis256x4"}));
    assert!(frozen.reader_agrees(&format!("{PW} v"), &[]) > 0);
    frozen.plain = SparseImage::load(&frozen.rig, "plain-1");
    frozen.reader_agrees(&format!("{PW} --snapshot first v"), &[]);
    frozen.ok("snapshot revert v first");
    frozen.reads_and_writes();
    let mut revert = frozen.rig.command(&format!("snapshot revert v {PW}"));
    expect(revert.arg("zweite Ära").output().unwrap(), 0, "");
    frozen.plain = SparseImage::load(&frozen.rig, "plain-2");
    frozen.reads_and_writes();
}

/// `tests/frozen/make-operations` says what these hold.
#[test]
fn health_a_fingerprint_and_what_a_mirror_missed_are_remembered() {
    let rig = unpack("operations");
    let health = rig.json("status v")["health"].take();
    assert!(
        health["state"] == "degraded" && health["last_check"]["damaged_bytes"] == 0,
        "{health}"
    );
    let (fingerprint, stale) = (String::from_utf8(rig.read("fingerprint")).unwrap(), rig.read("w"));
    rig.ok(&format!("sweep v --wait --other-store w --fingerprint {fingerprint} {PW}"));
    assert!(rig.export("w --alone") == rig.read("plain"));
    // Two nuggets were not missed, and are where and as they were.
    let refilled = rig.read("w");
    let kept = stale
        .chunks(4096)
        .zip(refilled.chunks(4096))
        .filter(|(a, b)| a == b && a.iter().any(|&it| it != 0));
    assert!(kept.count() >= 8);
}

#[test]
fn a_folder_keeps_its_access_control_lists_and_flags() {
    let rig = unpack("operations");
    rig.ok(&format!("mount files dir {PW}"));
    let shown = Command::new("sh")
        .args(["-c", "getfacl -n kept; lsattr kept; cat kept"])
        .current_dir(rig.path("dir"))
        .output();
    rig.ok("unmount dir");
    let shown = String::from_utf8(shown.unwrap().stdout).unwrap();
    assert!(["user:1234:r-x", "-a-", "text"].iter().all(|it| shown.contains(it)), "{shown}");
}

/// `tests/frozen/make-tokens` says what these hold.
#[test]
fn slots_still_open_with_their_tpm_and_their_tang_server() {
    let (rig, wrapper) = (unpack("tokens"), format!("{TESTS}/frozen/with-tokens"));
    for volume in ["by-tpm --pin-file pin", "by-tang"] {
        let output = rig.wrapped(&wrapper, &format!("export {volume} - --token")).output();
        assert!(expect(output.unwrap(), 0, "").stdout == rig.read("plain"), "{volume}");
    }
}

#[test]
fn the_independent_reader_knows_token_slots_and_the_heartbeat() {
    for (archive, volume) in [("tokens", "by-tpm"), ("tokens", "by-tang"), ("operations", "v")] {
        Frozen::new(archive).reader_agrees(&format!("{PW} {volume}"), &[]);
    }
}
