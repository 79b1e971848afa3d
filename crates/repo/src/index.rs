//! The pages of a version's index, which lie in packs like the data.
//!
//! A *leaf* says where each flake of one *group* lies. It may hold only what differs from an earlier
//! leaf, its parent. A *branch* points to the leaves of neighbouring groups.

use bytes::{Buf, BufMut};
use flexcrypt_core::{FLAKE_BYTES, Mark};

use crate::wire::{array, put_list, take_list};

/// 32 MiB, and so a whole number of nuggets.
pub(crate) const GROUP_FLAKES: usize = 8192;
pub(crate) const GROUP_BYTES: u64 = (GROUP_FLAKES * FLAKE_BYTES) as u64;
pub(crate) const BRANCH_GROUPS: usize = 128;
/// The most pages in a leaf with its ancestors.
pub(crate) const MAX_CHAIN: usize = 64;
/// More than any page takes.
const MAX_PAGE_BYTES: u32 = 256 << 10;

const KEYCOUNT_BYTES: usize = 12;
const UNWRITTEN: u8 = 0;
const LOST: u8 = 1;
const WRITTEN: u8 = 2;
const CHOSEN: u8 = 3;

/// Some bytes of a pack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PackRange {
    pub pack: u32,
    pub offset_bytes: u32,
    pub length_bytes: u32,
}

/// What a version has for one flake. Unless that is written, it lies nowhere.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct FlakeRef {
    pub mark: Mark,
    pub stored: PackRange,
}

pub(crate) type Branch = [Option<PackRange>; BRANCH_GROUPS];

/// A leaf, with its ancestors applied.
#[derive(Clone)]
pub(crate) struct Leaf {
    pub flakes: Vec<FlakeRef>,
    /// Its own page comes first.
    pub chain: Vec<PackRange>,
}

/// The content of one page of a leaf.
pub(crate) struct LeafPage {
    pub parent: Option<PackRange>,
    /// The first flake of each run, how many it has, and the first one's reference.
    runs: Vec<(usize, usize, FlakeRef)>,
}

impl PackRange {
    pub fn end_bytes(self) -> u32 {
        self.offset_bytes.saturating_add(self.length_bytes)
    }

    pub fn encode(self, out: &mut Vec<u8>) {
        out.extend(
            [self.pack, self.offset_bytes, self.length_bytes].map(u32::to_le_bytes).as_flattened(),
        );
    }

    /// One with no length stands for none.
    pub fn decode(input: &mut &[u8]) -> Option<Option<Self>> {
        let [pack, offset_bytes, length_bytes] = [(); 3].map(|()| input.try_get_u32_le().ok());
        let length_bytes = length_bytes.filter(|&length| length <= MAX_PAGE_BYTES)?;
        Some(
            Some(Self { pack: pack?, offset_bytes: offset_bytes?, length_bytes })
                .filter(|_| length_bytes > 0),
        )
    }
}

impl FlakeRef {
    pub fn is_written(&self) -> bool {
        matches!(self.mark, Mark::Written { .. })
    }

    /// That of the next flake, if the two were written and backed up together.
    fn next(mut self) -> Self {
        if let Mark::Written { keycount, .. } = &mut self.mark {
            *keycount = (*keycount + 1) % (1 << (8 * KEYCOUNT_BYTES));
            self.stored.offset_bytes = self.stored.end_bytes();
        }
        self
    }
}

impl Default for Leaf {
    fn default() -> Self {
        Self { flakes: vec![FlakeRef::default(); GROUP_FLAKES], chain: Vec::new() }
    }
}

impl Leaf {
    /// A page that makes `flakes` of `parent`, or with none of an empty group.
    pub fn encode(flakes: &[FlakeRef], parent: Option<&Self>) -> Vec<u8> {
        let (mut runs, mut expected) =
            (Vec::<(usize, usize, FlakeRef)>::new(), FlakeRef::default());
        let before = |at: usize| parent.map_or(FlakeRef::default(), |leaf| leaf.flakes[at]);
        for (at, &flake) in flakes.iter().enumerate().filter(|&(at, &flake)| flake != before(at)) {
            match runs.last_mut() {
                Some((first, count, _)) if *first + *count == at && flake == expected => {
                    *count += 1
                }
                _ => runs.push((at, 1, flake)),
            }
            expected = flake.next();
        }
        let mut out = Vec::new();
        parent.and_then(|leaf| leaf.chain.first().copied()).unwrap_or_default().encode(&mut out);
        put_list(&mut out, &runs, |&(first, count, FlakeRef { mark, stored }), out| {
            out.put_u16_le(first as u16);
            out.put_u16_le(count as u16);
            match mark {
                Mark::Unwritten => out.put_u8(UNWRITTEN),
                Mark::Lost => out.put_u8(LOST),
                Mark::Written { keycount, crypt, chosen } => {
                    out.put_slice(&[if chosen { CHOSEN } else { WRITTEN }, crypt]);
                    out.put_slice(&keycount.to_le_bytes()[..KEYCOUNT_BYTES]);
                    stored.encode(out);
                }
            }
        });
        out
    }
}

impl LeafPage {
    pub fn decode(mut page: &[u8]) -> Option<Self> {
        let parent = PackRange::decode(&mut page)?;
        let runs = take_list(&mut page, |input| {
            let [first, count] = [(); 2].map(|()| input.try_get_u16_le().ok().map(usize::from));
            let flake = match input.try_get_u8().ok()? {
                UNWRITTEN => FlakeRef::default(),
                LOST => FlakeRef { mark: Mark::Lost, ..FlakeRef::default() },
                kind @ (WRITTEN | CHOSEN) => {
                    let crypt = input.try_get_u8().ok()?;
                    let mark = Mark::written(array(input)?, crypt, kind == CHOSEN);
                    let stored = PackRange::decode(input)??;
                    (stored.length_bytes as usize <= 2 * FLAKE_BYTES)
                        .then_some(FlakeRef { mark, stored })?
                }
                _ => return None,
            };
            (first? + count? <= GROUP_FLAKES).then_some((first?, count?, flake))
        })?;
        runs.is_sorted_by(|left, right| left.0 + left.1 <= right.0).then_some(Self { parent, runs })
    }

    /// Fills in those of its flakes that no later page has.
    pub fn fill(&self, flakes: &mut [Option<FlakeRef>]) {
        for &(first, count, mut flake) in &self.runs {
            for place in &mut flakes[first..first + count] {
                place.get_or_insert(flake);
                flake = flake.next();
            }
        }
    }
}

pub(crate) fn encode_branch(branch: &Branch) -> Vec<u8> {
    let mut out = Vec::new();
    branch.iter().for_each(|leaf| leaf.unwrap_or_default().encode(&mut out));
    out
}

pub(crate) fn decode_branch(mut page: &[u8]) -> Option<Branch> {
    (0..BRANCH_GROUPS)
        .map(|_| PackRange::decode(&mut page))
        .collect::<Option<Vec<_>>>()?
        .try_into()
        .ok()
}
