//! The `flexcrypt` binary, run as a user runs it.

mod backups;
mod ciphers;
mod counters;
mod create;
mod devices;
mod exports_in_use;
mod images;
mod inspect;
mod keys;
mod locks;
mod manual;
mod mirrors;
mod mounts;
mod moving_in;
mod remote;
mod repair;
mod resize;
mod rig;
mod schemes;
mod secrets;
mod served;
mod server;
mod switching;
mod terminal;
mod tpm;
mod usage;
