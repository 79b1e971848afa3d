//! Choosing unchanged flakes to send again, so that old packs can go and reads stay quick.
//!
//! Each change earns credit for one and a half times its size. That is spent on flakes in packs that are
//! mostly garbage, on the scraps of a group that lies in too many packs, and on leaves with long chains.

use std::collections::BTreeMap;

use crate::index::{FlakeRef, Leaf, MAX_CHAIN};
use crate::version::PackTable;

/// What any backup with a change may spend.
const FREE_BYTES: u64 = 512 << 10;
/// A pack of which less is needed is worth emptying, in 255ths.
const SPARSE_SHARE: u8 = 85;
/// A group should lie in no more packs than the first, and never does in more than the second.
const PACKS_IN_GROUP: [usize; 2] = [24, 256];
const GOOD_CHAIN: usize = 8;

/// The credit of one backup.
#[derive(Default)]
pub(crate) struct Tidying(Option<u64>);

impl Tidying {
    pub fn earn(&mut self, changed_bytes: u64) {
        if changed_bytes > 0 {
            *self.0.get_or_insert(FREE_BYTES) += changed_bytes * 3 / 2;
        }
    }

    /// Adds to `wanted`, which has a flag for each of a group's flakes.
    pub fn choose(&mut self, flakes: &[FlakeRef], packs: &PackTable, wanted: &mut [bool]) {
        let mut by_pack = BTreeMap::<u32, Vec<usize>>::new();
        for (at, flake) in
            flakes.iter().enumerate().filter(|&(at, it)| it.is_written() && !wanted[at])
        {
            by_pack.entry(flake.stored.pack).or_default().push(at);
        }
        let mut scraps = Vec::from_iter(by_pack);
        scraps.sort_by_key(|(_, members)| members.len());
        for (left, (pack, members)) in (1..=scraps.len()).rev().zip(scraps) {
            let [is_crowded, is_forced] = PACKS_IN_GROUP.map(|most| left > most);
            if is_crowded || is_sparse(packs, pack) {
                let affordable =
                    |at: &usize| self.spend(flakes[*at].stored.length_bytes.into()) || is_forced;
                members.into_iter().take_while(affordable).for_each(|at| wanted[at] = true);
            }
        }
    }

    /// Whether a leaf is to be written whole, which takes so many bytes.
    pub fn flattens(
        &mut self,
        old: &Leaf,
        packs: &PackTable,
        bytes: impl FnOnce() -> usize,
    ) -> bool {
        let is_due = old.chain.len() >= GOOD_CHAIN
            || old.chain.iter().any(|page| is_sparse(packs, page.pack));
        is_due && self.spend(bytes() as u64) || old.chain.len() >= MAX_CHAIN
    }

    /// Whether a small page is to leave this pack.
    pub fn moves_page(&self, packs: &PackTable, pack: u32) -> bool {
        self.0.is_some() && is_sparse(packs, pack)
    }

    fn spend(&mut self, bytes: u64) -> bool {
        self.0
            .and_then(|credit| credit.checked_sub(bytes))
            .map(|left| self.0 = Some(left))
            .is_some()
    }
}

fn is_sparse(packs: &PackTable, pack: u32) -> bool {
    packs.find(pack).is_some_and(|(run, at)| run.packs[at].share < SPARSE_SHARE)
}
