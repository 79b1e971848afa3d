//! Repositories on S3: on MinIO, and on a small server that misbehaves. Both listen on loopback only.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::Signal;

use super::{files_under, restored};
use crate::rig::{BINARY, CHEAP, MIB, PW, Rig, expect, pattern};
use crate::server::{Served, signal};
use crate::wait::ask_until;

const REPO: &str = "s3://bucket/some/prefix";

/// Killed when dropped.
struct S3Server(Child);

impl S3Server {
    /// It keeps its data in the rig, and its port if it is started again.
    fn minio(rig: &Rig) -> Self {
        let port = fs::read_to_string(rig.path("port")).unwrap_or_else(|_| {
            TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string()
        });
        fs::create_dir_all(rig.path("minio/bucket")).unwrap();
        let program = Path::new(BINARY).ancestors().nth(2).unwrap().join("minio");
        let mut command = Command::new(program);
        command.args(["server", "minio", "--quiet", "--address", &format!("127.0.0.1:{port}")]);
        command.env_clear().envs([
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
            ("MINIO_CI_CD", "on"),
        ]);
        command.envs([("MINIO_ROOT_USER", "tester"), ("MINIO_ROOT_PASSWORD", "not-for-logs")]);
        command
            .env("HOME", rig.path(""))
            .current_dir(rig.path(""))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let server = Self(command.spawn().expect("run scripts/fetch-minio first"));
        point_at(rig, &port);
        ask_until(|| {
            rig.command("backups s3://bucket/none").output().unwrap().status.code() == Some(7)
        });
        server
    }

    fn lax(rig: &Rig) -> Self {
        let mut command = Command::new("/usr/bin/python3");
        command.args(["-c", include_str!("lax_s3.py")]).current_dir(rig.path(""));
        let (mut server, mut port) =
            (Self(command.stdout(Stdio::piped()).spawn().unwrap()), String::new());
        BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut port).unwrap();
        point_at(rig, port.trim());
        server
    }
}

impl Drop for S3Server {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn point_at(rig: &Rig, port: &str) {
    rig.write("port", port);
    let keys = "AWS_ACCESS_KEY_ID=tester\nAWS_SECRET_ACCESS_KEY=not-for-logs";
    rig.write("environment", format!("AWS_ENDPOINT_URL=http://127.0.0.1:{port}\n{keys}\n"));
}

fn with_large_volume() -> (Rig, Vec<u8>) {
    let (rig, image) = (Rig::new(), pattern(1, 8 * MIB).repeat(25));
    rig.ok(&format!("create v --size 200M {PW} {CHEAP}"));
    rig.import("v", &image);
    (rig, image)
}

#[test]
#[ignore = "needs MinIO"]
fn versions_are_kept_read_and_pruned_with_minio() {
    let (rig, old) = Rig::with_data();
    let _minio = S3Server::minio(&rig);
    let first = rig.fails(&format!("backup v {REPO} --keep 2 --json {PW}"), 0, "");
    assert_eq!(String::from_utf8_lossy(&first.stderr), "");
    let root = rig.json(&format!("backups {REPO}"))[0]["root"].as_str().unwrap().to_owned();

    // The server's own environment says nothing of S3.
    let server = Served::start(&rig, "v");
    server.write(&pattern(2, 8192));
    assert!(rig.json(&format!("backup v {REPO}"))["copied_bytes"].as_u64() < Some(64 << 10));
    assert!(restored(&rig, REPO) == server.read_all());
    assert!(rig.export(&format!("{REPO} --root {root}")) == old);
    rig.ok(&format!("verify-backup {REPO} --root {root}"));
    rig.ok(&format!("backup v {REPO}/"));
    rig.fails(&format!("verify-backup {REPO} --root {root}"), 4, "pruned");
    assert_eq!(rig.json(&format!("status {REPO} {PW}"))["bytes_by_cipher"]["chacha20"], 8 * MIB);

    rig.fails("backup v s3://bucket/some", 1, "holds other files");
    rig.fails("backup v s3://no-such-bucket/x", 1, "create the bucket");
    rig.fails(&format!("backup r s3://bucket/other {PW}"), 0, "");
    let settings = String::from_utf8(rig.read("environment")).unwrap();
    rig.write("environment", settings.replace("not-for", "never-in"));
    let refused = rig.fails(&format!("backups {REPO}"), 1, "AWS_SECRET_ACCESS_KEY");
    assert!(!String::from_utf8_lossy(&refused.stderr).contains("-logs"));
}

#[test]
#[ignore = "needs MinIO"]
fn a_backup_outlives_its_server_and_the_next_resumes_a_killed_one_with_minio() {
    let (rig, image) = with_large_volume();
    let minio = S3Server::minio(&rig);
    let has = |folder: &str| {
        !files_under(&rig.path(&format!("minio/bucket/some/prefix/{folder}"))).is_empty()
    };
    let mut backup = rig.command(&format!("backup v {REPO} {PW}")).spawn().unwrap();
    // Each step has the backup run only for a moment, so that it cannot finish unseen.
    let mut run_until = |condition: &dyn Fn() -> bool| {
        ask_until(|| {
            signal(&backup, Signal::CONT);
            std::thread::sleep(std::time::Duration::from_millis(5));
            signal(&backup, Signal::STOP);
            assert!(backup.try_wait().unwrap().is_none());
            condition()
        });
    };
    run_until(&|| has("packs"));
    drop(minio);
    let _minio = S3Server::minio(&rig);
    run_until(&|| fs::read_dir(rig.path("minio/bucket/some/prefix/packs")).unwrap().count() > 1);
    backup.kill().and_then(|()| backup.wait()).unwrap();

    assert!(has("unfinished") && rig.json(&format!("backups {REPO}")) == serde_json::json!([]));
    let report = rig.json(&format!("backup v {REPO} {PW}"));
    assert!(report["copied_bytes"].as_u64() < Some(140 << 20), "{report}");
    assert!(restored(&rig, REPO) == image && !has("unfinished"));
}

#[test]
#[ignore = "needs MinIO"]
fn of_two_writers_the_earlier_gives_way_and_harms_nothing_with_minio() {
    let (rig, image) = with_large_volume();
    let _minio = S3Server::minio(&rig);
    let earlier = rig.command(&format!("backup v {REPO} {PW}")).spawn().unwrap();
    ask_until(|| {
        signal(&earlier, Signal::CONT);
        std::thread::sleep(std::time::Duration::from_millis(5));
        signal(&earlier, Signal::STOP);
        rig.path("minio/bucket/some/prefix/packs").exists()
    });
    let later = rig.command(&format!("backup v {REPO} {PW}")).output().unwrap();
    signal(&earlier, Signal::CONT);
    expect(later, 0, "");
    expect(earlier.wait_with_output().unwrap(), 6, "gave way");
    assert!(restored(&rig, REPO) == image);
}

#[test]
fn a_lax_provider_is_named_and_a_small_file_costs_little_to_fetch() {
    let rig = Rig::new();
    let _server = S3Server::lax(&rig);
    rig.ok(&format!("mount v m --create 10G {PW} {CHEAP}"));
    rig.write("m/large", pattern(1, 40 * MIB));
    rig.write("m/small", "hello\n");
    let backups = [(); 2].map(|()| rig.command(&format!("backup m {REPO}")).output().unwrap());
    rig.ok("unmount m --force");
    backups.into_iter().for_each(|it| _ = expect(it, 0, "does not honour conditional writes"));

    let fetched = || -> u64 {
        String::from_utf8(rig.read("fetched"))
            .unwrap()
            .lines()
            .map(|it| it.parse::<u64>().unwrap())
            .sum()
    };
    let before = fetched();
    rig.ok(&format!("mount {REPO} m {PW}"));
    let (small, cost) = (fs::read(rig.path("m/small")), fetched() - before);
    let large = fs::read(rig.path("m/large"));
    rig.ok("unmount m --force");
    assert!(small.unwrap() == b"hello\n" && large.unwrap() == pattern(1, 40 * MIB));
    assert!(cost < MIB as u64, "{cost}");
}

#[test]
fn nonsense_from_the_provider_does_not_end_the_server_of_the_volume() {
    let (rig, image) = Rig::with_data();
    let (_provider, served) = (S3Server::lax(&rig), crate::server::Served::start(&rig, "v"));
    rig.ok(&format!("backup v {REPO} --keep 1"));
    for (mood, cause) in [("endless", "cannot list"), ("stranger", "its client failed")] {
        rig.write("mood", mood);
        let output = rig.command(&format!("backup v {REPO} --keep 1")).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
        assert!(served.read_all() == image);
    }
}

#[test]
fn bad_addresses_and_settings_fail_before_anything_is_contacted() {
    let rig = Rig::with_volume();
    rig.write("environment", "AWS_ENDPOINT_URL=http://127.0.0.1:1\n");
    rig.fails(&format!("backup v {REPO} {PW}"), 2, "AWS_ACCESS_KEY_ID");
    point_at(&rig, "1");
    for address in ["s3://", "s3:///x", "s3://a@b/x", "s3://bucket/a/../b", "s3://bucket/a//b"] {
        rig.fails(&format!("backups {address}"), 2, "s3://BUCKET/PREFIX");
    }
    point_at(&rig, "no port");
    rig.fails(&format!("export {REPO} out {PW}"), 2, "AWS_ENDPOINT_URL");
    assert!(!rig.path("s3:").exists());
}
