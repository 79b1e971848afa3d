//! The completion script in bash, and the man page in groff.

use crate::program::{Folder, expect};

fn run(script: &str) -> String {
    let folder = Folder::new();
    let mut command = folder.script("", script);
    let (output, warnings) = expect(command.env("program", env!("CARGO_BIN_EXE_flexcrypt-nbd")), 0);
    assert_eq!(warnings, "");
    output
}

#[test]
fn bash_completes_options() {
    let script = r#"source <("$program" --completions bash)
        COMP_WORDS=(flexcrypt-nbd disk.fc --tls-c) COMP_CWORD=2
        $(complete -p flexcrypt-nbd | grep -oP -- '-F \K\S+') flexcrypt-nbd --tls-c disk.fc
        echo "${COMPREPLY[*]}""#;
    assert_eq!(run(script), "--tls-certificates\n");
}

#[test]
fn the_man_page_renders() {
    let page =
        run(r#""$program" --man new/man1; groff -man -Tascii -P-cbou new/man1/flexcrypt-nbd.1"#);
    for text in
        ["Serve a FlexCrypt volume", "--tls-certificates", "flexcrypt-nbd --detach /dev/nbd0"]
    {
        assert!(page.contains(text), "{text}: {page}");
    }
    assert!(!page.contains("--helper"));
}
