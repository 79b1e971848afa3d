//! Keeping a suspect file where nobody opens it by mistake, and letting it out on purpose.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use haschk::{Error, Result, Verdict};
use rustix::fs::Mode;
use tempfile::TempPath;

use crate::check::shown;
use crate::{cannot, print};

const EXTENSION: &str = "quarantined";

#[derive(clap::Args)]
pub struct ReleaseArgs {
    /// The file in quarantine
    file: PathBuf,

    /// Confirm that you trust it, though its publisher has not vouched for it
    #[arg(long, required = true)]
    accept_the_risk: bool,
}

pub fn allows(verdict: &Verdict, requires_approval: bool) -> bool {
    matches!(verdict, Verdict::Approved(_))
        || (*verdict == Verdict::NotDeployed && !requires_approval)
}

/// Replaces nothing, and leaves `from` where it is if it fails.
fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    let mut from = TempPath::try_from_path(from)?;
    from.disable_cleanup(true);
    from.persist_noclobber(to).map_err(|it| it.error)
}

/// Moves `file` to `NAME.quarantined`, or `NAME.quarantined-2` and so on, and gives that path.
pub fn put(file: &Path, name: &Path) -> Result<PathBuf> {
    let work = || {
        // Some filesystems have no modes, and the name is guard enough.
        let _ = fs::set_permissions(file, Permissions::from_mode(0o400));
        for number in 1.. {
            let suffix =
                if number == 1 { EXTENSION.into() } else { format!("{EXTENSION}-{number}") };
            let mut place = name.with_added_extension(&suffix);
            if place.file_name().is_some_and(|it| it.len() > 255) {
                place.set_file_name(format!("download.{suffix}"));
            }
            match move_file(file, &place) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                outcome => return outcome.map(|()| place),
            }
        }
        unreachable!("some name is free")
    };
    work().map_err(cannot(format_args!("put {name:?} in quarantine")))
}

/// Why a file is not to be trusted, for someone who has never heard of a checksum.
pub fn reason(verdict: &Verdict) -> String {
    match verdict {
        Verdict::NotListed(finding) => format!(
            "WARNING: this is not a file that {} has published. Someone may have changed it, and it \
             could harm your computer. Do not open it.",
            finding.domain
        ),
        Verdict::Unknown(error) => {
            format!("This file could not be checked, so do not open it yet ({error}).")
        }
        _ => "The publisher of this file has not vouched for it, so do not open it.".into(),
    }
}

pub fn warning(verdict: &Verdict, place: &Path) -> String {
    format!(
        "{}\nIt is in quarantine as {}. Delete it, or if you are sure that it is safe, run \
         `haschk release --accept-the-risk` on it.",
        reason(verdict),
        shown(place)
    )
}

pub fn release(ReleaseArgs { file, .. }: &ReleaseArgs) -> Result<()> {
    if !file.extension().is_some_and(|it| it.as_encoded_bytes().starts_with(EXTENSION.as_bytes())) {
        return Err(Error::Invalid(format!(
            "{file:?} is not in quarantine: its name would end in .{EXTENSION}"
        )));
    }
    let name = file.with_extension("");
    move_file(file, &name).map_err(cannot(format_args!("rename {file:?} to {name:?}")))?;
    let umask = rustix::process::umask(Mode::empty()).bits();
    let _ = fs::set_permissions(&name, Permissions::from_mode(0o666 & !umask));
    print(format_args!("Released {}, which nobody has vouched for", shown(&name)))
}
