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
mod keys;
mod mirror;
mod needs;
mod resize;
mod status;
mod sweep;
mod switching;

pub use backup::{BackUp, BackupReport};
pub use check::{ByteRange, Check, CheckReport, Repair};
pub use counter::{AcceptCounter, AttachCounter, CounterReport, DetachCounter, InsistOnCounter};
pub use export::{Export, ExportReport};
pub use keys::{Erase, KeysReport, ListKeys, Rekey, RekeyReport, RemoveKey, SetKey};
pub use mirror::{AddMirror, DropRegion, Dropped, ForceDropRegion};
pub use needs::ListNeeds;
pub use resize::{Resize, Resized, holds_filesystem};
pub use status::{
    GetStatus, HeaderReport, IoReport, PinReport, RegionReport, Role, SlotReport, StateReport,
    StatusReport,
};
pub use sweep::{PaceSweeps, SweepReport, WaitForSweep};
pub use switching::{OnRead, Pin, Switch, Unpin};

use flexcrypt::{Error, ErrorKind};

use crate::Service;

pub(crate) fn register(service: Service) -> Service {
    service
        .with::<GetStatus>()
        .with::<ListNeeds>()
        .with::<Check>()
        .with::<Repair>()
        .with::<Export>()
        .with::<BackUp>()
        .with::<Switch>()
        .with::<Pin>()
        .with::<Unpin>()
        .with::<AddMirror>()
        .with::<DropRegion>()
        .with::<ForceDropRegion>()
        .with::<ListKeys>()
        .with::<SetKey>()
        .with::<RemoveKey>()
        .with::<Rekey>()
        .with::<Erase>()
        .with::<Resize>()
        .with::<PaceSweeps>()
        .with::<WaitForSweep>()
        .with::<InsistOnCounter>()
        .with::<AttachCounter>()
        .with::<DetachCounter>()
        .with::<AcceptCounter>()
}

fn invalid(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, problem)
}
