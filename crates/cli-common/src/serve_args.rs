//! The options of a program that keeps a volume open, and unlocking or creating that volume.

use std::path::PathBuf;

use flexcrypt::backup::RestoreOptions;
use flexcrypt::{
    CounterPolicy, CreateOptions, Error, ErrorKind, Header, Integrity, Location, Needs,
    OpenOptions, Result, Secret, Volume, absolute_counter_spec,
};
use flexcrypt_control::Session;
use flexcrypt_control::requests::{InsistOnCounter, is_s3};

use crate::store_args::anchored;
use crate::{
    CounterArgs, KdfArgs, SecretArgs, StoreArgs, VersionArgs, format_size, integrity_parser,
    is_repository, name_user, parse_rate, parse_size,
};

/// To flatten, last, into a command that serves or mounts a volume.
#[derive(Clone, Debug, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ServeArgs {
    /// Refuse writes, and change no byte of the volume
    #[arg(long, conflicts_with = "create")]
    read_only: bool,

    /// Show this snapshot, read-only; the volume may be in use meanwhile
    #[arg(long, value_name = "NAME", conflicts_with_all = ["create", "policy", "sweep_rate"])]
    pub snapshot: Option<String>,

    #[command(flatten)]
    version: VersionArgs,

    /// With --read-only, open even a copy that is older than its counter, and leave that alone
    #[arg(long, requires = "read_only")]
    accept_rollback: bool,

    /// Switch ciphers as power and store latency change, by the rules in this TOML file
    #[arg(long, value_name = "FILE", conflicts_with = "read_only")]
    pub policy: Option<PathBuf>,

    /// Limit background conversion to N bytes a second, such as 20M
    #[arg(long, value_name = "N", value_parser = parse_rate, conflicts_with = "read_only")]
    sweep_rate: Option<u64>,

    /// Memory for the volume's metadata cache, such as 64M
    #[arg(long, value_name = "N", value_parser = parse_size)]
    pub cache_size: Option<u64>,

    #[command(flatten)]
    secret: SecretArgs,

    #[command(flatten)]
    counter: CounterArgs,

    #[command(flatten)]
    stores: StoreArgs,

    /// Create the volume with this size, such as 10G, if it is missing or blank
    #[arg(long, value_name = "SIZE", value_parser = parse_new_size, help_heading = "Creating")]
    pub create: Option<NewSize>,

    /// The cipher of a new volume [default: auto]
    #[arg(long, value_name = "NAME", requires = "create", help_heading = "Creating")]
    cipher: Option<String>,

    /// How a new volume proves data authentic [default: merkle]
    #[arg(long, value_name = "SCHEME", value_parser = integrity_parser())]
    #[arg(requires = "create", help_heading = "Creating")]
    integrity: Option<Integrity>,

    #[command(flatten, next_help_heading = "Creating")]
    kdf: KdfArgs,

    /// The volume is for the filesystem of a mount, which can grow it and may never write to it.
    #[arg(skip)]
    pub is_for_folder: bool,
}

/// The size of a volume that is to be made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NewSize {
    /// So many bytes.
    Fixed(u64),
    /// Small, to grow as it fills.
    Auto,
}

impl NewSize {
    /// A volume keeps its journal for life, so one that will grow is made larger and then shrunk.
    fn created_bytes(self) -> u64 {
        if let Self::Fixed(size_bytes) = self { size_bytes } else { 64 << 20 }
    }
}

/// What is left of that.
const AUTO_START_BYTES: u64 = 8 << 20;

fn parse_new_size(text: &str) -> Result<NewSize, String> {
    match text.trim().eq_ignore_ascii_case("auto") {
        true => Ok(NewSize::Auto),
        false => parse_size(text).map(NewSize::Fixed),
    }
}

impl ServeArgs {
    /// Whether writes are to be refused.
    pub fn is_read_only(&self) -> bool {
        self.read_only || self.snapshot.is_some()
    }

    /// Behaves from here on as if `--read-only` had been given, and nothing that rules it out.
    pub fn make_read_only(&mut self) {
        (self.read_only, self.create, self.policy, self.sweep_rate) = (true, None, None, None);
    }

    /// Makes `volume` and these options mean the same in any working folder.
    pub fn anchor(&mut self, volume: &Location) -> Result<Location> {
        self.stores.anchor()?;
        if volume.as_path().is_some_and(is_s3) {
            return Ok(volume.clone());
        }
        Location::parse(&anchored(volume)?)
    }

    /// Where the secret comes from.
    pub fn secret(&self) -> &SecretArgs {
        &self.secret
    }

    /// The files that these options and `volume` name.
    pub fn needs(&self, volume: &Location) -> Needs {
        let needs = self.stores.needs(volume).and(self.secret.needs()).counter(self.counter());
        needs.file("is the policy file", self.policy.as_deref())
    }

    /// The counter that was named, if any.
    pub fn counter(&self) -> Option<&str> {
        self.counter.counter.as_deref()
    }
}

/// All that opening needs from the user. Getting it leaves no thread, so a fork may follow.
pub struct Unlock {
    location: Location,
    secret: Secret,
    /// The size of the volume to create, if there is none yet.
    new_size: Option<NewSize>,
    /// Found now, while standard input and the working folder are still the user's.
    needs: Needs,
}

impl Unlock {
    /// Reads the secret, or asks for it.
    pub fn ask(location: Location, args: &ServeArgs) -> Result<Self> {
        args.needs(&location).spare_stdout()?;
        let for_volumes = [
            ("--create", args.create.is_some()),
            ("--snapshot", args.snapshot.is_some()),
            ("--policy", args.policy.is_some()),
            ("--counter", args.counter().is_some()),
        ];
        args.version.check(&location, &for_volumes)?;
        if args.create.is_some() {
            args.secret.needs().spare_store(&location, ErrorKind::WouldOverwrite)?;
        }
        let is_file = location.as_path().is_some_and(|path| path.is_file() || !path.exists());
        if args.create == Some(NewSize::Auto) && !(args.is_for_folder && is_file) {
            let message =
                "--create auto is for a mounted folder whose volume is a file; give a size";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let (secret, new_size) = match args.create {
            Some(size) if is_vacant(&location, size.created_bytes())? => {
                if args.stores.is_given() {
                    let message = format!(
                        "{location} holds no volume; if it was one of two stores, open the other \
                         with --alone"
                    );
                    return Err(Error::new(ErrorKind::NotAVolume, message));
                }
                (args.secret.read_new(&location)?, Some(size))
            }
            None if !args.stores.present(location.clone())?.exists()
                && !is_repository(&location) =>
            {
                let message = format!("{location} does not exist; add --create SIZE to make it");
                return Err(Error::new(ErrorKind::Io, message));
            }
            _ => {
                let backup = || args.version.open(&location);
                let header = || {
                    backup()?.map_or_else(
                        || Header::read(args.stores.present(location.clone())?),
                        |it| it.header(),
                    )
                };
                (args.secret.read_for(&location, header)?, None)
            }
        };
        Ok(Self { needs: args.needs(&location), location, secret, new_size })
    }

    /// Opens the volume and wipes the secret.
    pub fn open(self, args: &ServeArgs) -> Result<Volume> {
        let (needs, location) = (self.needs.clone(), self.location.clone());
        let volume = match (args.version.open(&self.location)?, self.new_size, &args.snapshot) {
            (Some(backup), ..) => RestoreOptions::new().open_in_place(backup, &{ self }.secret),
            (None, Some(size), _) => self.create(args, size),
            (None, None, Some(name)) => self.open_snapshot(args, name),
            (None, None, None) => self.open_existing(args),
        }
        .map_err(|error| name_user(&location, error))?;
        volume.depend_on(needs);
        volume.needs().spare_stdout()?;
        volume.limit_sweeps(args.sweep_rate.filter(|&rate| rate > 0));
        for warning in volume.warnings() {
            tracing::warn!("{warning}");
        }
        Ok(volume)
    }

    fn create(self, args: &ServeArgs, size: NewSize) -> Result<Volume> {
        let mut options = args.kdf.apply(CreateOptions::new().size_bytes(size.created_bytes()));
        options = args.counter.apply(options).integrity(args.integrity.unwrap_or_default());
        if let Some(name) = &args.cipher {
            options = options.cipher(name);
        }
        if let Some(cache_bytes) = args.cache_size {
            options = options.cache_bytes(cache_bytes);
        }
        let volume = options.create(&self.location, &self.secret)?;
        if size == NewSize::Auto {
            volume.resize(AUTO_START_BYTES, true)?;
        }
        if args.stores.is_multi_host() {
            return volume.close().and_then(|()| self.open_existing(args));
        }
        Ok(volume)
    }

    fn open_snapshot(self, args: &ServeArgs, name: &str) -> Result<Volume> {
        let Some(mut session) = Session::find(&self.location)? else {
            return self.open_existing(args)?.into_snapshot(name);
        };
        session.prove(self.secret.into())?;
        if let Some(spec) = args.counter() {
            session.call(InsistOnCounter(absolute_counter_spec(spec)?))?;
        }
        session.into_snapshot(name)
    }

    fn open_existing(self, args: &ServeArgs) -> Result<Volume> {
        let options = OpenOptions::new().read_only(args.is_read_only()).lazily(args.is_for_folder);
        let mut options = args.counter.insist(options);
        if let Some(cache_bytes) = args.cache_size {
            options = options.cache_bytes(cache_bytes);
        }
        if args.accept_rollback {
            options = options.counter_policy(CounterPolicy::SetAside);
        }
        let mut has_header = false;
        let opened = args.stores.apply(options)?.open_with(self.location, || {
            has_header = true;
            Ok(&self.secret)
        });
        let volume = opened.map_err(|error| match (error.kind(), args.create) {
            // Otherwise the complaint is of the other store, and this one may be the only copy.
            (kind @ ErrorKind::NotAVolume, Some(_)) if !has_header => {
                let advice = "It holds other data, which only `flexcrypt create --force` destroys";
                Error::new(kind, format!("{error}. {advice}"))
            }
            _ => error,
        })?;
        if args.counter.interval().is_some() && args.create.is_none() {
            tracing::warn!("--counter-interval applies only to a volume that --create makes");
        }
        // Creating rounds a size up to whole flakes.
        if let Some(NewSize::Fixed(asked_bytes)) = args.create
            && asked_bytes.abs_diff(volume.size_bytes()) >= 4096
        {
            let size = format_size(volume.size_bytes());
            tracing::warn!("the volume exists already, and keeps its size of {size}");
        }
        Ok(volume)
    }
}

/// Whether the store is missing or blank. It is a rehearsal of creating, up to the point where that
/// asks for the secret, so the rule is that of `flexcrypt create`. The real one applies it again.
fn is_vacant(location: &Location, size_bytes: u64) -> Result<bool> {
    if !location.exists() {
        return Ok(true);
    }
    let mut was_asked = false;
    let rehearsal = CreateOptions::new().size_bytes(size_bytes).create_with(location, || {
        was_asked = true;
        Err::<Secret, _>(Error::new(ErrorKind::Io, "this was a rehearsal"))
    });
    match rehearsal {
        Err(error) if !was_asked && error.kind() != ErrorKind::WouldOverwrite => Err(error),
        _ => Ok(was_asked),
    }
}
