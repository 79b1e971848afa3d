//! The examples of the release at commit b9f3354, byte for byte, and a use of `serve`. They stand
//! for users' programs: if one stops building or passing, change the library and never the copy.

// rustfmt does not look for modules inside a macro, so it leaves the copies alone.
macro_rules! frozen {
    ($($name:ident = $path:literal,)*) => {$(
        #[allow(warnings, reason = "later lints do not apply to frozen code")]
        #[path = $path]
        mod $name;

        #[test]
        fn $name() {
            $name::main().unwrap();
        }
    )*};
}

frozen! {
    backup = "b9f3354/backup.rs",
    files = "b9f3354/files.rs",
    keys = "b9f3354/keys.rs",
    own_cipher = "b9f3354/own_cipher.rs",
    own_device = "b9f3354/own_device.rs",
    rollback = "b9f3354/rollback.rs",
    serve = "b9f3354/serve.rs",
    switching = "b9f3354/switching.rs",
}

#[test]
fn a_backup_can_be_used_inside_catch_unwind() {
    let backup = flexcrypt::backup::Backup::open("/dev/null", None).ok();
    assert!(std::panic::catch_unwind(|| backup.is_none()).unwrap());
    assert!(std::panic::catch_unwind(move || backup.is_none()).unwrap());
}
