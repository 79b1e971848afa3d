//! Runs the tutorial's `sh` blocks as written, and compares the output with its `text` blocks.

use std::process::{Command, Stdio};
use std::{env, fs};

use crate::{in_repository, programs};

/// The programs are built already, so the test starts after the section that installs them.
const FIRST_SECTION: &str = "## Make an encrypted folder";
/// A failure must not leave the folder mounted.
const CLEAN_UP: &str = "trap 'flexcrypt unmount --force vault 2>/dev/null || true' EXIT\n";

fn blocks(page: &str, language: &str) -> String {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// An ellipsis in `shown` stands for any text.
fn matches(shown: &str, line: &str) -> bool {
    let Some((start, rest)) = shown.split_once('…') else { return shown == line };
    line.strip_prefix(start).is_some_and(|line| {
        (0..=line.len()).any(|skip| line.get(skip..).is_some_and(|end| matches(rest, end)))
    })
}

#[test]
fn the_tutorial_runs_and_prints_what_it_shows() {
    let page = fs::read_to_string(in_repository("docs/getting-started.md")).unwrap();
    let (_, page) = page.split_once(FIRST_SECTION).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("bash")
        .args(["-euc", &format!("{CLEAN_UP}{}", blocks(page, "sh"))])
        .env("PATH", format!("{}:{}", programs().display(), env::var("PATH").unwrap()))
        .env_remove("FLEXCRYPT_LOG")
        .current_dir(folder.path())
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}");

    let (shown, printed) = (blocks(page, "text"), String::from_utf8(output.stdout).unwrap());
    assert!(!shown.is_empty());
    assert_eq!(shown.lines().count(), printed.lines().count(), "{printed}{errors}");
    for (shown, line) in shown.lines().zip(printed.lines()) {
        assert!(matches(shown, line), "the page shows {shown:?} for {line:?}");
    }
}
