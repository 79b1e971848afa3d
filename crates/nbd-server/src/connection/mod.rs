//! One client, from greeting to goodbye.
//!
//! After `negotiate`, the connection's own thread runs `dispatch`: it reads requests through the
//! `inbox`, serves them on the spot and gathers replies in the `outbox`. Flushes, large requests
//! and those for a slow disk go to other threads. What a request means is in `handler`, and all
//! bytes pass through the `link`.

mod dispatch;
mod handler;
mod inbox;
mod link;
mod negotiate;
mod outbox;

use std::io;

use crate::context::ServerContext;
use crate::{Disk, Stream};

pub use negotiate::transmission_flags;

/// Returns once no thread is working for this client any more.
pub(crate) fn serve(server: &ServerContext, stream: &dyn Stream) -> io::Result<()> {
    let mut link = link::ClientLink::new(server, stream, false);
    let terms = negotiate::run(&mut link);
    link.end_handshake();
    let ending = terms.and_then(|terms| terms.map_or(Ok(()), |terms| dispatch::run(&link, terms)));
    link.close().and(ending)
}

/// The same for this machine's kernel, which has no handshake and takes only simple replies.
pub(crate) fn serve_kernel(
    server: &ServerContext,
    stream: &dyn Stream,
    disk: &dyn Disk,
) -> io::Result<()> {
    let link = link::ClientLink::new(server, stream, true);
    let ending = dispatch::run(
        &link,
        negotiate::ExportTerms { disk, structured: false, block_status: false },
    );
    link.close().and(ending)
}
