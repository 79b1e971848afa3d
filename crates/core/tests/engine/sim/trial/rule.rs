//! What must hold in every trial.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    ReadsBack,
    FailsForCause,
    BackupIsWhole,
    DeletingFrees,
    OpensWhenFull,
    NoSilentLoss,
    CrashIsNoDamage,
    FreshNonces,
    NoPanic,
}

pub struct Breach {
    pub rule: Rule,
    detail: String,
}

pub type Outcome<T = ()> = Result<T, Breach>;

impl Rule {
    fn text(self) -> &'static str {
        match self {
            Self::ReadsBack => "once the faults stop, every flushed and unharmed byte reads back",
            Self::FailsForCause => "a call fails only while a fault lasts",
            Self::BackupIsWhole => "a backup that succeeds restores every byte",
            Self::DeletingFrees => "on a full host, deleting gives space back",
            Self::OpensWhenFull => "a full volume opens for writing any number of times",
            Self::NoSilentLoss => "a closed volume loses nothing silently to one zeroed block",
            Self::CrashIsNoDamage => "check finds no damage after a mere crash",
            Self::FreshNonces => "no key and nonce seal twice",
            Self::NoPanic => "nothing panics",
        }
    }

    pub fn broken<T>(self, detail: impl fmt::Display) -> Outcome<T> {
        Err(Breach { rule: self, detail: detail.to_string() })
    }

    /// The rule is broken if `what` failed.
    pub fn needs<T>(self, what: &str, result: Result<T, impl fmt::Display>) -> Outcome<T> {
        result.or_else(|error| self.broken(format_args!("{what}: {error}")))
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  ({})", self.rule.text(), self.detail)
    }
}
