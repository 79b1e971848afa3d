//! What an embedder has to compile.

use std::process::Command;

fn crates_with(flags: &[&str]) -> Vec<String> {
    let arguments = "tree --locked --offline -p flexcrypt -e normal,build --prefix none";
    let mut cargo = Command::new(env!("CARGO"));
    let output = cargo.args(arguments.split(' ')).args(flags).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

#[test]
fn a_volume_in_a_file_needs_no_tls_http_s3_or_dns() {
    let found = |flags| {
        let crates = crates_with(flags);
        let names = ["rustls ", "ureq ", "flexcrypt-s3 ", "hickory-", "tokio "].into_iter();
        names.filter(|name| crates.iter().any(|it| it.starts_with(name))).collect::<Vec<_>>()
    };
    assert_eq!(found(&["--no-default-features"]), [""; 0]);
    // Programs written for the first release reach nbds:// with no feature named.
    assert_eq!(found(&[]), ["rustls "]);
}
