//! Writes, reads, commits and checkpoints on several threads, in an order that a seed decides.
//!
//! `shuttle` runs one thread at a time, and may switch at every lock of the engine and at every
//! call to the store. It also reports a deadlock. `FLEXCRYPT_SCHEDULES` sets how many seeds each
//! test tries, and `FLEXCRYPT_SCHEDULE_SEED` replays one.

#[allow(dead_code, unused_imports, reason = "the engine's tests use the rest")]
#[path = "engine/rig/mod.rs"]
mod rig;

use std::ops::Range;
use std::panic;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;

use flexcrypt_core::{JournalSize, Switch, Volume};
use rig::{BLOCK, BLOCK_BYTES, Model, Rig, Rng, finish_sweep, observe, read, tiny_format};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, thread};

const DEFAULT_SCHEDULES: u64 = 1000;
const FLAKES: u64 = 12;

/// Runs `case` under each seed, on a volume whose first flakes hold zeros that were written.
fn explore(case: fn(&Rig, &Volume, u64)) {
    let setting = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect(name));
    let all = 0..setting("FLEXCRYPT_SCHEDULES").unwrap_or(DEFAULT_SCHEDULES);
    for seed in setting("FLEXCRYPT_SCHEDULE_SEED").map_or(all, |seed| seed..seed + 1) {
        let run = move || {
            let mut format = tiny_format(1 << 20);
            format.journal = Some(JournalSize { data_blocks: 8, log_blocks: 64, spare_slots: 1 });
            let mut rig = Rig::new(format, seed);
            rig.access.cache_bytes = seed / 2 % 2 * (4 << 20);
            rig.device.behave(|behaviour| behaviour.yields = Some(thread::yield_now));
            let volume = rig.create().unwrap();
            volume.write(0, &[0; FLAKES as usize * BLOCK]).unwrap();
            case(&rig, &volume, seed);
            assert!(volume.check(&mut |_, _| Ok(())).unwrap().is_clean());
            rig.host.check_nonces().unwrap();
        };
        let mut config = Config::new();
        config.stack_size = 1 << 20;
        // One switches all the time. The other holds a thread back for long, at a few points that
        // it picks after a first run.
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| match seed % 2 {
            0 => Runner::new(RandomScheduler::new_from_seed(seed, 1), config).run(run),
            _ => Runner::new(PctScheduler::new_from_seed(seed, 6, 3), config).run(run),
        }));
        assert!(outcome.is_ok(), "replay with FLEXCRYPT_SCHEDULE_SEED={seed}");
    }
}

/// What the background thread does.
fn tend(volume: &Volume) {
    for _ in 0..3 {
        volume.tick().unwrap();
        while volume.step().unwrap() {}
        volume.checkpoint().unwrap();
    }
}

/// Writes, trims, flushes and reads `own`, and imagines power cuts.
fn use_range(rig: &Rig, volume: &Volume, own: Range<u64>, mut rng: Rng) {
    let mut model = Model::default();
    for _ in 0..12 {
        let unit = rng.pick(&[512, BLOCK_BYTES, BLOCK_BYTES]);
        let start = rng.within(own.clone()) / unit * unit;
        let range = start..(rng.within(start..own.end) + 1).next_multiple_of(unit);
        match rng.below(10) {
            0 | 1 => {
                volume.flush().unwrap();
                model.flush();
                let after_cut = rig.with_image(rig.device.cut()).open_read_only().unwrap();
                model.allows(&observe(&after_cut, std::slice::from_ref(&own)).unwrap()).unwrap();
            }
            2 => {
                volume.zero(start, range.end - start).unwrap();
                model.zero(range);
            }
            3 | 4 => assert!(read(volume, range.clone()).unwrap() == model.current().bytes(range)),
            _ => {
                let data = rng.bytes(range.end - start);
                volume.write(start, &data).unwrap();
                model.write(start, &data);
            }
        }
    }
    assert!(read(volume, own.clone()).unwrap() == model.current().bytes(own));
}

#[test]
fn writers_that_share_a_nugget_keep_their_order_and_their_flushes() {
    explore(|rig, volume, seed| {
        thread::scope(|scope| {
            scope.spawn(|| tend(volume));
            for (writer, flakes) in [(0, 0..6), (1, 6..FLAKES)] {
                let own = flakes.start * BLOCK_BYTES..flakes.end * BLOCK_BYTES;
                scope.spawn(move || use_range(rig, volume, own, Rng::new(2 * seed + writer)));
            }
        });
    });
}

#[test]
fn a_reader_sees_the_newest_whole_write_while_its_blocks_are_reused() {
    explore(|_, volume, seed| {
        let (written, flakes) = (Arc::new(AtomicU8::new(0)), 1 + seed % 4);
        thread::scope(|scope| {
            scope.spawn(|| tend(volume));
            scope.spawn(|| {
                for round in 1..=12 {
                    volume.write(0, &vec![round; flakes as usize * BLOCK]).unwrap();
                    written.store(round, SeqCst);
                }
            });
            for _ in 0..8 {
                let before = written.load(SeqCst);
                let found = read(volume, 0..flakes * BLOCK_BYTES).unwrap();
                assert!(found[0] >= before && found.iter().all(|&byte| byte == found[0]));
            }
        });
    });
}

#[test]
fn writers_that_share_a_flake_lose_no_update_while_a_sweep_rewrites_it() {
    explore(|_, volume, _| {
        thread::scope(|scope| {
            for writer in 0..2 {
                scope.spawn(move || {
                    (1..=4).for_each(|round| volume.write(writer * 700, &[round; 700]).unwrap());
                });
            }
            let mut switch = Switch::to("chacha20");
            switch.converge = true;
            volume.switch(&switch).unwrap();
            finish_sweep(volume).unwrap();
        });
        assert_eq!(read(volume, 0..1400).unwrap(), [4; 1400]);
    });
}
