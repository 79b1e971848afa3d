//! The arguments of every command that opens a volume, or reaches the program that has it open.

use std::ffi::OsString;
use std::sync::Arc;

use flexcrypt::backup::Backup;
use flexcrypt::{
    CounterPolicy, Error, ErrorKind, Location, Needs, OpenOptions, Result, Secret, Volume,
    absolute_counter_spec,
};
use flexcrypt_cli_common::{
    SecretArgs, StoreArgs, VersionArgs, behind_mount, is_repository, name_user, parse_size,
    parse_source,
};
use flexcrypt_control::requests::InsistOnCounter;
use flexcrypt_control::{Request, Session};

use super::service::for_closed;

#[derive(clap::Args)]
pub struct VolumeArgs {
    /// The file, block device or NBD URI that holds the volume
    volume: OsString,

    #[command(flatten)]
    pub secret: SecretArgs,

    /// Refuse the volume unless it has this trusted counter
    #[arg(long, value_name = "SPEC")]
    pub counter: Option<String>,

    #[command(flatten)]
    stores: StoreArgs,

    /// Memory for cached metadata [default: 88M]
    #[arg(long, value_name = "N", value_parser = parse_size)]
    cache_size: Option<u64>,
}

/// For the commands that only read a volume.
#[derive(clap::Args)]
pub struct ReadingArgs {
    /// Change no byte of the volume, not even to note damage to a mirror
    #[arg(long)]
    read_only: bool,

    /// Read even a copy that is older than its counter, and leave that alone
    #[arg(long)]
    pub accept_rollback: bool,
}

impl ReadingArgs {
    /// Whether the volume may be opened for writing after all.
    pub fn may_write(&self) -> bool {
        !(self.read_only || self.accept_rollback)
    }

    pub fn options(&self) -> OpenOptions {
        reading(self.accept_rollback).record_damage(!self.read_only)
    }
}

/// The options for a request that does not write.
pub fn reading(accept_rollback: bool) -> OpenOptions {
    verify_unless(accept_rollback).record_damage(true)
}

/// Options that consult the counter, unless it is to be set aside.
pub fn verify_unless(sets_aside: bool) -> OpenOptions {
    let policy = if sets_aside { CounterPolicy::SetAside } else { CounterPolicy::Verify };
    OpenOptions::new().counter_policy(policy)
}

impl VolumeArgs {
    /// Whether an option was given that means nothing unless the volume is unlocked.
    pub fn implies_unlocking(&self) -> bool {
        self.counter.is_some() || self.secret.is_given()
    }

    /// VOLUME as it was typed.
    pub fn given(&self) -> Result<Location> {
        parse_source(&self.volume)
    }

    /// The volume's store. A mounted folder stands for its volume.
    pub fn location(&self) -> Result<Location> {
        behind_mount(self.given()?)
    }

    /// The backup that VOLUME names, if it does. `snapshot` says whether one was asked for.
    pub fn backup(&self, version: &VersionArgs, snapshot: bool) -> Result<Option<Backup>> {
        let location = self.location()?;
        version
            .check(&location, &[("--counter", self.counter.is_some()), ("--snapshot", snapshot)])?;
        self.needs()?.spare_stdout()?;
        version.open(&location)
    }

    /// The files that these arguments name. A session knows of more.
    pub fn needs(&self) -> Result<Needs> {
        Ok(self.stores.needs(&self.location()?).and(self.secret.needs()))
    }

    pub fn open_writable(&self) -> Result<Volume> {
        self.open(OpenOptions::new(), &mut None)
    }

    /// A session that is fit for `R`: with the program that has the volume open, or else our own.
    pub fn session<R: Request>(&self) -> Result<Session> {
        self.session_as::<R>(OpenOptions::new())
    }

    /// `options` apply if the volume is closed.
    pub fn session_as<R: Request>(&self, options: OpenOptions) -> Result<Session> {
        if let Some(session) = self.find::<R>(None)? {
            return Ok(session);
        }
        let mut secret = None;
        match self.open(options.read_only(!R::WRITES), &mut secret) {
            Ok(volume) => {
                Ok(Session::local_service(for_closed(volume), secret.filter(|_| R::NEEDS_SECRET)))
            }
            // A server that was just starting may be ready now.
            Err(error) if error.kind() == ErrorKind::InUse => self.find::<R>(secret)?.ok_or(error),
            Err(error) => Err(error),
        }
    }

    /// Makes one request in a session of its own.
    pub fn call<R: Request>(&self, options: OpenOptions, request: R) -> Result<R::Reply> {
        let mut session = self.session_as::<R>(options)?;
        let reply = session.call(request)?;
        session.close().map(|()| reply)
    }

    /// A session that is fit for `R`, if a program of this user has the volume open.
    pub fn served<R: Request>(&self) -> Result<Option<Session>> {
        self.find::<R>(None)
    }

    /// `secret` is there if it was read already: standard input would not give it twice.
    fn find<R: Request>(&self, secret: Option<Arc<Secret>>) -> Result<Option<Session>> {
        let location = self.location()?;
        if is_repository(&location) {
            let problem =
                format!("{location} holds backups, and this needs a volume; restore one first");
            return Err(Error::new(ErrorKind::NotAVolume, problem));
        }
        self.needs()?.spare_stdout()?;
        let Some(mut session) = Session::find(&location)? else { return Ok(None) };
        if Needs::stdout_is_stored() {
            session.needs()?.spare_stdout()?;
        }
        // Even a secret that is not needed is checked, so that a wrong one never seems to work.
        if let Some(secret) = secret {
            session.prove(secret)?;
        } else if R::NEEDS_SECRET || self.secret.is_given() {
            session.prove(Arc::new(self.secret.read(&location)?))?;
        }
        if let Some(spec) = &self.counter {
            session.call(InsistOnCounter(absolute_counter_spec(spec)?))?;
        }
        if self.stores.is_any_given() {
            tracing::warn!("{location} is open already, so the options for its stores do nothing");
        }
        Ok(Some(session))
    }

    /// Leaves the secret in `secret`, if it got as far as reading it.
    fn open(&self, options: OpenOptions, secret: &mut Option<Arc<Secret>>) -> Result<Volume> {
        let location = self.location()?;
        let options = self.counter.iter().fold(self.stores.apply(options)?, OpenOptions::counter);
        let options = self.cache_size.into_iter().fold(options, OpenOptions::cache_bytes);
        let needs = self.needs()?;
        needs.spare_stdout()?;
        let read = || self.secret.read(&location).map(Arc::new);
        // Tokens need the header, and an NBD server may take only one client at a time.
        *secret = self.secret.tries_tokens().then(read).transpose()?;
        let ask = || {
            let found = secret.take().map_or_else(read, Ok)?;
            Ok(secret.insert(found).clone())
        };
        let volume =
            options.open_with(&location, ask).map_err(|error| name_user(&location, error))?;
        volume.depend_on(needs);
        volume.needs().spare_stdout()?;
        for warning in volume.warnings() {
            tracing::warn!("{location}: {warning}");
        }
        Ok(volume)
    }
}
