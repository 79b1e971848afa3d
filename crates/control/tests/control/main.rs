//! The control socket, as an embedder uses it and as strangers and broken clients meet it.

mod extending;
mod finding;
mod releases;
mod rig;
mod rude_clients;
mod strangers;
