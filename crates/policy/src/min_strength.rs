//! The least that a policy accepts of a cipher.

use flexcrypt::ciphers;

/// Scores that a cipher must both reach.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct MinStrength {
    pub rounds: f64,
    pub randomization: f64,
}

impl MinStrength {
    /// The scores of a built-in cipher.
    pub fn of(cipher: &str) -> Option<Self> {
        let info = ciphers::info(cipher)?;
        Some(Self { rounds: info.rounds, randomization: info.randomization })
    }

    /// Why `cipher` is not good enough, if it is not.
    pub fn objection(&self, cipher: &str) -> Option<String> {
        let Some(scores) = Self::of(cipher) else {
            return Some(format!("{cipher} has no scores to compare with the policy's floor"));
        };
        let (what, has, needs) = [
            ("rounds", scores.rounds, self.rounds),
            ("randomization", scores.randomization, self.randomization),
        ]
        .into_iter()
        .find(|(_, has, needs)| has < needs)?;
        Some(format!(
            "{cipher} is below the policy's floor: its {what} score is {has}, and the floor is {needs}"
        ))
    }
}
