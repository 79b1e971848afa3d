//! How `mount` calls this program for a line of fstab: `flexcrypt VOLUME DIR -o OPTIONS`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// Options that are meant for `mount`, systemd or the kernel's FUSE, or that ask for what we do anyway.
const PASSED_OVER: &str = "defaults auto noauto user nouser users nousers owner noowner group \
    nogroup nofail _netdev comment helper uhelper atime diratime nodiratime nostrictatime lazytime \
    nolazytime iversion noiversion mand nomand silent loud acl user_xattr discard seclabel \
    default_permissions user_id group_id subtype fsname";

/// Each switch of `flexcrypt mount`, the options that turn it on, and those that turn it off.
const SWITCHES: [(&str, &[&str], &[&str]); 8] = [
    ("--read-only", &["ro"], &["rw"]),
    ("--with=suid", &["suid"], &["nosuid"]),
    ("--with=dev", &["dev"], &["nodev"]),
    ("--with=noexec", &["noexec"], &["exec"]),
    ("--with=nosymfollow", &["nosymfollow"], &["symfollow"]),
    ("--with=sync", &["sync"], &["async"]),
    ("--with=dirsync", &["dirsync"], &[]),
    ("--with=relatime", &["relatime", "strictatime"], &["noatime", "norelatime"]),
];

/// Turns such a call into one of `flexcrypt mount`, and leaves any other as it is. Of options that
/// contradict or repeat each other, the last counts.
pub fn translate(arguments: Vec<OsString>) -> Vec<OsString> {
    let [program, volume, folder, dash_o, options] = &arguments[..] else { return arguments };
    if dash_o != "-o" {
        return arguments;
    }
    // Each flag, by its name.
    let (mut flags, mut is_quoted) = (Vec::<(String, OsString)>::new(), false);
    for option in options.as_bytes().split(|&byte| {
        is_quoted ^= byte == b'"';
        byte == b',' && !is_quoted
    }) {
        let (name, value) = option.split_at(option.iter().take_while(|&&it| it != b'=').count());
        let name = &*String::from_utf8_lossy(name);
        let is_comment = name.is_empty() || name.starts_with("x-") || name.starts_with("X-");
        let (flag, is_given, value) =
            match SWITCHES.iter().find(|(_, on, off)| on.contains(&name) || off.contains(&name)) {
                Some(&(flag, on, _)) => (flag.to_owned(), on.contains(&name), &[][..]),
                None if is_comment || PASSED_OVER.split(' ').any(|it| it == name) => continue,
                None if name.ends_with("context") => (format!("--label={name}"), true, value),
                None => (format!("--{}", name.replace('_', "-")), true, value),
            };
        flags.retain(|(earlier, _)| *earlier != flag);
        let argument = OsString::from_vec([flag.as_bytes(), value].concat());
        flags.extend(is_given.then_some((flag, argument)));
    }
    let start = [program.clone(), "mount".into(), "--from-fstab".into()];
    let operands = [OsStr::new("--"), volume, folder].map(OsString::from);
    start.into_iter().chain(flags.into_iter().map(|it| it.1)).chain(operands).collect()
}

#[test]
fn the_last_option_counts_and_generic_ones_are_dropped() {
    let options =
        r#"ro,noexec,user=ann,X-mount.mkdir,rw,,uid=1,lazytime,uid=2,context="a:s0:c1,c2""#;
    let translated = translate(["fc", "v", "m", "-o", options].map(OsString::from).into());
    let flags = ["--with=noexec", "--uid=2", r#"--label=context="a:s0:c1,c2""#];
    assert_eq!(translated[3..], [&flags[..], &["--", "v", "m"]].concat());
}
