//! The first lines of `flexcrypt status`: how the volume is doing, and what to do about it.

use flexcrypt::{Error, ErrorKind, Location, Result};
use flexcrypt_cli_common::format_size;
use flexcrypt_control::requests::{Condition, HealthReport, StoreHealthReport};

use super::StatusTable;
use crate::common::output;

fn name_of(store: &StoreHealthReport) -> String {
    let by_region = || format!("the store of region {}", store.region);
    store.store.as_ref().map_or_else(by_region, |address| Location::from(address).to_string())
}

/// What to do about a store that the volume goes without.
pub fn advice_on_missing(health: &HealthReport) -> Option<String> {
    let store = health.stores.iter().find(|store| store.missing)?;
    Some(format!(
        "bring {} back, and it refills by itself; or give it up with `flexcrypt mirror drop --alone \
         --region {}`, and add another mirror",
        name_of(store),
        store.region
    ))
}

fn next_step(health: &HealthReport) -> Option<String> {
    let check = health.last_check.as_ref();
    let step = match health.state {
        Condition::Healthy => return None,
        Condition::ReadOnly => return health.failure.clone(),
        Condition::Damaged => {
            "run `flexcrypt check` to list what is lost; restore or delete that, then run `flexcrypt check --repair`"
        }
        _ if health.stores.iter().any(|it| it.missing) => return advice_on_missing(health),
        _ if check.is_some_and(|it| it.bad_copies > 0 && it.damaged_bytes == 0) => {
            "run `flexcrypt check --repair`"
        }
        _ if health.stores.iter().any(|it| it.filling) => {
            "let the mirror fill, as with `flexcrypt sweep --wait`"
        }
        _ => "run `flexcrypt check`, and replace a disk whose counts keep rising",
    };
    Some(step.into())
}

pub fn describe(health: &HealthReport) -> String {
    let mut table = StatusTable::default();
    table.row("Health", health.state.name());
    let check = health.last_check.as_ref();
    table.row(
        "Known damage",
        &match check.map_or((0, 0), |it| (it.damaged_bytes, it.bad_copies)) {
            (0, _) if health.state == Condition::Damaged => "yes; a check lists it".into(),
            (0, 0) => "none".into(),
            (0, copies) => format!("{copies} bad copies of what is stored twice"),
            (bytes, _) => format!("{} could not be read at the last check", format_size(bytes)),
        },
    );
    table.row("Last complete check", &check.map_or("never".into(), |it| output::time(it.time)));
    next_step(health).iter().for_each(|step| table.row("Next step", step));
    for store in &health.stores {
        let StoreHealthReport {
            read_errors,
            write_errors,
            failed_authentications,
            healed_blocks,
            ..
        } = store;
        let name = (health.stores.len() > 1).then(|| {
            format!("{}{}: ", name_of(store), if store.missing { " (missing)" } else { "" })
        });
        table.row("Store", &format!(
            "{}{read_errors} read errors, {write_errors} write errors, {failed_authentications} failed authentications, {healed_blocks} blocks healed",
            name.unwrap_or_default()
        ));
    }
    table.0.join("\n")
}

/// Fails unless it is healthy.
pub fn require_healthy(volume: &Location, health: &HealthReport) -> Result<()> {
    let kind = match health.state {
        Condition::Healthy => return Ok(()),
        Condition::Damaged => ErrorKind::Damaged,
        _ => ErrorKind::Io,
    };
    Err(Error::new(kind, format!("{volume} is {}", health.state.name())))
}
