//! `flexcrypt create`.

use std::ffi::OsString;

use flexcrypt::{CreateOptions, ErrorKind, Integrity, Location, Needs, Result};
use flexcrypt_cli_common::{
    CounterArgs, KdfArgs, SecretArgs, format_size, integrity_parser, name_user, parse_size,
};

use crate::common::{output, usage};

#[derive(clap::Args)]
pub struct CreateArgs {
    /// The file or block device to hold the volume
    volume: OsString,

    /// The size that clients see [default on an existing store: all that fits]
    #[arg(long, value_name = "N", value_parser = parse_size)]
    size: Option<u64>,

    /// The cipher; auto is aes256-gcm on a CPU with AES instructions, else chacha20
    #[arg(long, value_name = "NAME", default_value = "auto")]
    cipher: String,

    /// How data is proved authentic; under entropy the default cipher is adiantum
    #[arg(long, value_name = "SCHEME", value_parser = integrity_parser(), default_value = "merkle")]
    integrity: Integrity,

    #[command(flatten)]
    secret: SecretArgs,

    #[command(flatten)]
    kdf: KdfArgs,

    #[command(flatten)]
    counter: CounterArgs,

    /// The size of a block group, which is the most that one bad block can cost: a power of two from 16K [default: 512K]
    #[arg(long, value_name = "N", value_parser = parse_size)]
    nugget_size: Option<u64>,

    /// Leave room for ciphers that expand their data [default in a file]
    #[arg(long, overrides_with = "no_expansion")]
    expansion: bool,

    /// Leave no such room [default on a device]
    #[arg(long)]
    no_expansion: bool,

    /// Take all of the space now and never give any back, so that a full disk fails no write
    #[arg(long)]
    preallocate: bool,

    /// Keep a heartbeat in the store, so that a second machine cannot write to it too
    #[arg(long)]
    multi_host: bool,

    /// Destroy whatever VOLUME holds now, and take over a counter that is in use
    #[arg(long)]
    force: bool,
}

pub fn run(args: &CreateArgs) -> Result<()> {
    let location = Location::parse(&args.volume)?;
    args.secret.needs().spare_store(&location, ErrorKind::WouldOverwrite)?;
    args.secret.needs().store(&location).spare_stdout()?;
    let counter = Needs::default().counter(args.counter.counter.as_deref());
    if args.secret.file().is_some_and(|file| counter.changes(file)) {
        return Err(usage("the counter cannot be the volume's key; name another file"));
    }
    let mut options = args
        .counter
        .apply(args.kdf.apply(CreateOptions::new()))
        .cipher(&args.cipher)
        .integrity(args.integrity)
        .preallocate(args.preallocate)
        .force(args.force);
    if let Some(bytes) = args.size {
        options = options.size_bytes(bytes);
    }
    if let Some(bytes) = args.nugget_size {
        options = options.nugget_bytes(bytes);
    }
    if args.expansion || args.no_expansion {
        options = options.expansion(args.expansion);
    }
    let volume = options.create_with(&location, || args.secret.read_new(&location));
    let volume = volume.map_err(|error| name_user(&location, error))?;
    if args.multi_host {
        volume.mark_multi_host()?;
    }
    let status = volume.status()?;
    volume.close()?;
    let is_wide =
        flexcrypt::ciphers::by_name(&status.cipher).is_some_and(|it| it.wide_block().is_some());
    if args.integrity == Integrity::Entropy && !is_wide {
        tracing::warn!(
            "under {} every block keeps its tag; only adiantum spares them",
            status.cipher
        );
    }
    let size = format_size(status.size_bytes);
    output::print(&format!("Created {location}: {size}, {}", status.cipher))
}
