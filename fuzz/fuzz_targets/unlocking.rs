//! What is read before a volume opens: token slots and their addresses, a Tang server's keys, and
//! the boot table.

#![no_main]

use flexcrypt::{SecretKind, Token};
use flexcrypt_boot::{BootTable, table_for_initramfs};
use flexcrypt_tang::{Advertisement, TangBinding, TangServer};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for token in [SecretKind::Tpm, SecretKind::Tang]
        .into_iter()
        .filter_map(|kind| Token::decode(kind, bytes))
    {
        assert_eq!(token.encode(), bytes);
        assert!(
            token.pcrs().len() <= 24 && (token.kind() == SecretKind::Tpm || !token.needs_pin())
        );
    }
    TangBinding::decode(bytes);
    Advertisement::parse(bytes).map(|keys| keys.thumbprints());
    let payload = data_encoding::BASE64URL_NOPAD.encode(bytes);
    let signed = format!(r#"{{"payload":"{payload}","protected":"e30","signature":"{payload}"}}"#);
    assert!(Advertisement::parse(signed.as_bytes()).is_none_or(|it| it.thumbprints().is_empty()));

    let text = String::from_utf8_lossy(bytes);
    assert!(!TangServer::new(&text).is_ok_and(|it| it.to_string().contains(['@', '?', '\n'])));
    flexcrypt_tpm::fuzzing::parse_address(&text);
    let table = BootTable::parse(&text, |_| None);
    let _ = table_for_initramfs(&table, &text);
    for line in table.0.into_iter().flatten() {
        // They go into units and command lines.
        assert!(!line.name.contains(['/', '%']) && !line.store.contains(char::is_control));
        assert!(line.flags.iter().all(|it| it.starts_with("--") && !it.contains(char::is_control)));
    }
});
