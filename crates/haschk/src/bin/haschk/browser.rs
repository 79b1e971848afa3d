//! The browser extension's other half: installing it, and answering its native messages.

use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use haschk::{Domain, Error, Result, Verdict, judge};
use serde::Deserialize;
use serde_json::json;

use crate::check::{digest_of, shown};
use crate::lookup::LookupArgs;
use crate::{cannot, print, quarantine};

const HOST_NAME: &str = "org.flexcrypt.haschk";
/// It follows from the public key in the extension's manifest.
const EXTENSION_ID: &str = "mhlgfghaemipkpgpoiiodeimcjjfckda";
const EXTENSION: [(&str, &str); 4] = [
    ("manifest.json", include_str!("../../../extension/manifest.json")),
    ("background.js", include_str!("../../../extension/background.js")),
    ("warning.html", include_str!("../../../extension/warning.html")),
    ("warning.js", include_str!("../../../extension/warning.js")),
];
/// Under the user's folder for settings. The first is set up even if it is missing.
const BROWSERS: [&str; 5] =
    ["chromium", "google-chrome", "BraveSoftware/Brave-Browser", "microsoft-edge", "vivaldi"];
const MAX_MESSAGE_BYTES: u32 = 1 << 20;

#[derive(clap::Args)]
pub struct InstallArgs {
    /// The browser's folder of user data [default: those of Chromium and its relatives]
    #[arg(long, value_name = "DIR")]
    user_data_dir: Option<PathBuf>,

    #[command(flatten)]
    lookup: LookupArgs,
}

fn user_folder(variable: &str, usual: &str) -> io::Result<PathBuf> {
    let named = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    named
        .or_else(|| Some(env::home_dir()?.join(usual)))
        .ok_or_else(|| io::Error::other("HOME is not set"))
}

fn write(path: &Path, text: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, text))
}

pub fn install(args: &InstallArgs) -> Result<()> {
    args.lookup.open()?;
    let work = || {
        let home = user_folder("XDG_DATA_HOME", ".local/share")?.join("haschk");
        EXTENSION
            .iter()
            .try_for_each(|(name, text)| write(&home.join("extension").join(name), text))?;
        // A browser passes no options of ours to a host.
        let program = env::current_exe()?.to_string_lossy().into_owned();
        let words = [program, "native-host".into()].into_iter().chain(args.lookup.flags());
        let words: Vec<_> =
            words.map(|word| format!("'{}'", word.replace('\'', r"'\''"))).collect();
        let host = home.join("host");
        write(&host, &format!("#!/bin/sh\nexec {}\n", words.join(" ")))?;
        fs::set_permissions(&host, PermissionsExt::from_mode(0o755))?;

        let manifest = json!({
            "name": HOST_NAME,
            "description": "Checks downloads against their publishers' DNS",
            "path": host.to_string_lossy(),
            "type": "stdio",
            "allowed_origins": [format!("chrome-extension://{EXTENSION_ID}/")],
        });
        let settings = user_folder("XDG_CONFIG_HOME", ".config")?;
        let usual = BROWSERS
            .iter()
            .map(|name| settings.join(name))
            .enumerate()
            .filter(|(rank, it)| *rank == 0 || it.is_dir());
        let browsers = args
            .user_data_dir
            .clone()
            .map_or_else(|| usual.map(|it| it.1).collect(), |it| vec![it]);
        for browser in browsers {
            write(
                &browser.join(format!("NativeMessagingHosts/{HOST_NAME}.json")),
                &manifest.to_string(),
            )?;
        }
        Ok(home.join("extension"))
    };
    let extension = work().map_err(cannot("install the browser's host"))?;
    print(format_args!(
        "Installed. In chrome://extensions, turn on developer mode and load this folder:\n{}",
        shown(&extension)
    ))
}

/// All that the browser knows of a finished download.
#[derive(Deserialize)]
struct FinishedDownload {
    file: PathBuf,
    /// The origin that made the first request, which is `null` for a sandbox.
    initiator: Option<String>,
    /// The page of the tab, unless the first request was to replace that page.
    top: Option<String>,
    /// A page can choose this, and a redirect changes it.
    referrer: Option<String>,
    chain: Vec<String>,
}

impl FinishedDownload {
    /// The page that the user saw comes first, so that a frame in it cannot choose the judge.
    fn domains(&self) -> Vec<Domain> {
        let referrer = self.referrer.iter().filter(|_| self.initiator.is_none());
        let urls = self.top.iter().chain(&self.initiator).chain(referrer).chain(&self.chain);
        urls.flat_map(|url| Domain::candidates(url)).collect()
    }
}

fn receive() -> io::Result<FinishedDownload> {
    let mut length = [0; 4];
    io::stdin().read_exact(&mut length)?;
    let message = io::stdin().take(u32::from_ne_bytes(length).min(MAX_MESSAGE_BYTES).into());
    Ok(serde_json::from_reader(message)?)
}

/// Answers one message, with a warning or with none.
pub fn answer(lookup: &LookupArgs) -> Result<()> {
    let download = receive().map_err(cannot("read the browser's message"))?;
    let decide =
        || Ok(judge(lookup.open()?.backend(), &download.domains(), &digest_of(&download.file)?));
    let verdict = match download.file.is_absolute() && download.file.is_file() {
        true => decide().unwrap_or_else(Verdict::Unknown),
        false => Verdict::Unknown(Error::Failed("the file is gone".into())),
    };
    let warning = (!quarantine::allows(&verdict, false)).then(|| {
        match download.file.is_file().then(|| quarantine::put(&download.file, &download.file)) {
            Some(Ok(place)) => quarantine::warning(&verdict, &place),
            Some(Err(error)) => format!("{}\n{error}", quarantine::reason(&verdict)),
            None => quarantine::reason(&verdict),
        }
    });
    let reply = json!({"verdict": verdict.to_string(), "warning": warning}).to_string();
    let framed = [&(reply.len() as u32).to_ne_bytes(), reply.as_bytes()].concat();
    io::stdout()
        .write_all(&framed)
        .and_then(|()| io::stdout().flush())
        .map_err(cannot("answer the browser"))
}
