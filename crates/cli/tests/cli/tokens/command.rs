//! `--passphrase-command`.

use crate::rig::{Rig, expect, pattern};

#[test]
fn its_output_is_read_as_a_passphrase_file_is() {
    let rig = Rig::with_volume();
    for (script, code, message) in [
        (r"printf '\357\273\277open sesame\r\nnotes\n'", 0, ""),
        ("printf 'open sesame'", 0, ""),
        ("echo open sesame; seq 100000", 0, ""),
        ("echo open sesame; sleep 3 2>/dev/null & true", 0, ""),
        ("echo open sesame; exit 3", 1, "command failed (exit status: 3)"),
        ("no-such-program hunter2", 1, "command failed"),
        ("true", 2, "is empty"),
        ("yes", 2, "over 1 MiB"),
        ("echo hunter2", 3, "wrong passphrase"),
    ] {
        let output = rig.command("status v --passphrase-command").arg(script).output().unwrap();
        assert!(
            !String::from_utf8(expect(output, code, message).stderr).unwrap().contains("hunter2")
        );
    }
}

#[test]
fn it_does_not_take_the_image_from_standard_input() {
    let (rig, image) = (Rig::with_volume(), pattern(1, 5000));
    rig.write("image", &image);
    let mut import = rig.command("import v - --passphrase-command");
    import.arg("cat >/dev/null; cat pw").stdin(std::fs::File::open(rig.path("image")).unwrap());
    expect(import.output().unwrap(), 0, "");
    assert!(rig.export("v").starts_with(&image));
}
