//! The requests that every volume answers, with a module for each topic.
//!
//! Field names are the protocol. Those of the reports are also what `flexcrypt --json` prints, and
//! sizes are in bytes throughout.
//!
//! A server outlives upgrades of the command, so releases must understand each other. A request
//! refuses fields that it does not know: a new one is left out while it has its default. A reply
//! ignores them: a new one needs `#[serde(default)]`. The test `releases` holds both to that.

mod backup;
mod check;
mod counter;
mod export;
mod health;
mod keys;
mod mirror;
mod needs;
mod repository;
mod resize;
mod snapshot_reads;
mod snapshots;
mod status;
mod sweep;
mod switching;

pub use backup::{BackUp, BackedUp, KeepRule};
pub use check::{ByteRange, Check, Checked, Repair, Scrub};
pub use counter::{AcceptCounter, AttachCounter, CounterReport, DetachCounter, InsistOnCounter};
pub use export::{Export, ExportReport};
pub use health::{Condition, HealthReport, LastCheckReport, LatencyReport, StoreHealthReport};
pub use keys::{
    Erase, KeysReport, ListKeys, ListTokens, Rekey, Rekeyed, RemoveKey, RenewFingerprint, SetKey,
    TokenList,
};
pub use mirror::{AddMirror, DropRegion, Dropped, ForceDropRegion, RememberStores};
pub use needs::ListNeeds;
#[cfg(feature = "s3")]
pub use repository::s3_settings;
pub use repository::{is_s3, repository_at};
pub use resize::{Resize, Resized};
use snapshot_reads::{MapSnapshot, OpenSnapshot, ReadSnapshot};
pub use snapshots::{CreateSnapshot, DeleteSnapshots, ListSnapshots, Revert, SnapshotReport};
pub use status::{
    GetStatus, HeaderReport, IoReport, PinReport, RegionReport, Role, SlotReport, StateReport,
    StatusReport, TokenReport,
};
pub use sweep::{PaceSweeps, SweepReport, WaitForSweep};
pub use switching::{OnReadSetting, PinRange, SwitchCipher, Unpin};

use std::ffi::OsString;

use flexcrypt::{Error, ErrorKind};

use crate::{Operation, Request, Service};

/// Makes each type a [`Request`] that every [`Service`] answers. `secret` says whether the client
/// must prove the secret first.
macro_rules! requests {
    ($($request:ty: $name:literal, writes: $writes:literal, secret: $secret:literal => $reply:ty;)*) => {
        $(impl Request for $request {
            const NAME: &str = $name;
            const WRITES: bool = $writes;
            const NEEDS_SECRET: bool = $secret;
            type Reply = $reply;
        })*

        pub(crate) fn register(service: Service) -> Service {
            service$(.handle(<$request>::run))*
        }
    };
}

requests! {
    GetStatus: "status", writes: false, secret: false => StatusReport;
    ListNeeds: "needs", writes: false, secret: false => Vec<(String, OsString)>;
    Check: "check", writes: false, secret: false => Checked;
    Scrub: "scrub", writes: false, secret: false => Checked;
    Repair: "repair", writes: true, secret: false => Checked;
    Export: "export", writes: false, secret: true => ExportReport;
    BackUp: "backup", writes: false, secret: false => BackedUp;
    SwitchCipher: "switch", writes: true, secret: false => StatusReport;
    PinRange: "pin", writes: true, secret: false => StatusReport;
    Unpin: "unpin", writes: true, secret: false => ();
    AddMirror: "mirror-add", writes: true, secret: false => StatusReport;
    DropRegion: "mirror-drop", writes: true, secret: false => Dropped;
    ForceDropRegion: "mirror-force-drop", writes: true, secret: false => Dropped;
    RememberStores: "mirror-remember", writes: true, secret: false => StatusReport;
    ListKeys: "key-list", writes: false, secret: true => KeysReport;
    ListTokens: "token-list", writes: false, secret: false => TokenList;
    SetKey: "key-set", writes: true, secret: true => KeysReport;
    RemoveKey: "key-remove", writes: true, secret: true => KeysReport;
    Rekey: "rekey", writes: true, secret: true => Rekeyed;
    RenewFingerprint: "fingerprint-renew", writes: true, secret: true => ();
    Erase: "erase", writes: true, secret: true => Vec<String>;
    Resize: "resize", writes: true, secret: false => Resized;
    CreateSnapshot: "snapshot-create", writes: true, secret: false => ();
    ListSnapshots: "snapshot-list", writes: false, secret: false => Vec<SnapshotReport>;
    DeleteSnapshots: "snapshot-delete", writes: true, secret: false => Vec<String>;
    Revert: "snapshot-revert", writes: true, secret: true => ();
    OpenSnapshot: "snapshot-open", writes: false, secret: true => ([u8; 16], u64);
    ReadSnapshot: "snapshot-read", writes: false, secret: true => ();
    MapSnapshot: "snapshot-map", writes: false, secret: true => Vec<(u64, bool)>;
    PaceSweeps: "sweep-pace", writes: true, secret: false => StatusReport;
    WaitForSweep: "sweep-wait", writes: true, secret: false => StatusReport;
    InsistOnCounter: "counter-insist", writes: false, secret: false => ();
    AttachCounter: "counter-attach", writes: true, secret: true => Option<CounterReport>;
    DetachCounter: "counter-detach", writes: true, secret: true => Option<CounterReport>;
    AcceptCounter: "counter-accept", writes: true, secret: true => Option<CounterReport>;
}

fn invalid(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, problem)
}
