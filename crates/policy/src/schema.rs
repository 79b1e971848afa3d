//! The keys of a policy file, and the values that each takes. `toml` gives any error here its line.

use std::fmt;

use flexcrypt::{OnRead, ciphers};
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

use crate::min_strength::MinStrength;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PolicyKeys {
    pub floor: MinStrength,
    pub default: Spanned<CipherName>,
    pub on_read: Option<OnReadName>,
    pub converge: Option<bool>,
    pub hold_seconds: Option<Number<0, 86_400>>,
    pub battery_margin: Option<Number<0, 50>>,
    pub latency_margin: Option<Number<0, 90>>,
    pub poll_seconds: Option<Number<1, 3600, 100>>,
    pub sweep_on_battery: Option<bool>,
    pub measure: Option<bool>,
    pub power_supply: Option<Spanned<String>>,
    #[serde(default)]
    pub rule: Vec<Spanned<RuleKeys>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "[[rule]]")]
pub(crate) struct RuleKeys {
    pub on_battery: Option<bool>,
    pub battery_below: Option<Number<1, 100>>,
    pub latency_above_ms: Option<Number<1, 600_000, 1000>>,
    pub sync_above_ms: Option<Number<1, 600_000, 1000>>,
    /// Required, but a flaw in the conditions is reported first.
    pub cipher: Option<Spanned<CipherName>>,
    pub on_read: Option<OnReadName>,
    pub converge: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ScoreKeys {
    rounds: Option<Number<0, 1>>,
    randomization: Option<Number<0, 2>>,
}

/// A number from `LEAST / DIVISOR` to `MOST`.
#[derive(Clone, Copy)]
pub(crate) struct Number<const LEAST: u32, const MOST: u32, const DIVISOR: u32 = 1>(pub f64);

impl<'de, const L: u32, const M: u32, const D: u32> Deserialize<'de> for Number<L, M, D> {
    fn deserialize<V: Deserializer<'de>>(value: V) -> Result<Self, V::Error> {
        let least = f64::from(L) / f64::from(D);
        match f64::deserialize(value) {
            Ok(number) if (least..=M.into()).contains(&number) => Ok(Self(number)),
            _ => Err(Error::custom(format!(
                "expected a number from {least} to {M}, without quotes or a unit"
            ))),
        }
    }
}

pub(crate) struct OnReadName(pub OnRead);

impl<'de> Deserialize<'de> for OnReadName {
    fn deserialize<V: Deserializer<'de>>(value: V) -> Result<Self, V::Error> {
        match String::deserialize(value).as_deref() {
            Ok("first") => Ok(Self(OnRead::First)),
            Ok("second") => Ok(Self(OnRead::Second)),
            Ok("never") => Ok(Self(OnRead::Never)),
            _ => Err(Error::custom(r#"on_read must be "first", "second" or "never""#)),
        }
    }
}

/// A built-in cipher.
pub(crate) struct CipherName(pub &'static str);

impl<'de> Deserialize<'de> for CipherName {
    fn deserialize<V: Deserializer<'de>>(value: V) -> Result<Self, V::Error> {
        let name = String::deserialize(value)?;
        ciphers::info(&name).map(|info| Self(info.name)).ok_or_else(|| no_cipher(&name))
    }
}

fn no_cipher<E: Error>(name: &str) -> E {
    let names: Vec<_> = ciphers::all().map(|info| info.name).collect();
    E::custom(format!("no cipher is named {name:?}; choose from {}", names.join(", ")))
}

impl<'de> Deserialize<'de> for MinStrength {
    fn deserialize<V: Deserializer<'de>>(value: V) -> Result<Self, V::Error> {
        value.deserialize_any(CipherOrScores)
    }
}

/// An untagged enum would lose the cause and the line of an error.
struct CipherOrScores;

impl<'de> Visitor<'de> for CipherOrScores {
    type Value = MinStrength;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a cipher's name in quotes, or scores such as { rounds = 0.5 }")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<MinStrength, E> {
        MinStrength::of(name).ok_or_else(|| no_cipher(name))
    }

    fn visit_map<A: MapAccess<'de>>(self, scores: A) -> Result<MinStrength, A::Error> {
        let scores = ScoreKeys::deserialize(MapAccessDeserializer::new(scores))?;
        Ok(MinStrength {
            rounds: scores.rounds.map_or(0.0, |it| it.0),
            randomization: scores.randomization.map_or(0.0, |it| it.0),
        })
    }
}
