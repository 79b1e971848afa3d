//! `--integrity`, at create and through the server.

use crate::rig::{CHEAP, MIB, PW, Rig};
use crate::server::Served;

/// A MiB of text, then one of noise.
fn half_text() -> Vec<u8> {
    let mut image = b"all work and no play\n".repeat(MIB / 20);
    image.truncate(MIB);
    let mut state = 1u64;
    image.extend((0..MIB).map(|_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    }));
    image
}

#[test]
fn each_scheme_keeps_its_data_and_shows_what_it_stores() {
    for (scheme, share, pages) in [("merkle", 0.0, 4), ("entropy", 0.5, 2), ("compress", 0.5, 2)] {
        let (rig, image) = (Rig::new(), half_text());
        rig.ok(&format!("create v --size 2M --integrity {scheme} {PW} {CHEAP}"));
        assert_eq!(rig.json("status v")["integrity"], scheme);
        rig.import("v", &image);
        let status = rig.json(&format!("status v {PW}"));
        assert_eq!(status["cipher"] == "adiantum", scheme == "entropy");
        assert_eq!(status["tagless_share"], share);
        assert_eq!(status["record_page_bytes"], pages * 4096);
        let text = rig.text(&format!("status v {PW}"));
        assert!(text.contains(&format!("{:.1}% of written blocks", share * 100.0)), "{text}");

        rig.ok(&format!("backup v copy {PW}"));
        rig.ok(&format!("restore copy w {PW}"));
        rig.ok(&format!("rekey w --wait {PW}"));
        assert_eq!(rig.json(&format!("status w {PW}"))["tagless_share"], share);
        assert!(rig.export("w") == image);
    }
}

#[test]
fn the_server_creates_and_serves_each_scheme() {
    for scheme in ["entropy", "compress"] {
        let (rig, image) = (Rig::new(), half_text());
        let served = Served::start(&rig, &format!("v --create 2M --integrity {scheme} {CHEAP}"));
        served.write(&image);
        assert!(served.read_all() == image);
        let status = rig.json("status v");
        assert_eq!(status["tagless_share"], 0.5);
        assert!(status["io"]["integrity_written_bytes"].as_u64().unwrap() > 0);
        assert!(rig.text("status v").contains("for integrity"));
        served.stop();
    }
}

#[test]
fn a_wrong_scheme_or_a_useless_cipher_is_pointed_out() {
    let rig = Rig::new();
    rig.fails(&format!("create v --size 1M --integrity none {PW}"), 2, "merkle, entropy, compress");
    let line = format!("create v --size 1M --integrity entropy --cipher chacha20 {PW} {CHEAP}");
    rig.fails(&line, 0, "every block keeps its tag");
}
