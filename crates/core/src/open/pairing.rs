//! Opening a volume that spans two stores: which of them knows best?
//!
//! Each store has its own header, root and log. The newest root authenticates all the data in both,
//! so a store that fell behind can only fail to read, and never read wrongly. What must not happen
//! is to refill a store that holds writes which the other lacks.

use std::sync::Arc;

use super::decisions::{Standing, takes_theirs};
use super::unlock::Unlocked;
use crate::format::{RegionState, Root};
use crate::store::{RootCopy, Store, read_headers};
use crate::units::StoreId;
use crate::{Access, Error, ErrorKind, Recovery, Result};

/// Whether `root` counts on this store for a region that has missed nothing.
pub(super) fn trusts(root: &Root, store: StoreId) -> bool {
    root.regions().any(|region| region.store == store && region.state != RegionState::Stale)
}

impl Unlocked {
    /// Finds the other store, if `root` names one, and takes its root and header if they are newer.
    /// A store that is there but behind comes back marked down, ready to be refilled.
    pub(super) fn pair(
        &mut self,
        root: &mut RootCopy,
        access: &Access,
        recovery: &mut Recovery,
    ) -> Result<[Option<Arc<Store>>; 2]> {
        let (own, other) = (self.number, self.number.other());
        let mut stores = [None, None];
        stores[own.index()] = Some(Arc::clone(&self.store));
        let address = root.root.addresses[other.index()].clone();
        if root.root.uses(own) && root.root.uses(other) {
            let found = if access.alone {
                Err(Error::new(ErrorKind::Io, "it was left out on purpose"))
            } else {
                self.find_partner(&root.root, access)
            };
            let needed =
                (root.root.regions()).any(|region| region.store == other && region.is_complete());
            match found {
                Ok((store, theirs)) => {
                    self.settle(root, theirs, &store, &address)?;
                    stores[other.index()] = Some(store).filter(|_| root.root.uses(other));
                }
                Err(error) if error.kind() == ErrorKind::WrongSecret => return Err(error),
                // One that is in use may be going on without this one.
                Err(error)
                    if needed
                        && !access.alone
                        && !(access.degraded && error.kind() != ErrorKind::InUse) =>
                {
                    let message = format!(
                        "the volume's other store, {address:?}, cannot be used ({error}); bring it \
                         back, name its new place with --other-store, or give --alone to go on without it"
                    );
                    return Err(Error::new(error.kind(), message));
                }
                Err(error) => recovery
                    .warnings
                    .push(format!("the mirror in {address:?} is not in use: {error}")),
            }
        }
        if !root.root.uses(own) {
            let message =
                "this store was dropped from its volume; open the store that has the other copy";
            return Err(Error::new(ErrorKind::NotAVolume, message));
        }
        Ok(stores)
    }

    /// The other store, with its newest root if our key opens one.
    fn find_partner(
        &mut self,
        root: &Root,
        access: &Access,
    ) -> Result<(Arc<Store>, Option<RootCopy>)> {
        let (own, other) = (self.number, self.number.other());
        let device = self.host.store(
            &root.addresses[other.index()],
            &root.addresses[own.index()],
            access.read_only,
        )?;
        let store = Arc::new(Store::new(device));
        if !access.read_only {
            store.sync()?;
        }
        let mut headers = match read_headers(&store) {
            Err(error) if error.kind() == ErrorKind::NotAVolume => Vec::new(),
            outcome => outcome?.whole,
        };
        headers.retain(|copy| {
            copy.claims.volume_id == self.header.header.volume_id && copy.store == other
        });
        let Some(newest) = headers.first() else {
            return Err(Error::new(ErrorKind::NotAVolume, "it holds something else now"));
        };
        let theirs = self.best_root(other, &store)?;
        if theirs.as_ref().is_some_and(|verdict| !verdict.is_sure) && !access.read_only {
            return Err(Error::damaged(
                "the two copies of its metadata disagree, and neither is shown to be right",
            ));
        }
        let theirs = theirs.map(|verdict| verdict.winner.copy);
        if theirs.as_ref().is_some_and(|copy| copy.root.pairing != root.pairing) {
            let problem = "it is a restored backup, or was paired with another store";
            return Err(Error::new(ErrorKind::NotAVolume, problem));
        }
        if newest.claims.stamp.version > self.header.header.stamp.version {
            // A change of keys that never got as far as the roots was never answered. If it shuts
            // out the secret that was given, it is abandoned.
            let is_unanswered =
                theirs.as_ref().is_some_and(|copy| copy.root.header == self.header.header.stamp);
            match newest.verify(&self.header.key) {
                Some(header) if header.slot(&self.slot).is_some() => {
                    self.header.adopt(header, &*self.metadata_crypt);
                }
                _ if is_unanswered => {}
                _ => {
                    let address = &root.addresses[other.index()];
                    let message = format!(
                        "this store missed a change of keys; open the volume through {address:?}"
                    );
                    return Err(Error::new(ErrorKind::WrongSecret, message));
                }
            }
        } else if theirs.is_none() && newest.verify(&self.header.key).is_none() {
            // Its root cannot be read, so nothing shows that a refill would lose no writes.
            let problem = "it missed a rekey, or a backup was restored over it; to use it again, \
                           remove it with `flexcrypt mirror drop`, and add it with --force";
            return Err(Error::new(ErrorKind::NotAVolume, problem));
        }
        Ok((store, theirs))
    }

    fn settle(
        &self,
        ours: &mut RootCopy,
        theirs: Option<RootCopy>,
        store: &Arc<Store>,
        address: &str,
    ) -> Result<()> {
        let (own, other) = (self.number, self.number.other());
        let Some(theirs) = theirs else {
            store.mark_down();
            return Ok(());
        };
        let (our_stamp, their_stamp) = (ours.root.stamp, theirs.root.stamp);
        let forked = match their_stamp.version > our_stamp.version {
            true => self.candidate(ours.clone(), own, &self.store).has_forked_from(&theirs.root),
            false => self.candidate(theirs.clone(), other, store).has_forked_from(&ours.root),
        };
        let Some(take_theirs) = takes_theirs(Standing {
            order: (our_stamp != their_stamp).then(|| their_stamp.version.cmp(&our_stamp.version)),
            we_trust_them: trusts(&ours.root, other),
            they_trust_us: trusts(&theirs.root, own),
            they_trust_themselves: trusts(&theirs.root, other),
            forked,
        }) else {
            return Err(Error::damaged(format!(
                "this store and {address:?} were each used without the other; open the one that you \
                 want with --alone, then drop the stale copy and add the mirror again"
            )));
        };
        if take_theirs {
            *ours = theirs;
        }
        // A crash leaves a store one root behind at most, and with all that the newer root names.
        // Anything else is an old copy of it.
        let (number, behind) = if take_theirs { (own, &self.store) } else { (other, store) };
        let is_current = match our_stamp.version.abs_diff(their_stamp.version) {
            0 => true,
            1 => self.candidate(ours.clone(), number, behind).has_its_trees()?,
            _ => false,
        };
        if !is_current {
            behind.mark_down();
        }
        Ok(())
    }
}
