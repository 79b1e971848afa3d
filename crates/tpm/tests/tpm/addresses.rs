//! What may follow `tpm:`, and what happens when no TPM is there.

use std::fs;
use std::os::unix::net::UnixListener;

use flexcrypt_core::ErrorKind;
use flexcrypt_tpm::{address, link};

use crate::fails;

#[test]
fn addresses_have_one_spelling() {
    let here = std::env::current_dir().unwrap().display().to_string();
    for (target, canonical) in [
        ("device:/dev/./tpmrm0", "device:/dev/tpmrm0".into()),
        ("swtpm:port=02321,host=::1", "swtpm:host=::1,port=2321".into()),
        (
            "swtpm:owner-auth-file=a=b,index=0x180000A,path=t",
            format!("swtpm:path={here}/t,index=0x0180000a,owner-auth-file={here}/a=b"),
        ),
    ] {
        assert_eq!(address(target).unwrap(), format!("tpm:{canonical}"));
        assert_eq!(address(&canonical).unwrap(), format!("tpm:{canonical}"));
    }
}

#[test]
fn bad_addresses_say_why() {
    for (target, why) in [
        ("", "only the device and swtpm"),
        ("cmd:true", "only the device and swtpm"),
        ("libtss2-tcti-device.so:x", "only the device and swtpm"),
        ("device:", "path is empty"),
        ("device:/a\x1b", "control character"),
        ("swtpm:path=/a,b", "not NAME=VALUE"),
        ("swtpm:path=/a,path=/b", "twice"),
        ("swtpm:path=/a,port=1", "no meaning"),
        ("swtpm:host=a,port=65536", "needs a port"),
        ("swtpm:port=1", "needs a path"),
        ("device:/a,index=0x01c00002", "index must be"),
        (&format!("device:/{}", "a".repeat(5000)), "longer than"),
    ] {
        assert_eq!(address(target).unwrap_err().kind(), ErrorKind::InvalidInput);
        fails(address(target), why);
    }
}

#[test]
fn a_file_is_not_written_to() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "precious").unwrap();
    fails(link(&format!("device:{}", file.path().display())), "as a TPM device");
    fails(link(&format!("swtpm:path={}", file.path().display())), "cannot reach the TPM");
    assert_eq!(fs::read(&file).unwrap(), b"precious");
}

#[test]
fn silence_times_out() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("mute");
    let _listener = UnixListener::bind(&socket).unwrap();
    fails(link(&format!("swtpm:path={}", socket.display())), "timed out");
}
