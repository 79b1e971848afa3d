//! A rule gives up strength for speed. Where the weaker cipher is the slower one too, as ChaCha8 is
//! on ARMv7, there is nothing to gain, and the rule keeps the default.

use std::collections::BTreeMap;
use std::time::Duration;

use flexcrypt::{Result, ciphers};

use crate::Policy;
use crate::min_strength::MinStrength;

/// A smaller ratio of times may be noise.
const MEASURABLY: f64 = 1.1;
/// The ciphers take turns and the best of each counts, so a busy moment or a slow core misleads less.
const TURNS: usize = 3;
const TURN_TIME: Duration = Duration::from_millis(10);

/// The time to seal a byte and open it again, on this machine.
pub(crate) fn measure_seconds(cipher: &str) -> Result<f64> {
    let cipher = ciphers::by_name(cipher).expect("a policy has only built-in ciphers");
    let speed = ciphers::measure(&*cipher, TURN_TIME)?;
    Ok(speed.seal_bytes_per_second.recip() + speed.open_bytes_per_second.recip())
}

/// Gives the default's cipher to each rule whose own is weaker and slower, and returns a warning for
/// each. Such a rule keeps its place, so it still hides the later ones.
pub(crate) fn replace_slower_ciphers(
    policy: &mut Policy,
    mut seconds: impl FnMut(&str) -> Result<f64>,
) -> Result<Vec<String>> {
    let default = policy.default.cipher;
    let weaker = policy.ciphers().filter(|cipher| is_weaker(cipher, default));
    let mut least: BTreeMap<_, _> = weaker.map(|cipher| (cipher, f64::INFINITY)).collect();
    if !policy.measure || least.is_empty() {
        return Ok(Vec::new());
    }
    let mut default_seconds = f64::INFINITY;
    for _ in 0..TURNS {
        default_seconds = default_seconds.min(seconds(default)?);
        for (cipher, least) in &mut least {
            *least = least.min(seconds(cipher)?);
        }
    }
    let mut warnings = Vec::new();
    for choice in policy.rules.iter_mut().map(|rule| &mut rule.choice) {
        let ratio = least.get(choice.cipher).map(|seconds| seconds / default_seconds);
        let Some(ratio) = ratio.filter(|ratio| *ratio > MEASURABLY) else { continue };
        warnings.push(format!(
            "line {}: {} is weaker than {default} and takes {ratio:.1} times as long on this \
             machine, so the rule keeps {default}; choose another with `flexcrypt ciphers --measure`",
            choice.line, choice.cipher
        ));
        choice.cipher = default;
    }
    Ok(warnings)
}

/// Lower in one score, and higher in none.
fn is_weaker(cipher: &str, other: &str) -> bool {
    let reaches =
        |cipher, least| MinStrength::of(least).is_some_and(|it| it.objection(cipher).is_none());
    reaches(other, cipher) && !reaches(cipher, other)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ciphers of the rules afterwards, and the warnings.
    fn outcome(
        settings: &str,
        ciphers: &[&str],
        mut seconds: impl FnMut(&str) -> f64,
    ) -> (Vec<&'static str>, Vec<String>) {
        let mut text = format!("floor = 'chacha8'\n{settings}\n");
        for (percent, cipher) in (10..).zip(ciphers) {
            text += &format!("[[rule]]\nbattery_below = {percent}\ncipher = '{cipher}'\n");
        }
        let mut policy = Policy::parse(text.as_bytes()).unwrap();
        let warnings = replace_slower_ciphers(&mut policy, |cipher| Ok(seconds(cipher))).unwrap();
        (policy.ciphers().skip(1).collect(), warnings)
    }

    #[test]
    fn only_a_cipher_that_is_weaker_and_measurably_slower_gives_way() {
        let seconds = |cipher: &str| match cipher {
            "chacha20" => 100.0,
            "chacha8" => 150.0,
            "chacha12" => 109.0,
            "salsa8" => 50.0,
            _ => 1000.0,
        };
        let rules = ["chacha8", "chacha12", "salsa8", "salsa20", "freestyle-min", "chacha8"];
        let (ciphers, warnings) = outcome("default = 'chacha20'", &rules, seconds);
        assert_eq!(ciphers[1..5], rules[1..5]);
        assert_eq!([ciphers[0], ciphers[5]], ["chacha20"; 2]);
        let [first, second] = &warnings[..] else { panic!("{warnings:?}") };
        assert!(first.starts_with("line 5: chacha8 is weaker than chacha20 and takes 1.5 times"));
        assert!(second.starts_with("line 20: chacha8"), "{second}");
    }

    #[test]
    fn one_disturbed_measurement_decides_nothing() {
        for (usual, expected) in [(0.5, "chacha8"), (2.0, "chacha20")] {
            for disturbed in 0..2 * TURNS {
                let mut calls = 0..;
                let seconds = |cipher: &str| match cipher {
                    _ if calls.next() == Some(disturbed) => 100.0,
                    "chacha8" => usual,
                    _ => 1.0,
                };
                assert_eq!(outcome("default = 'chacha20'", &["chacha8"], seconds).0, [expected]);
            }
        }
    }

    #[test]
    fn nothing_is_measured_without_a_weaker_cipher_or_when_told_not_to() {
        for settings in ["default = 'salsa8'", "default = 'chacha20'\nmeasure = false"] {
            let (ciphers, _) = outcome(settings, &["chacha8"], |cipher| panic!("timed {cipher}"));
            assert_eq!(ciphers, ["chacha8"]);
        }
    }
}
