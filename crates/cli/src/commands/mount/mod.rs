//! `flexcrypt mount`.
//!
//! The order of things matters. Mistakes show before the prompt, the fork comes before any thread,
//! and a missing folder is made only once the volume is open. Whoever waits in `unmount` hears
//! last, when the volume is closed.

mod again;
mod folder;
pub mod fstab;
pub mod unmount;

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use flexcrypt::{Error, ErrorKind, Header, Location, Needs, Result, Volume};
use flexcrypt_cli_common::background::{self, Forked, Parent};
use flexcrypt_cli_common::{
    NewSize, ServeArgs, Unlock, abort_on_panic, behind_mount, parse_source, residency, stop_signals,
};
use flexcrypt_control::Watchers;
use flexcrypt_control::requests::is_s3;
use flexcrypt_fuse::{Mount, MountOptions};
use flexcrypt_policy::{Governor, Policy};
use rustix::fs::{Access, AtFlags, CWD, accessat, major, minor};
use rustix::io::Errno;
use signal_hook::iterator::Signals;

use self::folder::MountPoint;
use crate::common::in_mount::file_of_counter;
use crate::common::{mount_table, service, usage};

/// The volume's share of 128 MiB, beside the namespace's cache and the kernel's requests.
const FOLDER_CACHE_BYTES: u64 = 48 << 20;

#[derive(clap::Args)]
#[command(mut_arg("create", |it| it.help(
    "Create the volume if it is missing or blank: with this size, such as 10G, or with auto to grow as it fills"
)))]
pub struct MountArgs {
    /// The file, block device or NBD URI that holds the volume
    volume: OsString,

    /// The folder to show it in, which is made if it is missing
    #[arg(value_hint = clap::ValueHint::DirPath)]
    dir: PathBuf,

    /// Show the volume's bytes as one file, DIR/volume.img, and make no filesystem
    #[arg(long)]
    image: bool,

    /// Stay here until it is unmounted, and log to standard error
    #[arg(long)]
    foreground: bool,

    /// Append later warnings and errors to F [default: the system log]
    #[arg(long, value_name = "F", conflicts_with = "foreground")]
    log: Option<PathBuf>,

    /// Let other users in, as far as each file's mode allows
    #[arg(long)]
    allow_other: bool,

    /// Further options of mount(8); suid, dev and nosymfollow are for root
    #[arg(long, value_name = "OPTIONS", value_delimiter = ',')]
    #[arg(value_parser = ["suid", "dev", "noexec", "nosymfollow", "sync", "dirsync", "relatime"])]
    with: Vec<String>,

    /// Show every file as this user's, and leave the stored owners as they are
    #[arg(long, value_name = "N", value_parser = id_parser(), conflicts_with = "image")]
    uid: Option<u32>,

    /// Show every file as this group's
    #[arg(long, value_name = "N", value_parser = id_parser(), conflicts_with = "image")]
    gid: Option<u32>,

    /// mount(8) is the caller
    #[arg(long, hide = true)]
    from_fstab: bool,

    /// Only change the options of a mount
    #[arg(long, hide = true, requires = "from_fstab")]
    remount: bool,

    /// An option for the kernel's security module
    #[arg(long, hide = true, requires = "from_fstab")]
    label: Vec<String>,

    #[command(flatten)]
    serve: ServeArgs,
}

/// The highest number means "nobody" to the kernel.
fn id_parser() -> clap::builder::RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(..i64::from(u32::MAX))
}

impl MountArgs {
    fn options(&self) -> MountOptions {
        let with = |option: &str| self.with.iter().any(|given| given == option);
        MountOptions {
            allow_other: self.allow_other,
            suid: with("suid"),
            dev: with("dev"),
            noexec: with("noexec"),
            nosymfollow: with("nosymfollow"),
            sync: with("sync"),
            dirsync: with("dirsync"),
            relatime: with("relatime"),
            uid: self.uid,
            gid: self.gid,
            grows: self.serve.create == Some(NewSize::Auto),
            labels: self.label.clone(),
            ..MountOptions::default()
        }
    }
}

/// All that is settled before the fork.
struct MountPlan {
    folder: MountPoint,
    options: MountOptions,
    policy: Option<Policy>,
    log: Option<File>,
}

pub fn run(mut args: MountArgs) -> Result<ExitCode> {
    abort_on_panic();
    if args.remount {
        let read_only = args.serve.is_read_only();
        return again::remount(&args.dir, &args.options(), read_only).map(|()| ExitCode::SUCCESS);
    }
    let given = parse_source(&args.volume)?;
    let location = args.serve.anchor(&behind_mount(given)?)?;
    if args.from_fstab && again::is_mounted(&location, &args.dir)? {
        return Ok(ExitCode::SUCCESS);
    }
    if !args.serve.is_read_only() && location.as_path().is_some_and(is_write_protected) {
        tracing::warn!("{location} is write-protected, so it is mounted read-only");
        args.serve.make_read_only();
    }
    if !args.image {
        args.serve.is_for_folder = true;
        args.serve.cache_size.get_or_insert(FOLDER_CACHE_BYTES);
    }
    let plan = MountPlan::make(&args, &location)?;
    let _ = residency::lock_memory();
    let unlock = Unlock::ask(location, &args.serve)?;
    let parent = match (!args.foreground).then(background::fork).transpose()? {
        Some(Forked::Parent(child)) => {
            drop(unlock);
            return child.wait_until_serving(|_| ());
        }
        Some(Forked::Child(parent)) => Some(parent),
        None => None,
    };
    // Both need privilege, and an ordinary user's mount does without.
    let _ = (residency::lock_memory(), residency::set_io_flusher(true));

    let (stop, stopped) = mpsc::channel();
    let mut signals = Signals::new(stop_signals().map(|signal| signal.as_raw()))
        .map_err(|error| Error::io("catch signals", error))?;
    stop_after(&stop, move || _ = signals.forever().next())?;
    let volume = Arc::new(unlock.open(&args.serve)?);
    if let Some(log) = &args.log {
        // Only an open volume tells of its counter and its other store.
        volume.needs().spare(log, ErrorKind::InvalidInput)?;
        volume.depend_on(Needs::default().file("is the mount's log", &**log));
    }
    let mut watchers = None;
    let served = plan.serve(&args, &volume, parent, &stop, |admitted| {
        watchers = admitted;
        let _ = stopped.recv();
    });
    let outcome = served.and(volume.close());
    watchers.into_iter().for_each(|watchers| watchers.tell(&outcome));
    outcome.map(|()| ExitCode::SUCCESS)
}

impl MountPlan {
    fn make(args: &MountArgs, location: &Location) -> Result<Self> {
        if let Some(NewSize::Fixed(size_bytes)) = args.serve.create
            && !args.image
            && !location.exists()
        {
            flexcrypt_fs::check_size(size_bytes, "give --create more")?;
        }
        flexcrypt_fuse::require_fuse(args.allow_other)?;
        let folder = MountPoint::examine(&args.dir)?;
        for (what, file) in [
            ("the volume", location.as_path().filter(|path| !is_s3(path))),
            ("the counter", args.serve.counter().and_then(file_of_counter)),
            ("the log", args.log.as_deref()),
        ] {
            file.map_or(Ok(()), |file| folder.must_not_hold(what, file))?;
        }

        let policy = args.serve.policy.as_deref().map(Policy::load).transpose()?;
        let allows = |policy: Policy| move |cipher: &str| policy.objection(cipher).is_none();
        let options = MountOptions {
            source: Some(location.to_string()),
            cipher_filter: policy.clone().map(|policy| Arc::new(allows(policy)) as _),
            ..args.options()
        };
        let log = args.log.as_deref().map(|path| open_log(path, args, location)).transpose()?;
        Ok(Self { folder, options, policy, log })
    }

    /// Mounts, calls `wait`, and saves everything. The volume stays open.
    fn serve(
        mut self,
        args: &MountArgs,
        volume: &Arc<Volume>,
        parent: Option<Parent>,
        stop: &Sender<()>,
        wait: impl FnOnce(Option<Watchers>),
    ) -> Result<()> {
        // Only an open volume tells of these.
        for store in volume.locations().iter().filter_map(Location::as_path) {
            self.folder.must_not_hold("the mirror", store)?;
        }
        // Damage may keep the status back, and is no reason to keep the files back too.
        let counter = volume.status().ok().and_then(|status| status.counter);
        if let Some(file) = counter.as_ref().and_then(|it| file_of_counter(&it.address)) {
            self.folder.must_not_hold("the counter", file)?;
        }
        let governor =
            self.policy.map(|policy| Governor::start(policy, volume.clone())).transpose()?;
        self.folder.prepare()?;
        let mount = Arc::new(match args.image {
            true => self.options.mount_image(volume.clone(), &self.folder.path),
            false => self.options.mount(volume.clone(), &self.folder.path),
        }?);

        let run = || {
            let control = service::for_mount(volume, &mount, stop.clone()).serve()?;
            let watchers = admit_watchers(&mount, stop.clone())?;
            let watched = mount.clone();
            stop_after(stop, move || watched.wait())?;
            parent.map_or(Ok(()), |parent| parent.vanish("flexcrypt", self.log.as_ref()))?;
            self.folder.keep();
            wait(watchers);
            drop(control);
            Ok(())
        };
        let ran = run();
        drop(governor);
        let closed = mount.close();
        // There is nothing left to save in an erased volume.
        if volume.is_erased() { ran } else { ran.and(closed) }
    }
}

/// Whether a file or a block device can be read and not written.
fn is_write_protected(path: &Path) -> bool {
    let Ok(found) = path.metadata() else { return false };
    let may = |access| accessat(CWD, path, access, AtFlags::EACCESS);
    let switch = format!("/sys/dev/block/{}:{}/ro", major(found.rdev()), minor(found.rdev()));
    let is_device = found.file_type().is_block_device();
    (is_device || found.is_file())
        && may(Access::READ_OK).is_ok()
        && (matches!(may(Access::WRITE_OK), Err(Errno::ROFS | Errno::ACCESS | Errno::PERM))
            || (is_device && std::fs::read(switch).is_ok_and(|it| it.starts_with(b"1"))))
}

fn open_log(path: &Path, args: &MountArgs, volume: &Location) -> Result<File> {
    args.serve.needs(volume).spare(path, ErrorKind::InvalidInput)?;
    if Header::read(path).is_ok() {
        let log = Location::from(path);
        return Err(usage(format!("{log} holds a FlexCrypt volume; name another file")));
    }
    let file = File::options().append(true).create(true).mode(0o600).open(path);
    file.map_err(|error| Error::io(format_args!("open the log {}", Location::from(path)), error))
}

/// There are none if somebody has unmounted it already.
fn admit_watchers(mount: &Mount, stop: Sender<()>) -> Result<Option<Watchers>> {
    let name = mount_table::mounted_on(mount.folder())?;
    name.map(|name| Watchers::admit(name, move || _ = stop.send(()))).transpose()
}

fn stop_after(stop: &Sender<()>, event: impl FnOnce() + Send + 'static) -> Result<()> {
    let stop = stop.clone();
    let thread = std::thread::Builder::new().spawn(move || {
        event();
        let _ = stop.send(());
    });
    thread.map(drop).map_err(|error| Error::io("start a thread", error))
}
