//! A module for each subcommand, with its arguments and its `run`.

pub mod attach;
pub mod backup;
pub mod backups;
pub mod boot;
pub mod check;
pub mod ciphers;
pub mod counter;
pub mod create;
pub mod erase;
pub mod image;
pub mod key;
pub mod list;
pub mod mirror;
pub mod mount;
pub mod pin;
pub mod rekey;
pub mod resize;
pub mod rpmb;
pub mod serve;
pub mod snapshot;
pub mod status;
pub mod sweep;
pub mod switch;
mod token;
