//! All that comes before the volume is opened: checks, the prompt, the fork and the event loop.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use flexcrypt::{Error, ErrorKind, Needs, Result};
use flexcrypt_cli_common::background::{self, Forked, Parent};
use flexcrypt_cli_common::{ServeArgs, Unlock, behind_mount, parse_source, residency};
use flexcrypt_policy::Policy;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::Signals;
use super::pid_file::PidFile;
use crate::Buffer;

const RELEASE_INTERVAL: Duration = Duration::from_secs(10);
const OPEN_FILES: u64 = 4096;

/// What a server's command line says, whatever its protocol.
pub struct LaunchOptions<'a> {
    /// The file, block device or URI that holds the volume.
    pub volume: &'a OsStr,
    /// How to open or create it.
    pub serve: &'a ServeArgs,
    /// Keep the stores in the host's page cache, even if they take direct I/O.
    pub page_cache: bool,
    /// Go to the background once the disk is ready.
    pub fork: bool,
    /// Where to write the process id.
    pub pid_file: Option<&'a Path>,
    /// The socket that the front end will make.
    pub socket: Option<&'a Path>,
    /// The folder with the front end's certificates.
    pub certificates: Option<&'a Path>,
    /// The client is this machine's kernel, which can hang if the server waits for memory.
    pub serves_kernel: bool,
    /// A tmpfs to take as the root once the secret is known, so as to outlive an initramfs.
    pub root: Option<&'a Path>,
}

impl LaunchOptions<'_> {
    /// Fails if the server would write to one of `needs`.
    pub(super) fn spare(&self, needs: &Needs) -> Result<()> {
        // A socket replaces no file, but could take the name of one that is yet to be made.
        let mut outputs =
            self.pid_file.into_iter().chain(self.socket.filter(|path| !path.exists()));
        outputs.try_for_each(|output| needs.spare(output, ErrorKind::WouldOverwrite))?;
        needs.spare_stdout()
    }
}

/// A server that is ready for [`ServedVolume::open`](super::ServedVolume::open).
pub struct Launched<'a> {
    pub(super) options: LaunchOptions<'a>,
    pub(super) unlock: Unlock,
    pub(super) policy: Option<Policy>,
    pub(super) parent: Option<Parent>,
}

/// Asks for the secret, and runs `serve` on this thread, which must be the only one so far.
pub fn launch<'a>(
    options: LaunchOptions<'a>,
    serve: impl AsyncFnOnce(Launched<'a>, Signals) -> Result<ExitCode>,
) -> Result<ExitCode> {
    options.pid_file.map(PidFile::check).transpose()?;
    let policy = options.serve.policy.as_deref().map(Policy::load).transpose()?;
    let _ = residency::lock_memory();
    let location = behind_mount(parse_source(options.volume)?)?;
    options.spare(&options.serve.needs(&location).certificates(options.certificates))?;
    let unlock = Unlock::ask(location, options.serve)?;
    if let Some(root) = options.root {
        residency::move_into(root)
            .map_err(|error| Error::io(format_args!("move into {root:?}"), error))?;
    }
    let parent = match options.fork.then(background::fork).transpose()? {
        Some(Forked::Parent(child)) => {
            drop(unlock);
            return child.wait_until_serving(print_place);
        }
        Some(Forked::Child(parent)) => Some(parent),
        None => None,
    };
    stay_resident(options.serves_kernel);
    allow_open_files();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Error::io("start the event loop", error))?.block_on(async {
        let signals = Signals::catch().map_err(|error| Error::io("catch signals", error))?;
        tokio::spawn(async {
            loop {
                tokio::time::sleep(RELEASE_INTERVAL).await;
                Buffer::release_spare();
            }
        });
        serve(Launched { options, unlock, policy, parent }, signals).await
    })
}

/// The usual limit is lower than the number of clients that a server takes.
fn allow_open_files() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|now| now.max(OPEN_FILES.min(maximum.unwrap_or(u64::MAX))));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

fn stay_resident(serves_kernel: bool) {
    let requests = [
        (residency::lock_memory(), "lock memory, so keys may reach swap (needs CAP_IPC_LOCK)"),
        (
            residency::set_io_flusher(true),
            "become an I/O flusher, so heavy writing may hang (needs Linux 5.6, CAP_SYS_RESOURCE)",
        ),
    ];
    for (outcome, request) in requests {
        match outcome {
            Err(error) if serves_kernel => tracing::warn!("cannot {request}: {error}"),
            // An ordinary user's server is expected to do without.
            Err(error) => tracing::info!("cannot {request}: {error}"),
            Ok(()) => {}
        }
    }
}

pub(super) fn print_place(place: &str) {
    // Serving goes on even if nobody reads this.
    let _ = writeln!(io::stdout(), "{place}");
}
