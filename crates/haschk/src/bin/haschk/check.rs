//! `haschk verify` and `haschk fetch`.

use std::ffi::OsString;
use std::fs::{File, Permissions};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use haschk::{Digest, Domain, Download, Error, Result, Verdict, judge};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use url::Url;

use crate::lookup::LookupArgs;
use crate::{cannot, print, quarantine, warn};

#[derive(clap::Args)]
struct JudgeArgs {
    /// Ask this domain, and no other
    #[arg(long, value_name = "DOMAIN", conflicts_with = "from")]
    domain: Option<Domain>,

    /// The page that links to the file; its publisher is asked first
    #[arg(long, value_name = "URL", value_parser = parse_page)]
    from: Option<Url>,

    /// Accept only approval by --domain, or by the domain of --from
    #[arg(long)]
    require: bool,

    #[command(flatten)]
    lookup: LookupArgs,

    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn parse_page(text: &str) -> Result<Url, &'static str> {
    Url::parse(text)
        .ok()
        .filter(Url::has_host)
        .ok_or("expected a URL such as https://example.org/downloads")
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("publisher").args(["domain", "from"]).required(true))]
pub struct VerifyArgs {
    /// The file, or - for standard input
    #[arg(required_unless_present = "digest")]
    file: Option<PathBuf>,

    /// In place of a file: its SHA-256, or the root of a FlexCrypt backup
    #[arg(long, value_name = "HEX", conflicts_with = "file")]
    digest: Option<Digest>,

    #[command(flatten)]
    judge: JudgeArgs,
}

#[derive(clap::Args)]
pub struct FetchArgs {
    /// What to download
    url: String,

    /// Save it as FILE, in place of any that is there [default: its name in URL]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    judge: JudgeArgs,
}

pub fn digest_of(path: &Path) -> Result<Digest> {
    let digest = if path == "-" {
        Digest::of(std::io::stdin())
    } else {
        File::open(path).and_then(Digest::of)
    };
    digest.map_err(cannot(format_args!("read {path:?}")))
}

impl JudgeArgs {
    fn domains(&self, chain: &[String]) -> Vec<Domain> {
        let chain = chain.iter().filter(|_| !self.require && self.domain.is_none());
        let urls = self.from.iter().map(Url::as_str).chain(chain.map(String::as_str));
        self.domain.iter().cloned().chain(urls.flat_map(Domain::candidates)).collect()
    }

    /// `file` is where the file is now, if it is anywhere.
    fn report(&self, verdict: &Verdict, digest: &Digest, file: Option<&Path>) -> Result<ExitCode> {
        let (word, finding, code) = match verdict {
            Verdict::Approved(finding) => ("approved", Some(finding), 0),
            Verdict::NotListed(finding) => ("not-listed", Some(finding), 4),
            Verdict::NotDeployed => ("not-deployed", None, 8),
            Verdict::Unknown(_) => ("unknown", None, 1),
        };
        match self.json {
            true => print(json!({
                "verdict": word,
                "domain": finding.map(|it| it.domain.to_string()),
                "signed": finding.is_some_and(|it| it.is_signed),
                "sha256": digest.to_string(),
                "file": file.map(Path::to_string_lossy),
                "message": verdict.to_string(),
            })),
            false => {
                print(format_args!("{}: {verdict}", file.map_or_else(|| digest.to_string(), shown)))
            }
        }?;
        Ok(ExitCode::from(code))
    }
}

/// A path as it is, unless a terminal would act on it.
pub fn shown(path: &Path) -> String {
    path.to_str()
        .filter(|it| !it.contains(char::is_control))
        .map_or_else(|| format!("{path:?}"), str::to_owned)
}

pub fn verify(VerifyArgs { file, digest, judge: args }: &VerifyArgs) -> Result<ExitCode> {
    let lookups = args.lookup.open()?;
    let digest = digest.map_or_else(|| digest_of(file.as_deref().unwrap_or("-".as_ref())), Ok)?;
    let verdict = judge(lookups.backend(), &args.domains(&[]), &digest);
    if let (Verdict::NotListed(_), Some(_)) = (&verdict, file) {
        warn(quarantine::reason(&verdict));
    }
    args.report(&verdict, &digest, file.as_deref())
}

/// The last part of the URL that was typed. No server gets to choose the name.
fn name_in(url: &str) -> Option<PathBuf> {
    let url = Url::parse(url).ok()?;
    let name: Vec<u8> =
        percent_encoding::percent_decode_str(url.path_segments()?.next_back()?).collect();
    let is_plain = !name.is_empty()
        && !name.starts_with(b".")
        && !name.iter().any(|it| it.is_ascii_control() || *it == b'/');
    is_plain.then(|| OsString::from_vec(name).into())
}

pub fn fetch(FetchArgs { url, output, judge: args }: &FetchArgs) -> Result<ExitCode> {
    let invalid = |problem: &str| Error::Invalid(problem.into());
    if args.require && args.domain.is_none() && args.from.is_none() {
        return Err(invalid("--require needs --domain or --from, to say whose approval counts"));
    }
    let path = output
        .clone()
        .or_else(|| name_in(url))
        .ok_or_else(|| invalid("the URL names no file; give --output"))?;
    match path.symlink_metadata() {
        _ if path.as_os_str() == "-" => {
            return Err(invalid("nothing can be passed on before its verdict; name a file"));
        }
        Ok(_) if output.is_none() => {
            return Err(Error::Failed(format!("{path:?} exists; to replace it, give --output")));
        }
        Ok(found) if !found.is_file() => return Err(invalid("--output must name a plain file")),
        _ => {}
    }
    let (lookups, unsaved) = (args.lookup.open()?, || cannot(format!("save {path:?}")));
    let folder = path.parent().filter(|it| *it != "").unwrap_or(".".as_ref());
    let mut partial = tempfile::Builder::new();
    let partial = partial
        .prefix(".haschk-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
        .map_err(unsaved())?;

    let mut download = Download::start(url, Some(&lookups.dns))?;
    let bar = download.length_bytes().map_or_else(ProgressBar::no_length, ProgressBar::new);
    let style =
        ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {binary_bytes_per_sec}");
    let bar = bar.with_style(style.expect("the template is valid"));
    let digest = Digest::of_copy(bar.wrap_read(&mut download), partial.as_file());
    bar.finish_and_clear();
    let digest = digest
        .and_then(|it| partial.as_file().sync_all().map(|()| it))
        .map_err(cannot(format_args!("download {path:?}")))?;

    let verdict = judge(lookups.backend(), &args.domains(download.chain()), &digest);
    let place = if quarantine::allows(&verdict, args.require) {
        let kept = if output.is_some() {
            partial.persist(&path)
        } else {
            partial.persist_noclobber(&path)
        };
        kept.map(|_| path.clone()).map_err(|it| unsaved()(it.error))?
    } else {
        let place = quarantine::put(partial.path(), &path)?;
        warn(quarantine::warning(&verdict, &place));
        place
    };
    args.report(&verdict, &digest, Some(&place))
}
