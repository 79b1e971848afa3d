//! `haschk publish`, `haschk revoke` and `haschk keygen`.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use haschk::{Change, Dht, DhtSigningKey, Digest, Domain, Error, Result, TsigKey, update_zone};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use zeroize::Zeroizing;

use crate::check::{digest_of, shown};
use crate::{cannot, print};

const MAX_KEY_FILE_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct PublishArgs {
    /// The files
    #[arg(value_name = "FILE", required_unless_present = "digest")]
    files: Vec<PathBuf>,

    /// In place of a file: its SHA-256, or the root of a FlexCrypt backup; may be repeated
    #[arg(long, value_name = "HEX")]
    digest: Vec<Digest>,

    /// The publisher's domain
    #[arg(long, value_name = "DOMAIN")]
    domain: Domain,

    /// Send a dynamic update to this name server
    #[arg(long, value_name = "HOST:PORT", requires = "tsig_key")]
    server: Option<String>,

    /// The file with the TSIG key that may update the zone
    #[arg(long, value_name = "F", requires = "server")]
    tsig_key: Option<PathBuf>,

    /// How long resolvers may keep a record, and so how long a revocation takes
    #[arg(long, value_name = "SECONDS", default_value = "300", value_parser = clap::value_parser!(u32).range(..1 << 31))]
    ttl: u32,

    /// Put signed values in OpenDHT, through the node whose REST proxy this is
    #[arg(long, value_name = "URL", requires = "signing_key", conflicts_with = "server")]
    dht: Option<String>,

    /// The file from `haschk keygen` that signs them
    #[arg(long, value_name = "F", requires = "dht")]
    signing_key: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct KeygenArgs {
    /// The new file for the secret half
    file: PathBuf,
}

fn read_key<K>(path: &Path, parse: impl FnOnce(&str) -> Result<K>) -> Result<K> {
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MAX_KEY_FILE_BYTES));
    let read = File::open(path)
        .and_then(|file| file.take(MAX_KEY_FILE_BYTES as u64).read_to_end(&mut bytes));
    read.map_err(cannot(format_args!("read {path:?}")))?;
    let text = Zeroizing::new(encoding_rs::UTF_8.decode(&bytes).0.into_owned());
    parse(&text).map_err(|error| Error::Invalid(format!("{path:?}: {error}")))
}

pub fn run(args: &PublishArgs, change: Change) -> Result<()> {
    let PublishArgs { domain, ttl, .. } = args;
    let tsig_key =
        args.tsig_key.as_deref().map(|path| read_key(path, TsigKey::parse)).transpose()?;
    let signing_key =
        args.signing_key.as_deref().map(|path| read_key(path, DhtSigningKey::parse)).transpose()?;
    if change == Change::Revoke && tsig_key.is_none() && signing_key.is_none() {
        let problem =
            "give --server and --tsig-key, or delete from the zone the line that `publish` prints";
        return Err(Error::Invalid(problem.into()));
    }
    let mut digests = args.files.iter().map(|path| digest_of(path)).collect::<Result<Vec<_>>>()?;
    digests.extend(&args.digest);
    let names =
        args.files.iter().map(|path| shown(path)).chain(args.digest.iter().map(Digest::to_string));

    if let Some((server, key)) = args.server.as_ref().zip(tsig_key) {
        update_zone(server, &key, domain, (change, &digests), *ttl)?;
    } else if let Some((proxy, key)) = args.dht.as_ref().zip(signing_key) {
        Dht::update(proxy, &key, domain, (change, &digests))?;
    } else {
        let line = |file| format!("{} {ttl} IN TXT \"OK\"", domain.record_name(file));
        print(line(None))?;
        return digests.iter().try_for_each(|digest| print(line(Some(digest))));
    }
    let verb = if change == Change::Publish { "Published" } else { "Revoked" };
    names.into_iter().try_for_each(|name| print(format_args!("{verb} {name} under {domain}")))
}

pub fn keygen(KeygenArgs { file: path }: &KeygenArgs) -> Result<()> {
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    let text = DhtSigningKey::generate()?;
    let created = File::options().write(true).create_new(true).mode(0o600).open(path);
    let saved =
        created.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()));
    saved.map_err(cannot(format_args!("create {path:?}")))?;
    print(hex::encode(DhtSigningKey::parse(&text)?.public_key()))
}
