//! Real mounts, through the kernel.

mod ciphers;
mod lifecycle;
mod posix;
mod programs;
mod rig;
