//! A volume, and the requests that its process answers.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use flexcrypt::{Error, ErrorKind, FileNamer, Result, Volume};

use crate::{Control, Job, Request, requests, wire};

type Handler = Box<dyn Fn(&str, &mut Job<'_>) -> Result<Vec<u8>> + Send + Sync>;

/// For a program that adds to what [`serve`](crate::serve) answers, as a mount does.
#[must_use]
pub struct Service {
    pub(crate) volume: Arc<Volume>,
    pub(crate) file_namer: Option<FileNamer>,
    handlers: HashMap<&'static str, Handler>,
}

impl Service {
    /// Answers all of [`requests`].
    pub fn new(volume: Arc<Volume>) -> Self {
        requests::register(Self { volume, file_namer: None, handlers: HashMap::new() })
    }

    /// Answers one more request, or a built-in one in another way. `handler` runs on the client's
    /// own thread, once [`Request::WRITES`] and [`Request::NEEDS_SECRET`] are met.
    pub fn handle<R: Request>(
        mut self,
        handler: impl Fn(R, &mut Job<'_>) -> Result<R::Reply> + Send + Sync + 'static,
    ) -> Self {
        let untyped = move |json: &str, job: &mut Job<'_>| {
            let request = wire::from_json(json.as_bytes())?;
            wire::to_json(&job.admit::<R>(|job| handler(request, job))?)
        };
        self.handlers.insert(R::NAME, Box::new(untyped));
        self
    }

    /// Lets a check say which files are damaged. `namer` is given sorted byte ranges of the volume.
    pub fn name_files(
        self,
        namer: impl Fn(&[Range<u64>]) -> Vec<String> + Send + Sync + 'static,
    ) -> Self {
        Self { file_namer: Some(Box::new(namer)), ..self }
    }

    /// Starts answering, as [`serve`](crate::serve) does.
    pub fn serve(self) -> Result<Control> {
        Control::start(Arc::new(self))
    }

    /// Gives the reply as JSON.
    pub(crate) fn answer(&self, name: &str, json: &str, job: &mut Job<'_>) -> Result<Vec<u8>> {
        let handler = self.handlers.get(name).ok_or_else(|| {
            let problem = format!(
                "the program that has the volume open does not know the request {name:?}; it is \
                 of another kind or an older release"
            );
            Error::new(ErrorKind::Io, problem)
        })?;
        handler(json, job)
    }
}
