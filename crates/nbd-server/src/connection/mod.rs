//! One client, from greeting to goodbye.
//!
//! After `negotiate`, the connection's own thread runs `dispatch`: it reads requests through the
//! `inbox`, serves them on the spot and gathers replies in the `outbox`. When the `gauge` finds
//! the disk slow, or a request is large, it goes to the `crew` instead. Flushes always go to the `flusher`. What a
//! request means is in `session`, and all bytes pass through the `link`, and then through
//! `secure` if the server has TLS.

mod crew;
mod dispatch;
mod flusher;
mod gauge;
mod inbox;
mod link;
mod negotiate;
mod outbox;
mod secure;
mod session;

use std::io;
use std::sync::Arc;

use crate::{Disk, Server, Stream};

pub use negotiate::transmission_flags;

/// Returns once no thread is working for this client any more.
pub(crate) fn serve(server: &Server, stream: Arc<dyn Stream>) -> io::Result<()> {
    let link = link::Link::new(server, stream.clone());
    let greeting = negotiate::greet(&link)?;
    let Some(acceptor) = &server.tls else { return serve_export(&link, greeting) };
    if !negotiate::await_tls(&link, greeting)? {
        return Ok(());
    }
    let secure = Arc::new(secure::Secure::new(acceptor, stream)?);
    link.persist(greeting.deadline, || secure.handshake())?;
    let ending = serve_export(&link::Link::new(server, secure.clone()), greeting);
    secure.close();
    ending
}

fn serve_export(link: &link::Link<'_>, greeting: negotiate::Greeting) -> io::Result<()> {
    match negotiate::run(link, greeting)? {
        Some(terms) => dispatch::run(&session::Session::new(link, terms)),
        None => Ok(()),
    }
}

/// The same for this machine's kernel, which has no handshake and takes only simple replies.
pub(crate) fn serve_kernel(
    server: &Server,
    stream: Arc<dyn Stream>,
    disk: &dyn Disk,
) -> io::Result<()> {
    let mut link = link::Link::new(server, stream);
    link.may_stall = true;
    let terms = negotiate::Terms { disk, structured: false, block_status: false };
    dispatch::run(&session::Session::new(&link, terms))
}
