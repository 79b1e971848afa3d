//! `flexcrypt restore` and `verify-backup` with `--publisher`.

use std::path::Path;

use crate::rig::Rig;

#[test]
fn only_a_listed_version_is_restored() {
    let rig = Rig::new();
    let program = Path::new(env!("CARGO_BIN_EXE_haschk")).with_file_name("flexcrypt");
    let flexcrypt = |code, words: &str| {
        let mut command = rig.command(program.to_str().unwrap());
        let output = command.args(words.split(' ')).output().expect("run scripts/build-for-tests");
        assert_eq!(output.status.code(), Some(code), "{words}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let back_up = |data| {
        rig.write("data", [data; 4096]);
        flexcrypt(0, "import volume data --key-file key");
        let said = flexcrypt(0, "backup volume repo --keep all --key-file key");
        said.split_whitespace().last().unwrap().to_owned()
    };
    let by = |domain| format!("--publisher {domain} --resolver 127.0.0.1:{}", rig.port);
    rig.write("key", [7; 32]);
    flexcrypt(0, "create volume --size 1M --key-file key");
    let listed = back_up(1);
    rig.haschk(0, &format!("publish --digest {listed} {}", rig.updating("signed.test")));
    flexcrypt(0, &format!("verify-backup repo {}", by("signed.test")));
    for (code, domain) in [(4, "plain.test"), (1, "down.test"), (2, "co.uk")] {
        flexcrypt(code, &format!("verify-backup repo {}", by(domain)));
    }
    rig.haschk(0, &format!("publish --digest {listed} {}", rig.updating("plain.test")));
    flexcrypt(0, &format!("verify-backup repo {}", by("plain.test")));
    flexcrypt(1, &format!("verify-backup repo --require-dnssec {}", by("plain.test")));

    back_up(2);
    let restore = format!("restore repo copy --key-file key {}", by("signed.test"));
    flexcrypt(4, &restore);
    assert!(!rig.path("copy").exists());
    flexcrypt(0, &format!("{restore} --root {listed}"));
    flexcrypt(0, "export copy image --key-file key");
    assert_eq!(std::fs::read(rig.path("image")).unwrap()[..4096], [1; 4096]);
}
