//! Letting the kernel's requests in, until the mount closes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use flexcrypt_fs::FsError;
use parking_lot::RwLock;

/// Every request passes here, so that none is answered with success after the last save.
#[derive(Default)]
pub(crate) struct RequestGate {
    is_shut: RwLock<bool>,
}

impl RequestGate {
    /// Runs a request. A panic fails only that request, and leaves its thread to serve the next.
    pub fn pass<T>(&self, request: impl FnOnce() -> Result<T, FsError>) -> Result<T, fuser::Errno> {
        let is_shut = self.is_shut.read();
        if *is_shut {
            return Err(fuser::Errno::ENOTCONN);
        }
        let outcome = catch_unwind(AssertUnwindSafe(request)).map_err(|_| fuser::Errno::EIO)?;
        outcome.map_err(|error| {
            if let FsError::Volume(error) = &error {
                tracing::warn!("{error}");
            }
            fuser::Errno::from_i32(error.errno().raw_os_error())
        })
    }

    /// Waits for the requests under way, and refuses all later ones.
    pub fn shut(&self) {
        *self.is_shut.write() = true;
    }
}

/// Answers with the error of a request that has passed the gate, or else as `$answer` says.
macro_rules! answer {
    ($reply:ident, $outcome:expr, $value:pat => $answer:expr) => {
        match $outcome {
            Ok($value) => $answer,
            Err(errno) => $reply.error(errno),
        }
    };
}
pub(crate) use answer;

#[test]
fn a_panic_fails_only_its_own_request() {
    let gate = RequestGate::default();
    assert_eq!(gate.pass::<()>(|| panic!("halfway")), Err(fuser::Errno::EIO));
    assert_eq!(gate.pass(|| Ok(1)), Ok(1));
}
