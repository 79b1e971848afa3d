//! What users write after `rpmb:`.

use flexcrypt_core::ErrorKind;
use flexcrypt_rpmb::{address, link};

#[test]
fn an_address_is_the_absolute_device_alone() {
    for target in ["/a/chip", "/a/./chip,block=511", "/a//chip,block=0,key=k=1"] {
        assert_eq!(address(target).unwrap(), "rpmb:/a/chip");
    }
    let here = std::env::current_dir().unwrap();
    assert_eq!(address("chip").unwrap(), format!("rpmb:{}/chip", here.display()));
}

#[test]
fn a_malformed_target_shows_the_right_form() {
    for target in ["", ",block=1", "d,", "d,key=", "d,block=512", "d,block=x", "d,key=a,key=b"] {
        let error = address(target).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("rpmb:DEVICE[,key=PATH][,block=N]"), "{target}");
    }
}

#[test]
fn a_file_is_not_taken_for_a_chip() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = link(file.path().to_str().unwrap()).err().unwrap();
    assert!(error.to_string().contains("not the RPMB of an eMMC chip"), "{error}");
}

#[test]
fn an_absolute_spec_keeps_its_options() {
    let here = std::env::current_dir().unwrap();
    let expected = format!("rpmb:{0}/chip,key={0}/key,block=3", here.display());
    assert_eq!(flexcrypt_rpmb::absolute("chip,block=3,key=key").unwrap(), expected);
}
