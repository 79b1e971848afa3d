//! `flexcrypt serve`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use flexcrypt::Result;
use flexcrypt_cli_common::ServeArgs;

#[derive(clap::Args)]
pub struct ServeCommandArgs {
    /// The file, block device or NBD URI that holds the volume
    volume: OsString,

    /// Speak vhost-user-blk on this Unix socket, which gets mode 0600
    #[arg(long, value_name = "SOCKET")]
    vhost_user: PathBuf,

    /// The most queues that a guest may use; each one in use has a thread
    #[arg(long, value_name = "N", default_value = "64")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=256))]
    queues: u16,

    /// Run this shell command with $unixsocket set, then exit with its status
    #[arg(long, value_name = "COMMAND")]
    run: Option<OsString>,

    /// Go to the background once the disk is ready
    #[arg(long, conflicts_with = "run")]
    fork: bool,

    /// Write the server's process id to F once the disk is ready
    #[arg(long, value_name = "F")]
    pid_file: Option<PathBuf>,

    /// Keep the volume's file in the host's page cache, and use no direct I/O
    #[arg(long)]
    page_cache: bool,

    #[command(flatten)]
    serve: ServeArgs,
}

#[cfg(target_pointer_width = "64")]
pub fn run(args: &ServeCommandArgs) -> Result<ExitCode> {
    use std::sync::Arc;

    use flexcrypt::Error;
    use flexcrypt_blockdev::serve::{LaunchOptions, ServedVolume, SocketFile, launch, socket_path};
    use flexcrypt_vhost_user::VhostServer;

    flexcrypt_cli_common::abort_on_panic();
    let path = socket_path(&args.vhost_user)?;
    let options = LaunchOptions {
        volume: &args.volume,
        serve: &args.serve,
        page_cache: args.page_cache,
        fork: args.fork,
        pid_file: args.pid_file.as_deref(),
        socket: Some(&args.vhost_user),
        certificates: None,
        serves_kernel: false,
        root: None,
    };
    launch(options, async |launched, mut signals| {
        let socket = SocketFile::bind(&path)?;
        let mut served = ServedVolume::open(launched, |disk, _| {
            let id = hex::encode(disk.volume().volume_id());
            let serial = std::array::from_fn(|at| id.as_bytes()[at]);
            let start = |own| VhostServer::start(own, Arc::new(disk), serial, args.queues);
            let started = socket.1.try_clone().map(Into::into).and_then(start);
            started.map_err(|error| Error::io("start the server's thread", error))
        })?;
        let variables = [("unixsocket", path.as_os_str())];
        let command = args.run.as_deref().map(|command| (command, &variables[..]));
        let place = path.to_string_lossy();
        let outcome = served.serve_until_done((&place, true), command, &mut signals).await;
        served.announce_stopping();
        served.close(socket).and(outcome)
    })
}

#[cfg(not(target_pointer_width = "64"))]
pub fn run(_: &ServeCommandArgs) -> Result<ExitCode> {
    Err(crate::common::usage("vhost-user needs a 64-bit machine; use flexcrypt-nbd".to_owned()))
}
