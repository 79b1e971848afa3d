//! What a volume says about itself.

use std::collections::BTreeMap;

use flexcrypt::{Header, IoCounts, RegionRole, RegionStatus, Result, SecretKind, SlotInfo};
use serde::{Deserialize, Serialize};

use super::{CounterReport, HealthReport, LatencyReport, OnReadSetting, SweepReport};
use crate::{Job, Operation};

/// Describes the volume.
#[derive(Debug, Serialize, Deserialize)]
pub struct GetStatus;

/// The answer to [`GetStatus`]. All but the health is authenticated.
#[derive(Debug, Serialize, Deserialize)]
pub struct StatusReport {
    /// What the header shows too.
    pub header: HeaderReport,
    /// What only an open volume can tell.
    pub state: StateReport,
}

/// The public facts of a volume.
#[derive(Debug, Serialize, Deserialize)]
pub struct HeaderReport {
    /// 32 hex digits, shared by copies.
    pub id: String,
    /// The size that clients see.
    pub size: u64,
    /// The size of a nugget.
    pub nugget_size: u32,
    /// The cipher of keys and metadata.
    pub metadata_cipher: String,
    /// `merkle`, `entropy` or `compress`.
    pub integrity: String,
    /// The key slots in use.
    pub key_slots: Vec<SlotReport>,
}

/// One way to unlock a volume.
#[derive(Debug, Serialize, Deserialize)]
pub struct SlotReport {
    /// Its number.
    pub slot: usize,
    /// What it was made from.
    pub kind: String,
    /// The key derivation function.
    pub kdf: String,
    /// The memory that unlocking takes.
    pub memory_bytes: u64,
    /// Passes over that memory.
    pub passes: u32,
    /// Argon2's lanes.
    pub lanes: u32,
    /// The TPM or Tang server that gives its secret.
    pub token: Option<TokenReport>,
}

/// Where a key slot gets its secret.
#[derive(Debug, Serialize, Deserialize)]
pub struct TokenReport {
    /// The TPM's TCTI, or the server's URL.
    pub address: String,
    /// The PCRs that a TPM's secret depends on.
    pub pcrs: Vec<u8>,
    /// Whether the TPM wants a PIN.
    pub pin: bool,
}

/// The state of an open volume.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct StateReport {
    /// The cipher of new writes.
    pub cipher: String,
    /// The written bytes of the region that serves reads.
    pub bytes_by_cipher: BTreeMap<String, u64>,
    /// When a read has its nugget converted.
    pub on_read: OnReadSetting,
    /// How many further nuggets such a read has converted.
    pub ahead: u32,
    /// The copies of the data.
    pub regions: Vec<RegionReport>,
    /// The pinned ranges, in order.
    pub pins: Vec<PinReport>,
    /// The background work, if any is left.
    pub sweep: Option<SweepReport>,
    /// Its limit, in bytes per second.
    pub sweep_rate: Option<u64>,
    /// Whether it is paused.
    pub sweep_paused: bool,
    /// Nuggets that reads want converted or healed.
    pub queued_nuggets: u64,
    /// The trusted counter.
    pub counter: Option<CounterReport>,
    /// The bytes that the volume spans of the store that serves reads.
    pub store_size: u64,
    /// What snapshots keep there, with their metadata.
    #[serde(default)]
    pub snapshot_bytes: u64,
    /// The written bytes whose flakes have no tag in the tree.
    pub tagless_bytes: u64,
    /// Those as a share of all written bytes, from 0 to 1.
    pub tagless_share: f64,
    /// The tree's pages of tags and keycounts, as of the last checkpoint.
    pub record_page_bytes: u64,
    /// Whether there is room for ciphers that expand their data.
    pub expansion: bool,
    /// In hex. Unlike the id, it cannot be copied without the volume's key.
    #[serde(default)]
    pub fingerprint: String,
    /// The number of the newest durable commit.
    pub commit: u64,
    /// The id of the process that serves the volume.
    pub served_by: Option<u32>,
    /// The folder on which that process has mounted it.
    pub mounted_on: Option<String>,
    /// Why that process takes no writes, if it takes none.
    pub read_only: Option<String>,
    /// Traffic since the volume was opened.
    pub io: IoReport,
    /// How long the stores have taken, since this was first asked for.
    #[serde(default)]
    pub latency: LatencyReport,
    /// Where the stores are that the process has open.
    #[serde(default)]
    pub stores: Vec<String>,
    /// An older server does not tell.
    pub health: Option<HealthReport>,
}

/// One full copy of the data.
#[derive(Debug, Serialize, Deserialize)]
pub struct RegionReport {
    /// 0 or 1.
    pub number: usize,
    /// What it does now.
    pub role: Role,
    /// The cipher of new writes in it.
    pub cipher: String,
    /// The address of its store, if the volume spans two.
    pub store: Option<String>,
    /// Its written bytes.
    pub bytes_by_cipher: BTreeMap<String, u64>,
    /// Whether damage was found in it since a check last found it whole.
    #[serde(default)]
    pub damage_on_record: bool,
}

/// What a region does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Role {
    /// It serves reads.
    Serving,
    /// It is a complete copy.
    Mirror,
    /// It is becoming one.
    Filling,
    /// Its store failed or was left out.
    Stale,
}

/// A range that keeps one cipher.
#[derive(Debug, Serialize, Deserialize)]
pub struct PinReport {
    /// Where it starts.
    pub offset: u64,
    /// How long it is.
    pub length: u64,
    /// Its cipher.
    pub cipher: String,
}

/// The counts of [`IoCounts`].
#[derive(Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "IoCounts describes each field")]
pub struct IoReport {
    pub reads: u64,
    pub read_bytes: u64,
    pub writes: u64,
    pub written_bytes: u64,
    pub flushes: u64,
    pub store_read_bytes: u64,
    pub store_written_bytes: u64,
    pub integrity_read_bytes: u64,
    pub integrity_written_bytes: u64,
    pub store_syncs: u64,
    pub checkpoints: u64,
}

impl Operation for GetStatus {
    fn run(self, job: &mut Job<'_>) -> Result<StatusReport> {
        let volume = job.volume();
        let status = volume.status()?;
        let header = HeaderReport {
            id: hex::encode(status.volume_id),
            size: status.size_bytes,
            nugget_size: status.nugget_bytes,
            metadata_cipher: status.metadata_cipher,
            integrity: status.integrity.name().to_owned(),
            key_slots: volume.key_slots().iter().map(SlotReport::from).collect(),
        };
        let pins = status.pins.into_iter().map(|pin| PinReport {
            offset: pin.offset_bytes,
            length: pin.length_bytes,
            cipher: pin.cipher,
        });
        let written_bytes: u64 = status.bytes_by_cipher.values().sum();
        let latency = volume.store_latency();
        let state = StateReport {
            tagless_bytes: status.tagless_bytes,
            tagless_share: (status.tagless_bytes as f64 / written_bytes.max(1) as f64).min(1.0),
            record_page_bytes: status.leaf_bytes,
            cipher: status.cipher,
            bytes_by_cipher: status.bytes_by_cipher,
            on_read: status.on_read.into(),
            ahead: status.ahead,
            regions: status.regions.into_iter().map(RegionReport::from).collect(),
            pins: pins.collect(),
            sweep: status.sweep.as_ref().map(SweepReport::from),
            sweep_rate: volume.sweep_limit(),
            sweep_paused: volume.sweeps_are_paused(),
            queued_nuggets: status.queued_nuggets,
            counter: status.counter.map(CounterReport::from),
            store_size: status.store_bytes,
            snapshot_bytes: status.snapshot_bytes,
            expansion: status.extra_room_bytes > 0,
            fingerprint: hex::encode(status.fingerprint),
            commit: status.version,
            served_by: job.is_served().then(std::process::id),
            mounted_on: None,
            read_only: status.read_only_reason.filter(|_| job.is_served()),
            io: status.io.into(),
            latency: LatencyReport {
                requests: latency.requests,
                request_seconds: latency.request_time.as_secs_f64(),
                syncs: latency.syncs,
                sync_seconds: latency.sync_time.as_secs_f64(),
            },
            stores: volume
                .locations()
                .iter()
                .map(|it| it.address().unwrap_or_else(|_| it.to_string()))
                .collect(),
            health: Some(volume.health()?.into()),
        };
        Ok(StatusReport { header, state })
    }
}

impl From<&Header> for HeaderReport {
    fn from(header: &Header) -> Self {
        Self {
            id: hex::encode(header.volume_id),
            size: header.size_bytes,
            nugget_size: header.nugget_bytes,
            metadata_cipher: header.metadata_cipher.clone(),
            integrity: header.integrity.name().to_owned(),
            key_slots: header.slots.iter().map(SlotReport::from).collect(),
        }
    }
}

impl From<&SlotInfo> for SlotReport {
    fn from(slot: &SlotInfo) -> Self {
        let kind = match slot.kind {
            SecretKind::Passphrase => "passphrase",
            SecretKind::KeyFile => "key-file",
            SecretKind::Recovery => "recovery-key",
            SecretKind::Tpm => "tpm",
            SecretKind::Tang => "tang",
            _ => "other",
        };
        Self {
            slot: slot.number,
            kind: kind.to_owned(),
            kdf: "argon2id".to_owned(),
            memory_bytes: slot.memory_bytes,
            passes: slot.passes,
            lanes: slot.lanes,
            token: slot.token.as_ref().map(|token| TokenReport {
                address: token.address().to_owned(),
                pcrs: token.pcrs(),
                pin: token.needs_pin(),
            }),
        }
    }
}

impl From<RegionStatus> for RegionReport {
    fn from(region: RegionStatus) -> Self {
        let role = match region.role {
            RegionRole::Serving => Role::Serving,
            RegionRole::Mirror => Role::Mirror,
            RegionRole::Filling => Role::Filling,
            _ => Role::Stale,
        };
        let RegionStatus { number, cipher, store, bytes_by_cipher, .. } = region;
        let damage_on_record = region.damage_on_record;
        Self { number, role, cipher, store, bytes_by_cipher, damage_on_record }
    }
}

impl From<IoCounts> for IoReport {
    fn from(io: IoCounts) -> Self {
        Self {
            reads: io.reads,
            read_bytes: io.read_bytes,
            writes: io.writes,
            written_bytes: io.written_bytes,
            flushes: io.flushes,
            store_read_bytes: io.store_read_bytes,
            store_written_bytes: io.store_written_bytes,
            integrity_read_bytes: io.integrity_read_bytes,
            integrity_written_bytes: io.integrity_written_bytes,
            store_syncs: io.store_syncs,
            checkpoints: io.checkpoints,
        }
    }
}
