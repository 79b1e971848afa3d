//! Slots in swtpm.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex};

use flexcrypt::{Header, Token};

use super::{fingerprint, kinds};
use crate::rig::{CHEAP, PW, Rig};
use crate::server::Served;
use crate::tpm::swtpm::Swtpm;

fn measure(tpm: &Swtpm, pcr: u8) {
    tpm.tool(&format!("pcrextend {pcr}:sha256={}", "1".repeat(64)));
}

fn enrolled(tpm: &Swtpm, options: &str) -> (Rig, Vec<u8>) {
    let (rig, image) = Rig::with_data();
    rig.write("pin", "1234\r\n");
    rig.ok(&format!("key add v {PW} --tpm {} {options}", tpm.target()));
    (rig, image)
}

#[test]
fn it_opens_until_a_chosen_pcr_changes_and_then_enrols_again() {
    let mut tpm = Swtpm::start();
    let (rig, image) = enrolled(&tpm, "--pcrs 0,7");
    rig.fails("export v -", 2, "no terminal");
    tpm.restart();
    measure(&tpm, 8);
    assert!(rig.ok("export v - --token") == image);
    measure(&tpm, 7);
    rig.fails("export v - --token", 3, "the PCRs have changed");
    rig.fails(&format!("status v --token {PW}"), 0, "the PCRs have changed");
    rig.ok(&format!("key change v {PW} --tpm {}", tpm.target()));
    assert_eq!(rig.json("key list v --token")[1]["token"]["pcrs"], serde_json::json!([0, 7]));
    assert_eq!(kinds(&rig), "passphrase tpm");
    tpm.assert_nothing_loaded();
    tpm.tool("clear");
    rig.fails("export v - --token", 3, "was cleared since");
}

#[test]
fn a_pin_is_demanded() {
    let tpm = Swtpm::start();
    let (rig, _) = enrolled(&tpm, "--pin-file pin");
    rig.fails("status v --token", 3, "give --pin-file");
    rig.fails("status v --token --pin-file pw", 3, "the PIN is wrong");
    rig.ok("status v --token --pin-file pin");
    rig.ok(&format!("rekey v {PW} --pin-file pin --wait"));
    rig.ok("status v --token --pin-file pin");
}

#[test]
fn the_secret_never_crosses_the_bus_in_the_clear() {
    let (tpm, rig, seen) =
        (Swtpm::start(), Rig::with_volume(), Arc::new(Mutex::new(Vec::<u8>::new())));
    let (bus, chip, log) =
        (UnixListener::bind(rig.path("bus")).unwrap(), tpm.path("tpm"), seen.clone());
    std::thread::spawn(move || {
        for mut host in bus.incoming().flatten() {
            let (mut chip, mut frame) = (UnixStream::connect(&chip).unwrap(), [0; 4096]);
            let mut pass = |from: &mut UnixStream, to: &mut UnixStream| {
                let length = from.read(&mut frame).unwrap();
                log.lock().unwrap().extend(&frame[..length]);
                length > 0 && to.write_all(&frame[..length]).is_ok()
            };
            while pass(&mut host, &mut chip) && pass(&mut chip, &mut host) {}
        }
    });
    rig.ok(&format!("key add v {PW} --tpm swtpm:path=bus"));
    let token: Token = Header::read(rig.path("v")).unwrap().slots.remove(1).token.unwrap();
    let (secret, seen) = (token.secret(None).unwrap(), seen.lock().unwrap());
    assert!(seen.len() > 2000 && !seen.windows(8).any(|it| it == &secret.expose_bytes()[..8]));
}

#[test]
fn it_lasts_through_a_rekey_a_mirror_a_backup_and_a_server() {
    let tpm = Swtpm::start();
    let (rig, image) = enrolled(&tpm, "");
    let token = format!("--token --fingerprint {}", fingerprint(&rig, "v"));
    rig.fails(&format!("rekey v {token}"), 1, "lacks those of: 0");
    rig.ok(&format!("rekey v {token} {PW} --wait"));
    rig.ok(&format!("rekey v {PW} --wait"));
    rig.ok(&format!("mirror add v {token} --cipher chacha8 --store second --wait"));
    rig.ok(&format!("backup v old {token}"));
    rig.ok(&format!("backup v new {token} --keep 2"));
    rig.ok(&format!("restore old restored {token}"));
    for source in ["second", "old", "new", "restored"] {
        assert!(rig.ok(&format!("export {source} - {token}")) == image, "{source}");
    }
    let _server = Served::start(&rig, "v");
    rig.ok(&format!("key change v {token} --tpm {} --pcrs none", tpm.target()));
    rig.ok(&format!("rekey v {token} {PW} --wait"));
    rig.fails(&format!("export v - --token --fingerprint {}", "0".repeat(64)), 4, "fingerprint");
    assert_eq!(kinds(&rig), "passphrase tpm");
}

#[test]
fn a_strangers_volume_in_the_same_tpm_lacks_the_fingerprint() {
    let tpm = Swtpm::start();
    let ((ours, _), (theirs, _)) = (enrolled(&tpm, ""), enrolled(&tpm, ""));
    theirs.ok(&format!("backup v saved {PW}"));
    let (wanted, before) = (fingerprint(&ours, "v"), theirs.read("v"));
    for command in ["resize v --size 9M", "export saved -", "restore saved new", "mount v m"] {
        theirs.fails(&format!("{command} --token --fingerprint {wanted}"), 4, "someone else's");
    }
    assert!(theirs.read("v") == before);
}

#[test]
fn a_new_fingerprint_leaves_the_one_before_working_once() {
    let rig = Rig::with_volume();
    let renewed = || {
        rig.ok(&format!("rekey v {PW} --new-fingerprint --wait"));
        fingerprint(&rig, "v")
    };
    let all = [fingerprint(&rig, "v"), renewed(), renewed()];
    rig.ok(&format!("rekey v {PW} --wait"));
    for (fingerprint, code) in all.iter().zip([4, 0, 0]) {
        rig.fails(&format!("status v {PW} --fingerprint {}", fingerprint.to_uppercase()), code, "");
    }
}

#[test]
fn the_last_slot_that_a_person_can_type_stays_unless_forced() {
    let tpm = Swtpm::start();
    let (rig, _) = enrolled(&tpm, "");
    rig.ok(&format!("key add v --token --new-key-file pin {CHEAP}"));
    rig.fails("key remove v --token --slot 0", 1, "a person can type");
    rig.fails(
        &format!("key change v --token --slot 0 --tpm {}", tpm.target()),
        1,
        "a person can type",
    );
    rig.fails("key change v --token --new-passphrase-file pin", 2, "--slot");
    rig.ok("key remove v --token --slot 0 --force");
    // With its last token the volume loses the flag that keeps earlier releases away.
    assert_eq!(rig.read("v")[17], 2);
    rig.ok("key remove v --token");
    assert_eq!((rig.read("v")[17], kinds(&rig)), (0, "key-file".into()));
}

#[test]
fn an_address_that_could_reach_too_far_is_refused_and_so_is_a_full_header() {
    let (tpm, rig) = (Swtpm::start(), Rig::with_volume());
    let with_file = format!("{},owner-auth-file=pw", tpm.target());
    for address in
        ["cmd:true", "libtss2-tcti-device.so", "swtpm:host=tpm.invalid,port=1", &with_file]
    {
        rig.fails(&format!("key add v {PW} --tpm {address}"), 2, "address");
    }
    rig.fails(&format!("key add v {PW} --tpm {} --pcrs 24", tpm.target()), 2, "0 to 23");
    let add = format!("key add v {PW} --tpm {}", tpm.target());
    (0..4).for_each(|_| drop(rig.ok(&add)));
    rig.fails(&add, 2, "no room");
    rig.ok(&format!("rekey v {PW} --wait"));
}
