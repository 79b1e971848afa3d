//! The completion script in bash, and the man pages in groff.

use std::fs;
use std::process::Command;

use crate::rig::{Rig, expect};

fn output_of(command: &mut Command) -> String {
    let output = expect(command.output().unwrap(), 0, "");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn bash_completes_commands_and_options() {
    let rig = Rig::new();
    rig.write("script", rig.ok("completions bash"));
    let driver = r#"source "$0"; COMP_WORDS=(flexcrypt "$@") COMP_CWORD=$#
        _flexcrypt flexcrypt "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    for (typed, offered) in [("swi", "switch"), ("mirror dr", "drop"), ("check v --js", "--json")] {
        let mut bash = Command::new("bash");
        bash.args(["-c", driver]).arg(rig.path("script")).args(typed.split(' '));
        assert_eq!(output_of(&mut bash).trim(), offered);
    }
    assert!(rig.text("completions zsh").starts_with("#compdef flexcrypt"));
    assert!(rig.text("completions fish").contains("complete -c flexcrypt"));
    rig.fails("completions csh", 2, "bash");
}

#[test]
fn every_command_has_a_man_page_that_renders() {
    let rig = Rig::new();
    rig.ok("man new/man1");
    let render = |name: &str| {
        let page = rig.path(&format!("new/man1/{name}"));
        output_of(Command::new("groff").args(["-man", "-Tutf8", "-P-cbou"]).arg(page))
    };
    for page in fs::read_dir(rig.path("new/man1")).unwrap() {
        assert!(render(page.unwrap().file_name().to_str().unwrap()).contains("SYNOPSIS"));
    }
    assert!(render("flexcrypt.1").contains("flexcrypt-create(1)"));
    assert!(render("flexcrypt-mirror-add.1").contains("flexcrypt mirror add [OPTIONS] <VOLUME>"));
    rig.fails("man new/man1/flexcrypt.1", 1, "cannot write man pages");
}
