//! Forward and Selective switching.

use flexcrypt::Result;
use serde::{Deserialize, Serialize};

use super::{ByteRange, GetStatus, StatusReport};
use crate::{Job, Operation};

/// Changes the cipher of new writes. The fields are those of [`flexcrypt::Switch`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SwitchCipher {
    /// The new cipher.
    pub cipher: String,
    /// When a read has its nugget converted.
    pub on_read: OnReadSetting,
    /// How many further nuggets such a read has converted.
    pub ahead: u32,
    /// Whether a sweep converts everything else.
    pub converge: bool,
}

/// When reading data under an earlier cipher has it converted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum OnReadSetting {
    /// On its first read.
    #[default]
    First,
    /// When it is read again.
    Second,
    /// Reads convert nothing.
    Never,
}

impl From<flexcrypt::OnRead> for OnReadSetting {
    fn from(on_read: flexcrypt::OnRead) -> Self {
        match on_read {
            flexcrypt::OnRead::First => Self::First,
            flexcrypt::OnRead::Second => Self::Second,
            _ => Self::Never,
        }
    }
}

impl Operation for SwitchCipher {
    fn run(self, job: &mut Job<'_>) -> Result<StatusReport> {
        let mut switch = flexcrypt::Switch::to(&self.cipher);
        (switch.ahead, switch.converge) = (self.ahead, self.converge);
        switch.on_read = match self.on_read {
            OnReadSetting::First => flexcrypt::OnRead::First,
            OnReadSetting::Second => flexcrypt::OnRead::Second,
            OnReadSetting::Never => flexcrypt::OnRead::Never,
        };
        job.volume().switch(&switch)?;
        GetStatus.run(job)
    }
}

/// Keeps a range under one cipher, and starts converting what is written there.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PinRange {
    /// Whole 4 KiB blocks.
    pub range: ByteRange,
    /// Their cipher.
    pub cipher: String,
}

impl Operation for PinRange {
    fn run(self, job: &mut Job<'_>) -> Result<StatusReport> {
        job.volume().pin(self.range.offset, self.range.length, &self.cipher)?;
        GetStatus.run(job)
    }
}

/// Lifts any pins in a range.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unpin(pub ByteRange);

impl Operation for Unpin {
    fn run(self, job: &mut Job<'_>) -> Result<()> {
        job.volume().unpin(self.0.offset, self.0.length)
    }
}
