//! `flexcrypt attach` and `flexcrypt detach`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use flexcrypt::Result;
use flexcrypt_attach::{AttachOptions, Device, DeviceName, Driver};
use flexcrypt_blockdev::serve::{LaunchOptions, launch};
use flexcrypt_cli_common::ServeArgs;

use crate::common::usage;

#[derive(Clone, Copy, clap::ValueEnum)]
enum DriverName {
    Ublk,
    Nbd,
}

#[derive(clap::Args)]
pub struct AttachArgs {
    /// The file, block device or NBD URI that holds the volume
    volume: OsString,

    /// The kernel driver that makes the device [default: ublk if the kernel has it]
    #[arg(long, ignore_case = true)]
    driver: Option<DriverName>,

    /// Also make the link /dev/flexcrypt/NAME
    #[arg(long, value_parser = DeviceName::parse)]
    name: Option<DeviceName>,

    /// The device's sector size
    #[arg(long, value_name = "BYTES", default_value = "4096")]
    #[arg(value_parser = PossibleValuesParser::new(["512", "4096"]).try_map(|text| text.parse::<u32>()))]
    sector_size: u32,

    /// Stay here until the device is detached
    #[arg(long)]
    foreground: bool,

    /// What happens anyway, for those who are used to the servers
    #[arg(long, hide = true, conflicts_with_all = ["foreground", "run"])]
    fork: bool,

    /// Run this shell command with $device set, then detach and exit with its status
    #[arg(long, value_name = "COMMAND")]
    run: Option<OsString>,

    /// Write the server's process id to F once the device is ready
    #[arg(long, value_name = "F")]
    pid_file: Option<PathBuf>,

    /// Keep the volume's file in the host's page cache, and use no direct I/O
    #[arg(long)]
    page_cache: bool,

    /// Outlive the initramfs in this tmpfs
    #[arg(long, hide = true)]
    move_into: Option<PathBuf>,

    #[command(flatten)]
    serve: ServeArgs,
}

#[derive(clap::Args)]
pub struct DetachArgs {
    /// The device, such as /dev/ublkb0, or the name that it was given
    #[arg(value_name = "DEVICE|NAME")]
    device: String,
}

pub fn attach(args: &AttachArgs) -> Result<ExitCode> {
    flexcrypt_cli_common::abort_on_panic();
    let nbd = || Driver::nbd(None, flexcrypt_nbd::serve_kernel);
    let driver = match args.driver {
        Some(DriverName::Ublk) => Driver::ublk(),
        Some(DriverName::Nbd) => nbd(),
        None => Driver::ublk().inspect_err(|error| tracing::info!("{error}")).or_else(|_| nbd()),
    }?;
    let name = args.name.as_ref().map(DeviceName::reserve).transpose()?;
    let device =
        AttachOptions { driver, sector_bytes: args.sector_size, name, run: args.run.as_deref() };
    let options = LaunchOptions {
        volume: &args.volume,
        serve: &args.serve,
        page_cache: args.page_cache,
        fork: !args.foreground && args.run.is_none(),
        pid_file: args.pid_file.as_deref(),
        socket: None,
        certificates: None,
        serves_kernel: true,
        root: args.move_into.as_deref(),
    };
    launch(options, async |launched, signals| {
        flexcrypt_attach::serve(device, launched, signals).await
    })
}

pub fn detach(DetachArgs { device: text }: &DetachArgs) -> Result<()> {
    let named = DeviceName::parse(text).ok().and_then(|name| name.device());
    let device = named.or_else(|| Device::parse(text.as_ref())).ok_or_else(|| {
        usage(format!(
            "{text:?} is no attached device; give one such as /dev/ublkb0 or /dev/nbd0, or a name \
             from /dev/flexcrypt"
        ))
    })?;
    flexcrypt_attach::detach(device)
}
