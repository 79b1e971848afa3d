//! Checking a version's packs without any key.

use std::collections::HashSet;

use flexcrypt_core::{Error, Result};

use crate::version::missing;
use crate::{Objects, Version, damaged, sha256};

/// How many packs are fetched together.
const BATCH: usize = 4;

/// The bad packs of a version.
#[derive(Default)]
pub struct Faults {
    /// Their numbers.
    pub packs: HashSet<u32>,
    /// What is wrong with the first.
    pub first: Option<Error>,
}

/// Reads every pack that `version` needs, and gives `whole` the name and bytes of each good one.
pub fn verify(
    objects: &dyn Objects,
    version: &Version,
    whole: &mut dyn FnMut(&str, &[u8]),
    progress: &mut dyn FnMut(u64, u64) -> Result<()>,
) -> Result<Faults> {
    let (mut bad, mut done_bytes, total_bytes) = (Faults::default(), 0, version.stored().1);
    let fault = |name: &str, is_there: bool| match is_there {
        true => Ok(damaged(objects, name, "is damaged or was tampered with")),
        false => match missing(objects, name, version.id) {
            error if error.kind() == flexcrypt_core::ErrorKind::Damaged => Ok(error),
            pruned => Err(pruned),
        },
    };
    for run in &version.packs.runs {
        let needed =
            Vec::from_iter(run.packs.iter().enumerate().filter(|(_, pack)| pack.share > 0));
        let (list, length) = (run.id.name(None), 32 * run.packs.len());
        let hashes = objects.get(&list, length as u64 + 1)?;
        let Some(hashes) =
            hashes.as_ref().filter(|it| it.len() == length && sha256(it) == run.digest)
        else {
            if !needed.is_empty() {
                bad.first.get_or_insert(fault(&list, hashes.is_some())?);
            }
            bad.packs.extend(needed.iter().map(|&(at, _)| run.first_pack.wrapping_add(at as u32)));
            continue;
        };
        for batch in needed.chunks(BATCH) {
            let parts = batch
                .iter()
                .map(|(at, pack)| (run.id.name(Some(*at)), 0..u64::from(pack.length_bytes) + 1));
            let parts = Vec::from_iter(parts);
            objects.get_each(&parts, &mut |number, found| {
                let (at, pack) = batch[number];
                match found {
                    Some(found) if sha256(found) == hashes.as_chunks().0[at] => {
                        whole(&parts[number].0, found)
                    }
                    _ => {
                        bad.first.get_or_insert(fault(&parts[number].0, found.is_some())?);
                        bad.packs.insert(run.first_pack.wrapping_add(at as u32));
                    }
                }
                done_bytes += u64::from(pack.length_bytes);
                progress(done_bytes, total_bytes)
            })?;
        }
    }
    Ok(bad)
}
