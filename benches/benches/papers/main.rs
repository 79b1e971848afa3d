//! The measurements of the StrongBox, SwitchCrypt and FlexCrypt papers, under criterion.
//! `docs/design/performance.md` gives the method.

#![forbid(unsafe_code)]

mod case_studies;
mod crypts;
mod engine;
mod suite;
mod switching;
mod worn_disk;

fn main() {
    let mut suite = suite::Suite::from_arguments();
    for register in [crypts::run, engine::run, switching::run, case_studies::run] {
        register(&mut suite);
    }
    suite.finish();
}
