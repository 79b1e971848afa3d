//! `flexcrypt-nbd`: serves one volume as an NBD disk.

mod args;
mod kernel;
mod listener;
mod tls;

use std::ffi::OsStr;
use std::future::pending;
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_blockdev::serve::{
    LaunchOptions, Launched, ServedVolume, Signals, launch, run_command, take_passed_socket,
};
use flexcrypt_cli_common::{abort_on_panic, print_completions, write_man_pages};
use flexcrypt_nbd::{NbdServer, ServerLimits, exports};
use flexcrypt_nbd_wire::tls::TlsAcceptor;

use args::NbdArgs;
use kernel::Attachment;
use listener::{ListenAddress, NbdListener};

const PROGRAM: &str = "flexcrypt-nbd";
const DEFAULT_SECTOR_BYTES: u32 = 4096;
const SHRINK_INTERVAL: Duration = Duration::from_secs(10);

fn main() -> ExitCode {
    flexcrypt_cli_common::init();
    abort_on_panic();
    start(&NbdArgs::parse()).unwrap_or_else(|error| flexcrypt_cli_common::report(PROGRAM, &error))
}

fn start(args: &NbdArgs) -> Result<ExitCode> {
    if let Some(shell) = args.completions {
        return print_completions(NbdArgs::command(), shell).map(|()| ExitCode::SUCCESS);
    }
    if let Some(folder) = &args.man {
        return write_man_pages(NbdArgs::command(), folder).map(|()| ExitCode::SUCCESS);
    }
    if let Some(device) = args.detach {
        let done = args.helper.map_or_else(|| kernel::detach(device), |task| task.perform(device));
        return done.map(|()| ExitCode::SUCCESS);
    }
    let tls = args.tls.load()?;
    let address = choose_address(args)?;
    let options = LaunchOptions {
        volume: args.volume.as_deref().unwrap_or_default(),
        serve: &args.serve,
        fork: args.fork,
        pid_file: args.pid_file.as_deref(),
        socket: args.socket.as_deref(),
        certificates: args.tls.tls_certificates.as_deref(),
        serves_kernel: args.attach.is_some(),
    };
    launch(options, async |launched, signals| serve(args, address, tls, launched, signals).await)
}

/// Gives nothing for `--attach`, where the kernel is the only client.
fn choose_address(args: &NbdArgs) -> Result<Option<ListenAddress>> {
    let passed = take_passed_socket()?;
    if passed.is_some() && (args.socket.is_some() || args.listen.is_some() || args.attach.is_some())
    {
        return Err(usage("a socket was passed; leave out --socket, --listen and --attach".into()));
    }
    match args.attach {
        Some(device) => kernel::check(device).map(|()| None),
        None => ListenAddress::choose(args, passed).map(Some),
    }
}

async fn serve(
    args: &NbdArgs,
    address: Option<ListenAddress>,
    tls: Option<TlsAcceptor>,
    launched: Launched<'_>,
    mut signals: Signals,
) -> Result<ExitCode> {
    // Whoever passed a socket knows where it is, and may need standard output for itself.
    let quiet = matches!(address, Some(ListenAddress::Passed(..)));
    let listener = address.map(NbdListener::bind).transpose()?;
    let mut served = ServedVolume::open(launched, |volume, policy| {
        NbdServer::new(exports::all(volume, policy), ServerLimits::default(), tls)
    })?;
    let sector_bytes = args.sector_size.unwrap_or(DEFAULT_SECTOR_BYTES);
    let attach = |device| Attachment::start(served.front_end(), device, sector_bytes);
    let mut attachment =
        args.attach.map(attach).transpose().inspect_err(|_| _ = served.close_early())?;

    let server = served.front_end().clone();
    let until_done = async {
        if let Some(attachment) = &attachment {
            attachment.wait_until_usable().await?;
        }
        let uri = listener.as_ref().map_or("", NbdListener::uri);
        let uri = &*args.tls.uri(uri, args.listen.as_deref());
        let device = attachment.as_ref().map(|attachment| attachment.device().to_string());
        // Standard output belongs to the command, if there is one.
        served.announce(device.as_deref().unwrap_or(uri), !quiet && args.run.is_none())?;
        let disconnected = or_never(attachment.as_ref().map(Attachment::disconnected));
        let Some(command) = &args.run else {
            tokio::select! {
                _ = signals.next() => {}
                () = served.erased() => {}
                () = disconnected => {}
            }
            return Ok(ExitCode::SUCCESS);
        };
        let socket = listener.as_ref().and_then(NbdListener::socket_path);
        let variables = [
            ("uri", uri.as_ref()),
            ("unixsocket", socket.map_or(OsStr::new(""), |path| path.as_os_str())),
            ("device", device.as_deref().unwrap_or_default().as_ref()),
        ];
        // The command itself may be waiting in --detach.
        let close_if_detached = async {
            disconnected.await;
            if let Some(attachment) = &attachment {
                attachment.report(served.close_early());
            }
            pending().await
        };
        tokio::select! {
            status = run_command(command, &variables, &mut signals) => status,
            never = close_if_detached => never,
        }
    };
    let outcome = admit_clients(listener.as_ref(), server, until_done).await;

    served.announce_stopping();
    let detached = match &mut attachment {
        Some(attachment) => attachment.end(&mut signals).await,
        None => Ok(()),
    };
    let closed = served.close(listener);
    if let Some(attachment) = attachment {
        attachment.report(&closed);
    }
    closed.and(detached).and(outcome)
}

async fn or_never<T>(event: Option<impl Future<Output = T>>) -> T {
    match event {
        Some(event) => event.await,
        None => pending().await,
    }
}

async fn admit_clients<T>(
    listener: Option<&NbdListener>,
    server: Arc<NbdServer>,
    until: impl Future<Output = T>,
) -> T {
    let mut until = pin!(until);
    let mut shrink = tokio::time::interval(SHRINK_INTERVAL);
    let mut refusing = false;
    loop {
        tokio::select! {
            biased;
            outcome = &mut until => return outcome,
            _ = shrink.tick() => server.shrink_if_idle(),
            client = or_never(listener.map(NbdListener::accept)) => {
                if client.is_err() {
                    // Such as being out of descriptors, which trying again at once will not mend.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                let admitted = client.and_then(|client| server.admit(Arc::new(client)));
                if let (Err(error), false) = (&admitted, refusing) {
                    tracing::warn!("turning clients away: {error}");
                }
                refusing = admitted.is_err();
            }
        }
    }
}

fn usage(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
