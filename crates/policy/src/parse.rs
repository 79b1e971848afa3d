//! The keys of a policy file, their ranges and their defaults.

use std::path::PathBuf;
use std::time::Duration;

use flexcrypt::{OnRead, ciphers};
use toml::de::DeTable;

use crate::fields::{Field, Table};
use crate::floor::Floor;
use crate::policy::{Choice, Condition, Hysteresis, Rule};
use crate::text::{line_at, lookalike_hint};
use crate::{Mistake, Policy};

const MAX_RULES: usize = 64;
const TOP_KEYS: &[&str] = &[
    "floor",
    "default",
    "on_read",
    "converge",
    "hold_seconds",
    "battery_margin",
    "latency_margin",
    "poll_seconds",
    "sweep_on_battery",
    "measure",
    "power_supply",
    "rule",
];
const RULE_KEYS: &[&str] = &[
    "on_battery",
    "battery_below",
    "latency_above_ms",
    "sync_above_ms",
    "cipher",
    "on_read",
    "converge",
];
const FLOOR_KEYS: &[&str] = &["rounds", "randomization"];
const EXAMPLE_CIPHER: &str = "\"chacha20\"";

pub(crate) fn policy(text: &str) -> Result<Policy, Mistake> {
    let document = DeTable::parse(text).map_err(|error| {
        let line = error.span().map_or(1, |span| line_at(text.as_bytes(), span.start));
        let hint = lookalike_hint(text, line).unwrap_or_default();
        Mistake { line, problem: format!("this is not TOML: {}{hint}", error.message()) }
    })?;
    let top = Table::new(text, document.get_ref(), 1, "in a policy", TOP_KEYS)?;
    let floor = floor(&top.require("floor", EXAMPLE_CIPHER)?)?;
    // Data from a spell under a weaker cipher should not stay under it.
    let default = choice(&top, "default", floor, OnRead::First, true)?;
    let hold_seconds = top.number("hold_seconds", 0.0..=86400.0)?.unwrap_or(30.0);
    let poll_seconds = top.number("poll_seconds", 0.01..=3600.0)?.unwrap_or(2.0);
    let folder = |field: Field<'_>| Ok((PathBuf::from(field.string()?), field.line()));
    Ok(Policy {
        path: PathBuf::new(),
        floor,
        default,
        hysteresis: Hysteresis {
            hold: Duration::from_secs_f64(hold_seconds),
            battery_margin_percent: top.number("battery_margin", 0.0..=50.0)?.unwrap_or(5.0),
            latency_margin_percent: top.number("latency_margin", 0.0..=90.0)?.unwrap_or(25.0),
        },
        poll: Duration::from_secs_f64(poll_seconds),
        sweep_on_battery: top.flag("sweep_on_battery")?.unwrap_or(false),
        measure: top.flag("measure")?.unwrap_or(true),
        power_supply: top.get("power_supply").map(folder).transpose()?,
        rules: top.get("rule").map_or(Ok(Vec::new()), |field| rules(&field, floor))?,
    })
}

fn floor(field: &Field<'_>) -> Result<Floor, Mistake> {
    if !field.is_table() {
        return Floor::of(cipher(field)?).ok_or_else(|| field.expected("a cipher with scores"));
    }
    let scores = field.table("in the floor", FLOOR_KEYS)?;
    Ok(Floor {
        rounds: scores.number("rounds", 0.0..=1.0)?.unwrap_or(0.0),
        randomization: scores.number("randomization", 0.0..=2.0)?.unwrap_or(0.0),
    })
}

fn cipher(field: &Field<'_>) -> Result<&'static str, Mistake> {
    let name = field.string()?;
    ciphers::info(name).map(|info| info.name).ok_or_else(|| {
        let names: Vec<_> = ciphers::all().map(|info| info.name).collect();
        field.mistake(format!("no cipher is named {name:?}; choose from {}", names.join(", ")))
    })
}

fn choice(
    table: &Table<'_>,
    key: &'static str,
    floor: Floor,
    usual_on_read: OnRead,
    usual_converge: bool,
) -> Result<Choice, Mistake> {
    let field = table.require(key, EXAMPLE_CIPHER)?;
    let cipher = cipher(&field)?;
    if let Some(objection) = floor.objection(cipher) {
        return Err(field.mistake(format!("{objection}; pick another, or lower the floor")));
    }
    Ok(Choice {
        cipher,
        on_read: table.get("on_read").map_or(Ok(usual_on_read), |field| on_read(&field))?,
        converge: table.flag("converge")?.unwrap_or(usual_converge),
        line: field.line(),
    })
}

fn on_read(field: &Field<'_>) -> Result<OnRead, Mistake> {
    match field.string() {
        Ok("first") => Ok(OnRead::First),
        Ok("second") => Ok(OnRead::Second),
        Ok("never") => Ok(OnRead::Never),
        _ => Err(field.expected(r#""first", "second" or "never""#)),
    }
}

fn rules(field: &Field<'_>, floor: Floor) -> Result<Vec<Rule>, Mistake> {
    let mut rules = Vec::<Rule>::new();
    for item in field.items()? {
        if rules.len() == MAX_RULES {
            return Err(item.mistake(format!("a policy has at most {MAX_RULES} rules")));
        }
        let place = "in a rule (general settings go above the first [[rule]])";
        let table = item.table(place, RULE_KEYS)?;
        let conditions = conditions(&item, &table)?;
        if let Some(earlier) = rules.iter().find(|rule| covers(&rule.conditions, &conditions)) {
            return Err(item.mistake(format!(
                "this rule would never apply, because the one that names {} on line {} holds \
                 whenever it does; put the narrower rule first",
                earlier.choice.cipher, earlier.choice.line
            )));
        }
        // A weak battery or a slow store is the worst time to rewrite old data.
        let choice = choice(&table, "cipher", floor, OnRead::Never, false)?;
        rules.push(Rule { conditions, choice });
    }
    Ok(rules)
}

fn conditions(item: &Field<'_>, table: &Table<'_>) -> Result<Vec<Condition>, Mistake> {
    let ceiling = |key| {
        let milliseconds = table.number(key, 0.001..=600_000.0)?;
        Ok(milliseconds.map(|milliseconds| Duration::from_secs_f64(milliseconds / 1e3)))
    };
    let (on_battery, below) =
        (table.flag("on_battery")?, table.number("battery_below", 1.0..=100.0)?);
    if on_battery == Some(false) && below.is_some() {
        let problem = "battery_below holds only on battery; take out on_battery = false";
        return Err(item.mistake(problem.into()));
    }
    let conditions = [
        on_battery.map(Condition::OnBattery),
        below.map(|percent| Condition::BatteryBelow { percent }),
        ceiling("latency_above_ms")?.map(Condition::LatencyAbove),
        ceiling("sync_above_ms")?.map(Condition::SyncAbove),
    ];
    let conditions: Vec<_> = conditions.into_iter().flatten().collect();
    if conditions.is_empty() {
        let problem = "this rule has no condition; add on_battery, battery_below, \
                       latency_above_ms or sync_above_ms";
        return Err(item.mistake(problem.into()));
    }
    Ok(conditions)
}

/// Whether all of `wide` holds whenever all of `narrow` does.
fn covers(wide: &[Condition], narrow: &[Condition]) -> bool {
    use Condition::{BatteryBelow, LatencyAbove, OnBattery, SyncAbove};
    wide.iter().all(|&wide| {
        narrow.iter().any(|&narrow| match (wide, narrow) {
            (OnBattery(wide), OnBattery(narrow)) => wide == narrow,
            (OnBattery(true), BatteryBelow { .. }) => true,
            (BatteryBelow { percent: wide }, BatteryBelow { percent: narrow }) => narrow <= wide,
            (LatencyAbove(wide), LatencyAbove(narrow)) | (SyncAbove(wide), SyncAbove(narrow)) => {
                narrow >= wide
            }
            _ => false,
        })
    })
}

#[cfg(test)]
mod tests;
