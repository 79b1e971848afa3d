//! An NBD export as a store. NBD has no lock, so this machine keeps one by name. It is taken before
//! connecting, and dropped after disconnecting.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use flexcrypt_nbd_client::{Export, Mode, Uri};
use parking_lot::Mutex;

use crate::store::{Intent, StoreIdentity, lock};
use crate::{BlockDevice, Error, ErrorKind, Result};

pub(crate) struct RemoteDevice {
    export: Arc<Export>,
    name: String,
    identities: Vec<StoreIdentity>,
    locks: Mutex<Vec<UnixDatagram>>,
}

impl RemoteDevice {
    pub fn open(uri: &Uri, intent: Intent) -> Result<Self> {
        let failed = |error| Error::io(format_args!("open {uri}"), error);
        let route = uri.resolve().map_err(failed)?;
        let identities = StoreIdentity::of_route(&route);
        let locks = lock::retry(|| lock::by_names(&identities, intent))
            .map_err(failed)?
            .ok_or_else(|| {
                Error::new(
                    ErrorKind::InUse,
                    format!("{uri} is in use; stop the program that has it open"),
                )
            })?;
        let mode = if intent == Intent::Write { Mode::ReadWrite } else { Mode::ReadOnly };
        let export = Export::connect(route, mode, intent != Intent::Peek).map_err(failed)?.into();
        Ok(Self { export, name: uri.to_string(), identities, locks: Mutex::new(locks) })
    }

    /// See [`Export::follow_growth`].
    pub fn follow_growth(&self, stamp: impl Fn() -> Result<()>) -> Result<()> {
        let mut stamped = Ok(());
        let outcome = self.export.follow_growth(|| {
            stamped = stamp();
            stamped.as_ref().copied().map_err(|_| io::ErrorKind::Other.into())
        });
        stamped.and(outcome.map_err(|error| {
            let advice = "close the volume, and resize it then";
            Error::new(
                ErrorKind::Io,
                format!("cannot connect to {} afresh: {error}; {advice}", self.name),
            )
        }))
    }

    /// See [`Export::take_stock`].
    pub fn take_stock(&self) -> io::Result<()> {
        self.export.take_stock()
    }

    pub fn device(&self) -> Arc<dyn BlockDevice> {
        self.export.clone()
    }

    pub fn identities(&self) -> &[StoreIdentity] {
        &self.identities
    }

    pub fn release(&self) {
        self.export.close();
        self.locks.lock().clear();
    }
}

impl Drop for RemoteDevice {
    fn drop(&mut self) {
        // The connection ends before the lock does.
        self.release();
    }
}
