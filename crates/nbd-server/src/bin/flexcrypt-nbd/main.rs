//! `flexcrypt-nbd`: serves one volume as an NBD disk.
//!
//! The order of things matters. Mistakes in the arguments show before the prompt, the fork comes
//! before any thread, and a taken address fails before a volume is made. Memory is locked
//! before it holds a secret. The socket and the pid file go only after the volume is closed, so
//! scripts can wait for that.

mod args;
mod command;
mod control;
mod kernel;
mod listener;
mod pid_file;
mod signals;
mod systemd;
mod tls;

use std::ffi::OsStr;
use std::future::pending;
use std::io::{self, Write};
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::{CommandFactory, Parser};
use flexcrypt::{Error, ErrorKind, Location, Needs, Result};
use flexcrypt_cli_common::background::{self, Forked, Parent};
use flexcrypt_cli_common::{Unlock, abort_on_panic, print_completions, residency, write_man_pages};
use flexcrypt_nbd::{Limits, Server, exports};
use flexcrypt_nbd_tls::Acceptor;
use flexcrypt_policy::{Governor, Policy};

use args::Args;
use kernel::Attachment;
use listener::{Address, Listener};
use pid_file::PidFile;
use signals::Signals;

const PROGRAM: &str = "flexcrypt-nbd";
const DEFAULT_SECTOR_BYTES: u32 = 4096;
const SHRINK_INTERVAL: Duration = Duration::from_secs(10);

fn main() -> ExitCode {
    flexcrypt_cli_common::init();
    abort_on_panic();
    start(&Args::parse()).unwrap_or_else(|error| flexcrypt_cli_common::report(PROGRAM, &error))
}

fn start(args: &Args) -> Result<ExitCode> {
    if let Some(shell) = args.completions {
        return print_completions(Args::command(), shell).map(|()| ExitCode::SUCCESS);
    }
    if let Some(folder) = &args.man {
        return write_man_pages(Args::command(), folder).map(|()| ExitCode::SUCCESS);
    }
    if let Some(device) = args.detach {
        let done = args.helper.map_or_else(|| kernel::detach(device), |task| task.perform(device));
        return done.map(|()| ExitCode::SUCCESS);
    }
    let tls = args.tls.load()?;
    let address = choose_address(args)?;
    if let Some(path) = &args.pid_file {
        PidFile::check(path)?;
    }
    let policy = args.serve.policy.as_deref().map(Policy::load).transpose()?;
    let _ = residency::lock_memory();
    let location = Location::parse(args.volume.as_deref().unwrap_or_default())?;
    spare(args, &args.serve.needs(&location).certificates(args.tls.tls_certificates.as_deref()))?;
    let unlock = Unlock::ask(location, &args.serve)?;
    let parent = match args.fork.then(background::fork).transpose()? {
        Some(Forked::Parent(child)) => {
            drop(unlock);
            return child.wait_until_serving(print_place);
        }
        Some(Forked::Child(parent)) => Some(parent),
        None => None,
    };
    stay_resident(args);
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Error::io("start the event loop", error))?
        .block_on(serve(args, address, tls, unlock, policy, parent))
}

/// Fails if the server would write to one of `needs`.
fn spare(args: &Args, needs: &Needs) -> Result<()> {
    // A socket replaces no file, but could take the name of one that is yet to be made.
    let mut outputs = args.pid_file.iter().chain(args.socket.iter().filter(|path| !path.exists()));
    outputs.try_for_each(|output| needs.spare(output, ErrorKind::WouldOverwrite))?;
    needs.spare_stdout()
}

/// Gives nothing for `--attach`, where the kernel is the only client.
fn choose_address(args: &Args) -> Result<Option<Address>> {
    let passed = systemd::take_socket()?;
    if passed.is_some() && (args.socket.is_some() || args.listen.is_some() || args.attach.is_some())
    {
        return Err(usage("a socket was passed; leave out --socket, --listen and --attach".into()));
    }
    match args.attach {
        Some(device) => kernel::check(device).map(|()| None),
        None => Address::choose(args, passed).map(Some),
    }
}

fn stay_resident(args: &Args) {
    let requests = [
        (residency::lock_memory(), "lock memory, so keys may reach swap (needs CAP_IPC_LOCK)"),
        (
            residency::set_io_flusher(true),
            "become an I/O flusher, so heavy writing may hang (needs Linux 5.6, CAP_SYS_RESOURCE)",
        ),
    ];
    for (outcome, request) in requests {
        match outcome {
            Err(error) if args.attach.is_some() => tracing::warn!("cannot {request}: {error}"),
            // An ordinary user's server is expected to do without.
            Err(error) => tracing::info!("cannot {request}: {error}"),
            Ok(()) => {}
        }
    }
}

async fn serve(
    args: &Args,
    address: Option<Address>,
    tls: Option<Acceptor>,
    unlock: Unlock,
    policy: Option<Policy>,
    parent: Option<Parent>,
) -> Result<ExitCode> {
    let mut signals = Signals::catch().map_err(|error| Error::io("catch signals", error))?;
    // Whoever passed a socket knows where it is, and may need standard output for itself.
    let quiet = matches!(address, Some(Address::PassedUnix(..) | Address::PassedTcp(_)));
    let listener = address.map(Listener::bind).transpose()?;
    let volume = Arc::new(unlock.open(&args.serve)?);
    volume.depend_on(Needs::default().certificates(args.tls.tls_certificates.as_deref()));
    // Only an open volume tells of its counter and its other store.
    spare(args, &volume.needs())?;
    volume.depend_on(Needs::default().file("is the server's pid file", args.pid_file.as_deref()));
    let server = Server::with_tls(exports::all(&volume, policy.as_ref()), Limits::default(), tls);
    let erased = Arc::default();
    let control = control::serve(&volume, &server, &erased)?;
    let governor = policy.map(|policy| Governor::start(policy, volume.clone())).transpose()?;
    let sector_bytes = args.sector_size.unwrap_or(DEFAULT_SECTOR_BYTES);
    let attach =
        |device| Attachment::start(&server, exports::default_disk(&volume), device, sector_bytes);
    let mut attachment =
        args.attach.map(attach).transpose().inspect_err(|_| drop(volume.close()))?;

    let mut pid_file = None;
    let mut closed_early = None;
    let until_done = async {
        if let Some(attachment) = &attachment {
            attachment.wait_until_usable().await?;
        }
        pid_file = args.pid_file.as_deref().map(PidFile::write).transpose()?;
        systemd::notify_ready();
        let uri = listener.as_ref().map_or("", Listener::uri);
        let uri = &*args.tls.uri(uri, args.listen.as_deref());
        let device = attachment.as_ref().map(|attachment| attachment.device().to_string());
        let place = device.as_deref().unwrap_or(uri);
        match (&args.run, parent) {
            // Standard output belongs to the command.
            (Some(command), _) => {
                let socket = listener.as_ref().and_then(Listener::socket_path);
                let variables = [
                    ("uri", uri.as_ref()),
                    ("unixsocket", socket.map_or(OsStr::new(""), |path| path.as_os_str())),
                    ("device", device.as_deref().unwrap_or_default().as_ref()),
                ];
                // The command itself may be waiting in --detach.
                let close_if_detached = async {
                    if let Some(attachment) = &attachment {
                        attachment.disconnected().await;
                        attachment.report(closed_early.insert(volume.close()));
                    }
                    pending().await
                };
                return tokio::select! {
                    status = command::run(command, &variables, &mut signals) => status,
                    never = close_if_detached => never,
                };
            }
            (None, Some(parent)) => parent.leave(place)?,
            (None, None) if quiet => {}
            (None, None) => print_place(place),
        }
        tokio::select! {
            _ = signals.next() => {}
            () = erased.notified() => {}
            () = or_never(attachment.as_ref().map(Attachment::disconnected)) => {}
        }
        Ok(ExitCode::SUCCESS)
    };
    let outcome = admit_clients(listener.as_ref(), &server, until_done).await;

    systemd::notify_stopping();
    let detached = match &mut attachment {
        Some(attachment) => attachment.end(&mut signals).await,
        None => Ok(()),
    };
    server.stop();
    drop((governor, control));
    let closed = closed_early.unwrap_or_else(|| volume.close());
    drop((volume, server));
    drop(listener);
    drop(pid_file);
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
    listener: Option<&Listener>,
    server: &Arc<Server>,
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
            client = or_never(listener.map(Listener::accept)) => {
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

fn print_place(place: &str) {
    // Serving goes on even if nobody reads this.
    let _ = writeln!(io::stdout(), "{place}");
}

fn usage(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
