//! The control socket, with the requests that concern the server's clients.

use std::sync::Arc;

use flexcrypt::{Result, Volume};
use flexcrypt_control::requests::{Erase, Resize, Revert};
use flexcrypt_control::{Control, Operation, Service};
use tokio::sync::Notify;

use crate::users::DiskUsers;

/// The part of a server that has the clients.
pub trait FrontEnd: Send + Sync + 'static {
    /// Tells the clients that can be told of the volume's size, and keeps the others within it.
    fn resize(&self, size_bytes: u64) -> Result<()>;
    /// Finishes the requests in progress and ends every connection. The disks are idle afterwards.
    fn stop(&self);
}

/// Once the volume is erased, `server` stops and `erased` is notified.
pub fn serve(
    volume: &Arc<Volume>,
    (server, users): (Arc<dyn FrontEnd>, DiskUsers),
    erased: &Arc<Notify>,
) -> Result<Control> {
    let (resized, stopped, erased) = (server.clone(), server, erased.clone());
    Service::new(volume.clone())
        .handle(move |request: Resize, job| {
            // A shrink that fails late has taken effect all the same.
            let outcome = request.run(job);
            let followed = resized.resize(job.volume().size_bytes());
            outcome.and_then(|outcome| followed.map(|()| outcome))
        })
        .handle(move |request: Revert, job| users.without_any(|| request.run_unused(job)))
        .handle(move |request: Erase, job| {
            let outcome = request.run(job);
            if job.volume().is_erased() {
                tracing::warn!("the volume was erased, so the server stops");
                stopped.stop();
                erased.notify_one();
            }
            outcome
        })
        .serve()
}
