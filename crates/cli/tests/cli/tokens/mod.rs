//! Unlocking without a person: TPM slots, Tang slots, fingerprints and passphrase commands.

mod command;
mod tang;
mod tpm;

use crate::rig::{PW, Rig};

fn fingerprint(rig: &Rig, volume: &str) -> String {
    rig.json(&format!("status {volume} {PW}"))["fingerprint"].as_str().unwrap().to_owned()
}

fn kinds(rig: &Rig) -> String {
    let slots = rig.json("key list v");
    slots
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["kind"].as_str().unwrap())
        .collect::<Vec<_>>()
        .join(" ")
}
