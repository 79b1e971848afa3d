//! The time of a pass that mixes two ciphers, over that of the same mix without switching.
//!
//! Only one volume is open at a time, so none pays for another's background work.

use std::time::{Duration, Instant};

use flexcrypt::{Switch, Volume};
use flexcrypt_benches::shuffle;

use crate::workload::{PASS_BYTES, Workload, fill};
use crate::{Args, Result};
use flexcrypt_benches::samples::{Samples, print_head, print_row, repeat};
use flexcrypt_benches::store::Store;

#[derive(Clone, Copy, PartialEq)]
enum Model {
    Plain,
    Forward,
    Pinned,
    Named,
    Mirrored,
}

#[derive(Clone, Copy)]
struct Case {
    label: &'static str,
    model: Model,
    /// The share of a pass that is under the first cipher.
    tenths: u64,
}

/// The two baselines come first.
fn cases() -> Vec<Case> {
    let plain = |label, tenths| Case { label, model: Model::Plain, tenths };
    let models = [
        ("Forward", Model::Forward),
        ("Selective, by pin", Model::Pinned),
        ("Selective, by write", Model::Named),
        ("Mirrored", Model::Mirrored),
    ];
    let mixed = models.map(|(label, model)| [7, 5, 3].map(|tenths| Case { label, model, tenths }));
    [&[plain("", 10), plain("", 0), plain("No switching (the noise)", 10)], mixed.as_flattened()]
        .concat()
}

pub fn report(args: &Args, budget: Duration) -> Result<()> {
    let cases = cases();
    let mut ratios = vec![<[Samples; 4]>::default(); cases.len()];
    let mut baselines = <[[Samples; 4]; 2]>::default();
    let mut sizes = Vec::new();
    let rounds = repeat(budget, |round| {
        // New stores each round, so that no case keeps lucky pages.
        let rigs: Vec<_> = cases.iter().map(|&case| Rig::new(args, case)).collect::<Result<_>>()?;
        for (column, workload) in Workload::ALL.into_iter().enumerate() {
            let mut order: Vec<_> = (0..rigs.len()).collect();
            shuffle(&mut order, round * Workload::ALL.len() + column);
            let mut seconds = vec![0.0; rigs.len()];
            for index in order {
                seconds[index] = rigs[index].trial(workload)?.as_secs_f64();
            }
            for ((case, row), own) in cases.iter().zip(&mut ratios).zip(&seconds) {
                let share = case.tenths as f64 / 10.0;
                row[column].add(own / (share * seconds[0] + (1.0 - share) * seconds[1]));
            }
            for (row, own) in baselines.iter_mut().zip(&seconds) {
                row[column].add((PASS_BYTES >> 20) as f64 / own);
            }
        }
        sizes = rigs.iter().map(|rig| rig.store.size_bytes()).collect::<Result<_>>()?;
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
        let label = format!("{}, {}:{}", case.label, case.tenths, 10 - case.tenths);
        print_row(&label, row.iter().map(|samples| samples.cell(2)).chain([space]));
    }
    Ok(())
}

/// A closed, full volume, ready for a trial of its case.
struct Rig<'a> {
    args: &'a Args,
    case: Case,
    store: Store,
}

impl<'a> Rig<'a> {
    fn new(args: &'a Args, case: Case) -> Result<Self> {
        let rig = Self { args, case, store: Store::new(&args.folder)? };
        let cipher = if case.tenths == 0 { &args.to } else { &args.from };
        let volume = rig.store.create(PASS_BYTES, cipher)?;
        match case.model {
            Model::Pinned => volume.pin(rig.boundary(), PASS_BYTES - rig.boundary(), &args.to)?,
            Model::Mirrored => volume.add_mirror(&args.to)?,
            Model::Plain | Model::Forward | Model::Named => {}
        }
        volume.wait_for_sweep(|_| true)?;
        // Twice, so that the store has allocated its spare slots too.
        fill(&volume, Workload::LARGE_WRITES.offsets())?;
        rig.lay_out(volume)?;
        Ok(rig)
    }

    /// Where the second cipher's part begins.
    fn boundary(&self) -> u64 {
        PASS_BYTES / 10 * self.case.tenths
    }

    fn lay_out(&self, volume: Volume) -> Result<()> {
        self.pass(&volume, Workload::LARGE_WRITES)?;
        Ok(volume.close()?)
    }

    fn trial(&self, workload: Workload) -> Result<Duration> {
        let volume = self.store.open()?;
        let time = self.pass(&volume, workload)?;
        // This also forgets the conversions that reads have queued.
        volume.close()?;
        // Now and not before the next trial, which would find the data in the CPU's cache.
        if self.case.model == Model::Forward {
            self.lay_out(self.store.open()?)?;
        }
        Ok(time)
    }

    fn pass(&self, volume: &Volume, workload: Workload) -> Result<Duration> {
        let (Args { from, to, .. }, model) = (self.args, self.case.model);
        let (offsets, mut buffer) = (workload.offsets(), workload.buffer());
        // Forward reads start from what a switch left, and convert it as they go.
        let switches = model == Model::Mirrored || (model == Model::Forward && workload.writes);
        let turn = switches.then_some(offsets.len() / 10 * self.case.tenths as usize);
        if switches {
            volume.switch(&Switch::to(from))?;
        }
        if !workload.writes {
            self.check_mix(volume)?;
        }

        let start = Instant::now();
        for (index, &offset) in offsets.iter().enumerate() {
            if turn == Some(index) {
                volume.switch(&Switch::to(to))?;
            }
            if model == Model::Named && workload.writes && offset >= self.boundary() {
                volume.write_scratch_at_as(offset, &mut buffer, to)?;
            } else {
                workload.request(volume, offset, &mut buffer)?;
            }
        }
        if workload.writes {
            volume.flush()?;
        }
        let time = start.elapsed();

        if workload.writes {
            self.check_mix(volume)?;
        }
        Ok(time)
    }

    /// A ratio means nothing unless the volume holds the mix that the baseline assumes.
    fn check_mix(&self, volume: &Volume) -> Result<()> {
        let (regions, mirrored) = (volume.status()?.regions, self.case.model == Model::Mirrored);
        let found = [&self.args.from, &self.args.to].map(|cipher| {
            regions.iter().filter_map(|region| region.bytes_by_crypt.get(cipher)).sum::<u64>()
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
