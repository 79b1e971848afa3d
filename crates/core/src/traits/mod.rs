//! What the engine asks of the world: storage, ciphers, a trusted counter and a host.

pub(crate) mod block_device;
pub(crate) mod counter;
pub(crate) mod crypt;
pub(crate) mod host;
