//! The systemd generator: a service for each line, and what pulls it in.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use crate::start::{CREDENTIALS, credential_names, pid_file};
use crate::{BootLine, BootTable};

/// As `systemd-escape` does it.
fn escape(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b'/' => "-".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b":_.".contains(&byte) => char::from(byte).into(),
        _ => format!(r"\x{byte:02x}"),
    });
    escaped.collect()
}

fn escape_path(path: &str) -> String {
    escape(&path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"))
}

/// As one word of a setting.
fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('%', "%%"))
}

fn target_of(line: &BootLine) -> &'static str {
    if line.needs_network { "remote-fs.target" } else { "local-fs.target" }
}

fn dependencies(line: &BootLine) -> String {
    let mut text = String::new();
    for path in line.paths() {
        text += &match path.starts_with("/dev/") {
            true => format!("Wants={0}.device\nAfter={0}.device\n", escape_path(path)),
            false => {
                format!("RequiresMountsFor={}\nAfter=systemd-remount-fs.service\n", quote(path))
            }
        };
    }
    // Wanted and not required, since a person can step in for either.
    for (unit, is_needed) in
        [("dev-tpmrm0.device", line.needs_tpm), ("network-online.target", line.needs_network)]
    {
        text.extend(is_needed.then(|| format!("Wants={unit}\nAfter={unit}\n")));
    }
    text.extend((!line.may_fail).then(|| format!("Before={}\n", target_of(line))));
    text
}

fn service(name: &str, dependencies: &str, program: &str) -> String {
    let (table, pid_file, program) = (BootTable::PATH, pid_file(name), quote(program));
    let device = escape_path(&format!("/dev/flexcrypt/{name}"));
    let credentials = CREDENTIALS.iter().flat_map(|(kind, _)| credential_names(name, kind));
    let credentials: String = credentials.map(|it| format!("LoadCredential={it}\n")).collect();
    // Mounts come after the blockdev target, and so stop before this does. A volume that the
    // initramfs has attached is not this unit's to stop.
    format!(
        "[Unit]
Description=FlexCrypt volume {name}
SourcePath={table}
DefaultDependencies=no
IgnoreOnIsolate=yes
ConditionPathExists=!/dev/flexcrypt/{name}
Conflicts=umount.target
Before=umount.target blockdev@{device}.target
Wants=blockdev@{device}.target
After=systemd-journald.socket systemd-udevd-kernel.socket
{dependencies}
[Service]
Type=forking
PIDFile={pid_file}
ExecStart={program} boot start {name}
TimeoutStartSec=infinity
TimeoutStopSec=5min
KillMode=mixed
OOMScoreAdjust=-1000
LimitMEMLOCK=infinity
{credentials}"
    )
}

fn write_unit(folder: &Path, name: &str, line: Option<&BootLine>, program: &str) -> io::Result<()> {
    let unit = format!("flexcrypt@{}.service", escape(name));
    fs::write(
        folder.join(&unit),
        service(name, &line.map(dependencies).unwrap_or_default(), program),
    )?;
    let subfolder =
        |name: String| fs::create_dir_all(folder.join(&name)).map(|()| folder.join(name));
    let pull_in = |by: String| symlink(format!("../{unit}"), subfolder(by)?.join(&unit));
    let device = escape_path(&format!("/dev/flexcrypt/{name}"));
    pull_in(format!("{device}.device.requires"))?;
    // A person may take any time to type.
    let patience = subfolder(format!("{device}.device.d"))?.join("flexcrypt.conf");
    fs::write(patience, "[Unit]\nJobRunningTimeoutSec=infinity\n")?;
    match line.filter(|line| !line.is_manual) {
        Some(line) => pull_in(format!(
            "{}.{}",
            target_of(line),
            if line.may_fail { "wants" } else { "requires" }
        )),
        None => Ok(()),
    }
}

/// Writes the units into a generator's folder, and logs each line that it cannot use. Such a line
/// gets a unit too, which fails with the reason, so that nothing waits for its device.
pub fn write_units(table: &BootTable, folder: &Path, program: &str) {
    for line in &table.0 {
        let name = match line {
            Ok(line) => Some(&line.name),
            Err(mistake) => {
                tracing::error!("{mistake}");
                mistake.name.as_ref()
            }
        };
        if let Some(name) = name
            && let Err(error) = write_unit(folder, name, line.as_ref().ok(), program)
        {
            tracing::error!("cannot write the unit for {name}: {error}");
        }
    }
}
