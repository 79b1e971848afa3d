//! Giving a chip its one key.
//!
//! Nothing but [`program_key`] sends a key, and it sends only one that is already safe on disk.

use std::path::Path;

use crate::client::{check_outcome, read_counter};
use crate::frame::{Frame, RequestType};
use crate::{Error, Key, Result, Transport, WriteCounter};

/// Whose key a chip has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyState {
    /// None yet, or so the chip says.
    Blank,
    /// The one offered.
    Ours(WriteCounter),
    /// Some other one.
    Foreign,
}

/// Finds out whether the chip has `key`, another, or none. It changes nothing.
///
/// # Errors
/// If the chip gives no sensible reply.
pub fn key_state(transport: &mut impl Transport, key: Option<&Key>) -> Result<KeyState> {
    let reply = match key {
        Some(key) => read_counter(transport, key),
        None => read_counter(transport, &Key::random()?),
    };
    match reply {
        Ok(counter) => Ok(KeyState::Ours(counter)),
        Err(Error::NoKey) => Ok(KeyState::Blank),
        Err(Error::ForeignKey) => Ok(KeyState::Foreign),
        Err(error) => Err(error),
    }
}

/// Programs the key in the file `key_path`, which is made at random if missing. **This cannot be
/// undone.** If the chip has that key already nothing happens, so an interrupted call can be
/// repeated. Do not call it for a chip that has worked before: "blank" is not authenticated, and
/// the key travels in the clear.
///
/// # Errors
/// If the chip has another key, the file cannot be made durable, or the chip does not prove that
/// it took the key. Keep the file even then.
pub fn program_key(transport: &mut impl Transport, key_path: &Path) -> Result<()> {
    match key_state(transport, Key::load_if_present(key_path)?.as_ref())? {
        KeyState::Blank => {}
        KeyState::Ours(_) => return Ok(()),
        KeyState::Foreign => return Err(Error::ForeignKey),
    }
    let key = Key::make_durable(key_path)?;
    let sent = (transport.write(&Frame::program_key(&key), true))
        .map_err(|cause| Error::io("send the key to the chip", cause))
        .and_then(|reply| check_outcome(&reply, RequestType::ProgramKey));
    // That reply is unsigned and may be lost. Only a signed read shows what happened.
    match key_state(transport, Some(&key))? {
        KeyState::Ours(_) => Ok(()),
        KeyState::Foreign => Err(Error::ForeignKey),
        KeyState::Blank => sent.and(Err(Error::BadReply("confirms a key that it did not take"))),
    }
}
