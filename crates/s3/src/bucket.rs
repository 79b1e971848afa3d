//! The objects under one prefix of a bucket.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use flexcrypt_core::{Error, ErrorKind, Result};
use flexcrypt_repo::names::PROBE;
use flexcrypt_repo::{Bytes, Objects, Visit};
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{Error as S3Error, GetOptions, ObjectStore, PutMode, PutPayload, UpdateVersion};
use tokio::runtime::{Builder, Runtime};

use crate::settings::{S3Settings, invalid};

const SCHEME: &str = "s3://";
const PARALLEL_READS: usize = 12;
const HANG_UPS: usize = 3;
/// More than the catalog ever has.
const MAX_REPLACED_BYTES: u64 = 32 << 20;

/// Of the threads that talk to the provider. They touch no volume, and a panic there, which an odd
/// reply can cause, only fails the request.
pub const THREAD_NAME: &str = "flexcrypt-s3";

/// Callers may be tasks of another runtime, which must neither drive this one nor drop it.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).thread_name(THREAD_NAME).enable_all().build()
});

/// Failed requests are tried again, with growing pauses.
pub struct Bucket {
    address: String,
    prefix: Path,
    client: AmazonS3,
    /// More patient, since a pack takes long on a slow line.
    uploader: AmazonS3,
    refuses_conditions: AtomicBool,
}

impl Bucket {
    /// Reads `s3://BUCKET/PREFIX`. Nothing is contacted yet.
    pub fn new(address: &str, settings: &S3Settings) -> Result<Self> {
        let place = address.get(SCHEME.len()..).unwrap_or_default().trim_end_matches('/');
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let is_name = |it: char| it.is_ascii_alphanumeric() || "-._".contains(it);
        let is_bucket = bucket.starts_with(|it: char| it.is_ascii_alphanumeric())
            && bucket.chars().all(is_name);
        let prefix = Path::parse(prefix).ok().filter(|_| is_bucket && place.len() <= 900);
        let prefix = prefix.ok_or_else(|| {
            invalid(format!("{address:?} is no repository; give s3://BUCKET/PREFIX"))
        })?;
        Ok(Self {
            address: format!("{SCHEME}{}", place.escape_debug()),
            prefix,
            client: settings.client(bucket, Duration::from_secs(120), 7)?,
            uploader: settings.client(bucket, Duration::from_secs(900), 14)?,
            refuses_conditions: false.into(),
        })
    }

    fn path(&self, name: &str) -> Path {
        name.split('/').fold(self.prefix.clone(), Path::join)
    }

    fn run<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Result<T> {
        self.finish(self.start(work)?)
    }

    fn start<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<mpsc::Receiver<T>> {
        let runtime = RUNTIME.as_ref().map_err(|error| self.failed("reach", error))?;
        let (done, outcome) = mpsc::channel();
        runtime.spawn(async move { done.send(work.await) });
        Ok(outcome)
    }

    fn finish<T>(&self, started: mpsc::Receiver<T>) -> Result<T> {
        started
            .recv()
            .map_err(|_| self.failed("reach", &std::io::Error::other("its client failed")))
    }

    fn store(&self, name: &str, bytes: Bytes, mode: PutMode) -> Result<Result<(), S3Error>> {
        let (client, path, payload) =
            (self.uploader.clone(), self.path(name), PutPayload::from(bytes));
        self.run(async move {
            let put = || client.put_opts(&path, payload.clone(), mode.clone().into());
            let mut outcome = put().await;
            // The client repeats no conditional write that may have arrived, yet some servers hang up
            // when they refuse one. Each caller can tell its own first try from another's write.
            for _ in 0..HANG_UPS {
                if mode == PutMode::Overwrite || !matches!(outcome, Err(S3Error::Generic { .. })) {
                    break;
                }
                outcome = put().await;
            }
            outcome.map(drop)
        })
    }

    fn fetch_whole(&self, name: &str) -> Result<Option<(Vec<u8>, Option<String>)>> {
        let found = self.run(fetch(self.client.clone(), self.path(name), 0..MAX_REPLACED_BYTES))?;
        found.map_err(|error| self.failed("read", &error))
    }

    /// The provider's own words are text from a stranger.
    fn failed(&self, action: &str, error: &(dyn std::error::Error + 'static)) -> Error {
        let last = std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error);
        let cause = last.to_string();
        let advice = match error.downcast_ref() {
            Some(S3Error::PermissionDenied { .. } | S3Error::Unauthenticated { .. }) => {
                "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and what they may do"
            }
            _ if cause.contains("NoSuchBucket") => "create the bucket first",
            _ => "check the network, AWS_ENDPOINT_URL and AWS_REGION, and run the command again",
        };
        let cause: String =
            cause.chars().take(300).map(|it| if it.is_control() { ' ' } else { it }).collect();
        Error::new(ErrorKind::Io, format!("cannot {action} {self}: {cause}; {advice}"))
    }
}

/// Gives the bytes and the object's tag. It takes no more than `range` asks for, whatever comes.
async fn fetch(
    client: AmazonS3,
    path: Path,
    range: Range<u64>,
) -> Result<Option<(Vec<u8>, Option<String>)>, S3Error> {
    let limit = (range.end - range.start) as usize;
    let found =
        match client.get_opts(&path, GetOptions::new().with_range(Some(range.clone()))).await {
            Err(S3Error::NotFound { .. }) => return Ok(None),
            // A range that starts past the end is refused.
            Err(error) if error.to_string().contains("416 Range") => {
                let head = client.get_opts(&path, GetOptions::new().with_head(true)).await?.meta;
                return if head.size <= range.start {
                    Ok(Some((Vec::new(), head.e_tag)))
                } else {
                    Err(error)
                };
            }
            found => found?,
        };
    let mut bytes =
        Vec::with_capacity(limit.min(found.range.end.saturating_sub(found.range.start) as usize));
    let (tag, mut parts) = (found.meta.e_tag.clone(), found.into_stream());
    while let Some(part) = parts.try_next().await? {
        let room = limit - bytes.len();
        bytes.extend_from_slice(&part[..part.len().min(room)]);
        if part.len() > room {
            break;
        }
    }
    Ok(Some((bytes, tag)))
}

fn is_refused(error: &S3Error) -> bool {
    matches!(error, S3Error::Precondition { .. } | S3Error::AlreadyExists { .. })
}

impl Objects for Bucket {
    fn get_each(&self, parts: &[(String, Range<u64>)], visit: Visit<'_>) -> Result<()> {
        let start = |(name, range): &(String, Range<u64>)| {
            self.start(fetch(self.client.clone(), self.path(name), range.clone()))
        };
        let mut unstarted = parts.iter().map(start);
        let mut started = VecDeque::from_iter(unstarted.by_ref().take(PARALLEL_READS));
        for number in 0.. {
            let Some(read) = started.pop_front() else { break };
            let mut found = self.finish(read?)?.map_err(|error| self.failed("read", &error))?;
            started.extend(unstarted.next());
            visit(number, found.as_mut().map(|(bytes, _)| &mut **bytes))?;
        }
        Ok(())
    }

    fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.store(name, bytes, PutMode::Overwrite)?
            .map_err(|error| self.failed("write to", &error))
    }

    fn replace(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool> {
        // Comparing here as well leaves only a moment's gap on a provider that ignores conditions.
        let mode = match self.fetch_whole(name)? {
            found if found.as_ref().map(|it| &*it.0) != expected => return Ok(false),
            _ if self.refuses_conditions.load(Relaxed) => PutMode::Overwrite,
            Some((_, e_tag)) => PutMode::Update(UpdateVersion { e_tag, version: None }),
            None => PutMode::Create,
        };
        match self.store(name, Bytes::copy_from_slice(bytes), mode)? {
            Ok(()) => Ok(true),
            // A first try may have worked, and only its answer been lost.
            Err(_) if self.fetch_whole(name)?.is_some_and(|found| found.0 == bytes) => Ok(true),
            Err(error) if is_refused(&error) => Ok(false),
            Err(error) => Err(self.failed("write to", &error)),
        }
    }

    fn list(&self, folder: &str, visit: &mut dyn FnMut(&str, u64) -> Result<()>) -> Result<()> {
        let folder = if folder.is_empty() { self.prefix.clone() } else { self.path(folder) };
        let mut pages = self.client.list(Some(&folder)).try_chunks(1000);
        loop {
            let page;
            (page, pages) = self.run(pages.into_future())?;
            let Some(page) = page else { return Ok(()) };
            for object in page.map_err(|error| self.failed("list", &error.1))? {
                let name = object.location.prefix_match(&self.prefix).map(Path::from_iter);
                name.map_or(Ok(()), |name| visit(name.as_ref(), object.size))?;
            }
        }
    }

    fn delete(&self, names: &[String]) -> Result<()> {
        let paths = Vec::from_iter(names.iter().map(|name| Ok(self.path(name))));
        let outcomes: Vec<_> =
            self.run(self.client.delete_stream(stream::iter(paths).boxed()).collect())?;
        let mut errors = outcomes.into_iter().filter_map(Result::err);
        let error = errors.find(|error| !matches!(error, S3Error::NotFound { .. }));
        error.map_or(Ok(()), |error| Err(self.failed("delete from", &error)))
    }

    fn honours_conditions(&self) -> Result<bool> {
        self.put(PROBE, Bytes::new())?;
        let never = UpdateVersion { e_tag: Some(format!("\"{:032}\"", 0)), version: None };
        let mut honours = true;
        for mode in [PutMode::Create, PutMode::Update(never)] {
            match self.store(PROBE, Bytes::new(), mode)? {
                Err(error) if is_refused(&error) => {}
                Ok(()) => honours = false,
                Err(error) if error.to_string().contains("501 Not Implemented") => {
                    self.refuses_conditions.store(true, Relaxed);
                    return Ok(false);
                }
                Err(error) => return Err(self.failed("write to", &error)),
            }
        }
        Ok(honours)
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.address)
    }
}
