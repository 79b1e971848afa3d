//! What work costs: time on the clock, CPU time, and energy where the machine can tell.

use std::time::{Duration, Instant};

use flexcrypt_cli_common::EnergyMeter;
use rustix::time::{ClockId, clock_gettime};

use crate::Result;

/// Adds up the cost of the work that it is given, and of nothing between.
#[derive(Default)]
pub struct CostMeter<'a> {
    sensors: Option<&'a EnergyMeter>,
    /// On the clock.
    pub elapsed: Duration,
    /// Of all this process's threads, in the kernel too.
    pub cpu_time: Duration,
    /// Of the whole machine. Nothing without sensors.
    pub joules: Option<f64>,
}

impl<'a> CostMeter<'a> {
    /// One that reads zero.
    pub fn new(sensors: Option<&'a EnergyMeter>) -> Self {
        Self { sensors, ..Self::default() }
    }

    /// Runs `work`, and gives its time on the clock, which leaves out reading the sensors.
    pub fn time(&mut self, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let timed = || -> Result<_> {
            let (cpu_before, start) = (cpu_time()?, Instant::now());
            work()?;
            Ok((start.elapsed(), cpu_time()? - cpu_before))
        };
        let (elapsed, cpu_time) = match self.sensors {
            Some(sensors) => {
                let (times, joules) = sensors.measure(timed)?;
                *self.joules.get_or_insert_default() += joules;
                times?
            }
            None => timed()?,
        };
        self.elapsed += elapsed;
        self.cpu_time += cpu_time;
        Ok(elapsed)
    }
}

fn cpu_time() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}
