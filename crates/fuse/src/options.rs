//! How a volume is to be mounted.

use std::path::Path;
use std::sync::Arc;

use flexcrypt::{Result, Volume};
use fuser::{MountOption, SessionACL};

use crate::Mount;

/// A choice that `mount` and fstab know by name. All are off by default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MountFlag {
    /// `allow_other`: other users get in, as far as each file's mode lets them. Unless root mounts,
    /// this needs `user_allow_other` in `/etc/fuse.conf`.
    AllowOther,
    /// `suid`: set-user-id and set-group-id bits take effect. Only for root.
    Suid,
    /// `dev`: device files can be opened. Only for root.
    Dev,
    /// `noexec`: no file can be run.
    NoExec,
    /// `sync`: every write is durable when it returns.
    Sync,
}

type CipherFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// How a volume is to be mounted. A read-only volume gives a read-only mount.
#[derive(Clone, Default)]
pub struct MountOptions {
    flags: Vec<MountFlag>,
    source: Option<String>,
    cipher_filter: Option<CipherFilter>,
}

impl MountOptions {
    /// For the user who mounts, and nobody else.
    pub fn new() -> Self {
        Self::default()
    }

    /// Turns a flag on or off.
    #[must_use]
    pub fn flag(mut self, flag: MountFlag, on: bool) -> Self {
        self.flags.retain(|&other| other != flag);
        self.flags.extend(on.then_some(flag));
        self
    }

    /// What the mount table and `df` show as the source, such as the volume's path.
    #[must_use]
    pub fn source(mut self, name: impl Into<String>) -> Self {
        self.source = Some(name.into());
        self
    }

    /// Refuses, with `EPERM`, to put a file under a cipher for whose name `allows` says no.
    #[must_use]
    pub fn cipher_filter(mut self, allows: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.cipher_filter = Some(Arc::new(allows));
        self
    }

    /// Shows the volume's filesystem in `folder`, and returns once that works. A volume in which
    /// nothing is written gets a new filesystem. One with other data is refused.
    pub fn mount(&self, volume: Arc<Volume>, folder: impl AsRef<Path>) -> Result<Mount> {
        crate::folder::mount(self, volume, folder.as_ref())
    }

    pub(crate) fn allows_cipher(&self, name: &str) -> bool {
        self.cipher_filter.as_ref().is_none_or(|allows| allows(name))
    }

    pub(crate) fn config(&self, read_only: bool) -> fuser::Config {
        let mut config = fuser::Config::default();
        config.mount_options = vec![
            MountOption::FSName(self.source.clone().unwrap_or_else(|| "flexcrypt".into())),
            // As `Subtype`, it would not reach the kernel when root mounts.
            MountOption::CUSTOM("subtype=flexcrypt".into()),
            MountOption::DefaultPermissions,
            MountOption::NoAtime,
            if read_only { MountOption::RO } else { MountOption::RW },
        ];
        for flag in &self.flags {
            match flag {
                MountFlag::AllowOther => config.acl = SessionACL::All,
                MountFlag::Suid => config.mount_options.push(MountOption::Suid),
                MountFlag::Dev => config.mount_options.push(MountOption::Dev),
                MountFlag::NoExec => config.mount_options.push(MountOption::NoExec),
                MountFlag::Sync => config.mount_options.push(MountOption::Sync),
            }
        }
        // More than the cores, since some wait for the disk.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        config.n_threads = Some(cores.clamp(4, 12));
        config
    }
}
