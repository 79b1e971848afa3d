//! One client, from greeting to goodbye.
//!
//! After `negotiate`, `dispatch` reads requests through the `inbox`, takes memory for them from the
//! client's `budget`, and gives them to the `exchange`, which all clients of a thread share. That
//! puts replies in the `outbox`. What a request means is in `handler`, and all bytes pass through
//! the `link`.

mod budget;
mod dispatch;
mod exchange;
mod handler;
mod inbox;
mod link;
mod negotiate;
mod outbox;

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use flexcrypt_blockdev::dispatch::DiskHandle;
use rustix::net::Shutdown;

pub(crate) use self::exchange::Exchange;
use self::link::ClientLink;
use self::negotiate::ExportTerms;
pub(crate) use self::negotiate::transmission_flags;
use crate::context::ServerContext;

/// How long a stopping server waits for a client to take a reply.
const FAREWELL_TIME: Duration = Duration::from_secs(2);

/// Returns once nothing is being done for this client any more. A client may be slow or paused for
/// any length of time, unless it is still negotiating or keeps the server from stopping.
pub(crate) async fn serve(
    server: Arc<ServerContext>,
    exchange: &Exchange,
    socket: OwnedFd,
    kernel: Option<Arc<DiskHandle>>,
) -> io::Result<()> {
    let link = Rc::new(ClientLink::new(server.clone(), socket)?);
    let talk = async {
        let terms = match kernel {
            // It takes only simple replies.
            Some(handle) => Some(ExportTerms { handle, structured: false, block_status: false }),
            None => tokio::time::timeout(server.limits.handshake_time, negotiate::run(&link))
                .await
                .map_err(|_| io::Error::other("it took too long to open an export"))??,
        };
        match terms {
            Some(terms) => dispatch::run(&link, exchange, terms).await,
            None => Ok(()),
        }
    };
    let hurry = async {
        server.stopping().await;
        link.shut_down(Shutdown::Read);
        while !link.is_congested_after(FAREWELL_TIME).await {}
        let reason = "it did not take its replies while the server was stopping";
        link.fail(io::Error::new(ErrorKind::TimedOut, reason));
        std::future::pending().await
    };
    let ending = tokio::select! {
        biased;
        ending = talk => ending,
        never = hurry => never,
    };
    link.close().and(ending)
}
