//! Volumes that the root filesystem is on, or that are wanted as early.
//!
//! Their servers run in a tmpfs on `/run/initramfs`, with this program and its libraries in it.
//! That outlives the switch to the real root, and systemd returns to it as its last step.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use flexcrypt::{Error, ErrorKind, Result};
use rustix::mount::{MountFlags, mount};

use crate::{BootLine, BootTable, start};

const HOME: &str = "/run/initramfs";
const PROGRAM: &str = "/usr/bin/flexcrypt";
/// The hook lists here what the program needs in order to run.
const FILE_LIST: &str = "/usr/share/flexcrypt/files";
const DEVICE_PATIENCE: Duration = Duration::from_secs(30);

/// The lines that say `initramfs`, or that `fstab` has for `/` or `/usr`. It fails if one of
/// them has a mistake, since the machine would not boot.
pub fn table_for_initramfs(table: &BootTable, fstab: &str) -> Result<String> {
    let mut text = String::new();
    let essential =
        fstab.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [source, "/" | "/usr", ..] => source.strip_prefix("/dev/flexcrypt/"),
            _ => None,
        });
    let essential: Vec<_> = essential.collect();
    for name in &essential {
        let problem = match table.find(name) {
            Some(Ok(_)) => continue,
            Some(Err(mistake)) => mistake.to_string(),
            None => format!("fstab needs {name}, and {} has no line for it", BootTable::PATH),
        };
        return Err(Error::new(ErrorKind::InvalidInput, problem));
    }
    for line in &table.0 {
        match line {
            Ok(line) if line.is_early || essential.contains(&&*line.name) => {
                // The hook and the script of the initramfs look for these words.
                let token = if line.has_flag("--token") { " # token" } else { "" };
                let network = if line.needs_network { " # network" } else { "" };
                text += &format!("{}{token}{network}\n", line.text);
            }
            Ok(_) => {}
            Err(mistake) if mistake.is_early => {
                return Err(Error::new(ErrorKind::InvalidInput, mistake.to_string()));
            }
            Err(mistake) => tracing::warn!("{mistake}"),
        }
    }
    Ok(text)
}

fn furnish_home() -> io::Result<()> {
    fs::create_dir_all(HOME)?;
    // /run itself is noexec.
    mount("flexcrypt", HOME, "tmpfs", MountFlags::NOSUID, Some(c"mode=0755"))?;
    let listed = fs::read_to_string(FILE_LIST)?;
    // The network's files exist only if it is up.
    for file in listed
        .lines()
        .chain(["/etc/resolv.conf", "/etc/hosts"].into_iter().filter(|it| Path::new(it).exists()))
    {
        let copy = format!("{HOME}{file}");
        Path::new(&copy).parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::copy(file, copy)?;
    }
    let last_step = format!("{HOME}/shutdown");
    fs::write(&last_step, format!("#!{PROGRAM} shut-down\n"))?;
    fs::set_permissions(last_step, PermissionsExt::from_mode(0o755))
}

fn start_early(line: &BootLine) -> Result<u8> {
    let (mut line, deadline) = (line.clone(), Instant::now() + DEVICE_PATIENCE);
    let devices = line
        .paths()
        .filter(|it| it.starts_with("/dev/"))
        .chain(line.needs_tpm.then_some("/dev/tpmrm0"));
    for device in devices {
        while !Path::new(device).exists() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(100));
        }
    }
    // No secret is copied into an initramfs, so a person stands in for a file that is not there.
    line.flags.retain(|flag| match flag.split_once('=') {
        Some(("--key-file" | "--passphrase-file" | "--pin-file", path)) => Path::new(path).exists(),
        _ => true,
    });
    let mut flags = vec![format!("--move-into={HOME}")];
    if Command::new("plymouth").arg("--ping").status().is_ok_and(|it| it.success()) {
        flags.push(r#"--ask-with=plymouth ask-for-password --prompt "$1""#.into());
    }
    // systemd spares a process whose name starts with `@` when it shuts down.
    start::attach(&line, (Path::new(&format!("{HOME}{PROGRAM}")), "@flexcrypt"), &flags)
}

/// Attaches each line that is not attached yet, and gives the exit code of the last that had to work
/// and did not.
pub fn start_all_early(table: &BootTable) -> Result<u8> {
    if !Path::new(HOME).join("shutdown").exists() {
        furnish_home().map_err(|error| Error::io(format_args!("prepare {HOME}"), error))?;
    }
    let mut worst = 0;
    for line in
        table.0.iter().flatten().filter(|it| !Path::new("/dev/flexcrypt").join(&it.name).exists())
    {
        match start_early(line)? {
            code @ 1.. if !line.may_fail => worst = code,
            _ => {}
        }
    }
    Ok(worst)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn early(table: &str) -> Result<String> {
        table_for_initramfs(&BootTable::parse(table, |_| None), "UUID=1 / ext4")
    }

    #[test]
    fn a_mistake_is_fatal_only_in_a_line_that_the_boot_needs() {
        assert_eq!(early("late store none nofail").unwrap(), "");
        for line in ["root store none nofail,Initramfs", "root /a none tries=x, initramfs"] {
            assert!(early(line).unwrap_err().to_string().contains("line 1"));
        }
    }

    #[test]
    fn the_hook_is_told_of_a_token() {
        let line = "root /a none tang,fingerprint=1,initramfs";
        assert_eq!(early(line).unwrap(), format!("{line} # token # network\n"));
    }

    #[test]
    fn devices_are_awaited_by_the_names_that_udev_gives_them() {
        let line = r"a PARTLABEL=Ann's\040é none counter=rpmb:/dev/x\054block=2";
        let table = BootTable::parse(line, |_| None);
        let paths: Vec<_> = table.0[0].as_ref().unwrap().paths().collect();
        assert_eq!(paths, ["/dev/x", r"/dev/disk/by-partlabel/Ann\x27s\x20é"]);
    }
}
