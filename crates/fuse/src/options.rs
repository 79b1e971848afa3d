//! How a volume is to be mounted.

use std::sync::Arc;

use fuser::{MountOption, SessionACL};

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
    /// Every write is durable when it returns.
    pub sync: bool,
    /// A cipher that this refuses gives `EPERM`.
    pub cipher_filter: Option<CipherFilter>,
}

impl MountOptions {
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
        config.mount_options.extend(self.suid.then_some(MountOption::Suid));
        config.mount_options.extend(self.dev.then_some(MountOption::Dev));
        config.mount_options.extend(self.noexec.then_some(MountOption::NoExec));
        config.mount_options.extend(self.sync.then_some(MountOption::Sync));
        if self.allow_other {
            config.acl = SessionACL::All;
        }
        // More than the cores, since some wait for the disk.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        config.n_threads = Some(cores.clamp(4, 12));
        config
    }
}
