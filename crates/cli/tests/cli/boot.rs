//! The boot table, and the units made from it. The jobs in `tests/guest` run those.

use std::fs;

use crate::rig::Rig;

const ID: &str = "0123456789abcdef0123456789ABCDEF";

fn table() -> String {
    let fingerprint = ID.repeat(2);
    format!(
        "# name store key options
data /srv/my\\040100%.fc /etc/keys/data nofail,Sector_Size=512   # a comment

my-root ID={ID} None tpm,fingerprint={fingerprint},counter=tpm:device:/dev/tpmrm0
far nbd://store.example/far - tang,noauto,fingerprint={fingerprint}
typo /dev/sdb none nofial
blind /dev/sdc none tpm
data /dev/sdd
../x /dev/sde
near disk.fc
new /dev/sdf none create=1G
spaced /dev/sdg none ro, nofail
"
    )
}

#[test]
fn a_mistake_names_its_line_and_spoils_no_other() {
    let (rig, clean) = (Rig::new(), table());
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        clean.clone().into_bytes(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into(),
        utf16,
    ] {
        rig.write("tab", bytes);
        let said =
            String::from_utf8(rig.fails("boot check --table tab", 2, "7 of 10 lines").stderr)
                .unwrap();
        let causes = [
            "--nofial",
            "needs fingerprint=",
            "earlier line",
            "a name has",
            "must be a path",
            "create cannot",
            "no space",
        ];
        for ((number, cause), line) in (6..).zip(causes).zip(said.lines()) {
            assert!(line.contains(&format!("line {number}: ")) && line.contains(cause), "{line}");
        }
    }
    rig.fails("boot start typo --table tab", 2, "line 6");
}

#[test]
fn each_unit_waits_for_what_its_line_needs() {
    let rig = Rig::new();
    rig.write("tab", table());
    fs::create_dir(rig.path("units")).unwrap();
    rig.fails("boot generate units --table tab", 0, "line 6");
    let has = |name: &str, setting: &str| {
        String::from_utf8(rig.read(&format!("units/flexcrypt@{name}.service")))
            .unwrap()
            .lines()
            .any(|it| it == setting)
    };
    assert!(
        has("data", r#"RequiresMountsFor="/srv/my 100%%.fc""#)
            && has("data", r#"RequiresMountsFor="/etc/keys/data""#)
    );
    assert!(!has("data", "Before=local-fs.target") && has(r"my\x2droot", "Before=local-fs.target"));
    let store = format!(r"After=dev-disk-by\x2did-flexcrypt\x2d{}.device", ID.to_lowercase());
    assert!(has(r"my\x2droot", &store) && has(r"my\x2droot", "After=dev-tpmrm0.device"));
    assert!(
        has("far", "After=network-online.target") && !has("data", "After=network-online.target")
    );
    let pulled_in =
        |by: &str| fs::read_dir(rig.path(&format!("units/{by}"))).map_or(0, Iterator::count);
    let pullers = [
        "local-fs.target.wants",
        "local-fs.target.requires",
        "remote-fs.target.requires",
        "dev-flexcrypt-typo.device.requires",
    ];
    assert_eq!(pullers.map(pulled_in), [1, 1, 0, 1]);
}
