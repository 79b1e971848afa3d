//! Runs each example. They assert what they show.

#[path = "../../examples/backup.rs"]
mod backup;
#[path = "../../examples/files.rs"]
mod files;
#[path = "../../examples/keys.rs"]
mod keys;
#[path = "../../examples/own_cipher.rs"]
mod own_cipher;
#[path = "../../examples/own_device.rs"]
mod own_device;
#[path = "../../examples/rollback.rs"]
mod rollback;
#[path = "../../examples/switching.rs"]
mod switching;

#[test]
fn backup() {
    backup::main().unwrap();
}

#[test]
fn files() {
    files::main().unwrap();
}

#[test]
fn keys() {
    keys::main().unwrap();
}

#[test]
fn own_cipher() {
    own_cipher::main().unwrap();
}

#[test]
fn own_device() {
    own_device::main().unwrap();
}

#[test]
fn rollback() {
    rollback::main().unwrap();
}

#[test]
fn switching() {
    switching::main().unwrap();
}
