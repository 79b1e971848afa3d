//! Entry points for the fuzz target. No part of the API.

use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use flexcrypt::{Error, ErrorKind, Volume};

use crate::requests::{BackUp, Check, GetStatus};
use crate::server::ControlServer;
use crate::{Service, Session, connection};

/// Plays `bytes` to a server as its client. `volume` must be read-only, so that no request gets to
/// write to a path that the fuzzer made up.
pub fn play_client(volume: Arc<Volume>, bytes: &[u8]) {
    assert!(volume.is_read_only());
    // A backup writes its folder even then.
    let refuse = || Error::new(ErrorKind::InvalidInput, "no backups");
    let service = Service::new(volume).handle::<BackUp>(move |_, _| Err(refuse()));
    let (server, _woken) = ControlServer::new(Arc::new(service)).expect("a socket pair");
    play(bytes, |stream| drop(connection::converse(&server, &stream)));
}

/// Plays `bytes` to a client as its server.
pub fn play_server(bytes: &[u8]) {
    play(bytes, |stream| {
        if let Ok(Some(mut session)) = Session::greet(stream) {
            let _ = (session.call(GetStatus), session.call(Check));
        }
    });
}

fn play(bytes: &[u8], listener: impl FnOnce(UnixStream)) {
    let (ours, theirs) = UnixStream::pair().expect("a socket pair");
    thread::scope(|scope| {
        scope.spawn(|| (&ours).write_all(bytes).and(ours.shutdown(Shutdown::Write)));
        scope.spawn(|| io::copy(&mut &ours, &mut io::sink()));
        listener(theirs);
    });
}
