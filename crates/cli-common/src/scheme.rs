//! The values of `--integrity`.

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use flexcrypt::Integrity;

const SCHEMES: [Integrity; 3] = [Integrity::Merkle, Integrity::Entropy, Integrity::Compress];

/// A `value_parser` that lists the names in the help and in completions.
pub fn integrity_parser() -> impl TypedValueParser<Value = Integrity> {
    let names = PossibleValuesParser::new(SCHEMES.map(|scheme| PossibleValue::new(scheme.name())));
    names.map(|name| SCHEMES.into_iter().find(|scheme| scheme.name() == name).unwrap_or_default())
}
