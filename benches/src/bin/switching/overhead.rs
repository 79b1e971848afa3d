//! The time of a pass that mixes two ciphers, over that of the same mix without switching.
//!
//! Only one volume is open at a time, so none pays for another's background work.

use std::time::Duration;

use flexcrypt_benches::cost::CostMeter;
use flexcrypt_benches::mix::{MixedVolume, cases};
use flexcrypt_benches::shuffle;

use crate::{Result, SwitchingArgs};
use flexcrypt_benches::samples::{Samples, print_head, print_row, repeat};
use flexcrypt_benches::workload::{PASS_BYTES, Workload};

pub fn report(args: &SwitchingArgs, budget: Duration) -> Result<()> {
    let cases = cases();
    let mut ratios = vec![<[Samples; 4]>::default(); cases.len()];
    let mut baselines = <[[Samples; 4]; 2]>::default();
    let mut sizes = Vec::new();
    let rounds = repeat(budget, |round| {
        // New stores each round, so that no case keeps lucky pages.
        let rigs: Vec<_> = cases
            .iter()
            .map(|&case| MixedVolume::new(&args.folder, [&args.from, &args.to], case))
            .collect::<Result<_>>()?;
        for (column, workload) in Workload::ALL.into_iter().enumerate() {
            let mut order: Vec<_> = (0..rigs.len()).collect();
            shuffle(&mut order, round * Workload::ALL.len() + column);
            let mut seconds = vec![0.0; rigs.len()];
            for index in order {
                seconds[index] =
                    rigs[index].trial(workload, &mut CostMeter::default())?.as_secs_f64();
            }
            for ((case, row), own) in cases.iter().zip(&mut ratios).zip(&seconds) {
                row[column].add(own / case.blend([seconds[0], seconds[1]]));
            }
            for (row, own) in baselines.iter_mut().zip(&seconds) {
                row[column].add((PASS_BYTES >> 20) as f64 / own);
            }
        }
        sizes = rigs.iter().map(MixedVolume::store_bytes).collect::<Result<_>>()?;
        Ok(())
    })?;

    let names = Workload::ALL.map(|workload| workload.name);
    print_head(&format!("MiB/s without switching. Rounds: {rounds}."), "Cipher", &names);
    for (cipher, row) in [&args.from, &args.to].into_iter().zip(&baselines) {
        print_row(cipher, row.iter().map(|samples| samples.cell(0)));
    }
    let title = "Time and space, over those of the same mix without switching.";
    print_head(title, "Model and mix", &[&names[..], &["Store size"]].concat());
    for ((case, row), &size) in cases.iter().zip(&ratios).zip(&sizes).skip(baselines.len()) {
        let space = format!("{:.2}", size as f64 / sizes[0] as f64);
        print_row(&case.title(), row.iter().map(|samples| samples.cell(2)).chain([space]));
    }
    Ok(())
}
