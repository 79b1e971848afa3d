//! What a client sees in a build without the feature `tls`: no session can be made.

#![allow(missing_docs, reason = "`session.rs` has them")]

use std::io::{self, IoSlice};
use std::path::Path;

use super::Wire;

pub fn client_session(_folder: &Path, _host: &str) -> io::Result<TlsSession> {
    let problem = "this program was built without TLS; turn on the feature `tls` of `flexcrypt`";
    Err(io::Error::new(io::ErrorKind::Unsupported, problem))
}

pub enum TlsSession {}

impl TlsSession {
    pub fn handshake(&self, _: &dyn Wire) -> io::Result<()> {
        match *self {}
    }

    pub fn receive(&self, _: &dyn Wire, _: &mut [u8]) -> io::Result<usize> {
        match *self {}
    }

    pub fn send(&self, _: &dyn Wire, _: &[IoSlice<'_>]) -> io::Result<usize> {
        match *self {}
    }

    pub fn close(&self, _: &dyn Wire, _: &[u8]) -> bool {
        match *self {}
    }
}
