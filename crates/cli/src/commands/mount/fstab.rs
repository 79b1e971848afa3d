//! How `mount` calls this program for a line of fstab: `flexcrypt VOLUME DIR -o OPTIONS`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// Options that are meant for `mount` or systemd, or that ask for nothing that we would do.
const PASSED_OVER: &str = "defaults rw auto noauto user nouser users owner group nofail _netdev \
    nodev nosuid exec atime noatime relatime nodiratime async default_permissions";

/// Turns such a call into one of `flexcrypt mount`, and leaves any other as it is.
pub fn translate(arguments: Vec<OsString>) -> Vec<OsString> {
    let [program, volume, folder, dash_o, options] = &arguments[..] else { return arguments };
    if dash_o != "-o" {
        return arguments;
    }
    let flags = options.as_bytes().split(|&byte| byte == b',').filter_map(flag);
    let operands = [OsStr::new("--"), volume, folder].map(OsString::from);
    [program.clone(), "mount".into()].into_iter().chain(flags).chain(operands).collect()
}

fn flag(option: &[u8]) -> Option<OsString> {
    let (name, value) = option.split_at(option.iter().take_while(|&&byte| byte != b'=').count());
    let name = String::from_utf8_lossy(name);
    let name = match &*name {
        "ro" => "read-only".to_owned(),
        "suid" | "dev" | "noexec" | "sync" => format!("with={name}"),
        "" | "comment" => return None,
        name if name.starts_with("x-") || PASSED_OVER.split(' ').any(|it| it == name) => {
            return None;
        }
        name => name.replace('_', "-"),
    };
    Some(OsString::from_vec([b"--", name.as_bytes(), value].concat()))
}
