//! Choosing a cipher by export name.

use std::fs;
use std::os::unix::net::UnixStream;

use flexcrypt::{CreateOptions, Switch, ciphers};

use crate::program::{CREATE, Folder, expect};
use crate::{MIB, noise};

const LIST: &str = r#"nbdinfo --list "$uri" | sed -n 's/^export="\(.*\)":$/\1/p'"#;

fn named(uri: &str, export: &str) -> String {
    uri.replacen("///", &format!("///{export}"), 1)
}

fn listed(folder: &Folder, uri: &str) -> Vec<String> {
    folder.run(uri, LIST).lines().map(str::to_owned).collect()
}

/// Gives the line that the server logged.
fn refusal(folder: &Folder, uri: &str, export: &str) -> String {
    let script = r#"qemu-io -f raw -c 'write 0 4k' "$uri""#;
    let (_, complaint) = expect(&mut folder.script(&named(uri, export), script), 1);
    let log = folder.log();
    let (_, reason) = log.trim_end().rsplit_once("refused a client: ").unwrap();
    assert!(complaint.contains(reason), "the client was told: {complaint}");
    reason.to_owned()
}

#[test]
fn each_listed_export_writes_with_its_cipher_and_all_are_one_disk() {
    let folder = Folder::new();
    let served = folder.serve(&format!("{CREATE} 24M --cipher chacha20"));
    let names: Vec<_> = ciphers::all().map(|info| info.name).collect();
    let exports = listed(&folder, &served.uri);
    assert_eq!(exports, [&[""], &names[..]].concat());

    let mut expected = vec![0; 24 * MIB];
    for (index, export) in exports.iter().enumerate() {
        let script = format!(r#"qemu-io -f raw -c 'write -P {} {index}M 1M' "$uri""#, index + 1);
        folder.run(&named(&served.uri, export), &script);
        expected[index * MIB..][..MIB].fill(index as u8 + 1);
    }
    fs::write(folder.path("expected"), expected).unwrap();
    for export in ["", "chacha8"] {
        folder.run(&named(&served.uri, export), r#"nbdcopy "$uri" - | cmp - expected"#);
    }
    served.stop();
    let mix = names.iter().map(|&name| (name, if name == "chacha20" { 2 } else { 1 }));
    folder.assert_mix(&mix.collect::<Vec<_>>());
}

#[test]
fn a_named_write_outlasts_a_sweep_but_yields_to_a_pin_and_to_the_next_write() {
    let folder = Folder::new();
    let volume = folder.create(CreateOptions::new().size_bytes(8 << 20).cipher("chacha20"));
    volume.pin(0, 1 << 20, "salsa20").unwrap();
    volume.close().unwrap();

    let served = folder.serve("");
    // This client has only the old option, EXPORT_NAME.
    let mut stream = UnixStream::connect(&served.socket).unwrap();
    let export = nbd::client::handshake(&mut stream, b"chacha8").unwrap();
    let mut client = nbd::client::NbdClient::new(stream, &export);
    std::io::Write::write_all(&mut client, &noise(1, 7 * MIB)).unwrap();
    served.open().write(5 * MIB, &noise(2, 2 * MIB)).unwrap();
    served.stop();
    folder.assert_mix(&[("salsa20", 1), ("chacha8", 4), ("chacha20", 2)]);

    let volume = folder.open();
    let mut switch = Switch::to("aes256-gcm");
    switch.converge = true;
    volume.switch(&switch).unwrap();
    volume.wait_for_sweep(|_| Ok(())).unwrap();
    volume.close().unwrap();
    folder.assert_mix(&[("salsa20", 1), ("chacha8", 4), ("aes256-gcm", 2)]);
}

#[test]
fn unknown_unfitting_and_weak_names_are_refused_with_the_reason() {
    let folder = Folder::new();
    folder.create(CreateOptions::new().size_bytes(8 << 20).expansion(false)).close().unwrap();
    fs::write(folder.path("policy"), "floor = 'chacha20'\ndefault = 'chacha20'").unwrap();
    let served = folder.serve("--policy policy");
    let offered = [
        "",
        "chacha20",
        "salsa20",
        "aes256-ctr",
        "aes256-xts",
        "aes256-gcm",
        "hc256",
        "aegis256x4",
    ];
    assert_eq!(listed(&folder, &served.uri), offered);
    for (export, words) in [
        ("rot13", "no such export; leave the export name empty, or choose from chacha20, salsa20"),
        ("freestyle-strong", "created without --expansion"),
        ("chacha8", "below the policy's floor"),
    ] {
        let reason = refusal(&folder, &served.uri, export);
        assert!(reason.contains(words), "{reason}");
    }
    let mut stream = UnixStream::connect(&served.socket).unwrap();
    assert!(nbd::client::handshake(&mut stream, b"chacha8").is_err());
    served.stop();
    folder.assert_mix(&[]);
}
