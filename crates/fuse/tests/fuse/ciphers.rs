//! A cipher for a file, a folder or a range.

use std::path::Path;
use std::sync::Arc;

use flexcrypt_fuse::{MountOptions, pin, unpin};
use rustix::fs::{XattrFlags, getxattr, removexattr, setxattr};
use rustix::io::Errno;

use crate::rig::Rig;

const CIPHER: &str = "user.flexcrypt.cipher";

fn set(path: &Path, value: &[u8]) -> Result<(), Errno> {
    setxattr(path, CIPHER, value, XattrFlags::empty())
}

fn pins(path: &Path) -> Vec<String> {
    let mut text = [0; 4096];
    let length = getxattr(path, "user.flexcrypt.pins", &mut text).unwrap();
    str::from_utf8(&text[..length]).unwrap().lines().map(String::from).collect()
}

#[test]
fn the_attribute_converts_a_file_and_folders_hand_it_on() {
    let rig = Rig::new(16 << 20);
    rig.shell("head -c 40960 /dev/urandom | tee ../data >f; mkdir d");
    set(&rig.path("f"), b"salsa20\n").unwrap();
    set(&rig.path("d"), b"hc128").unwrap();
    rig.shell("mkdir d/e; cp f d/e/g");
    let rig = rig.remount();
    assert_eq!([rig.blocks_under("salsa20"), rig.blocks_under("hc128")], [10, 10]);
    let listed = rig.python("print([(n, os.getxattr('d/e/g', n)) for n in os.listxattr('d/e/g')])");
    assert_eq!(listed, "[('user.flexcrypt.cipher', b'hc128')]");
    removexattr(rig.path("f"), CIPHER).unwrap();
    assert_eq!(removexattr(rig.path("f"), CIPHER), Err(Errno::NODATA));
    assert_eq!(rig.blocks_under("salsa20"), 0);
    rig.remount().shell("cmp f ../data; cmp d/e/g ../data");
}

#[test]
fn bad_and_forbidden_ciphers_are_refused() {
    let filter = Arc::new(|name: &str| name != "chacha8");
    let options = MountOptions { cipher_filter: Some(filter), ..MountOptions::default() };
    let rig = Rig::with(8 << 20, &options);
    rig.shell("echo one >f");
    let file = rig.path("f");
    for value in [&b"rot13"[..], b"", b"\xff", &[b'a'; 60_000]] {
        assert_eq!(set(&file, value), Err(Errno::INVAL));
    }
    assert_eq!(set(&file, b"chacha8\n"), Err(Errno::PERM));
    assert_eq!(setxattr(&file, CIPHER, b"hc128", XattrFlags::REPLACE), Err(Errno::NODATA));
    let misspelt = setxattr(&file, "user.flexcrypt.cypher", b"hc128", XattrFlags::empty());
    assert_eq!(misspelt, Err(Errno::INVAL));
    for (path, offset, length, cipher, words) in [
        ("f", 0, 1, "chacha8", "policy forbids"),
        ("f", 0, 1, "rot13", "no cipher \"rot13\""),
        ("f", 0, 1, "\0", "no cipher"),
        ("f", 0, 0, "hc128", "empty"),
        ("f", u64::MAX, 2, "hc128", "largest size"),
        (".", 0, 1, "hc128", "not a regular file in a mounted"),
        ("../volume", 0, 1, "hc128", "not a regular file in a mounted"),
    ] {
        let message = pin(&rig.path(path), offset, length, cipher).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(rig.python("print(os.listxattr('f'))"), "[]");
}

#[test]
fn a_range_is_pinned_listed_and_unpinned() {
    let rig = Rig::new(8 << 20);
    rig.shell("head -c 40960 /dev/urandom | tee ../data >f");
    pin(&rig.path("f"), 5000, 10_000, "salsa20").unwrap();
    unpin(&rig.path("f"), 8192, 1).unwrap();
    let rig = rig.remount();
    assert_eq!(pins(&rig.path("f")), ["4096 4096 salsa20", "12288 4096 salsa20"]);
    assert_eq!(rig.blocks_under("salsa20"), 2);
    rig.shell("cmp f ../data");
    let refusal = (10..80).find_map(|at| pin(&rig.path("f"), at * 8192, 1, "hc128").err());
    assert!(refusal.unwrap().to_string().contains("at most 64"));
    assert_eq!(pins(&rig.path("f")).len(), 64);
}
