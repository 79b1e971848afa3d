//! Why a conversation with the TPM failed, whether another is worth a try, and what to tell the user.
//!
//! A TPM's refusals carry no HMAC, so none of them is ever taken for a fact about the counter.

use std::io;
use std::time::Duration;

use flexcrypt_core::{Error, ErrorKind};

use crate::address::TpmEndpoint;

/// Response codes (TPM 2.0 Library, part 2, `TPM_RC`), without the number of the argument at fault.
pub(crate) mod code {
    pub const BAD_TAG: u32 = 0x01e;
    pub const HIERARCHY: u32 = 0x085;
    pub const HANDLE: u32 = 0x08b;
    pub const AUTH_FAIL: u32 = 0x08e;
    pub const POLICY_FAIL: u32 = 0x09d;
    pub const BAD_AUTH: u32 = 0x0a2;
    pub const INITIALIZE: u32 = 0x100;
    pub const EXCLUSIVE: u32 = 0x121;
    pub const PCR_CHANGED: u32 = 0x128;
    pub const NV_SPACE: u32 = 0x14b;
    pub const OBJECT_MEMORY: u32 = 0x902;
    pub const SESSION_MEMORY: u32 = 0x903;
    pub const MEMORY: u32 = 0x904;
    pub const SESSION_HANDLES: u32 = 0x905;
    pub const OBJECT_HANDLES: u32 = 0x906;
    pub const YIELDED: u32 = 0x908;
    pub const CANCELED: u32 = 0x909;
    pub const TESTING: u32 = 0x90a;
    /// The command's first handle, or its session, is not loaded: another program flushed it.
    pub const REFERENCE_H0: u32 = 0x910;
    pub const REFERENCE_S0: u32 = 0x918;
    pub const NV_RATE: u32 = 0x920;
    pub const LOCKOUT: u32 = 0x921;
    pub const RETRY: u32 = 0x922;
    pub const NV_UNAVAILABLE: u32 = 0x923;
}

pub(crate) type TpmResult<T> = Result<T, TpmError>;

#[derive(Debug)]
pub(crate) enum TpmError {
    /// A command or its reply was lost. The command may have run.
    Lost(io::Error),
    /// The TPM, or someone in its place, answered with this code.
    Refused(u32),
    /// The TPM spares its flash, and says that it needs this long between writes.
    Recovering(Duration),
    /// The reply is malformed, or fails its HMAC.
    Untrusted,
    /// Another try would end the same way.
    Final(Error),
}

impl TpmError {
    pub fn refused(code: u32) -> Self {
        let names_an_argument = code & 0x80 != 0;
        Self::Refused(if names_an_argument { code & 0xbf } else { code })
    }

    pub fn other(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::Final(Error::new(kind, message))
    }

    pub fn may_pass(&self) -> bool {
        use code::*;
        match self {
            Self::Lost(error) => error.kind() != io::ErrorKind::TimedOut,
            Self::Refused(code) => matches!(
                *code,
                EXCLUSIVE
                    | PCR_CHANGED
                    | OBJECT_MEMORY
                    | SESSION_MEMORY
                    | MEMORY
                    | SESSION_HANDLES
                    | OBJECT_HANDLES
                    | REFERENCE_H0
                    | REFERENCE_S0
                    | YIELDED
                    | CANCELED
                    | TESTING
                    | NV_RATE
                    | RETRY
                    | NV_UNAVAILABLE
            ),
            Self::Recovering(_) => true,
            Self::Untrusted | Self::Final(_) => false,
        }
    }

    pub fn explain(self, endpoint: &TpmEndpoint) -> Error {
        let what = match self {
            Self::Final(error) => return error,
            Self::Lost(cause) => {
                return Error::io(format_args!("get an answer from the TPM at {endpoint}"), cause);
            }
            Self::Untrusted => "gave a reply that is not authentic; check that it is a TPM 2.0 \
                                and that nothing tampers with the path to it"
                .into(),
            Self::Recovering(time) => format!(
                "takes no write now, and wants {time:?} between writes; try again later, and \
                 give the volume a longer --counter-interval"
            ),
            Self::Refused(code::BAD_TAG) => "is no TPM 2.0; use another counter".into(),
            Self::Refused(code::INITIALIZE) => "is not started; run `tpm2_startup -c`".into(),
            Self::Refused(code::LOCKOUT) => {
                "has seen too many wrong PINs; wait, or use the passphrase".into()
            }
            Self::Refused(code::NV_SPACE) => "has no room for another counter; detach one, or \
                                              free an index with `tpm2_nvundefine`"
                .into(),
            Self::Refused(code::HIERARCHY) => "has its owner or endorsement hierarchy disabled; \
                                               enable both in the firmware's settings"
                .into(),
            Self::Refused(code) if self.may_pass() => {
                format!("stays busy (code {code:#x}); try again when other programs use it less")
            }
            Self::Refused(code) => {
                format!("refused a command; `tpm2_rc_decode {code:#x}` says why")
            }
        };
        Error::new(ErrorKind::Io, format!("the TPM at {endpoint} {what}"))
    }
}
