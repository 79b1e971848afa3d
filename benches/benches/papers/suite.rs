//! Criterion, with a line of energy or CPU time after each benchmark.
//!
//! Nothing is set up until criterion runs a benchmark, so a filter skips that work too.

use std::path::{Path, PathBuf};
use std::time::Duration;

use criterion::{Criterion, SamplingMode, Throughput};
use flexcrypt_benches::Result;
use flexcrypt_benches::cost::CostMeter;
use flexcrypt_benches::store::choose_folder;
use flexcrypt_cli_common::EnergyMeter;

const WARM_UP_TIME: Duration = Duration::from_millis(300);
const MEASUREMENT_TIME: Duration = Duration::from_millis(1500);
/// Lines up with criterion's own figures.
const INDENT: usize = 24;

pub struct Suite {
    criterion: Criterion,
    sensors: Option<EnergyMeter>,
    folder: PathBuf,
}

/// The mean cost of one iteration.
#[derive(Clone, Copy)]
pub struct MeanCost {
    pub seconds: f64,
    /// Joules with sensors, else CPU seconds.
    pub effort: f64,
}

impl Suite {
    pub fn from_arguments() -> Self {
        let sysfs = std::env::var_os("FLEXCRYPT_BENCH_SYSFS").unwrap_or_else(|| "/sys".into());
        let sensors = EnergyMeter::find(Path::new(&sysfs)).unwrap_or_else(|error| {
            eprintln!("{error}");
            None
        });
        let least_time = sensors.as_ref().map_or(Duration::ZERO, EnergyMeter::least_time);
        let criterion = Criterion::default()
            .sample_size(10)
            .nresamples(10_000)
            .warm_up_time(WARM_UP_TIME)
            .measurement_time(MEASUREMENT_TIME.max(least_time))
            .configure_from_args();
        let folder = choose_folder(Path::new(env!("CARGO_TARGET_TMPDIR")));
        eprintln!("Stores go in {folder:?}. The default cipher is {}.", flexcrypt::ciphers::auto());
        if sensors.is_none() {
            eprintln!("No power sensor can be read, so CPU time stands in for energy.");
        }
        Self { criterion, sensors, folder }
    }

    /// Times `step`, over and over on one state.
    pub fn repeated<S>(
        &mut self,
        name: &str,
        bytes: u64,
        prepare: impl Fn(&Path) -> Result<S>,
        step: impl Fn(&mut S) -> Result<()>,
    ) {
        self.bench(name, bytes, prepare, |state, iterations, meter| {
            meter.time(|| (0..iterations).try_for_each(|_| step(state)))
        });
    }

    /// Times only what `trial` gives to the meter. Gives nothing if the benchmark did not run.
    pub fn trials<S>(
        &mut self,
        name: &str,
        bytes: u64,
        prepare: impl Fn(&Path) -> Result<S>,
        trial: impl Fn(&mut S, &mut CostMeter) -> Result<Duration>,
    ) -> Option<MeanCost> {
        self.bench(name, bytes, prepare, |state, iterations, meter| {
            (0..iterations).map(|_| trial(state, meter)).sum()
        })
    }

    fn bench<S>(
        &mut self,
        name: &str,
        bytes: u64,
        prepare: impl Fn(&Path) -> Result<S>,
        run: impl Fn(&mut S, u64, &mut CostMeter) -> Result<Duration>,
    ) -> Option<MeanCost> {
        let (group_name, own_name) = name.split_once('/').expect("every name has a group");
        let (mut state, mut meter, mut total) = (None, CostMeter::new(self.sensors.as_ref()), 0);
        let mut group = self.criterion.benchmark_group(group_name);
        group.sampling_mode(SamplingMode::Flat).throughput(Throughput::Bytes(bytes));
        group.bench_function(own_name, |bencher| {
            // Criterion takes no errors, and a panic still removes the stores.
            let state = state.get_or_insert_with(|| {
                prepare(&self.folder).unwrap_or_else(|error| panic!("{name}: {error}"))
            });
            bencher.iter_custom(|iterations| {
                total += iterations;
                run(state, iterations, &mut meter).unwrap_or_else(|error| panic!("{name}: {error}"))
            });
        });
        let cost = (total > 0).then(|| MeanCost {
            seconds: meter.elapsed.as_secs_f64() / total as f64,
            effort: meter.joules.unwrap_or(meter.cpu_time.as_secs_f64()) / total as f64,
        });
        if let Some(MeanCost { effort, .. }) = cost {
            let per_gib = effort * f64::from(1 << 30) / bytes as f64;
            let (label, unit) = effort_names(&self.sensors);
            let is_rough = self.sensors.as_ref().is_some_and(|s| meter.elapsed < s.least_time());
            let caveat = if is_rough { ", rough: too short for the sensor" } else { "" };
            let each = with_prefix(effort);
            println!("{:INDENT$}{label}: {each}{unit} ({per_gib:.2} {unit}/GiB){caveat}", "");
        }
        cost
    }

    /// Prints how a cost compares with another, under the benchmark that has just run.
    pub fn print_ratio(&self, cost: MeanCost, other: MeanCost, other_name: &str) {
        let (time, effort) = (cost.seconds / other.seconds, cost.effort / other.effort);
        let (label, _) = effort_names(&self.sensors);
        println!("{:INDENT$}over {other_name}: time {time:.2}x, {label} {effort:.2}x\n", "");
    }

    pub fn finish(self) {
        self.criterion.final_summary();
    }
}

fn effort_names(sensors: &Option<EnergyMeter>) -> (&'static str, &'static str) {
    if sensors.is_some() { ("energy", "J") } else { ("CPU time", "s") }
}

fn with_prefix(value: f64) -> String {
    match value {
        1.0.. => format!("{value:.2} "),
        1e-3.. => format!("{:.2} m", value * 1e3),
        _ => format!("{:.2} µ", value * 1e6),
    }
}
