//! Each switching model at the papers' ratios, against the same mix without switching.

use flexcrypt_benches::mix::{MixedVolume, cases};
use flexcrypt_benches::workload::{PASS_BYTES, Workload};

use crate::suite::{MeanCost, Suite};

/// Both are quick with or without AES instructions, so neither hides the overhead.
const CIPHERS: [&str; 2] = ["chacha20", "chacha8"];

pub fn run(suite: &mut Suite) {
    for (action, workload) in [("read", Workload::LARGE_READS), ("write", Workload::LARGE_WRITES)] {
        let mut costs = Vec::new();
        for case in cases() {
            let title = case.title().to_lowercase().replace([',', '(', ')'], "").replace(' ', "-");
            let cost = suite.trials(
                &format!("switching/{action}/{title}"),
                PASS_BYTES,
                |folder| MixedVolume::new(folder, CIPHERS, case),
                |rig, meter| rig.trial(workload, meter),
            );
            if let (Some(cost), &[Some(first), Some(second), ..]) = (cost, &costs[..]) {
                let blend = |part: fn(MeanCost) -> f64| case.blend([first, second].map(part));
                let mix = MeanCost { seconds: blend(|c| c.seconds), effort: blend(|c| c.effort) };
                suite.print_ratio(cost, mix, "no switching");
            }
            costs.push(cost);
        }
    }
}
