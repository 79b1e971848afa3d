//! The RPMB client against a frame-level model of a chip, behind a bus that misbehaves.

mod chip;
mod format;
mod frames;
mod hostile_bus;
mod keys;
mod sharing;
mod targets;
