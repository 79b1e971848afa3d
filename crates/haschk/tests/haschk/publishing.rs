//! Zone lines and dynamic updates.

use crate::rig::{Rig, TSIG_SECRET};

#[test]
fn the_printed_lines_work_in_a_zone() {
    let rig = Rig::new();
    rig.write("file", "abc");
    rig.write("lines", rig.haschk(0, "publish file --domain dl.plain.test"));
    rig.shell("sed -i 's/ 1 60 60/ 2 60 60/' plain.testzone; cat lines >>plain.testzone; knotc -b -c knot.conf zone-reload plain.test");
    rig.expect(0, "verify file --from http://dl.plain.test/", "by dl.plain.test");
}

#[test]
fn a_revoked_file_is_not_listed_and_the_others_stay() {
    let rig = Rig::new();
    let digests: Vec<_> = (0..450).map(|number| format!("--digest {number:064x}")).collect();
    let updating = rig.updating("signed.test");
    rig.haschk(0, &format!("publish {} {updating}", digests.join(" ")));
    for _ in 0..2 {
        rig.expect(0, &format!("revoke {} {updating}", digests[449]), "Revoked");
    }
    rig.haschk(4, &format!("verify {} --domain signed.test", digests[449]));
    rig.haschk(0, &format!("verify {} --domain signed.test", digests[448]));
}

#[test]
fn a_key_works_however_it_was_saved_and_is_never_shown() {
    let rig = Rig::new();
    rig.write("file", "abc");
    let publish = format!("publish file {}", rig.updating("plain.test"));
    let bind = format!(
        "key \"publisher\" {{\n\talgorithm HMAC-SHA256;\n\tsecret \"{TSIG_SECRET}\";\n}};\n"
    );
    let knot = format!(
        "# comment\nkey:\n  - id: publisher\n    algorithm: hmac-sha256\n    secret: {TSIG_SECRET}\n"
    );
    for key in [&bind, &knot, &format!("publisher:{TSIG_SECRET}")] {
        rig.write("tsig", format!("\u{feff}\n{key}\n\n").replace('\n', "\r\n"));
        rig.haschk(0, &publish);
    }
    for (code, key) in [
        (1, bind.replace("publisher", "other")),
        (1, bind.replace("c2l4", "AAAA")),
        (2, bind.repeat(2)),
        (2, TSIG_SECRET.into()),
    ] {
        rig.write("tsig", key);
        assert!(!rig.haschk(code, &publish).contains(&TSIG_SECRET[4..]));
    }
}
