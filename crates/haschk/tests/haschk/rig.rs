//! A folder to work in, with Knot serving its zones.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

pub const TSIG_SECRET: &str = "c2l4dGVlbiBieXRlcyBvZiBrZXksIGFuZCBzb21lIG1vcmU=";
/// `signed.test` is signed. `down.test` has no data, which makes Knot answer SERVFAIL.
const ZONES: [&str; 6] =
    ["signed.test", "plain.test", "wild.test", "evil.test", "short.test", "co.uk"];

pub struct Daemon(pub Child);

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Self(child.unwrap_or_else(|error| panic!("{command:?}: {error}; scripts/test installs it")))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn free_port() -> u16 {
    loop {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        if UdpSocket::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match probe() {
            Some(found) => return found,
            None => {
                assert!(start.elapsed() < Duration::from_secs(60), "waited in vain for {what}")
            }
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub struct Rig {
    _knot: Daemon,
    folder: TempDir,
    pub port: u16,
}

impl Rig {
    pub fn new() -> Self {
        Self::start(false)
    }

    /// With a signed root of its own, whose keys are in the file `anchor`.
    pub fn with_root() -> Self {
        let rig = Self::start(true);
        let signer = rig.shell("keymgr -c knot.conf signed.test ds | head -1");
        rig.shell(&format!(
            "for it in 'begin .' 'set . {}' 'commit .'; do knotc -c knot.conf zone-$it; done",
            signer.trim().replace(" DS ", " 60 DS ")
        ));
        wait_for("the delegation", || rig.dig("signed.test DS").contains("DS").then_some(()));
        rig.write("anchor", rig.dig(". DNSKEY"));
        rig
    }

    fn start(has_root: bool) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let home = folder.path().display();
        let mut settings = format!(
            "server:\n rundir: {home}\n listen: 127.0.0.1@{port}\n udp-workers: 1\n tcp-workers: 1\n background-workers: 1\n\
             database:\n storage: {home}\n\
             key:\n- id: publisher\n  algorithm: hmac-sha256\n  secret: {TSIG_SECRET}\n\
             acl:\n- id: update\n  key: publisher\n  action: update\n\
             template:\n- id: default\n  storage: {home}\n  acl: update\n\
             zone:\n- domain: down.test\n"
        );
        for zone in ZONES.into_iter().chain(has_root.then_some(".")) {
            let mut data = "$TTL 60\n@ SOA ns.plain.test. root.plain.test. 1 60 60 60 1\n@ NS ns.plain.test.\n".to_owned();
            data += &match zone {
                "." => {
                    ZONES.map(|it| format!("{it}. NS ns.plain.test.\n")).concat()
                        + "ns.plain.test. A 127.0.0.1\n"
                }
                "wild.test" => "_haschk TXT OK\n*._haschk TXT OK\n".into(),
                "co.uk" => "_haschk TXT OK\n".into(),
                _ => "@ A 127.0.0.1\nns A 127.0.0.1\nwww A 127.0.0.1\n".into(),
            };
            fs::write(folder.path().join(format!("{zone}zone")), data).unwrap();
            let is_signed = matches!(zone, "." | "signed.test");
            settings +=
                &format!("- domain: {zone}\n  file: {zone}zone\n  dnssec-signing: {is_signed}\n");
        }
        fs::write(folder.path().join("knot.conf"), settings).unwrap();
        fs::write(folder.path().join("tsig"), format!("hmac-sha256:publisher:{TSIG_SECRET}\n"))
            .unwrap();
        let knot = Daemon::start(
            Command::new("/usr/sbin/knotd").args(["-c", "knot.conf"]).current_dir(&folder),
        );
        let rig = Self { _knot: knot, folder, port };
        for zone in ZONES.into_iter().chain(has_root.then_some(".")) {
            wait_for("Knot", || rig.dig(&format!("{zone} SOA")).contains("SOA").then_some(()));
        }
        rig
    }

    pub fn dig(&self, question: &str) -> String {
        self.shell(&format!(
            "kdig @127.0.0.1 -p {} +tcp +noall +answer {question} || true",
            self.port
        ))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// A command that knows of no home, proxy or certificate outside the folder.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env_clear().env("HOME", self.folder.path());
        command
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("SSL_CERT_FILE", self.path("ca.pem"));
        command
    }

    pub fn shell(&self, script: &str) -> String {
        let output = self.command("sh").args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Gives all that it prints. Unless `words` name a resolver, it is Knot.
    #[track_caller]
    pub fn haschk(&self, code: i32, words: &str) -> String {
        let mut command = self.command(env!("CARGO_BIN_EXE_haschk"));
        command.args(words.split_whitespace());
        if ["verify", "fetch", "install-host"].iter().any(|it| words.starts_with(it))
            && !words.contains("--resolver")
        {
            command.arg(format!("--resolver=127.0.0.1:{}", self.port));
        }
        let output = command.output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "haschk {words}: {text}");
        text
    }

    #[track_caller]
    pub fn expect(&self, code: i32, words: &str, phrase: &str) {
        let text = self.haschk(code, words);
        assert!(text.contains(phrase), "haschk {words}: no {phrase:?} in {text:?}");
    }

    pub fn updating(&self, domain: &str) -> String {
        format!("--domain {domain} --server 127.0.0.1:{} --tsig-key tsig", self.port)
    }

    /// Lists a file that holds its own name.
    pub fn publish(&self, name: &str, domain: &str) {
        self.write(name, name);
        self.haschk(0, &format!("publish {name} {}", self.updating(domain)));
    }
}
