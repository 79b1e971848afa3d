use super::*;

const MAINS: PolicyInputs =
    PolicyInputs { power: Power::Mains, request_latency: None, sync_latency: None };
const LOW_BATTERY: &str = "[[rule]]\nbattery_below = 20\ncipher = 'chacha8'\n";
const SLOW_STORE: &str = "[[rule]]\nlatency_above_ms = 100\ncipher = 'chacha12'\n";

fn battery(percent: u8) -> PolicyInputs {
    PolicyInputs { power: Power::Battery { percent: Some(percent.into()) }, ..MAINS }
}

fn latency(milliseconds: u64) -> PolicyInputs {
    PolicyInputs { request_latency: Some(Duration::from_millis(milliseconds)), ..MAINS }
}

fn decider(settings: &str, first: &PolicyInputs) -> Decider {
    let text = format!("floor = 'chacha8'\ndefault = 'chacha20'\npoll_seconds = 1\n{settings}");
    Decider::new(Policy::parse(text.as_bytes()).unwrap(), first)
}

/// The rounds of the ChaCha that is chosen after each reading.
fn rounds(hold_seconds: u32, rules: &str, readings: &[PolicyInputs]) -> Vec<u8> {
    let mut decider = decider(&format!("hold_seconds = {hold_seconds}\n{rules}"), &readings[0]);
    let chosen = |decider: &Decider| decider.choice().cipher["chacha".len()..].parse().unwrap();
    let mut rounds = vec![chosen(&decider)];
    for reading in &readings[1..] {
        decider.observe(reading);
        rounds.push(chosen(&decider));
    }
    rounds
}

#[test]
fn a_battery_rule_ends_only_past_its_margin_or_on_mains() {
    let readings = [21, 20, 19, 20, 24, 25, 20, 19].map(battery);
    assert_eq!(rounds(0, LOW_BATTERY, &readings), [20, 20, 8, 8, 8, 20, 20, 8]);
    assert_eq!(rounds(0, LOW_BATTERY, &[battery(5), MAINS]), [8, 20]);
}

#[test]
fn a_latency_rule_ends_only_past_its_margin() {
    let readings = [100, 101, 99, 76, 75, 99].map(latency);
    assert_eq!(rounds(0, SLOW_STORE, &readings), [20, 12, 12, 12, 20, 20]);
}

#[test]
fn a_change_must_last_for_the_hold_time_both_ways() {
    let readings = [1, 500, 500, 1, 500, 500, 500, 1, 1, 500, 1, 1, 1].map(latency);
    let expected = [20, 20, 20, 20, 20, 20, 12, 12, 12, 12, 12, 12, 20];
    assert_eq!(rounds(3, SLOW_STORE, &readings), expected);
}

#[test]
fn an_idle_store_or_an_unreadable_battery_changes_nothing() {
    let readings = [MAINS, latency(500), MAINS, MAINS, latency(500), MAINS, MAINS, MAINS];
    assert_eq!(rounds(2, SLOW_STORE, &readings), [20, 20, 20, 20, 12, 12, 12, 12]);
    let unknown = PolicyInputs { power: Power::Battery { percent: None }, ..MAINS };
    assert_eq!(rounds(0, LOW_BATTERY, &[unknown, battery(5), unknown]), [20, 8, 8]);
}

#[test]
fn the_first_rule_in_force_wins_and_each_keeps_its_own_time() {
    let both = PolicyInputs { power: battery(5).power, ..latency(500) };
    let readings = [MAINS, latency(500), both, both, latency(500), latency(500)];
    assert_eq!(rounds(2, &[LOW_BATTERY, SLOW_STORE].concat(), &readings), [20, 20, 12, 8, 8, 12]);
}

#[test]
fn all_conditions_of_a_rule_must_hold() {
    let rule = "[[rule]]\non_battery = false\nsync_above_ms = 100\ncipher = 'chacha8'";
    let slow = PolicyInputs { sync_latency: Some(Duration::from_secs(1)), ..MAINS };
    let unplugged = PolicyInputs { power: battery(90).power, ..slow };
    let readings = [latency(500), unplugged, slow, MAINS, battery(90)];
    assert_eq!(rounds(0, rule, &readings), [20, 20, 8, 8, 20]);
}

#[test]
fn sweeps_pause_on_battery_unless_told_otherwise() {
    assert!(decider("", &MAINS).pauses_sweeps(&battery(100)));
    assert!(!decider("", &MAINS).pauses_sweeps(&MAINS));
    assert!(!decider("sweep_on_battery = true", &MAINS).pauses_sweeps(&battery(1)));
}
