//! How a volume is doing, for an operator and for monitoring.

use flexcrypt::{Health, StoreHealth};
use serde::{Deserialize, Serialize};

/// The worst that is known of a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    /// Nothing is known against it.
    Healthy,
    /// No data is known to be lost, but a store is missing, filling or has had faults.
    Degraded,
    /// A failure has stopped its writes.
    ReadOnly,
    /// Data is lost.
    Damaged,
}

impl Condition {
    /// All of them, from the best.
    pub const ALL: [Self; 4] = [Self::Healthy, Self::Degraded, Self::ReadOnly, Self::Damaged];

    /// As in JSON.
    pub fn name(self) -> &'static str {
        ["healthy", "degraded", "read-only", "damaged"][self as usize]
    }
}

/// See [`Health`].
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "Health describes each field")]
pub struct HealthReport {
    pub state: Condition,
    pub failure: Option<String>,
    pub last_check: Option<LastCheckReport>,
    pub stores: Vec<StoreHealthReport>,
}

/// See [`flexcrypt::LastCheck`].
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "LastCheck describes each field")]
pub struct LastCheckReport {
    pub time: u64,
    pub damaged_bytes: u64,
    pub bad_copies: u64,
}

/// See [`StoreHealth`].
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "StoreHealth describes each field")]
pub struct StoreHealthReport {
    pub store: Option<String>,
    pub region: usize,
    pub missing: bool,
    pub filling: bool,
    pub new_faults: bool,
    pub read_errors: u64,
    pub write_errors: u64,
    pub failed_authentications: u64,
    pub healed_blocks: u64,
}

impl From<Health> for HealthReport {
    fn from(Health { is_damaged, failure, last_check, stores, .. }: Health) -> Self {
        let is_degraded =
            stores.iter().any(|it| it.is_missing || it.is_filling || it.has_new_faults)
                || last_check.is_some_and(|it| it.damaged_bytes > 0 || it.bad_copies > 0);
        let state = match () {
            () if is_damaged => Condition::Damaged,
            () if failure.is_some() => Condition::ReadOnly,
            () if is_degraded => Condition::Degraded,
            () => Condition::Healthy,
        };
        let last_check = last_check.map(|it| LastCheckReport {
            time: it.unix_seconds,
            damaged_bytes: it.damaged_bytes,
            bad_copies: it.bad_copies,
        });
        let store = |it: StoreHealth| StoreHealthReport {
            store: it.address,
            region: it.region,
            missing: it.is_missing,
            filling: it.is_filling,
            new_faults: it.has_new_faults,
            read_errors: it.read_errors,
            write_errors: it.write_errors,
            failed_authentications: it.failed_authentications,
            healed_blocks: it.healed_blocks,
        };
        Self { state, failure, last_check, stores: stores.into_iter().map(store).collect() }
    }
}

/// See [`flexcrypt::StoreLatency`].
#[derive(Debug, Default, Serialize, Deserialize)]
#[allow(missing_docs, reason = "StoreLatency describes each field")]
pub struct LatencyReport {
    pub requests: u64,
    pub request_seconds: f64,
    pub syncs: u64,
    pub sync_seconds: f64,
}
