//! Repeating a measurement, and printing what it gave.

use std::time::{Duration, Instant};

use crate::Result;

/// Runs numbered rounds, at least one, for as long as another is likely to fit. Gives their count.
pub fn repeat(budget: Duration, mut round: impl FnMut(usize) -> Result<()>) -> Result<usize> {
    let (start, mut rounds) = (Instant::now(), 0);
    while rounds == 0 || start.elapsed() + start.elapsed() / rounds as u32 <= budget {
        round(rounds)?;
        rounds += 1;
    }
    Ok(rounds)
}

/// One value from each round.
#[derive(Clone, Default)]
pub struct Samples(Vec<f64>);

impl Samples {
    /// Takes one more value.
    pub fn add(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|&other| other < value), value);
    }

    /// The median, with the quartiles if there is more than one value.
    pub fn cell(&self, decimals: usize) -> String {
        let show = |share| format!("{:.decimals$}", self.quantile(share));
        match self.0.len() {
            0 => "none".into(),
            1 => show(0.5),
            _ => format!("{} ({} to {})", show(0.5), show(0.25), show(0.75)),
        }
    }

    /// The value that this share of the others lies below. There must be one.
    pub fn quantile(&self, share: f64) -> f64 {
        let place = share * (self.0.len() - 1) as f64;
        let (low, high) = (self.0[place.floor() as usize], self.0[place.ceil() as usize]);
        low + (high - low) * place.fract()
    }
}

/// Starts a table in Markdown.
pub fn print_head(title: &str, corner: &str, columns: &[&str]) {
    println!("\n{title}\n");
    print_row(corner, columns.iter().map(ToString::to_string));
    println!("|{}{}", "---|".repeat(corner.split('|').count()), "--:|".repeat(columns.len()));
}

/// Adds a row to it.
pub fn print_row(label: &str, cells: impl IntoIterator<Item = String>) {
    println!("| {label} | {} |", cells.into_iter().collect::<Vec<_>>().join(" | "));
}
