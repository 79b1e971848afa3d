//! The lines that tell an operator of incidents. Those that come in floods are summed up.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::Range;

use flexcrypt_core::Incident;
use parking_lot::Mutex;
use rangemap::RangeSet;

use crate::Location;

/// Gives the files that lie in sorted byte ranges of a volume.
pub type FileNamer = Box<dyn Fn(&[Range<u64>]) -> Vec<String> + Send + Sync>;

const MAX_RANGES: usize = 1024;
const MAX_FILES: usize = 10;

#[derive(Default)]
pub(crate) struct IncidentLog {
    /// By what happened, and in which store.
    floods: Mutex<BTreeMap<(Flood, String), Sum>>,
    /// Held while it runs, so that taking it away waits for that.
    namer: Mutex<Option<FileNamer>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Flood {
    Unauthentic,
    Healed,
    ReadFailed,
}

#[derive(Default)]
struct Sum {
    reports: u64,
    bytes: u64,
    /// The first of them.
    ranges: RangeSet<u64>,
}

/// With the time and the volume before it.
pub(crate) fn log_line(volume: &str, text: impl Display) -> String {
    format!("{:.0} {volume}: {text}", jiff::Timestamp::now())
}

impl IncidentLog {
    pub fn add(&self, volume: &str, incident: Incident<'_>) {
        let (flood, address, bytes, error) = match incident {
            Incident::Unauthentic((_, address), bytes) => {
                (Flood::Unauthentic, address, bytes, None)
            }
            Incident::Healed((_, address), bytes) => (Flood::Healed, address, bytes, None),
            Incident::ReadFailed(bytes, error) => (Flood::ReadFailed, "", bytes, Some(error)),
            Incident::Failover((_, address), error) => {
                let text = format_args!("going on without the store {address:?}: {error}");
                return tracing::error!("{}", log_line(volume, text));
            }
            Incident::ReadOnly(error) => {
                return tracing::error!(
                    "{}",
                    log_line(volume, format_args!("the volume is now read-only: {error}"))
                );
            }
        };
        let mut floods = self.floods.lock();
        let sum = floods.entry((flood, address.to_owned())).or_default();
        // Whoever got the error looks for its cause at once.
        if let Some(error) = error.filter(|_| sum.reports == 0) {
            tracing::warn!("{}", log_line(volume, format_args!("a read failed: {error}")));
        }
        (sum.reports, sum.bytes) = (sum.reports + 1, sum.bytes + (bytes.end - bytes.start));
        if sum.ranges.len() < MAX_RANGES {
            sum.ranges.insert(bytes);
        }
    }

    /// Logs what has gathered, and says whether anything had.
    pub fn flush(&self, volume: &str) -> bool {
        let (namer, floods) = (self.namer.lock(), std::mem::take(&mut *self.floods.lock()));
        for ((flood, address), Sum { reports, bytes, ranges }) in &floods {
            let ranges: Vec<_> = ranges.iter().cloned().collect();
            let store = if address.is_empty() {
                volume.to_owned()
            } else {
                Location::from(address).to_string()
            };
            let blocks =
                format!("{} blocks from offset {} on", bytes / super::BLOCK_BYTES, ranges[0].start);
            let files = namer.as_ref().map(|namer| namer(&ranges)).unwrap_or_default();
            let mut text = match flood {
                Flood::Unauthentic => {
                    format!("{blocks} failed authentication in the store {store}")
                }
                Flood::Healed => {
                    format!("healed {blocks} in the store {store}, from the other copy")
                }
                Flood::ReadFailed if *reports == 1 && files.is_empty() => continue,
                Flood::ReadFailed => format!("failed reads, that one included: {reports}"),
            };
            text.extend(
                files.iter().take(MAX_FILES).map(|file| format!("; file {}", Location::from(file))),
            );
            text.extend(
                (files.len() > MAX_FILES)
                    .then(|| format!("; {} more files", files.len() - MAX_FILES)),
            );
            tracing::warn!("{}", log_line(volume, text));
        }
        !floods.is_empty()
    }

    pub fn name_files(&self, namer: Option<FileNamer>) {
        *self.namer.lock() = namer;
    }
}
