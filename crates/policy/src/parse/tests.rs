use flexcrypt::ciphers;

use super::*;
use crate::min_strength::MinStrength;

const HEAD: &str = "floor = \"chacha12\"\ndefault = \"chacha20\"\n";

fn parse(text: &str) -> Result<Policy, ParseError> {
    Policy::parse(text.as_bytes())
}

#[track_caller]
fn assert_error(outcome: Result<Policy, ParseError>, line: usize, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.line == line && error.problem.contains(words), "{error}");
}

#[test]
fn every_key_is_read() {
    let policy = parse(
        r#"floor = { rounds = 0.5 }
           default = "chacha20"
           on_read = "second"
           converge = false
           hold_seconds = 1_000
           battery_margin = 0x10
           latency_margin = 1e1
           poll_seconds = +0.5
           sweep_on_battery = true
           power_supply = "supplies"
           [[rule]]
           on_battery = true
           battery_below = 20
           latency_above_ms = 2.5
           sync_above_ms = 500
           cipher = "salsa12"
           on_read = "first"
           converge = true"#,
    );
    let conditions = vec![
        Condition::OnBattery(true),
        Condition::BatteryBelow { percent: 20.0 },
        Condition::LatencyAbove(Duration::from_micros(2500)),
        Condition::SyncAbove(Duration::from_millis(500)),
    ];
    let choice =
        CipherChoice { cipher: "salsa12", on_read: OnRead::First, converge: true, line: 16 };
    let expected = Policy {
        path: PathBuf::new(),
        min_strength: MinStrength { rounds: 0.5, randomization: 0.0 },
        default: CipherChoice {
            cipher: "chacha20",
            on_read: OnRead::Second,
            converge: false,
            line: 2,
        },
        rules: vec![Rule { conditions, choice }],
        hysteresis: Hysteresis {
            hold: Duration::from_secs(1000),
            battery_margin_percent: 16.0,
            latency_margin_percent: 10.0,
        },
        poll: Duration::from_millis(500),
        sweep_on_battery: true,
        measure: true,
        power_supply: Some(("supplies".into(), 10)),
    };
    assert_eq!(policy, Ok(expected));
}

#[test]
fn toml_has_other_spellings_of_tables() {
    let rest = "default = 'chacha20'\nrule = [{ on_battery = true, cipher = 'chacha12' }]";
    for text in [format!("floor.rounds = 0.5\n{rest}"), format!("{rest}\n[floor]\nrounds = 0.5")] {
        let policy = parse(&text).unwrap();
        assert_eq!((policy.min_strength.rounds, policy.rules.len()), (0.5, 1));
    }
}

#[test]
fn rules_leave_old_data_alone_and_the_default_converts_it() {
    let policy = parse(&format!("{HEAD}[[rule]]\non_battery = true\ncipher = 'chacha12'")).unwrap();
    let ways: Vec<_> = policy.choices().map(|choice| (choice.on_read, choice.converge)).collect();
    assert_eq!(ways, [(OnRead::First, true), (OnRead::Never, false)]);
    assert!(!policy.sweep_on_battery);
}

#[test]
fn the_floor_needs_both_scores() {
    let policy = parse("floor = 'freestyle-balanced'\ndefault = 'freestyle-strong'").unwrap();
    let allowed =
        ciphers::all().map(|info| info.name).filter(|name| policy.objection(name).is_none());
    assert_eq!(allowed.collect::<Vec<_>>(), ["freestyle-balanced", "freestyle-strong"]);
    assert!(policy.objection("chacha20").unwrap().contains("randomization score is 0"));
    assert!(policy.objection("freestyle-fast").unwrap().contains("rounds score is 0"));
    assert!(policy.objection("home-made").is_some());
}

#[test]
fn mistakes_give_their_line_with_any_line_ending() {
    for (rest, line, words) in [
        ("hold = 3", 3, "unknown key `hold`, expected one of `floor`"),
        ("\nhold_seconds = '3s'", 4, "a number from 0 to 86400"),
        ("hold_seconds = 3s", 3, "not TOML"),
        ("hold_seconds\u{a0}= 3", 3, "U+00A0"),
        ("hold_seconds =\u{a0}3", 3, "U+00A0"),
        ("on_read = “never”", 3, "U+201C"),
        ("hold_seconds = nan", 3, "a number"),
        ("hold_seconds = 99999999999999999999", 3, "a number"),
        ("poll_seconds = 0", 3, "from 0.01"),
        ("converge = 'yes'", 3, "true or false"),
        ("power_supply = 1", 3, "text in quotes"),
        ("on_read = 'third'", 3, "\"never\""),
        ("default = 'chacha20'", 3, "duplicate"),
        ("[rule]\non_battery = true", 3, "[[rule]]"),
        ("[[rule]]\ncipher = 'chacha20'", 3, "no condition"),
        ("\n[[rule]]\non_battery = true", 4, "cipher is missing"),
        ("[[rule]]\non_battery = true\ncipher = 'chacha8'", 5, "below the policy's floor"),
        ("[[rule]]\non_battery = true\ncipher = 'rot13'", 5, "no cipher is named \"rot13\""),
        ("[[rule]]\non_battery = true\nhold_seconds = 1", 5, "above the first [[rule]]"),
        ("[[rule]]\nbattery_below = 0.2", 4, "from 1 to 100"),
        ("[[rule]]\nbattery_below = 20\non_battery = false", 3, "only on battery"),
        (
            "[[rule]]\non_battery = true\ncipher = 'salsa20'\n[[rule]]\nbattery_below = 9",
            6,
            "never",
        ),
    ] {
        let text = format!("{HEAD}{rest}\n");
        assert_error(parse(&text), line, words);
        assert_error(parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), line, words);
    }
    assert_error(parse(""), 1, "floor is missing");
    assert_error(parse("floor = 'chacha20'"), 1, "default is missing");
    assert_error(parse("floor = 'chacha20'\ndefault = 'chacha12'"), 2, "below");
    assert_error(parse("\nfloor = { round = 1 }"), 2, "`rounds` or `randomization`");
    assert_error(parse("[floor]\n\nrounds = 2"), 3, "a number from 0 to 1");
    assert_error(parse("\nfloor = 1"), 2, "name in quotes, or scores");
}

#[test]
fn editors_encodings_give_the_same_policy() {
    let text = format!("\u{feff}# café\r\n{}", HEAD.replace('\n', "\r\n"));
    let expected = parse(&format!("\n{HEAD}")).unwrap();
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<_> = text.encode_utf16().flat_map(unit).collect();
        assert_eq!(Policy::parse(&bytes).as_ref(), Ok(&expected));
        assert_error(Policy::parse(&bytes[2..]), 1, "save the file as UTF-8");
    }
    assert_eq!(parse(&text), Ok(expected));
    assert_error(Policy::parse(b"\n\n# caf\xe9\n"), 3, "save the file as UTF-8");
}

#[test]
fn size_rules_and_nesting_are_bounded() {
    let rule = |percent| format!("[[rule]]\nbattery_below = {percent}\ncipher = 'chacha12'\n");
    let with_rules = |count| parse(&format!("{HEAD}{}", (1..=count).map(rule).collect::<String>()));
    assert_eq!(with_rules(64).unwrap().rules.len(), 64);
    assert_error(with_rules(65), 195, "at most 64 rules");
    assert_error(parse(&format!("floor = {}", "[".repeat(60_000))), 1, "not TOML");
    assert_error(parse(&format!("{}a = 1", "a.".repeat(30_000))), 1, "not TOML");
    let endless = Policy::load("/dev/zero".as_ref()).unwrap_err();
    assert!(endless.to_string().contains("at most 64 KiB"), "{endless}");
}

#[test]
fn the_examples_in_the_manual_are_valid() {
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/reference/policies.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    let examples: Vec<_> = manual.split("```toml\n").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        parse(example.split("```").next().unwrap()).unwrap();
    }
}
