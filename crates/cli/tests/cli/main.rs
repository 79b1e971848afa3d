//! The `flexcrypt` binary, run as a user runs it.

mod backups;
mod ciphers;
mod counters;
mod create;
mod devices;
mod exports_in_use;
mod frozen;
mod full_host;
mod images;
mod inspect;
mod keys;
mod locks;
mod manual;
mod mirrors;
mod mounts;
mod moving_in;
mod newer_formats;
mod outputs;
mod passing_faults;
mod preallocation;
mod remote;
mod repair;
mod resize;
mod rig;
mod schemes;
mod secrets;
mod served;
mod server;
mod snapshots;
mod switching;
mod terminal;
mod tpm;
mod usage;
#[cfg(target_pointer_width = "64")]
mod vhost_user;
mod wait;
