//! Many threads on one volume, with checkpoints, flushes and power cuts going on among them.
//!
//! The threads' choices are seeded, but their order is up to the system.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use flexcrypt_core::{JournalSize, Switch, Volume};

use crate::rig::{
    BLOCK, BLOCK_BYTES, Model, Rig, Rng, STORES, finish_sweep, observe, read, tiny_format,
};

const WRITERS: u64 = 4;

fn rig(seed: u64) -> Rig {
    let mut rng = Rng::new(seed);
    let mut format = tiny_format(2 << 20);
    format.nugget_bytes = rng.pick(&[16 << 10, 32 << 10]);
    let (data_blocks, spare_slots) = rng.pick(&[(8, 1), (16, 4), (64, 8)]);
    format.journal = Some(JournalSize { data_blocks, log_blocks: 64, spare_slots });
    let mut rig = Rig::new(format, seed);
    rig.access.cache_bytes = rng.pick(&[0, 4 << 20]);
    rig.device.behave(|behaviour| behaviour.yields = Some(thread::yield_now));
    rig
}

/// Runs `work` on each of [`WRITERS`] threads, while another steps and ticks. When that one has
/// nothing to do, it waits for the device's next request.
fn race<T: Send>(rig: &Rig, volume: &Volume, work: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let (done, work) = (AtomicBool::new(false), &work);
    thread::scope(|scope| {
        let background = scope.spawn(|| {
            while !done.load(Ordering::Acquire) {
                if !volume.step().unwrap() {
                    volume.tick().unwrap();
                    thread::park();
                }
            }
        });
        rig.device.behave(|behaviour| behaviour.wakes = Some(background.thread().clone()));
        let writers: Vec<_> = (0..WRITERS).map(|id| scope.spawn(move || work(id))).collect();
        let results: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        done.store(true, Ordering::Release);
        background.thread().unpark();
        results.into_iter().map(Result::unwrap).collect()
    })
}

/// Stripes of six flakes, so that neighbours share nuggets.
fn stripes(writer: u64) -> Vec<Range<u64>> {
    let starts = (0..3).map(|row| row * 170 + writer * 6);
    starts.map(|start| start * BLOCK_BYTES..(start + 6) * BLOCK_BYTES).collect()
}

#[test]
fn writers_that_share_nuggets_each_keep_their_order_and_their_flushes() {
    for seed in 0..12 {
        let rig = rig(seed);
        let volume = rig.create().unwrap();
        let models = race(&rig, &volume, |writer| {
            let (mut rng, mut model) = (Rng::new(seed * WRITERS + writer), Model::default());
            let stripes = stripes(writer);
            for _ in 0..400 {
                let stripe = rng.pick(&stripes);
                let unit = rng.pick(&[1, BLOCK_BYTES, BLOCK_BYTES]);
                let start = rng.within(stripe.clone()) / unit * unit;
                let range = start..(rng.within(start..stripe.end) + 1).next_multiple_of(unit);
                match rng.below(20) {
                    0 => {
                        volume.flush().unwrap();
                        model.flush();
                    }
                    1 => {
                        let after_cut = rig.with_image(rig.device.cut()).open_read_only().unwrap();
                        model.allows(&observe(&after_cut, &stripes).unwrap()).unwrap();
                    }
                    2 | 3 => {
                        volume.zero(start, range.end - start).unwrap();
                        model.zero(range);
                    }
                    4..10 => {
                        let found = read(&volume, range.clone()).unwrap();
                        assert!(found == model.current().bytes(range), "seed {seed}: stale read");
                    }
                    _ => {
                        let data = rng.bytes(range.end - start);
                        volume.write(start, &data).unwrap();
                        model.write(start, &data);
                    }
                }
            }
            model
        });
        volume.close().unwrap();
        let volume = rig.with_image(rig.device.cut()).open().unwrap();
        for (writer, mut model) in (0..).zip(models) {
            model.flush();
            model.allows(&observe(&volume, &stripes(writer)).unwrap()).unwrap();
        }
        assert!(volume.check(&mut |_, _| Ok(())).unwrap().is_clean());
        rig.host.check_nonces().unwrap();
    }
}

#[test]
fn writers_that_share_a_flake_lose_no_update() {
    let rig = rig(20);
    let volume = rig.create().unwrap();
    race(&rig, &volume, |writer| {
        let mine = 3000 + writer * 700..3700 + writer * 700;
        for round in 1..=250 {
            volume.write(mine.start, &[round; 700]).unwrap();
            assert_eq!(read(&volume, mine.clone()).unwrap(), [round; 700]);
        }
    });
    assert_eq!(read(&volume, 3000..5800).unwrap(), [250; 2800]);
}

#[test]
fn reads_and_checks_that_race_with_overwrites_see_whole_flakes_and_no_damage() {
    for seed in 30..36 {
        let rig = rig(seed);
        let volume = rig.create().unwrap();
        race(&rig, &volume, |id| {
            let mut rng = Rng::new(seed * WRITERS + id);
            for _ in 0..500 {
                let start = rng.below(12) * BLOCK_BYTES;
                let length = rng.within(1..7) * BLOCK_BYTES;
                match rng.below(20) {
                    0 => assert!(volume.check(&mut |_, _| Ok(())).unwrap().is_clean()),
                    1 => volume.checkpoint().unwrap(),
                    2 | 3 => volume.zero(start, length).unwrap(),
                    4..12 => volume.write(start, &vec![rng.word() as u8; length as usize]).unwrap(),
                    _ => {
                        let found = read(&volume, start..start + length).unwrap();
                        assert!(found.chunks(BLOCK).all(|flake| flake == [flake[0]; BLOCK]));
                    }
                }
            }
        });
    }
}

#[test]
fn writers_lose_nothing_while_ciphers_and_mirrors_change() {
    for seed in 40..46 {
        let rig = rig(seed);
        let (volume, writing) = (rig.create().unwrap(), AtomicU64::new(WRITERS - 1));
        race(&rig, &volume, |id| {
            let mut rng = Rng::new(seed * WRITERS + id);
            while id == 0 && writing.load(Ordering::Relaxed) > 0 {
                let switch = Switch::to(rng.pick(&["chacha8", "salsa20", "aes256-gcm"]));
                volume.switch(&switch).unwrap();
                volume.pin(rng.below(20) * BLOCK_BYTES, 3 * BLOCK_BYTES, "chacha20").unwrap();
                volume.add_mirror("chacha12", rng.one_in(2).then(|| rig.second_store())).unwrap();
                finish_sweep(&volume).unwrap();
                let regions = volume.status().unwrap().regions;
                let kept = rng.pick(&regions);
                if let Some(address) = kept.store {
                    rig.device.change_way(|way| way.store = usize::from(address == STORES[1]));
                }
                volume.drop_region(1 - kept.number).unwrap();
            }
            let (stripes, mut model) = (stripes(id), Model::default());
            let rounds = (0..400).filter(|_| id > 0);
            let outcome = rounds.into_iter().try_for_each(|_| {
                let stripe = rng.pick(&stripes);
                let start = rng.within(stripe.clone());
                let length = rng.within(start..stripe.end) + 1 - start;
                let data = rng.bytes(length);
                volume.write(start, &data).map_err(|error| error.to_string())?;
                model.write(start, &data);
                model.flush();
                model.allows(&observe(&volume, &stripes)?)
            });
            writing.fetch_sub(u64::from(id > 0), Ordering::Relaxed);
            outcome.unwrap();
        });
        assert!(volume.check(&mut |_, _| Ok(())).unwrap().is_clean());
        rig.host.check_nonces().unwrap();
    }
}
