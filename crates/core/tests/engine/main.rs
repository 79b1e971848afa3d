//! The engine's tests, in one binary because linking is costly. See docs/testing.md.
//!
//! `rig` holds the simulated surroundings and the model, and `sim` drives them from a seed. Every
//! other module holds tests.

mod rig;
mod sim;

mod attacks;
mod crashes;
mod freshness;
mod mirrors;
mod space;
mod switching;
mod tamper;
mod threads;
