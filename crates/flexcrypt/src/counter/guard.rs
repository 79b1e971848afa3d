//! The opener's rules for a volume's counter: which it must be, where it may have moved to, and
//! whether another copy may be open under it.

use std::sync::{Arc, OnceLock};

use flexcrypt_core::{Counter, CounterLink};

use super::copies::OpenCopies;
use super::{address, connect, file_path, insist, link};
use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub(crate) struct CounterGuard {
    /// The address of the only counter that the volume may have when it is opened.
    insisted: Option<String>,
    /// Where the volume's counter file may have moved to.
    moved: Option<CounterLink>,
    must_be_only_copy: bool,
    volume_id: OnceLock<[u8; 16]>,
    copies: OpenCopies,
}

impl CounterGuard {
    /// Takes the specs of those two counters.
    pub fn new(
        insisted: Option<&str>,
        moved: Option<&str>,
        must_be_only_copy: bool,
    ) -> Result<Self> {
        let moved = moved.filter(|spec| file_path(spec).is_some());
        Ok(Self {
            moved: moved.map(|spec| link(spec, None)).transpose()?,
            insisted: insisted.map(address).transpose()?,
            must_be_only_copy,
            ..Self::default()
        })
    }

    /// Comes before all that follows.
    pub fn identify(&self, volume_id: [u8; 16]) {
        self.copies.identify(*self.volume_id.get_or_init(|| volume_id));
    }

    pub fn copies(&self) -> &OpenCopies {
        &self.copies
    }

    /// Fails unless the volume may open with the counter at `address`, or with none.
    pub fn admit(&self, address: Option<&str>) -> Result<()> {
        self.insisted.as_ref().map_or(Ok(()), |insisted| insist(insisted, address))?;
        // Registering comes first, so that of two copies which open at once, one sees the other.
        self.copies.register(address);
        if self.must_be_only_copy { self.copies.require_no_other() } else { Ok(()) }
    }

    /// The volume's counter, which has answered once.
    pub fn connect(&self, link: &CounterLink) -> Result<Arc<dyn Counter>> {
        if let Some(counter) = self.follow(link) {
            return Ok(counter);
        }
        let advice = match file_path(&link.address) {
            Some(_) => {
                "mount its disk, or if it has moved, run `flexcrypt counter attach --counter \
                 file:NEW_PATH`; if it is gone for good, add --force to that (`flexcrypt counter \
                 detach --force` turns protection off)"
            }
            None => {
                "make it reachable; only if it is gone for good, give the volume another with \
                 `flexcrypt counter attach --counter SPEC --force`"
            }
        };
        let answered = connect(link).and_then(|counter| counter.read().map(|_| counter));
        answered.map_err(|error| match error.kind() {
            ErrorKind::NewerFormat => error,
            kind => Error::new(kind, format!("{error}; {advice}")),
        })
    }

    /// The file at the new place, if that guards this volume and the one at the old place does not.
    fn follow(&self, link: &CounterLink) -> Option<Arc<dyn Counter>> {
        let moved = self.moved.as_ref().filter(|_| file_path(&link.address).is_some())?;
        let guarding = |link: &CounterLink| {
            let counter = connect(link).ok()?;
            (Some(&counter.read().ok()??.volume_id) == self.volume_id.get()).then_some(counter)
        };
        guarding(link).is_none().then(|| guarding(moved))?
    }
}
