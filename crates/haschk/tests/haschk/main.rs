//! The `haschk` program against Knot, Unbound, `dhtnode` and Chromium, all on loopback.

mod backups;
mod browser;
mod dht;
mod dns;
mod downloads;
mod publishing;
mod rig;
mod web;
