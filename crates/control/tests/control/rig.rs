//! A volume in a scratch folder.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use flexcrypt::{CreateOptions, Location, Secret, Volume};
use flexcrypt_control::Session;
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Rig {
    pub volume: Arc<Volume>,
    folder: TempDir,
}

pub fn secret() -> Arc<Secret> {
    Arc::new(Secret::passphrase("open sesame").unwrap())
}

impl Rig {
    /// With an open 4 MiB volume `v`.
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options = CreateOptions::new().size_bytes(4 << 20);
        let options = options.kdf_time(Duration::ZERO).kdf_memory_bytes(64 << 10);
        let volume = options.create(folder.path().join("v"), &secret()).unwrap();
        Self { volume: Arc::new(volume), folder }
    }

    pub fn at(&self, name: &str) -> Location {
        self.folder.path().join(name).into()
    }

    pub fn find(&self, name: &str) -> Option<Session> {
        Session::find(&self.at(name)).unwrap()
    }

    pub fn session(&self) -> Session {
        self.find("v").expect("the volume is served")
    }

    /// Where this user's server for `v` listens if it can, with `suffix` added.
    pub fn address(&self, suffix: &str) -> SocketAddr {
        let (user, store) =
            (rustix::process::geteuid().as_raw(), self.volume.store_identities()[0]);
        SocketAddr::from_abstract_name(format!("flexcrypt/control/{user}/{store}{suffix}")).unwrap()
    }
}
