//! `--publisher`: asking a domain whether it lists a backup.
//!
//! The `haschk` program does the asking, which keeps a DNS resolver out of the process that holds
//! the keys, and out of the initramfs.

use std::io::{self, Write};
use std::process::{Command, Stdio};

use flexcrypt::backup::Root;
use flexcrypt::{Error, ErrorKind, Result};

#[derive(clap::Args)]
pub struct PublisherArgs {
    /// Refuse a version whose root DOMAIN has not listed with `haschk publish`
    #[arg(long, value_name = "DOMAIN")]
    publisher: Option<String>,

    /// Ask this resolver, or with an https:// URL use DNS over HTTPS [default: the system's]
    #[arg(long, value_name = "HOST:PORT", requires = "publisher")]
    resolver: Option<String>,

    /// Believe no answer that DNSSEC does not prove
    #[arg(long, requires = "publisher")]
    require_dnssec: bool,
}

impl PublisherArgs {
    pub fn is_given(&self) -> bool {
        self.publisher.is_some()
    }

    /// False if there is no publisher to ask. Any answer but approval is an error.
    pub fn approves(&self, root: Root) -> Result<bool> {
        let Some(domain) = &self.publisher else { return Ok(false) };
        let beside = std::env::current_exe().map(|program| program.with_file_name("haschk"));
        let mut command =
            Command::new(beside.ok().filter(|it| it.exists()).unwrap_or("haschk".into()));
        command.args([
            "verify",
            "--json",
            &format!("--digest={root}"),
            &format!("--domain={domain}"),
        ]);
        command.args(self.resolver.iter().map(|resolver| format!("--resolver={resolver}")));
        command.args(self.require_dnssec.then_some("--require-dnssec"));
        let output = command.stdin(Stdio::null()).output();
        let output = output
            .map_err(|error| Error::io("run haschk, which --publisher needs installed", error))?;
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        let complaint = String::from_utf8_lossy(&output.stderr);
        let said = report["message"].as_str().or(complaint.lines().next()).unwrap_or_default();
        let (kind, problem) = match output.status.code() {
            Some(0) if report["verdict"] == "approved" => {
                let _ = writeln!(io::stderr(), "The backup is {said}");
                return Ok(true);
            }
            Some(4 | 8) => (
                ErrorKind::Damaged,
                format!(
                    "refusing version {root}, which is {said}; `flexcrypt backups` lists the others"
                ),
            ),
            Some(2) => (ErrorKind::InvalidInput, said.trim_start_matches("error: ").to_owned()),
            _ => (ErrorKind::Io, format!("{said}; try again, or give another --resolver")),
        };
        Err(Error::new(kind, problem))
    }
}
