//! `haschk fetch`, and the paper's evaluation.

use std::fs;

use haschk::Digest;

use crate::rig::Rig;
use crate::web::Web;

fn held(rig: &Rig, name: &str) -> Option<String> {
    fs::read_to_string(rig.path(name)).ok()
}

#[test]
fn ten_corrupted_files_are_caught_and_ten_clean_ones_pass() {
    let (rig, web) = (Rig::new(), Web::start());
    (0..20).for_each(|number| rig.publish(&format!("paper-{number}"), "signed.test"));
    for number in 0..20 {
        let is_clean = number < 10;
        let text = format!("paper-{number}{}", if is_clean { "" } else { "-with-malware" });
        let file = web.url(&format!("www.signed.test/file/{text}/{number}.pdf"));
        rig.expect(if is_clean { 0 } else { 4 }, &format!("fetch {file}"), "by signed.test");
        let (kept, quarantined) = (format!("{number}.pdf"), format!("{number}.pdf.quarantined"));
        let [found, absent] = if is_clean { [kept, quarantined] } else { [quarantined, kept] };
        assert_eq!((held(&rig, &found), held(&rig, &absent)), (Some(text.clone()), None));
        // Whoever changed the file changed the checksum beside it, so that one passes every time.
        let checksum =
            web.url(&format!("www.signed.test/file/{}/sum", Digest::of(text.as_bytes()).unwrap()));
        rig.haschk(4, &format!("fetch {checksum} --output {number}.sum"));
        rig.shell(&format!(
            "echo \"$(cat {number}.sum.quarantined)  {found}\" | sha256sum --check"
        ));
    }
}

#[test]
fn a_link_cannot_choose_its_own_judge() {
    let (rig, web) = (Rig::new(), Web::start());
    rig.publish("good", "plain.test");
    rig.publish("malware", "evil.test");
    let fetch = |place: &str, flags: &str| format!("fetch {} --output out {flags}", web.url(place));
    let from_protected = "--from http://www.plain.test/downloads";
    rig.expect(4, &fetch("evil.test/file/malware/x", from_protected), "not listed by plain.test");
    rig.expect(4, &fetch("plain.test/go/evil.test/file/malware/x", ""), "not listed by plain.test");
    rig.expect(
        1,
        &fetch("evil.test/file/malware/x", "--from http://down.test/"),
        "could not find out",
    );
    rig.expect(
        8,
        &fetch("evil.test/file/malware/x", "--from http://short.test/ --require"),
        "quarantine",
    );
    rig.expect(2, &fetch("evil.test/file/malware/x", "--require"), "--domain or --from");
    assert_eq!(held(&rig, "out"), None);
    // Neither a shortener nor a mirror raises an alarm.
    rig.expect(
        0,
        &fetch("short.test/go/plain.test/file/good/x", "--from http://short.test/"),
        "approved by plain.test",
    );
    rig.expect(
        0,
        &fetch("evil.test/file/good/x", &format!("{from_protected} --require")),
        "approved by plain.test",
    );
}

#[test]
fn a_file_gets_its_name_only_from_a_verdict_or_a_deliberate_release() {
    let (rig, web) = (Rig::new(), Web::start());
    rig.publish("good", "plain.test");
    let fetch = |place: &str| format!("fetch {}", web.url(place));
    rig.haschk(8, &fetch("short.test/file/first/kept"));
    rig.expect(1, &fetch("short.test/file/second/kept"), "exists");
    for place in
        ["short.test/cut/x/y", "short.test/loop/x", "short.test/missing/x", "plain.test/file/bad/x"]
    {
        rig.haschk(
            if place.contains("bad") { 4 } else { 1 },
            &format!("{} --output kept", fetch(place)),
        );
    }
    assert_eq!(held(&rig, "kept").unwrap(), "first");
    assert_eq!(rig.shell("ls -A | grep -c haschk || true"), "0\n");

    rig.haschk(2, "release kept.quarantined");
    rig.haschk(1, "release kept.quarantined --accept-the-risk");
    rig.shell("rm kept");
    rig.haschk(0, "release kept.quarantined --accept-the-risk");
    assert_eq!(held(&rig, "kept").unwrap(), "bad");
    rig.expect(2, &fetch("short.test/file/x/..%2Fescape"), "--output");
}
