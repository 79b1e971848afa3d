//! A new volume in a file, mounted.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use flexcrypt::{CreateOptions, OpenOptions, Secret, Volume};
use flexcrypt_fuse::{Mount, MountOptions};
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Rig {
    pub mount: Mount,
    pub volume: Arc<Volume>,
    pub scratch: TempDir,
}

fn secret() -> Secret {
    Secret::passphrase("test").unwrap()
}

pub fn create(folder: &Path, size_bytes: u64) -> Arc<Volume> {
    let options = CreateOptions::new().size_bytes(size_bytes).cipher("aes256-gcm");
    let options = options.kdf_time(Duration::from_millis(1)).kdf_memory_bytes(64 << 10);
    Arc::new(options.create(folder.join("volume").as_path(), &secret()).unwrap())
}

impl Rig {
    pub fn new(size_bytes: u64) -> Self {
        Self::with(size_bytes, &MountOptions::default())
    }

    /// For other users too, which needs root.
    pub fn shared() -> Self {
        assert!(rustix::process::geteuid().is_root(), "this test needs root");
        Self::with(16 << 20, &MountOptions { allow_other: true, dev: true, ..Default::default() })
    }

    /// Runs a script in the folder and then on the host's own filesystem, and demands the same
    /// output. `stranger` in it runs a command as a user in no group.
    pub fn assert_as_on_the_host(&self, script: &str) -> String {
        let stranger = r#"stranger() { setpriv --reuid 1234 --regid 1234 --clear-groups "$@"; }"#;
        let plain = TempDir::new_in("/var/tmp").unwrap();
        let [ours, theirs] = [self.mount.folder(), plain.path()].map(|folder| {
            self.shell(&format!(
                "{stranger}; cd {folder:?}; chmod 755 .; exec 2>&1; set +e; {script}\ntrue"
            ))
        });
        assert_eq!(ours, theirs);
        ours
    }

    pub fn with(size_bytes: u64, options: &MountOptions) -> Self {
        let scratch = TempDir::new().unwrap();
        Self::mount(create(scratch.path(), size_bytes), scratch, options)
    }

    fn mount(volume: Arc<Volume>, scratch: TempDir, options: &MountOptions) -> Self {
        let folder = scratch.path().join("mount");
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::set_permissions(&scratch, PermissionsExt::from_mode(0o755)).unwrap();
        Self { mount: options.mount(volume.clone(), &folder).unwrap(), volume, scratch }
    }

    fn open(scratch: TempDir, read_only: bool) -> Self {
        let path = scratch.path().join("volume");
        let volume = OpenOptions::new().read_only(read_only).open(path.as_path(), &secret());
        Self::mount(Arc::new(volume.unwrap()), scratch, &MountOptions::default())
    }

    /// Closes everything and opens it again, so that no cache has a say.
    pub fn remount(self) -> Self {
        self.mount.close().unwrap();
        self.volume.close().unwrap();
        Self::open(self.scratch, false)
    }

    /// Mounts a copy of the store as it is now, which is what a kill would leave.
    pub fn snapshot(&self, read_only: bool) -> Self {
        let copy = TempDir::new().unwrap();
        self.shell(&format!("cp --sparse=always ../volume {:?}", copy.path()));
        Self::open(copy, read_only)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.mount.folder().join(name)
    }

    /// Runs a script in the folder, and gives its output. Every command must succeed.
    pub fn shell(&self, script: &str) -> String {
        self.run("bash", &format!("set -euo pipefail; umask 022; {script}"))
    }

    /// For mappings and record locks, which need a process apart from the server's.
    pub fn python(&self, script: &str) -> String {
        self.run("python3", &format!("import errno, fcntl, mmap, os, sys\n{script}"))
    }

    fn run(&self, program: &str, script: &str) -> String {
        let mut command = Command::new(program);
        command.args(["-c", script]).current_dir(self.mount.folder()).env("LC_ALL", "C");
        let output = command.output().unwrap();
        let [said, complaint] =
            [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
        assert!(output.status.success(), "{script}\n{said}{complaint}");
        said.trim_end().into()
    }

    /// How many 4 KiB blocks of the volume are under a cipher.
    pub fn blocks_under(&self, cipher: &str) -> u64 {
        self.volume.status().unwrap().bytes_by_cipher.get(cipher).map_or(0, |bytes| bytes / 4096)
    }
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
