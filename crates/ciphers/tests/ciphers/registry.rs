//! The names and scores, which scripts and policies rely on.

use flexcrypt_ciphers::{all, auto, by_name, info, names};

#[test]
fn the_names_are_those_of_the_command_line() {
    let expected = "chacha8 chacha12 chacha20 salsa8 salsa12 salsa20 aes128-ctr aes256-ctr \
        aes256-xts aes256-gcm hc128 hc256 rabbit sosemanuk adiantum freestyle-min freestyle-fast \
        freestyle-balanced freestyle-strong aegis256x4";
    assert_eq!(names().collect::<Vec<_>>().join(" "), expected);
    assert_eq!(by_name(auto()).unwrap().name(), auto());
    assert!(by_name("rot13").is_none() && info("auto").is_none());
}

/// The manual's table has the paper's scores.
#[test]
fn the_manual_has_every_cipher_s_row() {
    let manual = include_str!("../../../../docs/reference/ciphers.md");
    for c in all() {
        let row = format!(
            "| `{}` | {} | {} | {} | {} | {} |",
            c.name, c.rounds, c.randomization, c.expansion, c.key_bits, c.extra_bytes
        );
        assert!(manual.contains(&row), "{row}");
    }
}
