//! An emulated TPM in a scratch folder, and tpm2-tools as a second opinion on its state.

use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

pub struct Swtpm {
    process: Child,
    folder: TempDir,
}

impl Swtpm {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { process: spawn(&folder), folder }
    }

    /// Cuts the power: the TPM sees no `TPM2_Shutdown`.
    pub fn restart(&mut self) {
        self.stop();
        self.process = spawn(&self.folder);
    }

    pub fn stop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn target(&self) -> String {
        format!("swtpm:path={}", self.path("tpm").display())
    }

    #[track_caller]
    pub fn tool(&self, line: &str) -> String {
        let mut command = Command::new("tpm2");
        command.args(line.split(' ')).env("TPM2TOOLS_TCTI", self.target());
        let output = command.output().expect("install tpm2-tools");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn indices(&self) -> usize {
        self.tool("getcap handles-nv-index").lines().count()
    }

    #[track_caller]
    pub fn assert_nothing_loaded(&self) {
        for kind in ["loaded-session", "saved-session", "transient"] {
            assert_eq!(self.tool(&format!("getcap handles-{kind}")), "", "{kind}");
        }
    }
}

impl Drop for Swtpm {
    fn drop(&mut self) {
        self.stop();
    }
}

fn spawn(folder: &TempDir) -> Child {
    let line = "socket --tpm2 --tpmstate dir=. --flags not-need-init,startup-clear \
                --server type=unixio,path=tpm --ctrl type=unixio,path=tpm.ctrl";
    let mut command = Command::new("swtpm");
    command.args(line.split_whitespace()).current_dir(folder).stderr(Stdio::null());
    let mut process = command.spawn().expect("install swtpm");
    while UnixStream::connect(folder.path().join("tpm")).is_err() {
        assert_eq!(process.try_wait().unwrap(), None, "swtpm ended");
        std::thread::sleep(Duration::from_millis(5));
    }
    process
}
