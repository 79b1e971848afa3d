//! `flexcrypt-nbd`: serves one volume as an NBD disk.
//!
//! The order of things matters. Mistakes in the arguments show before the prompt, the fork comes
//! before any thread, and a taken address fails before a volume is made. The socket and the pid
//! file go only after the volume is closed, so scripts can wait for that.

mod args;
mod background;
mod command;
mod listener;
mod pid_file;
mod signals;
mod volume;

use std::io::{self, Write};
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use flexcrypt::{Error, ErrorKind, Result};
use flexcrypt_nbd::{Export, Limits, Server};

use args::Args;
use background::{Forked, Parent};
use listener::{Address, Listener};
use pid_file::PidFile;
use signals::Signals;
use volume::{Unlock, VolumeDisk};

const PROGRAM: &str = "flexcrypt-nbd";
const SHRINK_INTERVAL: Duration = Duration::from_secs(10);

fn main() -> ExitCode {
    flexcrypt_frontend::init();
    abort_on_panic();
    start(&Args::parse()).unwrap_or_else(|error| flexcrypt_frontend::report(PROGRAM, &error))
}

/// A volume recovers from a crash. It might not recover from a thread that left it half changed.
fn abort_on_panic() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        std::process::abort();
    }));
}

fn start(args: &Args) -> Result<ExitCode> {
    let address = Address::choose(args)?;
    if let Some(path) = &args.pid_file {
        PidFile::check(path)?;
    }
    let unlock = Unlock::ask(args)?;
    let parent = match args.fork.then(background::fork).transpose()? {
        Some(Forked::Parent(child)) => {
            drop(unlock);
            return child.wait_until_serving();
        }
        Some(Forked::Child(parent)) => Some(parent),
        None => None,
    };
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| Error::io("start the event loop", error))?
        .block_on(serve(args, address, unlock, parent))
}

async fn serve(
    args: &Args,
    address: Address,
    unlock: Unlock,
    parent: Option<Parent>,
) -> Result<ExitCode> {
    let mut signals = Signals::catch().map_err(|error| Error::io("catch signals", error))?;
    let listener = Listener::bind(address)?;
    let disk = Arc::new(VolumeDisk(unlock.open(args)?));
    let export = Export { name: String::new(), disk: disk.clone() };
    let server = Server::new(vec![export], Limits::default());

    let mut pid_file = None;
    let until_done = async {
        pid_file = args.pid_file.as_deref().map(PidFile::write).transpose()?;
        match (&args.run, parent) {
            // Standard output belongs to the command.
            (Some(command), _) => return command::run(command, &listener, &mut signals).await,
            (None, Some(parent)) => parent.leave(listener.uri())?,
            (None, None) => print_uri(listener.uri()),
        }
        signals.next().await;
        Ok(ExitCode::SUCCESS)
    };
    let outcome = admit_clients(&listener, &server, until_done).await;

    server.stop();
    let closed = disk.0.close();
    drop((disk, server));
    drop(listener);
    drop(pid_file);
    closed.and(outcome)
}

async fn admit_clients<T>(
    listener: &Listener,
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
            client = listener.accept() => {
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

fn print_uri(uri: &str) {
    // Serving goes on even if nobody reads this.
    let _ = writeln!(io::stdout(), "{uri}");
}

fn usage(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
