//! Getting pages and flakes out of packs, verified, and with few requests.

use flexcrypt_core::{
    Error, ErrorKind, FLAKE_BYTES, Mark, PackItem, PackPosition, PackSealer, Result,
};

use crate::index::{
    Branch, FlakeRef, GROUP_FLAKES, Leaf, LeafPage, MAX_CHAIN, PackRange, decode_branch,
};
use crate::names::VersionId;
use crate::version::{PackTable, missing};
use crate::{Objects, Visit, damaged};

/// Fetching this much in vain is cheaper than another request.
const MAX_GAP_BYTES: u32 = 64 << 10;
/// Longer ranges come sooner in parallel parts.
const MAX_REQUEST_BYTES: u32 = 2 << 20;

/// The packs of one version.
#[derive(Clone, Copy)]
pub(crate) struct Fetcher<'a> {
    pub objects: &'a dyn Objects,
    pub version: VersionId,
    pub packs: &'a PackTable,
    pub sealer: &'a PackSealer,
}

impl Fetcher<'_> {
    pub fn branch(self, page: PackRange) -> Result<Branch> {
        let plain = self.pages(&[page])?.remove(0)?;
        decode_branch(&plain).ok_or_else(|| self.forged(page))
    }

    /// Follows all their chains together. Damage spoils only the leaf that it is in.
    pub fn leaves(self, pages: &[Option<PackRange>]) -> Result<Vec<Result<Leaf>>> {
        let start = |&next| (next, Ok((vec![None; GROUP_FLAKES], Vec::new())));
        let mut walks: Vec<(Option<PackRange>, Result<_>)> = pages.iter().map(start).collect();
        while let wanted @ [_, ..] = &*Vec::from_iter(walks.iter().filter_map(|walk| walk.0)) {
            let unfinished = walks.iter_mut().filter(|walk| walk.0.is_some());
            for (((next, walk), &page), plain) in unfinished.zip(wanted).zip(self.pages(wanted)?) {
                let Ok((flakes, chain)) = walk else { continue };
                let decode =
                    |plain: Vec<u8>| LeafPage::decode(&plain).filter(|_| chain.len() < MAX_CHAIN);
                match plain.and_then(|plain| decode(plain).ok_or_else(|| self.forged(page))) {
                    Ok(found) => {
                        found.fill(flakes);
                        chain.push(page);
                        *next = found.parent;
                    }
                    Err(error) => (*next, *walk) = (None, Err(error)),
                }
            }
        }
        let leaf = |(flakes, chain): (Vec<Option<_>>, _)| Leaf {
            flakes: flakes.into_iter().map(Option::unwrap_or_default).collect(),
            chain,
        };
        Ok(walks.into_iter().map(|walk| walk.1.map(leaf)).collect())
    }

    /// Fills in the flakes that are written, and leaves the rest of `plain` as it is.
    pub fn flakes(self, flakes: &[FlakeRef], plain: &mut [u8]) -> Result<()> {
        let crypt_of = |flake: &FlakeRef| match flake.mark {
            Mark::Written { crypt, .. } => Some(crypt),
            _ => None,
        };
        let follows = |left: &FlakeRef, right: &FlakeRef| {
            (crypt_of(left), left.stored.pack, left.stored.end_bytes())
                == (crypt_of(right), right.stored.pack, right.stored.offset_bytes)
        };
        let (mut runs, mut rest) = (Vec::new(), plain);
        for run in flakes.chunk_by(follows).flat_map(|run| run.chunks(128)) {
            let room = rest.split_off_mut(..run.len() * FLAKE_BYTES).expect("it holds every flake");
            let length_bytes = run[run.len() - 1].stored.end_bytes() - run[0].stored.offset_bytes;
            runs.extend(
                crypt_of(&run[0])
                    .map(|crypt| (PackRange { length_bytes, ..run[0].stored }, crypt, room)),
            );
        }
        runs.sort_unstable_by_key(|run| run.0);
        let requests = coalesce(runs.iter().map(|run| run.0));
        let (mut runs, ranges) = (runs.into_iter(), Vec::from_iter(requests.iter().map(|it| it.0)));
        self.fetch(&ranges, &mut |number, stored| {
            let (request, count) = requests[number];
            let stored = stored.ok_or_else(|| self.missing(request))?;
            runs.by_ref().take(count).try_for_each(|(range, crypt, room)| {
                let start = (range.offset_bytes - request.offset_bytes) as usize;
                let own = stored.get_mut(start..start + range.length_bytes as usize);
                self.open(range, PackItem::Flakes(crypt), own.unwrap_or_default(), room)
            })
        })
    }

    fn fetch(self, ranges: &[PackRange], visit: Visit<'_>) -> Result<()> {
        let part = |range: &PackRange| {
            Ok((self.name(*range)?, range.offset_bytes.into()..range.end_bytes().into()))
        };
        self.objects.get_each(&ranges.iter().map(part).collect::<Result<Vec<_>>>()?, visit)
    }

    fn pages(self, pages: &[PackRange]) -> Result<Vec<Result<Vec<u8>>>> {
        let (overhead_bytes, mut opened) =
            (self.sealer.overhead_bytes(PackItem::Page)?, Vec::new());
        self.fetch(pages, &mut |number, stored| {
            let page = pages[number];
            let mut plain = vec![0; (page.length_bytes as usize).saturating_sub(overhead_bytes)];
            let stored = stored.ok_or_else(|| self.missing(page));
            opened.push(
                stored
                    .and_then(|it| self.open(page, PackItem::Page, it, &mut plain))
                    .map(|()| plain),
            );
            Ok(())
        })?;
        Ok(opened)
    }

    fn open(
        self,
        range: PackRange,
        item: PackItem,
        stored: &mut [u8],
        plain: &mut [u8],
    ) -> Result<()> {
        let (run, _) = self.packs.find(range.pack).ok_or_else(|| self.forged(range))?;
        let at =
            PackPosition { salt: run.id.salt, pack: range.pack, offset_bytes: range.offset_bytes };
        self.sealer.open(at, item, stored, plain)?.then_some(()).ok_or_else(|| self.forged(range))
    }

    fn name(self, range: PackRange) -> Result<String> {
        let unknown =
            || Error::new(ErrorKind::Damaged, format!("the index of {} is damaged", self.objects));
        self.packs.find(range.pack).map(|(run, at)| run.id.name(Some(at))).ok_or_else(unknown)
    }

    fn missing(self, range: PackRange) -> Error {
        self.name(range)
            .map_or_else(|error| error, |name| missing(self.objects, &name, self.version))
    }

    fn forged(self, range: PackRange) -> Error {
        let fault = "is damaged or was tampered with";
        self.name(range).map_or_else(|error| error, |name| damaged(self.objects, &name, fault))
    }
}

/// Joins sorted ranges into requests, each with the number of its ranges. At most as much is fetched in
/// vain as is wanted.
fn coalesce(ranges: impl Iterator<Item = PackRange> + Clone) -> Vec<(PackRange, usize)> {
    let mut spare_bytes: u64 = ranges.clone().map(|range| u64::from(range.length_bytes)).sum();
    let mut requests = Vec::<(PackRange, usize)>::new();
    for range in ranges {
        if let Some((last, count)) = requests.last_mut().filter(|last| last.0.pack == range.pack)
            && let Some(gap @ ..=MAX_GAP_BYTES) = range.offset_bytes.checked_sub(last.end_bytes())
            && let length @ ..=MAX_REQUEST_BYTES = range.end_bytes() - last.offset_bytes
            && let Some(left) = spare_bytes.checked_sub(gap.into())
        {
            (last.length_bytes, *count, spare_bytes) = (length, *count + 1, left);
        } else {
            requests.push((range, 1));
        }
    }
    requests
}
