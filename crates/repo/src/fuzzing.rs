//! Gives arbitrary bytes to every parser of a repository.

use crate::index::{GROUP_FLAKES, Leaf, LeafPage, decode_branch};
use crate::names::{RunId, VERSIONS, VersionId};
use crate::wire::signature;
use crate::{Catalog, Version, sha256};

/// Nothing may panic, and whatever parses must come out the same when it is stored again.
pub fn parse_everything(bytes: &[u8]) {
    let (name, id) = (String::from_utf8_lossy(bytes), VersionId { epoch: 1, root: [0; 32] });
    let _ = (RunId::parse(&name), VersionId::parse(VERSIONS, &name), decode_branch(bytes));

    let body = [&signature("catalog\n"), bytes].concat();
    if let Some(mut catalog) = Catalog::decode(&[&body[..], &sha256(&body)].concat()) {
        assert_eq!(Catalog::decode(&catalog.encode()).unwrap().entries, catalog.entries);
        catalog.keep.apply(&mut catalog.entries, true);
    }
    if let Some(version) = Version::decode(&[&signature("version\n"), bytes].concat(), id) {
        let again = Version::decode(&version.encode_head(), id).unwrap();
        assert_eq!((again.stored(), &again.top), (version.stored(), &version.top));
        version.top.values().for_each(|page| _ = version.packs.find(page.pack));
    }
    let flakes_of = |page: LeafPage| {
        let mut flakes = vec![None; GROUP_FLAKES];
        page.fill(&mut flakes);
        Vec::from_iter(flakes.into_iter().map(Option::unwrap_or_default))
    };
    if let Some(flakes) = LeafPage::decode(bytes).map(flakes_of) {
        assert!(LeafPage::decode(&Leaf::encode(&flakes, None)).map(flakes_of) == Some(flakes));
    }
}

#[test]
fn sparse_noise_parses_or_is_refused() {
    let mut seed = 1u64;
    let mut byte = || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
        if seed >> 61 == 0 { [1, 2, 3, 255][(seed >> 40) as usize % 4] } else { 0 }
    };
    (0..2000)
        .for_each(|length| parse_everything(&Vec::from_iter((0..length % 300).map(|_| byte()))));
}
