//! The throughput that a default sweep leaves to clients that keep every core busy.
//!
//! Clients work at the end of the volume, behind the old data. Otherwise their writes would do the
//! sweep's work for it.

use std::thread;
use std::time::Duration;

use flexcrypt::{Switch, Volume};

use crate::{Result, SwitchingArgs};
use flexcrypt_benches::samples::{Samples, print_head, print_row, repeat};
use flexcrypt_benches::store::TempStore;
use flexcrypt_benches::workload::{MIB, PASS_BYTES, WINDOW, Workload, fill};

const OLD_BYTES: u64 = 512 * MIB;

pub fn report(args: &SwitchingArgs, budget: Duration) -> Result<()> {
    let store = TempStore::new(&args.folder)?;
    let volume = store.create(OLD_BYTES + PASS_BYTES, &args.from)?;
    fill(&volume, (0..OLD_BYTES).step_by(MIB as usize))?;
    volume.pause_sweeps(true);
    let threads = thread::available_parallelism()?.get().min(16);

    let (mut left, mut speed) = <([Samples; 4], [Samples; 4])>::default();
    let rounds = repeat(budget, |round| {
        for (column, workload) in Workload::ALL.into_iter().enumerate() {
            if swept_bytes(&volume)?.is_none_or(|bytes| bytes > OLD_BYTES / 2) {
                start_sweep(args, &volume)?;
            }
            let (before, mut rates) = (swept_bytes(&volume)?, [0.0; 2]);
            let sweep_first = round % 2 == 0;
            for sweeping in [sweep_first, !sweep_first] {
                volume.pause_sweeps(!sweeping);
                rates[usize::from(sweeping)] =
                    workload.requests_per_second(&volume, OLD_BYTES, threads)?;
                volume.pause_sweeps(true);
            }
            let (Some(before), Some(after)) = (before, swept_bytes(&volume)?) else {
                return Err("the sweep ran out of old data within one window".into());
            };
            left[column].add(rates[1] / rates[0]);
            speed[column].add((after - before) as f64 / MIB as f64 / WINDOW.as_secs_f64());
        }
        Ok(())
    })?;

    let title = format!("During a default sweep. Client threads: {threads}. Rounds: {rounds}.");
    print_head(&title, "", &Workload::ALL.map(|workload| workload.name));
    print_row("Throughput, over that with no sweep", left.iter().map(|samples| samples.cell(2)));
    print_row("Swept, MiB/s", speed.iter().map(|samples| samples.cell(0)));
    Ok(volume.close()?)
}

/// Nothing unless a sweep is still within the old data.
fn swept_bytes(volume: &Volume) -> Result<Option<u64>> {
    Ok(volume.status()?.sweep.map(|sweep| sweep.done_bytes).filter(|&bytes| bytes < OLD_BYTES))
}

/// Finishes any sweep, and starts one towards the other cipher.
fn start_sweep(args: &SwitchingArgs, volume: &Volume) -> Result<()> {
    volume.wait_for_sweep(|_| Ok(()))?;
    let other = if volume.status()?.cipher == args.from { &args.to } else { &args.from };
    let mut switch = Switch::to(other);
    switch.converge = true;
    volume.switch(&switch)?;
    // So that clients meet the same cipher in both windows of a pair.
    fill(volume, Workload::LARGE_WRITES.offsets().into_iter().map(|offset| OLD_BYTES + offset))
}
