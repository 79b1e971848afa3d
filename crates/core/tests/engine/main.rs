//! The engine's tests, in one binary because linking is costly. See CONTRIBUTING.md.
//!
//! `rig` holds the simulated surroundings and the model, `sim` drives them from a seed, and `damage`
//! harms volumes. Every other module holds tests.

mod damage;
mod rig;
mod sim;

mod attacks;
mod backups;
mod crashes;
mod foreign;
mod freshness;
mod full;
mod mirrors;
mod recovery;
mod repair;
mod schemes;
mod snapshots;
mod space;
mod stale;
mod switching;
mod tamper;
mod threads;
mod trials;
mod unreadable;
