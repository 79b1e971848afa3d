//! Which names lead to a server.

use std::fs;

use flexcrypt_control::requests::{AddMirror, DropRegion, GetStatus, WaitForSweep};
use flexcrypt_control::serve;

use crate::rig::Rig;

#[test]
fn a_server_is_found_by_its_store_and_not_by_a_path() {
    let rig = Rig::new();
    assert!(rig.find("v").is_none());
    let control = serve(rig.volume.clone()).unwrap();
    let path = |name| rig.at(name).as_path().unwrap().to_owned();
    fs::rename(path("v"), path("moved")).unwrap();
    fs::copy(path("moved"), path("v")).unwrap();
    assert!(rig.find("moved").is_some() && rig.find("v").is_none() && rig.find("none").is_none());
    drop(control);
    assert!(rig.find("moved").is_none());
}

#[test]
fn the_names_follow_the_stores() {
    let rig = Rig::new();
    let _control = serve(rig.volume.clone()).unwrap();
    rig.session()
        .call(AddMirror::new(Some("chacha8"), Some(&rig.at("w")), false).unwrap())
        .unwrap();
    let mut session = rig.find("w").unwrap();
    session.call(WaitForSweep).unwrap();
    session.call(DropRegion::Number(0)).unwrap();
    assert!(rig.find("v").is_none() && rig.find("w").is_some());
}

#[test]
fn a_second_server_is_found_once_the_first_has_gone() {
    let rig = Rig::new();
    let [first, _second] = [(); 2].map(|()| serve(rig.volume.clone()).unwrap());
    let mut early = rig.session();
    drop(first);
    assert!(early.call(GetStatus).unwrap_err().to_string().contains("stopped before it answered"));
    assert_eq!(rig.session().call(GetStatus).unwrap().state.served_by, Some(std::process::id()));
}
