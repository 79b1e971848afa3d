//! What is read before a volume opens: token slots, a Tang server's keys, and the boot table.

#![no_main]

use flexcrypt::{SecretKind, Token};
use flexcrypt_boot::BootTable;
use flexcrypt_tang::{Advertisement, TangBinding};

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
    for line in BootTable::parse(&String::from_utf8_lossy(bytes), |_| None).0.into_iter().flatten()
    {
        // They go into units and command lines.
        assert!(!line.name.contains(['/', '%']) && !line.store.contains(char::is_control));
        assert!(line.flags.iter().all(|it| it.starts_with("--") && !it.contains(char::is_control)));
    }
});
