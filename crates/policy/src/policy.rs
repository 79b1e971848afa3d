//! A policy that has been checked: every cipher in it exists, and reaches its floor.

use std::fs::{self, File};
use std::io::Read;
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use flexcrypt::{Error, ErrorKind, OnRead, Result, Switch};

use crate::min_strength::MinStrength;
use crate::{ParseError, parse, text};

/// Which cipher a volume should use under which conditions.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    /// For messages. Empty unless it was loaded from a file.
    pub(crate) path: PathBuf,
    pub(crate) min_strength: MinStrength,
    pub(crate) default: CipherChoice,
    /// The first that is in force wins.
    pub(crate) rules: Vec<Rule>,
    pub(crate) hysteresis: Hysteresis,
    pub(crate) poll: Duration,
    pub(crate) sweep_on_battery: bool,
    /// Whether a weaker cipher is refused if it is slower too.
    pub(crate) measure: bool,
    /// Another folder than the kernel's, and the line that names it.
    pub(crate) power_supply: Option<(PathBuf, usize)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rule {
    /// Never empty. All must hold.
    pub conditions: Vec<Condition>,
    pub choice: CipherChoice,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Condition {
    OnBattery(bool),
    BatteryBelow { percent: f64 },
    LatencyAbove(Duration),
    SyncAbove(Duration),
}

/// What to switch to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CipherChoice {
    pub cipher: &'static str,
    pub on_read: OnRead,
    pub converge: bool,
    /// Where the cipher is named.
    pub line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Hysteresis {
    /// How long readings must contradict a rule's state before it changes.
    pub hold: Duration,
    /// How far above its threshold the battery must be to end a rule.
    pub battery_margin_percent: f64,
    /// How far below its ceiling, in parts of the ceiling, latency must be to end a rule.
    pub latency_margin_percent: f64,
}

impl Policy {
    /// Reads a policy file. A mistake in it is an [`ErrorKind::InvalidInput`] that gives its line.
    pub fn load(path: &Path) -> Result<Self> {
        let failed = |error| Error::io(format_args!("read the policy {path:?}"), error);
        let mut bytes = Vec::new();
        let file = File::open(path).map_err(failed)?;
        file.take(text::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(failed)?;
        let mut policy = Self::parse(&bytes).map_err(|error| blame(path, &error))?;
        path.clone_into(&mut policy.path);
        if let Some((root, line)) = &mut policy.power_supply {
            // Absolute, because a server may change its folder.
            *root = path::absolute(path).map_err(failed)?.with_file_name("").join(&root);
            if let Err(error) = fs::read_dir(&root) {
                let problem = format!("cannot read the folder {root:?}: {error}");
                return Err(blame(path, &ParseError { line: *line, problem }));
            }
        }
        Ok(policy)
    }

    /// Parses the bytes of a policy file, and touches nothing else.
    pub fn parse(bytes: &[u8]) -> Result<Self, ParseError> {
        parse::policy(&text::decode(bytes)?)
    }

    /// Why `cipher` may not be used under this policy, if it may not.
    pub fn objection(&self, cipher: &str) -> Option<String> {
        self.min_strength.objection(cipher)
    }

    /// The ciphers that it can switch to, the default first.
    pub fn ciphers(&self) -> impl Iterator<Item = &'static str> {
        self.choices().map(|choice| choice.cipher)
    }

    pub(crate) fn choices(&self) -> impl Iterator<Item = &CipherChoice> {
        [&self.default].into_iter().chain(self.rules.iter().map(|rule| &rule.choice))
    }
}

impl CipherChoice {
    pub fn switch(&self) -> Switch {
        let mut switch = Switch::to(self.cipher);
        (switch.on_read, switch.converge) = (self.on_read, self.converge);
        switch
    }
}

pub(crate) fn blame(path: &Path, error: &ParseError) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("the policy {path:?}, {error}"))
}
