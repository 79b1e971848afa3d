//! The block that says in which regions damage was found.
//!
//! ```text
//! 0 magic (16)   16 volume id (16)   32 level of region 0   33 level of region 1
//! ```
//!
//! It is apart from the root so that a volume which takes no commits can still write it. It is not
//! authenticated: a false note only makes a command ask for `--force`, and whoever can remove one
//! could as well do the damage afterwards.

use crate::units::BLOCK_BYTES;

const MAGIC: &[u8; 16] = b"FlexCrypt damage";

/// What is known against a region since the last check that found it whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DamageLevel {
    #[default]
    None = 0,
    /// All that was found is mended, but there may be more.
    Healed = 1,
    Unhealed = 2,
}

pub(crate) fn encode(volume_id: &[u8; 16], levels: [DamageLevel; 2]) -> Vec<u8> {
    let mut block = Vec::with_capacity(BLOCK_BYTES);
    if levels != [DamageLevel::None; 2] {
        block.extend([&MAGIC[..], volume_id, &levels.map(|level| level as u8)].concat());
    }
    block.resize(BLOCK_BYTES, 0);
    block
}

/// Any block but a note of this volume says that nothing was found.
pub(crate) fn decode(volume_id: &[u8; 16], block: &[u8]) -> [DamageLevel; 2] {
    let levels = block.strip_prefix(MAGIC).and_then(|rest| rest.strip_prefix(volume_id));
    [0, 1].map(|region| match levels.and_then(|levels| levels.get(region)) {
        None | Some(0) => DamageLevel::None,
        Some(1) => DamageLevel::Healed,
        Some(_) => DamageLevel::Unhealed,
    })
}
