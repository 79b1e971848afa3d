//! Whether a volume takes writes, and if not, why.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::locks::Mutex;
use crate::{Error, ErrorKind, Host, Incident, Result};

/// Why a volume takes no writes.
enum Stop {
    OpenedReadOnly,
    Closed,
    /// What is durable is no longer known. Reads still work, since nothing gets overwritten.
    Failed(ErrorKind, String),
}

impl Stop {
    fn reason(&self) -> String {
        match self {
            Self::OpenedReadOnly => "it was opened read-only".to_owned(),
            Self::Closed => "it is closed".to_owned(),
            Self::Failed(_, cause) => {
                format!("{cause}; put that right, then open the volume again")
            }
        }
    }
}

pub(crate) struct WriteGate {
    /// Spares every request the lock.
    is_shut: AtomicBool,
    stop: Mutex<Option<Stop>>,
    host: Arc<dyn Host>,
}

impl WriteGate {
    pub fn new(read_only: bool, host: Arc<dyn Host>) -> Self {
        Self {
            host,
            is_shut: read_only.into(),
            stop: Mutex::new(read_only.then_some(Stop::OpenedReadOnly)),
        }
    }

    pub fn is_shut(&self) -> bool {
        self.is_shut.load(SeqCst)
    }

    /// Whether the stores must be left alone altogether. After a failure they need not be.
    pub fn is_closed(&self) -> bool {
        self.is_shut() && matches!(*self.stop.lock(), Some(Stop::OpenedReadOnly | Stop::Closed))
    }

    pub fn reason(&self) -> Option<String> {
        self.stop.lock().as_ref().map(Stop::reason)
    }

    /// Fails unless the volume takes writes.
    pub fn check(&self) -> Result<()> {
        let stop = self.is_shut().then(|| self.stop.lock());
        let Some(Some(stop)) = stop.as_deref() else { return Ok(()) };
        let kind = match stop {
            Stop::Failed(ErrorKind::RolledBack, _) => ErrorKind::RolledBack,
            Stop::Failed(..) => ErrorKind::Io,
            Stop::OpenedReadOnly | Stop::Closed => ErrorKind::ReadOnly,
        };
        Err(Error::new(kind, format!("the volume takes no writes: {}", stop.reason())))
    }

    pub fn close(&self) {
        *self.stop.lock() = Some(Stop::Closed);
        self.is_shut.store(true, SeqCst);
    }

    /// Passes an outcome on, and stops all writing if it is a failure.
    pub fn or_stop<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Err(error) = &outcome {
            let mut stop = self.stop.lock();
            if stop.is_none() {
                self.host.report(Incident::ReadOnly(error));
                *stop = Some(Stop::Failed(error.kind(), error.to_string()));
                self.is_shut.store(true, SeqCst);
            }
        }
        outcome
    }
}
