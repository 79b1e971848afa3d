//! Finding the version that a new one builds on, and what is left of it.

use std::collections::{HashMap, HashSet};

use flexcrypt_core::{Backup as Source, Result};

use super::Progress;
use crate::claim::unless_damaged;
use crate::names::{PACKS, RunId, UNFINISHED, VERSIONS};
use crate::{Claim, Version, verify};

/// What an unfinished backup left, or else the newest version, if the volume's present key vouches for it.
pub(super) fn choose(claim: &Claim<'_>, source: &Source<'_>) -> Result<Option<Version>> {
    let catalog = claim.catalog();
    let newest =
        catalog.entries.last().map(|entry| (VERSIONS, entry.id)).filter(|it| it.1.epoch > 0);
    for (folder, id) in catalog.unfinished.map(|id| (UNFINISHED, id)).into_iter().chain(newest) {
        let version = unless_damaged(Version::read_in(claim.objects(), folder, id))?;
        if let found @ Some(_) =
            version.filter(|it| source.can_build_on(&it.summary, &it.binding()))
        {
            return Ok(found);
        }
    }
    Ok(None)
}

/// The packs of `base` that are missing or have the wrong length, or with `recheck` any fault.
pub(super) fn bad_packs(
    claim: &Claim<'_>,
    base: &Version,
    recheck: Option<Progress<'_>>,
) -> Result<HashSet<u32>> {
    let objects = claim.objects();
    let mut unseen: HashMap<(RunId, Option<usize>), u64> = HashMap::new();
    for (run, at, length_bytes) in base.packs.needed() {
        unseen.extend([
            ((run.id, Some(at)), length_bytes),
            ((run.id, None), 32 * run.packs.len() as u64),
        ]);
    }
    objects.list(PACKS, &mut |name, length_bytes| {
        RunId::parse(name)
            .filter(|it| unseen.get(it) == Some(&length_bytes))
            .map(|it| unseen.remove(&it));
        Ok(())
    })?;
    let needed = base.packs.needed();
    let gone = needed.filter(|(run, at, _)| {
        [Some(*at), None].iter().any(|it| unseen.contains_key(&(run.id, *it)))
    });
    let mut bad: HashSet<_> = gone.map(|(run, at, _)| run.first_pack + at as u32).collect();
    if let Some(progress) = recheck {
        bad.extend(verify(objects, base, &mut |_, _| (), progress)?.packs);
    }
    if !bad.is_empty() {
        claim.warn(format!(
            "{} files in {objects} are missing or damaged; this backup does without them, but earlier \
             versions may need them",
            bad.len()
        ));
    }
    Ok(bad)
}
