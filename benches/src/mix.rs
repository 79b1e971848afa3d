//! Volumes that mix two ciphers, under each switching model and at each of the papers' ratios.

use std::path::Path;
use std::time::Duration;

use flexcrypt::{Switch, Volume};

use crate::Result;
use crate::cost::CostMeter;
use crate::store::TempStore;
use crate::workload::{PASS_BYTES, Workload, fill};

#[derive(Clone, Copy, PartialEq)]
enum SwitchModel {
    Plain,
    Forward,
    Pinned,
    Named,
    Mirrored,
}

/// A model and a ratio.
#[derive(Clone, Copy)]
pub struct Mix {
    label: &'static str,
    model: SwitchModel,
    /// The share of a pass that is under the first cipher.
    tenths: u64,
}

impl Mix {
    /// For a table.
    pub fn title(&self) -> String {
        format!("{}, {}:{}", self.label, self.tenths, 10 - self.tenths)
    }

    /// What this mix would cost without switching, given the cost of a pass under each cipher.
    pub fn blend(&self, [first, second]: [f64; 2]) -> f64 {
        let share = self.tenths as f64 / 10.0;
        share * first + (1.0 - share) * second
    }
}

/// The two baselines come first.
pub fn cases() -> Vec<Mix> {
    let plain = |label, tenths| Mix { label, model: SwitchModel::Plain, tenths };
    let models = [
        ("Forward", SwitchModel::Forward),
        ("Selective, by pin", SwitchModel::Pinned),
        ("Selective, by write", SwitchModel::Named),
        ("Mirrored", SwitchModel::Mirrored),
    ];
    let mixed = models.map(|(label, model)| [7, 5, 3].map(|tenths| Mix { label, model, tenths }));
    [
        &[
            plain("First cipher", 10),
            plain("Second cipher", 0),
            plain("No switching (the noise)", 10),
        ],
        mixed.as_flattened(),
    ]
    .concat()
}

/// A closed, full volume, ready for a trial of its case.
pub struct MixedVolume<'a> {
    ciphers: [&'a str; 2],
    case: Mix,
    store: TempStore,
}

impl<'a> MixedVolume<'a> {
    /// Makes it in `folder`, for a switch from the first of `ciphers` to the second.
    pub fn new(folder: &Path, ciphers: [&'a str; 2], case: Mix) -> Result<Self> {
        let (rig, [from, to]) = (Self { ciphers, case, store: TempStore::new(folder)? }, ciphers);
        let cipher = if case.tenths == 0 { to } else { from };
        let volume = rig.store.create(PASS_BYTES, cipher)?;
        match case.model {
            SwitchModel::Pinned => volume.pin(rig.boundary(), PASS_BYTES - rig.boundary(), to)?,
            SwitchModel::Mirrored => volume.add_mirror(to)?,
            SwitchModel::Plain | SwitchModel::Forward | SwitchModel::Named => {}
        }
        volume.wait_for_sweep(|_| Ok(()))?;
        // Twice, so that the store has allocated its spare slots too.
        fill(&volume, Workload::LARGE_WRITES.offsets())?;
        rig.lay_out(volume)?;
        Ok(rig)
    }

    /// The length of its store.
    pub fn store_bytes(&self) -> Result<u64> {
        self.store.size_bytes()
    }

    /// Where the second cipher's part begins.
    fn boundary(&self) -> u64 {
        PASS_BYTES / 10 * self.case.tenths
    }

    fn lay_out(&self, volume: Volume) -> Result<()> {
        self.pass(&volume, Workload::LARGE_WRITES, &mut CostMeter::default())?;
        Ok(volume.close()?)
    }

    /// Opens the volume and times one pass, which is all that `meter` sees.
    pub fn trial(&self, workload: Workload, meter: &mut CostMeter) -> Result<Duration> {
        let volume = self.store.open()?;
        let time = self.pass(&volume, workload, meter)?;
        // This also forgets the conversions that reads have queued.
        volume.close()?;
        // Now and not before the next trial, which would find the data in the CPU's cache.
        if self.case.model == SwitchModel::Forward {
            self.lay_out(self.store.open()?)?;
        }
        Ok(time)
    }

    fn pass(&self, volume: &Volume, workload: Workload, meter: &mut CostMeter) -> Result<Duration> {
        let ([from, to], model) = (self.ciphers, self.case.model);
        let (offsets, mut buffer) = (workload.offsets(), workload.buffer());
        // Forward reads start from what a switch left, and convert it as they go.
        let switches =
            model == SwitchModel::Mirrored || (model == SwitchModel::Forward && workload.writes);
        let turn = switches.then_some(offsets.len() / 10 * self.case.tenths as usize);
        if switches {
            volume.switch(&Switch::to(from))?;
        }
        if !workload.writes {
            self.check_mix(volume)?;
        }

        let time = meter.time(|| {
            for (index, &offset) in offsets.iter().enumerate() {
                if turn == Some(index) {
                    volume.switch(&Switch::to(to))?;
                }
                if model == SwitchModel::Named && workload.writes && offset >= self.boundary() {
                    volume.write_scratch_at_as(offset, &mut buffer, to)?;
                } else {
                    workload.request(volume, offset, &mut buffer)?;
                }
            }
            if workload.writes {
                volume.flush()?;
            }
            Ok(())
        })?;

        if workload.writes {
            self.check_mix(volume)?;
        }
        Ok(time)
    }

    /// A ratio means nothing unless the volume holds the mix that the baseline assumes.
    fn check_mix(&self, volume: &Volume) -> Result<()> {
        let (regions, mirrored) =
            (volume.status()?.regions, self.case.model == SwitchModel::Mirrored);
        let found = self.ciphers.map(|cipher| {
            regions.iter().filter_map(|region| region.bytes_by_cipher.get(cipher)).sum::<u64>()
        });
        let wanted = if mirrored {
            [PASS_BYTES; 2]
        } else {
            [self.boundary(), PASS_BYTES - self.boundary()]
        };
        if found != wanted {
            let label = self.case.label;
            return Err(format!("{label}: the ciphers hold {found:?} bytes, not {wanted:?}").into());
        }
        Ok(())
    }
}
