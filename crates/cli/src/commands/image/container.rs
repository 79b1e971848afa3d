//! Files that hold a disk but are no raw image of it, and the command that imports the disk inside.

use std::path::Path;

use flexcrypt::Location;

/// A private folder for the socket, which serves plaintext.
const SERVE: &str = "d=$(mktemp -d) && qemu-nbd --read-only --fork --socket \"$d/s\"";

/// How each format starts.
const MAGICS: [(&[u8], Container); 11] = [
    (b"LUKS\xba\xbe\0\x01", Container::Luks1),
    (b"LUKS\xba\xbe", Container::Luks2),
    (b"FlexCrypt\r\n\x1a", Container::FlexCrypt),
    (b"QFI\xfb\0\0\0\x01", Container::Qemu("qcow")),
    (b"QFI\xfb", Container::Qemu("qcow2")),
    (b"KDMV", Container::Qemu("vmdk")),
    (b"vhdxfile", Container::Qemu("vhdx")),
    (b"conectix", Container::Qemu("vpc")),
    (b"\x1f\x8b\x08", Container::Compressed("gzip")),
    (b"\xfd7zXZ\0", Container::Compressed("xz")),
    (b"\x28\xb5\x2f\xfd", Container::Compressed("zstd")),
];

#[derive(Clone, Copy)]
enum Container {
    Luks1,
    Luks2,
    FlexCrypt,
    /// With QEMU's name for it.
    Qemu(&'static str),
    /// With the program that unpacks it.
    Compressed(&'static str),
}

/// What to say of an image that begins with `start`, if it is not raw. A stream has no `path`.
pub fn warning(start: &[u8], name: &str, path: Option<&Path>, volume: &Location) -> Option<String> {
    let (_, container) = MAGICS.iter().find(|(magic, _)| start.starts_with(magic))?;
    // With its ./ a name can pass neither for an option nor for one of QEMU's protocols.
    let file = path.map_or("FILE".into(), |it| Location::from(Path::new(".").join(it)).to_string());
    let import = format!("flexcrypt import {}", quote(&volume.to_string()));
    let import_served = format!("{import} \"nbd+unix:///?socket=$d/s\"");
    let options = format!("driver=luks,key-secret=old,file.filename={}", file.replace(',', ",,"));
    let (file, options) = (quote(&file), quote(&options));
    let (format, first, command) = match container {
        Container::Luks1 => (
            "LUKS1",
            "put its passphrase in old.key, with no line feed, and ",
            format!(
                "{SERVE} --object secret,id=old,file=old.key --image-opts {options} && \
                 {import_served}"
            ),
        ),
        Container::Luks2 => (
            "LUKS2",
            "become root and ",
            format!(
                "cryptsetup open --readonly {file} old && {import} /dev/mapper/old && \
                 cryptsetup close old"
            ),
        ),
        Container::FlexCrypt => {
            let command =
                format!("flexcrypt export {file} - --passphrase-file old.key | {import} -");
            ("a FlexCrypt volume", "put its passphrase in old.key and ", command)
        }
        Container::Qemu(format) => {
            (*format, "", format!("{SERVE} -f {format} {file} && {import_served}"))
        }
        Container::Compressed(program) => {
            (*program, "", format!("{program} -dc {file} | {import} -"))
        }
    };
    let is_encrypted = !matches!(container, Container::Qemu(_) | Container::Compressed(_));
    let still = if is_encrypted { ", still encrypted" } else { "" };
    let save = if path.is_none() { "save it as FILE, then " } else { "" };
    Some(format!(
        "{name} looks like {format}, and is copied as it is{still}; for the disk inside, \
         {save}{first}run `{command}`"
    ))
}

/// One word for a shell.
fn quote(word: &str) -> String {
    match word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+,-./:=_".contains(&byte)) {
        true => word.to_owned(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
