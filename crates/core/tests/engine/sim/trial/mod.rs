//! Trials: short histories in which troubles come and go, and harm no data themselves.
//!
//! A seed picks some troubles and a list of steps. Each step has a seed of its own, so a history
//! that fails can be cut down to the steps that matter. [`Rule`] lists what must hold.

mod case;
mod copies;
mod errors;
mod owner;
mod rule;
mod space;
mod work;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::Tally;
use crate::rig::Rng;
use case::Case;
pub use rule::Rule;
use rule::{Breach, Outcome};

/// Name, weight and code.
type Row = (&'static str, u64, fn(&mut Case) -> Outcome);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Errors,
    StaleStores,
    ForeignBlocks,
    FullHost,
    Crashes,
}

const TROUBLES: [(Trouble, &[Row]); 5] = [
    (Trouble::Errors, errors::ERRORS),
    (Trouble::StaleStores, copies::STALE_STORES),
    (Trouble::ForeignBlocks, copies::FOREIGN_BLOCKS),
    (Trouble::FullHost, space::STEPS),
    (Trouble::Crashes, errors::CRASHES),
];

#[derive(Clone)]
pub struct Trial {
    seed: u64,
    troubles: Vec<Trouble>,
    steps: Vec<(Row, u64)>,
}

pub struct Failure {
    trial: Trial,
    breach: Breach,
    story: Vec<String>,
}

impl Trial {
    pub fn draw(seed: u64) -> Self {
        let mut rng = Rng::new(!seed);
        // Half of the trials have one trouble only, which then goes deep.
        let (first, mixed) = (rng.pick(&TROUBLES).0, rng.one_in(2));
        let mut tables = TROUBLES.to_vec();
        tables.retain(|(trouble, _)| *trouble == first || mixed && rng.one_in(2));
        let mut mix: Vec<&Row> = Vec::new();
        for row in work::STEPS {
            mix.extend((0..row.1 * rng.pick(&[0, 1, 1, 3])).map(|_| row));
        }
        for row in tables.iter().flat_map(|(_, rows)| *rows) {
            mix.extend((0..row.1).map(|_| row));
        }
        let steps = (0..rng.within(4..18)).map(|_| (*rng.pick(&mix), rng.word())).collect();
        Self { seed, troubles: tables.iter().map(|table| table.0).collect(), steps }
    }

    /// Gives the story of what happened.
    pub fn run(&self, tally: &mut Tally) -> Result<Vec<String>, Box<Failure>> {
        let mut case = Case::new(self.seed);
        let played = catch_unwind(AssertUnwindSafe(|| self.play(&mut case)));
        let outcome = played.unwrap_or_else(|_| Rule::NoPanic.broken("see the message above"));
        case.events.iter().for_each(|event| *tally.entry(event).or_default() += 1);
        match outcome {
            Ok(()) => Ok(case.story),
            Err(breach) => {
                Err(Box::new(Failure { trial: self.clone(), breach, story: case.story }))
            }
        }
    }

    fn play(&self, case: &mut Case) -> Outcome {
        work::create(case, &self.troubles)?;
        for &((name, _, step), seed) in &self.steps {
            case.story.push(name.to_owned());
            case.rng = Rng::new(seed);
            step(case)?;
            if case.volume().is_read_only() && case.rng.one_in(2) {
                case.restart()?;
            }
        }
        case.story.push("the troubles end".to_owned());
        case.rng = Rng::new(self.seed);
        case.finish()
    }
}

impl Failure {
    pub fn kind(&self) -> (Rule, Vec<Trouble>) {
        (self.breach.rule, self.trial.troubles.clone())
    }

    /// Leaves out every step without which the same rule still breaks.
    pub fn shrunk(mut self) -> Self {
        for position in (0..self.trial.steps.len()).rev() {
            let mut shorter = self.trial.clone();
            shorter.steps.remove(position);
            match shorter.run(&mut Tally::new()) {
                Err(failure) if failure.breach.rule == self.breach.rule => self = *failure,
                _ => {}
            }
        }
        self
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { trial: Trial { seed, troubles, .. }, breach, story } = self;
        writeln!(f, "seed {seed}, with {troubles:?}, breaks the rule that {breach}")?;
        story.iter().try_for_each(|line| writeln!(f, "  {line}"))
    }
}
