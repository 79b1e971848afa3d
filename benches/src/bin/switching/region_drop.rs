//! How long dropping a region takes, on a small volume and on a huge one with the same data.

use std::time::{Duration, Instant};

use crate::{Result, SwitchingArgs};
use flexcrypt_benches::samples::{Samples, print_head, print_row, repeat};
use flexcrypt_benches::store::TempStore;
use flexcrypt_benches::workload::{MIB, PASS_BYTES, fill};

const HUGE_BYTES: u64 = 1 << 40;

pub fn report(args: &SwitchingArgs, budget: Duration) -> Result<()> {
    let (mut small, mut huge, mut ratio) = <(Samples, Samples, Samples)>::default();
    let rounds = repeat(budget, |_| {
        let times = (milliseconds(args, PASS_BYTES)?, milliseconds(args, HUGE_BYTES)?);
        small.add(times.0);
        huge.add(times.1);
        ratio.add(times.1 / times.0);
        Ok(())
    })?;
    let (title, small_name) =
        (format!("Dropping a region. Rounds: {rounds}."), format!("{} MiB, ms", PASS_BYTES / MIB));
    print_head(&title, "", &[&small_name, "1 TiB, ms", "Ratio"]);
    print_row("Key destroyed and space given back", [small.cell(1), huge.cell(1), ratio.cell(2)]);
    Ok(())
}

fn milliseconds(args: &SwitchingArgs, size_bytes: u64) -> Result<f64> {
    let store = TempStore::new(&args.folder)?;
    let volume = store.create(size_bytes, &args.from)?;
    let pieces = PASS_BYTES / MIB;
    fill(&volume, (0..pieces).map(|piece| size_bytes / MIB * piece / pieces * MIB))?;
    volume.add_mirror(&args.to)?;
    volume.wait_for_sweep(|_| Ok(()))?;
    let start = Instant::now();
    volume.drop_region(0)?;
    let time = start.elapsed();
    volume.close()?;
    Ok(time.as_secs_f64() * 1e3)
}
