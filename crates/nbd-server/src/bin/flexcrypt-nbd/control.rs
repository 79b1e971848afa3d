//! The control socket, with the requests that concern the server's clients.

use std::sync::Arc;

use flexcrypt::{Result, Volume};
use flexcrypt_control::requests::{Erase, Resize};
use flexcrypt_control::{Control, Operation, Service};
use flexcrypt_nbd::Server;
use tokio::sync::Notify;

/// Once the volume is erased, `server` stops and `erased` is notified.
pub fn serve(volume: &Arc<Volume>, server: &Arc<Server>, erased: &Arc<Notify>) -> Result<Control> {
    let (resized, stopped, erased) = (server.clone(), server.clone(), erased.clone());
    Service::new(volume.clone())
        .handle(move |request: Resize, job| {
            // A shrink that fails late has taken effect all the same.
            let outcome = request.run(job);
            resized.confine_clients(job.volume().size_bytes());
            outcome
        })
        .handle(move |request: Erase, job| {
            let outcome = request.run(job);
            if job.volume().is_erased() {
                tracing::warn!("the volume was erased, so it is served no more");
                stopped.stop();
                erased.notify_one();
            }
            outcome
        })
        .serve()
}
