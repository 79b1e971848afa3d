//! The bytes that releases store. They never change; a new form takes a new version.

use std::array::from_fn;
use std::fs;
use std::sync::{Arc, mpsc};

use aws_lc_rs::digest::{SHA256, digest};
use flexcrypt_core::{Counter, CounterLink, CounterValue, ErrorKind};
use flexcrypt_tpm::{connect, link};

use crate::proxy::{CREATE_PRIMARY, Proxy, code, pass};
use crate::swtpm::Swtpm;
use crate::value;

const INDEX: &str = "0x01801234";
const AUTH: [u8; 32] = [0xa5; 32];
const POLICY: &str = "834dee042b785f24d9ae7315e41029707b9d035879b1176d43c69d210e01fa42";
const CONTENT: &str = "466c657843727970742054504d207631\
                       101112131415161718191a1b1c1d1e1f\
                       0807060504030201\
                       404142434445464748494a4b4c4d4e4f505152535455565758595a5b5c5d5e5f";
/// The `TPMT_PUBLIC` from which a TPM derives the key that volumes know it by.
const TEMPLATE: &str = "0023000b000304720020\
                        1654777a35de2ded6851d647bfd65ca437852977acadbf2f243cd362c593bbe5\
                        00060080004300100003001000000000";

/// The counter behind a credential of fixed bytes, but for the TPM's fingerprint.
fn counter(tpm: &Swtpm) -> Arc<dyn Counter> {
    let mut link = link(&tpm.target()).unwrap();
    *link.credential = [&[1, 0x01, 0x80, 0x12, 0x34][..], &AUTH, &link.credential[37..]].concat();
    connect(&link).unwrap()
}

/// Runs `nvread` or `nvwrite` between the index and the file `content`.
fn transfer(tpm: &Swtpm, command: &str) {
    let (file, auth) = (tpm.path("content"), hex::encode(AUTH));
    tpm.tool(&format!("{command} {} -C {INDEX} -P hex:{auth} {INDEX}", file.display()));
}

#[test]
fn the_index_is_frozen() {
    let value = CounterValue {
        volume_id: from_fn(|at| 0x10 + at as u8),
        version: 0x0102_0304_0506_0708,
        digest: from_fn(|at| 0x40 + at as u8),
    };
    let tpm = Swtpm::start();
    assert!(counter(&tpm).swap(None, Some(&value)).unwrap());
    assert_eq!(counter(&tpm).read().unwrap(), Some(value));

    transfer(&tpm, "nvread -s 72 -o");
    assert_eq!(hex::encode(fs::read(tpm.path("content")).unwrap()), CONTENT);
    // The name is a hash of everything else about the index.
    let public = hex::decode(format!("01801234000b220410040020{POLICY}0048")).unwrap();
    let name = format!("name: 000b{}", hex::encode(digest(&SHA256, &public)));
    assert!(tpm.tool(&format!("nvreadpublic {INDEX}")).contains(&name));
}

#[test]
fn the_fingerprint_is_frozen() {
    let tpm = Swtpm::start();
    let (proxy, (record, recorded)) = (Proxy::before(&tpm), mpsc::channel());
    proxy.plan(move |command, tpm| {
        let reply = pass(command, tpm)?;
        if code(command) == CREATE_PRIMARY {
            record.send((command.to_vec(), reply.clone())).unwrap();
        }
        Some(reply)
    });
    let link = link(&proxy.target).unwrap();
    let (command, reply) = recorded.recv().unwrap();
    assert_eq!(hex::encode(&command[10..14]), "4000000b", "not the endorsement hierarchy");
    assert!(hex::encode(&command).ends_with(&format!("000400000000003a{TEMPLATE}000000000000")));
    // After the header, a handle, two lengths, and the template less its empty point.
    let point = &reply[10 + 4 + 4 + 2 + 54..];
    let fingerprint = digest(&SHA256, &[&point[2..34], &point[36..68]].concat());
    assert_eq!(&link.credential[37..], fingerprint.as_ref());
}

#[test]
fn an_index_of_another_version_is_named_and_left_alone() {
    let tpm = Swtpm::start();
    let counter = counter(&tpm);
    assert!(counter.swap(None, Some(&value(1))).unwrap());
    fs::write(tpm.path("content"), [&b"FlexCrypt TPM v2"[..], &value(1).to_bytes()].concat())
        .unwrap();
    transfer(&tpm, "nvwrite -i");
    let swaps = [Some(&value(2)), None].map(|new| counter.swap(Some(&value(1)), new).unwrap_err());
    for error in swaps.into_iter().chain([counter.read().unwrap_err()]) {
        assert_eq!(error.kind(), ErrorKind::NewerFormat);
        assert!(error.to_string().contains("format version 2"), "{error}");
    }
}

#[test]
fn a_credential_of_another_version_or_length_is_refused() {
    for (credential, kind, words) in [
        (vec![2; 69], ErrorKind::NewerFormat, "format version 2"),
        (vec![], ErrorKind::InvalidInput, "no link"),
        (vec![1; 68], ErrorKind::InvalidInput, "no link"),
        (vec![1; 70], ErrorKind::InvalidInput, "no link"),
    ] {
        let (address, credential) = ("tpm:device:/a".into(), credential.into());
        let error =
            connect(&CounterLink { address, credential, interval_seconds: 0 }).err().unwrap();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
}
