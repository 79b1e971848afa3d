//! `flexcrypt-nbd`: serves one volume as an NBD disk.

mod args;
mod listener;
mod tls;

use std::ffi::OsStr;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_attach::{AttachOptions, Device, Driver};
use flexcrypt_blockdev::serve::{
    LaunchOptions, Launched, ServedVolume, Signals, launch, take_passed_socket,
};
use flexcrypt_cli_common::{abort_on_panic, print_completions, write_man_pages};
use flexcrypt_nbd::{NbdServer, ServerLimits, exports, serve_kernel};
use flexcrypt_nbd_wire::tls::TlsAcceptor;

use args::NbdArgs;
use listener::{ListenAddress, NbdListener};

const PROGRAM: &str = "flexcrypt-nbd";
const DEFAULT_SECTOR_BYTES: u32 = 4096;

fn main() -> ExitCode {
    flexcrypt_cli_common::init();
    abort_on_panic();
    flexcrypt_attach::run_helper_if_asked().unwrap_or_else(|| {
        start(&NbdArgs::parse()).unwrap_or_else(|it| flexcrypt_cli_common::report(PROGRAM, &it))
    })
}

fn start(args: &NbdArgs) -> Result<ExitCode> {
    args.flock.apply();
    if let Some(shell) = args.completions {
        return print_completions(NbdArgs::command(), shell).map(|()| ExitCode::SUCCESS);
    }
    if let Some(folder) = &args.man {
        return write_man_pages(NbdArgs::command(), folder).map(|()| ExitCode::SUCCESS);
    }
    if let Some(number) = args.detach {
        return flexcrypt_attach::detach(Device::Nbd(number)).map(|()| ExitCode::SUCCESS);
    }
    let tls = args.tls.load()?;
    let passed = take_passed_socket()?;
    if passed.is_some() && (args.socket.is_some() || args.listen.is_some() || args.attach.is_some())
    {
        return Err(usage("a socket was passed; leave out --socket, --listen and --attach".into()));
    }
    let options = LaunchOptions {
        volume: args.volume.as_deref().unwrap_or_default(),
        serve: &args.serve,
        page_cache: args.page_cache,
        fork: args.fork,
        pid_file: args.pid_file.as_deref(),
        socket: args.socket.as_deref(),
        certificates: args.tls.tls_certificates.as_deref(),
        serves_kernel: args.attach.is_some(),
        root: None,
    };
    if let Some(wanted) = args.attach {
        let device = AttachOptions {
            driver: Driver::nbd(wanted, serve_kernel)?,
            sector_bytes: args.sector_size.unwrap_or(DEFAULT_SECTOR_BYTES),
            name: None,
            run: args.run.as_deref(),
        };
        return launch(options, async |it, signals| {
            flexcrypt_attach::serve(device, it, signals).await
        });
    }
    let address = ListenAddress::choose(args, passed)?;
    launch(options, async |launched, signals| serve(args, address, tls, launched, signals).await)
}

async fn serve(
    args: &NbdArgs,
    address: ListenAddress,
    tls: Option<TlsAcceptor>,
    launched: Launched<'_>,
    mut signals: Signals,
) -> Result<ExitCode> {
    // Whoever passed a socket knows where it is, and may need standard output for itself.
    let print = !matches!(address, ListenAddress::Passed(..));
    let listener = NbdListener::bind(address)?;
    let mut served = ServedVolume::open(launched, |disk, policy| {
        NbdServer::new(exports::all(disk, policy), ServerLimits::default(), tls)
            .map_err(|error| Error::io("start the server's threads", error))
    })?;
    let server = served.front_end().clone();
    let uri = args.tls.uri(listener.uri(), args.listen.as_deref());
    let socket = listener.socket_path().map_or(OsStr::new(""), |path| path.as_os_str());
    let variables =
        [("uri", OsStr::new(&*uri)), ("unixsocket", socket), ("device", OsStr::new(""))];
    let command = args.run.as_deref().map(|command| (command, &variables[..]));
    let outcome = tokio::select! {
        biased;
        outcome = served.serve_until_done((&uri, print), command, &mut signals) => outcome,
        never = admit_clients(&listener, &server) => never,
    };
    served.announce_stopping();
    drop(uri);
    served.close(listener).and(outcome)
}

async fn admit_clients<T>(listener: &NbdListener, server: &NbdServer) -> T {
    let mut refusing = false;
    loop {
        let client = listener.accept().await;
        if client.is_err() {
            // Such as being out of descriptors, which trying again at once will not mend.
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        let admitted = client.and_then(|client| server.admit(client));
        if let (Err(error), false) = (&admitted, refusing) {
            tracing::warn!("turning clients away: {error}");
        }
        refusing = admitted.is_err();
    }
}

fn usage(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
