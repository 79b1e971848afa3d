//! From the text of a policy to its rules: the defaults, and the checks that span several keys.

use std::path::PathBuf;
use std::time::Duration;

use flexcrypt::OnRead;
use serde::Deserialize;
use toml::Spanned;

use crate::policy::{CipherChoice, Condition, Hysteresis, Rule};
use crate::schema::{CipherName, PolicyKeys, RuleKeys};
use crate::text::{line_at, lookalike_hint};
use crate::{ParseError, Policy};

const MAX_RULES: usize = 64;

pub(crate) fn policy(text: &str) -> Result<Policy, ParseError> {
    let line_at = |offset| line_at(text.as_bytes(), offset);
    let line_of = |error: &toml::de::Error| error.span().map_or(1, |span| line_at(span.start));
    let document = toml::Deserializer::parse(text).map_err(|error| {
        let line = line_of(&error);
        let hint = lookalike_hint(text, line).unwrap_or_default();
        ParseError { line, problem: format!("this is not TOML: {}{hint}", error.message()) }
    })?;
    let keys = PolicyKeys::deserialize(document)
        .map_err(|error| ParseError { line: line_of(&error), problem: advise(error.message()) })?;

    let choice = |name: &Spanned<CipherName>, on_read, converge| {
        let (cipher, line) = (name.get_ref().0, line_at(name.span().start));
        let Some(objection) = keys.floor.objection(cipher) else {
            return Ok(CipherChoice { cipher, on_read, converge, line });
        };
        Err(ParseError { line, problem: format!("{objection}; pick another, or lower the floor") })
    };
    // Data from a spell under a weaker cipher should not stay under it.
    let on_read = keys.on_read.map_or(OnRead::First, |it| it.0);
    let default = choice(&keys.default, on_read, keys.converge.unwrap_or(true))?;

    let mut rules = Vec::new();
    for rule in keys.rule {
        let (line, rule) = (line_at(rule.span().start), rule.into_inner());
        let error = |problem| ParseError { line, problem };
        let conditions = conditions(&rule, &rules).map_err(error)?;
        let cipher = rule.cipher.ok_or_else(|| error(missing("cipher")))?;
        // A weak battery or a slow store is the worst time to rewrite old data.
        let on_read = rule.on_read.map_or(OnRead::Never, |it| it.0);
        let choice = choice(&cipher, on_read, rule.converge.unwrap_or(false))?;
        rules.push(Rule { conditions, choice });
    }
    let with_line = |root: Spanned<String>| (root.get_ref().into(), line_at(root.span().start));
    Ok(Policy {
        path: PathBuf::new(),
        min_strength: keys.floor,
        default,
        rules,
        hysteresis: Hysteresis {
            hold: Duration::from_secs_f64(keys.hold_seconds.map_or(30.0, |it| it.0)),
            battery_margin_percent: keys.battery_margin.map_or(5.0, |it| it.0),
            latency_margin_percent: keys.latency_margin.map_or(25.0, |it| it.0),
        },
        poll: Duration::from_secs_f64(keys.poll_seconds.map_or(2.0, |it| it.0)),
        sweep_on_battery: keys.sweep_on_battery.unwrap_or(false),
        measure: keys.measure.unwrap_or(true),
        power_supply: keys.power_supply.map(with_line),
    })
}

/// Turns serde's complaint into what to type.
fn advise(message: &str) -> String {
    if let Some(key) = message.strip_prefix("missing field ") {
        return missing(key.trim_matches('`'));
    }
    let in_a_rule = "general settings go above the first [[rule]], and a rule takes `on_battery`";
    let advice = [
        ("unknown field", "unknown key"),
        ("expected one of `on_battery`", in_a_rule),
        ("expected a boolean", "expected true or false"),
        ("expected a string", "expected text in quotes"),
        ("expected a sequence", "expected [[rule]]"),
    ];
    let message = message.replace(char::is_control, "\u{fffd}");
    advice.into_iter().fold(message, |message, (said, meant)| message.replace(said, meant))
}

/// Every key that is required names a cipher.
fn missing(key: &str) -> String {
    format!("{key} is missing; add a line such as {key} = \"chacha20\"")
}

/// Those of `rule`, if it can ever apply after the `earlier` ones.
fn conditions(rule: &RuleKeys, earlier: &[Rule]) -> Result<Vec<Condition>, String> {
    if earlier.len() == MAX_RULES {
        return Err(format!("a policy has at most {MAX_RULES} rules"));
    }
    if rule.on_battery == Some(false) && rule.battery_below.is_some() {
        return Err("battery_below holds only on battery; take out on_battery = false".into());
    }
    let ceiling = |milliseconds: f64| Duration::from_secs_f64(milliseconds / 1e3);
    let conditions = [
        rule.on_battery.map(Condition::OnBattery),
        rule.battery_below.map(|it| Condition::BatteryBelow { percent: it.0 }),
        rule.latency_above_ms.map(|it| Condition::LatencyAbove(ceiling(it.0))),
        rule.sync_above_ms.map(|it| Condition::SyncAbove(ceiling(it.0))),
    ];
    let conditions: Vec<_> = conditions.into_iter().flatten().collect();
    if conditions.is_empty() {
        let keys = "on_battery, battery_below, latency_above_ms or sync_above_ms";
        return Err(format!("this rule has no condition; add {keys}"));
    }
    match earlier.iter().find(|rule| covers(&rule.conditions, &conditions)) {
        Some(Rule { choice: CipherChoice { cipher, line, .. }, .. }) => Err(format!(
            "this rule would never apply, because the one that names {cipher} on line {line} holds \
             whenever it does; put the narrower rule first"
        )),
        None => Ok(conditions),
    }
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
