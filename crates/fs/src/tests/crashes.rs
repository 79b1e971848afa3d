//! Random operations against the model, with power cuts.
//!
//! The engine's simulator shows that a cut leaves some prefix of the volume's writes. Here a cut is
//! such a prefix: a second thread flushes and copies the store wherever the first happens to be. So
//! the operations follow from the seed, and the moments of the cuts do not.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use fastrand::Rng;

use super::model::Model;
use super::rig::{DiskImage, audit, create, mount, open};

/// `history` runs from the last sync before the cut to the operation that it fell in.
fn judge(image: DiskImage, history: &[Model], read_only: bool) -> Model {
    let (_, volume) = open(image, read_only);
    let filesystem = mount(&volume);
    let found = Model::of(&filesystem);
    assert!(history.iter().any(|model| model.nodes == found.nodes), "{:?}", found.nodes);
    let last = history.iter().rev().find(|model| model.nodes == found.nodes).unwrap();
    for (ino, data) in found.data.iter().filter(|(ino, data)| **data != last.data[ino]) {
        let mut versions: Vec<_> = history.iter().filter_map(|model| model.data.get(ino)).collect();
        versions.dedup();
        for (at, byte) in data.iter().enumerate() {
            let was_there = versions.iter().any(|it| it.get(at).unwrap_or(&0) == byte);
            assert!(was_there, "byte {at} of {ino:?} was never written there");
        }
    }
    if !read_only {
        audit(&filesystem);
    }
    found
}

fn run(seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let (mut disk, mut volume) = create(rng.choice([16 << 20, 64 << 20]).unwrap());
    let mut judged = 0;
    for _ in 0..3 {
        let filesystem = mount(&volume);
        let mut history = vec![Model::of(&filesystem)];
        let (synced, begun) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let cut = || {
            let first = synced.load(SeqCst);
            volume.flush().unwrap();
            let image = disk.0.lock().clone();
            (image, first..=begun.load(SeqCst))
        };
        let mut cuts = std::thread::scope(|scope| {
            let (listener, writes) = mpsc::sync_channel(1);
            let listener = Arc::new(listener);
            *disk.1.lock() = Arc::downgrade(&listener);
            // A cut follows a write, though not one of the last cut's own flush.
            let cutter = scope.spawn(move || {
                writes.iter().map(|()| (cut(), writes.try_recv()).0).collect::<Vec<_>>()
            });
            for step in 1..200 {
                if step % 4 == 0 {
                    // This waits for the cutter, so a busy machine gets its share of cuts too.
                    listener.send(()).unwrap();
                }
                begun.store(step, SeqCst);
                let mut model = history[step - 1].clone();
                match rng.u8(..16) {
                    0 => filesystem.sync().map(|()| synced.store(step, SeqCst)).unwrap(),
                    1 => filesystem.tick().unwrap(),
                    _ => model.step(&filesystem, &mut rng),
                }
                history.push(model);
            }
            drop(listener);
            cutter.join().unwrap()
        });
        let (now, model) = (Model::of(&filesystem), history.last().unwrap());
        assert!(now.nodes == model.nodes && now.data == model.data, "seed {seed}");
        audit(&filesystem);

        rng.fork().shuffle(&mut cuts);
        cuts.truncate(20);
        cuts.push(cut());
        (disk, volume) = open(cuts[0].0.clone(), false);
        for (image, span) in cuts {
            judge(image, &history[span], judged % 4 == 0);
            judged += 1;
        }
    }
    judged
}

#[test]
fn a_power_cut_leaves_an_earlier_tree_and_only_bytes_that_were_written() {
    let seeds = std::env::var("FLEXCRYPT_SIM_SEEDS").map_or(10, |text| text.parse().unwrap());
    let cuts: usize = (0..seeds).map(run).sum();
    println!("{cuts} power cuts");
    assert!(cuts as u64 >= 3 * 20 * seeds);
}

#[test]
fn a_sync_keeps_every_byte() {
    let ((disk, volume), mut rng) = (create(32 << 20), Rng::with_seed(1));
    let filesystem = mount(&volume);
    let mut model = Model::of(&filesystem);
    for _ in 0..30 {
        (0..10).for_each(|_| model.step(&filesystem, &mut rng));
        filesystem.sync().unwrap();
        let image = disk.0.lock().clone();
        assert!(judge(image, std::slice::from_ref(&model), false).data == model.data);
    }
}
