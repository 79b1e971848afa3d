//! The right to change a repository, and all that destroys anything in it.
//!
//! There is no lock to go stale. A writer begins by raising the catalog's epoch, and each of its later
//! changes needs the catalog to be as it left it. So of two writers only the later can publish, and it
//! builds only on what the catalog held when it began. A pruner removes only objects up to its own
//! epoch that its own catalog did not need, so it can take nothing from a writer that follows it.

use std::cell::RefCell;
use std::collections::HashMap;

use flexcrypt_core::{Error, ErrorKind, Result};

use crate::catalog::{MAX_BYTES, stored_versions};
use crate::names::{CATALOG, PACKS, RunId, UNFINISHED, VERSIONS, VersionId};
use crate::{Catalog, CatalogEntry, Digest, Keep, Objects, Version, random};

const DELETE_BATCH: usize = 1000;

/// One writer's turn.
pub struct Claim<'a> {
    objects: &'a dyn Objects,
    catalog: Catalog,
    /// What the catalog's object holds.
    stored: Option<Vec<u8>>,
    warnings: RefCell<Vec<String>>,
}

impl<'a> Claim<'a> {
    /// Looks at a repository, and changes nothing yet. If it is new, `first` is its one version so far.
    ///
    /// Versions that the catalog is too old or too damaged to know are listed again.
    pub fn prepare(
        objects: &'a dyn Objects,
        volume_id: [u8; 16],
        first: Option<CatalogEntry>,
    ) -> Result<Self> {
        let stored = objects.get(CATALOG, MAX_BYTES)?;
        let mut catalog = stored.as_deref().and_then(Catalog::decode).unwrap_or_else(|| {
            let (keep, entries) = (Keep::default(), first.into_iter().collect());
            Catalog { volume_id, token: [0; 16], epoch: 0, keep, unfinished: None, entries }
        });
        let (known_epoch, mut is_foreign) = (catalog.epoch, catalog.volume_id != volume_id);
        let unknown = Vec::from_iter(
            stored_versions(objects)?
                .into_iter()
                .filter(|id| id.epoch > known_epoch || known_epoch == 0),
        );
        let mut warnings = Vec::new();
        if unknown.iter().any(|id| id.epoch > 0) {
            warnings.push(format!(
                "the list of versions in {objects} was damaged or out of date, and is made anew"
            ));
            if known_epoch == 0 {
                catalog.keep = Keep::ALL;
            }
            catalog.entries.retain(|entry| !unknown.contains(&entry.id));
            for id in unknown {
                let unread = CatalogEntry { id, unix_seconds: 0, size_bytes: 0, lost_bytes: 0 };
                let version = unless_damaged(Version::read(objects, id, None))?;
                is_foreign |= version.as_ref().is_some_and(|it| it.volume_id != volume_id);
                catalog.entries.push(version.map_or(unread, |it| it.entry()));
                catalog.epoch = id.epoch;
            }
        }
        catalog.entries.sort_by_key(|entry| entry.id);
        if is_foreign {
            let problem =
                format!("{objects} holds the backup of another volume; give a new or empty one");
            return Err(Error::new(ErrorKind::WouldOverwrite, problem));
        }
        Ok(Self { objects, catalog, stored, warnings: warnings.into() })
    }

    /// Makes it this writer's turn, with a new rule if one is given. Any earlier writer will fail.
    pub fn begin(&mut self, keep: Option<Keep>) -> Result<()> {
        if self.catalog.epoch >= crate::catalog::MAX_EPOCH {
            let problem = format!(
                "{} has a version with an impossible number, so it was tampered with; back up somewhere else",
                self.objects
            );
            return Err(Error::new(ErrorKind::Damaged, problem));
        }
        if !self.objects.honours_conditions()? {
            self.warn(format!(
                "{} does not honour conditional writes, so two commands that change it at the same \
                 time can damage it; never let them overlap",
                self.objects
            ));
        }
        self.change(|catalog| {
            (catalog.epoch, catalog.keep) = (catalog.epoch + 1, keep.unwrap_or(catalog.keep))
        })
    }

    /// Notes something for the user, who may not see this process's log.
    pub fn warn(&self, warning: String) {
        self.warnings.borrow_mut().push(warning);
    }

    /// All that was noted.
    pub fn into_warnings(self) -> Vec<String> {
        self.warnings.into_inner()
    }

    /// As this writer has left it.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub(crate) fn objects(&self) -> &'a dyn Objects {
        self.objects
    }

    /// Takes a version off the list.
    pub fn forget(&mut self, root: Digest) -> Result<()> {
        self.change(|catalog| catalog.entries.retain(|entry| entry.id.root != root))
    }

    /// Leaves `file`, whose packs are stored, for the next backup to go on from.
    pub(crate) fn note_unfinished(&mut self, id: VersionId, file: Vec<u8>) -> Result<()> {
        self.objects.put(&id.name(UNFINISHED), file.into())?;
        self.change(|catalog| catalog.unfinished = Some(id))
    }

    /// Adds a version whose packs are stored, and takes those that it replaces off the list.
    pub(crate) fn publish(
        &mut self,
        entry: CatalogEntry,
        file: Vec<u8>,
        spares_whole: bool,
    ) -> Result<()> {
        self.objects.put(&entry.id.name(VERSIONS), file.into())?;
        self.change(|catalog| {
            catalog.unfinished = None;
            catalog.entries.push(entry);
            catalog.keep.apply(&mut catalog.entries, spares_whole);
        })
    }

    /// Removes what no listed version needs. If one of those cannot be read, all packs stay.
    pub fn prune(&self) -> Result<()> {
        let Catalog { epoch, unfinished, entries, .. } = &self.catalog;
        let listed = Vec::from_iter(entries.iter().map(|entry| entry.id));
        let mut needed = HashMap::<RunId, Vec<bool>>::new();
        for (folder, ids) in [(VERSIONS, &*listed), (UNFINISHED, unfinished.as_slice())] {
            // First, so that no version can be opened once its packs begin to go.
            self.delete(folder, |name| {
                VersionId::parse(folder, name)
                    .is_some_and(|id| id.epoch <= *epoch && ids.binary_search(&id).is_err())
            })?;
            for &id in ids.iter().filter(|id| id.epoch > 0) {
                for (run, at, _) in Version::read_in(self.objects, folder, id)?.packs.needed() {
                    let packs = needed.entry(run.id).or_default();
                    packs.resize(packs.len().max(at + 1), false);
                    packs[at] = true;
                }
            }
        }
        self.delete(PACKS, |name| {
            RunId::parse(name).is_some_and(|(run, pack)| {
                let is_needed =
                    |packs: &Vec<bool>| pack.is_none_or(|at| packs.get(at) == Some(&true));
                run.epoch <= *epoch && !needed.get(&run).is_some_and(is_needed)
            })
        })
    }

    fn delete(&self, folder: &str, is_garbage: impl Fn(&str) -> bool) -> Result<()> {
        let mut names = Vec::new();
        self.objects.list(folder, &mut |name, _| {
            names.extend(is_garbage(name).then(|| name.to_owned()));
            if names.len() < DELETE_BATCH {
                Ok(())
            } else {
                self.objects.delete(&std::mem::take(&mut names))
            }
        })?;
        self.objects.delete(&names)
    }

    fn change(&mut self, edit: impl FnOnce(&mut Catalog)) -> Result<()> {
        let mut catalog = Catalog { token: random()?, ..self.catalog.clone() };
        edit(&mut catalog);
        let bytes = catalog.encode();
        if !self.objects.replace(CATALOG, self.stored.as_deref(), &bytes)? {
            let problem = format!(
                "another command has begun to change {} meanwhile, so this one gave way; run it again \
                 when that has finished",
                self.objects
            );
            return Err(Error::new(ErrorKind::InUse, problem));
        }
        (self.catalog, self.stored) = (catalog, Some(bytes));
        Ok(())
    }
}

/// Damage gives nothing, and any other error stays one.
pub(crate) fn unless_damaged<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
        outcome => outcome.map(Some),
    }
}
