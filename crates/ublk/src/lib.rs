//! A disk as `/dev/ublkbN`, through the kernel's ublk driver. Internal to FlexCrypt, with no stable
//! API.
//!
//! The [`UblkDriver`] makes and removes devices, and each of a device's queues has a thread. The
//! driver is not asked to wait for a new server, so if this one dies, requests fail.
//!
//! The `libublk` crate is not used, since building it takes libclang.

#![doc(hidden)]

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64"))]
mod abi;
#[cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64")),
    path = "no_driver.rs"
)]
mod driver;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "riscv64"))]
mod queue;

pub use driver::UblkDriver;
