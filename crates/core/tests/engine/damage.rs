//! Volumes with a history, the ways to harm them, and taking stock afterwards.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use flexcrypt_core::{ErrorKind, Format, JournalSize, Volume};

use crate::rig::{BLOCK, BLOCK_BYTES, Contents, Data, Image, Model, Rig, Rng, read, tiny_format};

/// Flakes in a nugget of [`tiny_format`].
pub const NUGGET: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub enum Harm {
    Flip,
    Zero,
    /// Replaced by another block of the same store.
    Misplace,
    /// Replaced by the same block of an earlier state of the store.
    Replay(usize),
    /// Replaced by the same block of another volume with the same passphrase and history.
    Foreign,
    Unreadable,
}

pub const HARMS: [Harm; 7] = {
    use Harm::*;
    [Flip, Zero, Misplace, Replay(0), Replay(1), Foreign, Unreadable]
};

/// A closed volume that has been through every write route.
pub struct Subject {
    pub rig: Rig,
    /// The store after each close.
    history: Vec<Image>,
    pub model: Model,
    /// The flakes in use.
    pub flakes: Vec<u64>,
}

impl Subject {
    pub fn new(format: &Format, nuggets: &[u64], seed: u64) -> Self {
        Self::holding(Data::Random, format, nuggets, seed)
    }

    pub fn holding(data: Data, format: &Format, nuggets: &[u64], seed: u64) -> Self {
        let rig = Rig::new(format.clone(), seed);
        let (mut model, mut rng, mut history) = (Model::default(), Rng::new(seed), Vec::new());
        rig.create().unwrap().close().unwrap();
        for round in 0..3 {
            let volume = rig.open().unwrap();
            for (index, nugget) in (0..).zip(nuggets) {
                let at = |flakes: Range<u64>| {
                    bytes(nugget * NUGGET + flakes.start..nugget * NUGGET + flakes.end)
                };
                match (index + round) % 4 {
                    0 => write_as(data, &volume, &mut model, at(0..NUGGET), &mut rng),
                    1 => write_as(data, &volume, &mut model, at(1..2), &mut rng),
                    2 => write_as(data, &volume, &mut model, at(1..NUGGET), &mut rng),
                    _ => {
                        volume.zero(at(0..2).start, 2 * BLOCK_BYTES).unwrap();
                        model.zero(at(0..2));
                    }
                }
            }
            volume.close().unwrap();
            history.push(rig.device.cut());
        }
        let flakes = nuggets.iter().flat_map(|n| n * NUGGET..(n + 1) * NUGGET).collect();
        Self { rig, history, model, flakes }
    }

    pub fn image(&self) -> &Image {
        self.history.last().unwrap()
    }

    pub fn harmed(&self, index: u64, harm: Harm, foreign: &Self, rng: &mut Rng) -> Rig {
        let mut image = self.image().clone();
        let block = match harm {
            Harm::Flip => flipped(image.block(index), rng),
            Harm::Zero => Arc::new([0; BLOCK]),
            Harm::Misplace => image.block(rng.pick(&image.used_blocks())).clone(),
            Harm::Replay(age) => self.history[age].block(index).clone(),
            Harm::Foreign => foreign.image().block(index).clone(),
            Harm::Unreadable => image.block(index).clone(),
        };
        image.set_block(index, block);
        let rig = self.rig.with_image(image);
        if matches!(harm, Harm::Unreadable) {
            rig.device.behave(|behaviour| behaviour.unreadable.insert(index));
        }
        rig
    }
}

pub fn flipped(block: &[u8; BLOCK], rng: &mut Rng) -> Arc<[u8; BLOCK]> {
    let mut block = *block;
    // Short structures sit at the start of their block.
    let reach = rng.pick(&[16, 128, BLOCK as u64]);
    block[rng.below(reach) as usize] ^= 1 << rng.below(8);
    Arc::new(block)
}

pub fn bytes(flakes: Range<u64>) -> Range<u64> {
    flakes.start * BLOCK_BYTES..flakes.end * BLOCK_BYTES
}

pub fn write(volume: &Volume, model: &mut Model, range: Range<u64>, rng: &mut Rng) {
    write_as(Data::Mixed, volume, model, range, rng);
}

fn write_as(data: Data, volume: &Volume, model: &mut Model, range: Range<u64>, rng: &mut Rng) {
    let data = data.bytes(rng, range.end - range.start);
    volume.write(range.start, &data).unwrap();
    model.write(range.start, &data);
}

/// The flakes that are damaged or will not read. All others must be right.
#[track_caller]
pub fn lost_flakes(volume: &Volume, flakes: &[u64], expected: &Contents) -> BTreeSet<u64> {
    let mut lost = BTreeSet::new();
    for &flake in flakes {
        match read(volume, bytes(flake..flake + 1)) {
            Ok(found) => assert!(found == expected.flake(flake), "flake {flake} is wrong"),
            Err(error) => {
                let is_bad_sector = error.to_string().contains("nothing was given up");
                let expected = if is_bad_sector { ErrorKind::Io } else { ErrorKind::Damaged };
                assert_eq!(error.kind(), expected, "flake {flake}: {error}");
                lost.insert(flake);
            }
        }
    }
    lost
}

/// Returns what is lost, and whether `check` found anything.
pub fn survey(rig: &Rig, subject: &Subject, expected: &Contents) -> (BTreeSet<u64>, bool) {
    let volume = rig.open_read_only().expect("one bad block must not stop an open");
    let lost = lost_flakes(&volume, &subject.flakes, expected);
    let report = volume.check(&mut |_, _| Ok(())).unwrap();
    let listed = report.damaged.iter().flat_map(|r| r.start / BLOCK_BYTES..r.end / BLOCK_BYTES);
    assert_eq!(listed.collect::<BTreeSet<_>>(), lost, "check disagrees with reads");
    assert_eq!(report.damaged_bytes, lost.len() as u64 * BLOCK_BYTES);
    for flake in &lost {
        // A copy that skips holes would turn this flake into zeros.
        let extents = volume.extents(flake * BLOCK_BYTES, BLOCK_BYTES, 1);
        assert!(extents.map_or(true, |extents| extents[0].written), "damage shows as a hole");
    }
    (lost, !report.is_clean())
}

pub struct OnPanic(pub String);

impl Drop for OnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("while harming {}", self.0);
        }
    }
}

/// A volume killed after five flushes, with the blocks that each wrote and the contents after it.
pub fn five_commits() -> (Rig, Vec<(Vec<u64>, Contents)>) {
    let mut format = tiny_format(8 * NUGGET * BLOCK_BYTES);
    format.journal = Some(JournalSize { data_blocks: 64, log_blocks: 256, spare_slots: 8 });
    let rig = Rig::new(format, 6);
    let (volume, mut model, mut rng) = (rig.create().unwrap(), Model::default(), Rng::new(7));
    write(&volume, &mut model, bytes(0..8 * NUGGET), &mut rng);
    volume.checkpoint().unwrap();
    rig.device.take_log();
    let commit = |nugget| {
        write(&volume, &mut model, bytes(nugget * NUGGET + 1..nugget * NUGGET + 2), &mut rng);
        volume.flush().unwrap();
        (rig.device.take_log().written, model.current().clone())
    };
    let commits = (0..5).map(commit).collect();
    (rig, commits)
}

pub fn without_block(rig: &Rig, index: u64) -> Rig {
    let mut image = rig.device.cut();
    image.set_block(index, Arc::new([0; BLOCK]));
    rig.with_image(image)
}
