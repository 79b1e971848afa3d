//! Real mounts, through the kernel.

mod ciphers;
mod extensions;
mod lifecycle;
mod listings;
mod posix;
mod privileges;
mod programs;
mod rig;
