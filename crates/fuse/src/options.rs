//! How a volume is to be mounted.

use std::path::Path;
use std::sync::Arc;

use flexcrypt::{Error, Location, Result};
use fuser::{MountOption, SessionACL};
use rustix::mount::{MountFlags, mount_remount};

/// Says whether a file may be put under the cipher of this name.
type CipherFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// How a volume is to be mounted. A read-only volume gives a read-only mount.
#[derive(Clone, Default)]
pub struct MountOptions {
    /// What the mount table and `df` show as the source, such as the volume's path.
    pub source: Option<String>,
    /// Other users get in, as far as each file's mode lets them. Unless root mounts, this needs
    /// `user_allow_other` in `/etc/fuse.conf`.
    pub allow_other: bool,
    /// Set-user-id and set-group-id bits take effect. Only for root.
    pub suid: bool,
    /// Device files can be opened. Only for root.
    pub dev: bool,
    /// No file can be run.
    pub noexec: bool,
    /// No symbolic link is followed. Only for root.
    pub nosymfollow: bool,
    /// Every write and every change of names is durable when it returns.
    pub sync: bool,
    /// Every change of names is.
    pub dirsync: bool,
    /// A read sets the time of access, if that is older than the last change or than a day.
    pub relatime: bool,
    /// Every file shows this owner, whoever is stored. That turns `suid` off.
    pub uid: Option<u32>,
    /// The same for its group.
    pub gid: Option<u32>,
    /// A filesystem that this mount makes will enlarge its volume as it fills.
    pub grows: bool,
    /// For a security module, such as `context=…`.
    pub labels: Vec<String>,
    /// A cipher that this refuses gives `EPERM`.
    pub cipher_filter: Option<CipherFilter>,
}

impl MountOptions {
    /// Otherwise any user could make a program that runs as the one who is shown.
    fn allows_suid(&self) -> bool {
        self.suid && self.uid.or(self.gid).is_none()
    }

    /// Gives a mount those of these options that the kernel alone sees to. This needs root.
    pub fn remount(&self, folder: &Path, read_only: bool) -> Result<()> {
        let flags = [
            (MountFlags::RDONLY, read_only),
            (MountFlags::NOSUID, !self.allows_suid()),
            (MountFlags::NODEV, !self.dev),
            (MountFlags::NOEXEC, self.noexec),
            (MountFlags::NOSYMFOLLOW, self.nosymfollow),
            (MountFlags::SYNCHRONOUS, self.sync),
        ];
        let flags = flags.iter().filter(|it| it.1).map(|it| it.0).collect();
        mount_remount(folder, flags, "").map_err(|error| {
            Error::io(
                format_args!("change the options of {}", Location::from(folder)),
                error.into(),
            )
        })
    }

    pub(crate) fn config(&self, read_only: bool) -> fuser::Config {
        let mut config = fuser::Config::default();
        config.mount_options = vec![
            MountOption::FSName(self.source.clone().unwrap_or_else(|| "flexcrypt".into())),
            // As `Subtype`, it would not reach the kernel when root mounts.
            MountOption::CUSTOM("subtype=flexcrypt".into()),
            MountOption::DefaultPermissions,
            if self.relatime { MountOption::Atime } else { MountOption::NoAtime },
            if read_only { MountOption::RO } else { MountOption::RW },
        ];
        config.mount_options.extend(self.allows_suid().then_some(MountOption::Suid));
        config.mount_options.extend(self.dev.then_some(MountOption::Dev));
        config.mount_options.extend(self.noexec.then_some(MountOption::NoExec));
        config.mount_options.extend(self.sync.then_some(MountOption::Sync));
        config.mount_options.extend(self.dirsync.then_some(MountOption::DirSync));
        config.mount_options.extend(self.labels.iter().cloned().map(MountOption::CUSTOM));
        if self.allow_other {
            config.acl = SessionACL::All;
        }
        // More than the cores, since some wait for the disk.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        config.n_threads = Some(cores.clamp(4, 12));
        config
    }
}
