//! What a request is, and what it can use while it runs.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use flexcrypt::{Error, ErrorKind, Result, Secret, Volume};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Service;

/// A message to a volume's process. It may run in another working directory, so its paths are
/// absolute. It holds no secret: those go through the [`Session`](crate::Session).
pub trait Request: Serialize + DeserializeOwned + 'static {
    /// Unique among requests.
    const NAME: &str;
    /// Whether it needs the volume open for writing.
    const WRITES: bool;
    /// Whether the client must prove the secret, even though the volume is open already.
    const NEEDS_SECRET: bool = false;
    /// The answer, which is sent once the effect is durable.
    type Reply: Serialize + DeserializeOwned;
}

/// A request that needs nothing but the volume, and so also works on a closed one.
pub trait Operation: Request {
    /// Does it.
    fn run(self, job: &mut Job<'_>) -> Result<Self::Reply>;
}

/// How far a long request is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// What is being done.
    pub task: Task,
    /// How much of it is done.
    pub done_bytes: u64,
    /// How much there is.
    pub total_bytes: u64,
}

/// A kind of long work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Task {
    /// Verifying.
    Check,
    /// Converting data to the active cipher.
    Converge,
    /// Converting data to the ciphers that it is pinned to.
    Pin,
    /// Taking a backup.
    Backup,
    /// Waiting to go on with a backup, until no data is under a weak cipher.
    BackupPaused,
    /// Filling a mirror.
    Fill,
    /// Moving data to new keys.
    Rekey,
    /// Anything else.
    #[serde(other)]
    Other,
}

/// Hears from a request while it runs. An error from it cancels the request.
pub trait Observer {
    /// The request has got this far.
    fn progress(&mut self, _progress: Progress) -> Result<()> {
        Ok(())
    }

    /// The next part of the request's byte stream.
    fn data(&mut self, _bytes: &[u8]) -> Result<()> {
        Err(Error::new(ErrorKind::InvalidInput, "the request sends data, and nothing takes it"))
    }
}

impl Observer for () {}

/// What one client has given or opened.
#[derive(Default)]
pub(crate) struct Client {
    pub proved: Option<Arc<Secret>>,
    pub lent: Vec<Arc<Secret>>,
    pub snapshot: OnceLock<Volume>,
}

impl Client {
    const MAX_LENT: usize = 32;

    pub fn lend(&mut self, secret: Arc<Secret>) -> Result<()> {
        if self.lent.len() >= Self::MAX_LENT {
            let problem = format!("a command takes at most {} further secrets", Self::MAX_LENT);
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        self.lent.push(secret);
        Ok(())
    }
}

/// One run of a request.
pub struct Job<'a> {
    pub(crate) service: &'a Service,
    pub(crate) client: &'a Client,
    pub(crate) observer: &'a mut dyn Observer,
    pub(crate) is_served: bool,
}

impl<'a> Job<'a> {
    /// The volume.
    pub fn volume(&self) -> &'a Volume {
        &self.service.volume
    }

    /// Whether the request came over the socket, so that others may be using the volume.
    pub(crate) fn is_served(&self) -> bool {
        self.is_served
    }

    /// The secret that the client has proved.
    pub(crate) fn secret(&self) -> Result<&'a Secret> {
        let missing = || Error::new(ErrorKind::WrongSecret, "this needs the volume's secret");
        self.client.proved.as_deref().ok_or_else(missing)
    }

    /// The further secrets that the client has [lent](crate::Session::lend), in order.
    pub fn lent_secrets(&self) -> impl Iterator<Item = &'a Secret> + use<'a> {
        self.client.lent.iter().map(Arc::as_ref)
    }

    /// Reports progress, without waiting for the client. Call it often: it fails once the client
    /// has left or the server is stopping, and the request should then end with that error.
    pub fn progress(&mut self, task: Task, done_bytes: u64, total_bytes: u64) -> Result<()> {
        self.observer.progress(Progress { task, done_bytes, total_bytes })
    }

    /// Adds to the request's byte stream. It waits for a slow client, and fails as `progress` does.
    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.observer.data(bytes)
    }

    /// The files that lie in these byte ranges, if the serving program [knows](Service::name_files).
    pub(crate) fn files_in(&self, ranges: &[Range<u64>]) -> Vec<String> {
        let namer = self.service.file_namer.as_ref().filter(|_| !ranges.is_empty());
        namer.map_or_else(Vec::new, |namer| namer(ranges))
    }

    /// Runs `action` if the request may run at all.
    pub(crate) fn admit<R: Request>(
        &mut self,
        action: impl FnOnce(&mut Self) -> Result<R::Reply>,
    ) -> Result<R::Reply> {
        if R::NEEDS_SECRET {
            self.secret()?;
        }
        if R::WRITES && self.is_served && self.volume().is_read_only() {
            let reason = self.volume().status()?.read_only_reason.unwrap_or_default();
            let process = std::process::id();
            let problem =
                format!("the volume is in use, read-only ({reason}); stop process {process} first");
            return Err(Error::new(ErrorKind::InUse, problem));
        }
        action(self)
    }
}
