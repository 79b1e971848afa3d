//! The energy that the machine uses while some work runs, from its power sensors.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, io, panic, thread};

use flexcrypt::{Error, Result};

const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);
const MICRO: f64 = 1e-6;

/// The sum of a machine's sensors: its RAPL packages, or else its INA231 rails, as on an Odroid XU3.
/// They see idle power and other programs too.
#[derive(Debug)]
pub struct EnergyMeter(Vec<Sensor>);

#[derive(Debug)]
struct Sensor {
    path: PathBuf,
    /// What one unit in the file is, in joules or watts.
    scale: f64,
    kind: SensorKind,
}

#[derive(Clone, Copy, Debug)]
enum SensorKind {
    /// Energy so far, which starts again from zero after `range` units.
    Counter { range: f64 },
    /// Power now.
    Gauge,
}

impl EnergyMeter {
    /// Looks for sensors under `sysfs`, which is normally `/sys`. It is an error if some are there
    /// but cannot be read.
    pub fn find(sysfs: &Path) -> Result<Option<Self>> {
        for find in [rapl_packages, hwmon_rails, odroid_rails] {
            let meter = Self(find(sysfs)?);
            if !meter.0.is_empty() {
                return meter.read().map(|_| Some(meter));
            }
        }
        Ok(None)
    }

    /// The shortest work that gives a fair figure. An INA231 averages over a quarter of a second.
    pub fn least_time(&self) -> Duration {
        match self.0[0].kind {
            SensorKind::Counter { .. } => Duration::from_millis(100),
            SensorKind::Gauge => Duration::from_secs(3),
        }
    }

    /// Runs `work`, and returns its result and the joules used meanwhile.
    pub fn measure<T>(&self, work: impl FnOnce() -> T) -> Result<(T, f64)> {
        let first = self.read()?;
        let (running, stopped) = mpsc::channel::<()>();
        thread::scope(|scope| {
            let sampler = thread::Builder::new()
                .spawn_scoped(scope, move || self.integrate(first, &stopped))
                .map_err(|error| Error::io("start a thread", error))?;
            let result = work();
            drop(running);
            Ok((result, sampler.join().unwrap_or_else(|cause| panic::resume_unwind(cause))?))
        })
    }

    /// Counters are sampled too, so that none wraps twice unseen.
    fn integrate(&self, mut last: SensorReadings, stopped: &mpsc::Receiver<()>) -> Result<f64> {
        let mut joules = 0.0;
        loop {
            let is_over = stopped.recv_timeout(SAMPLE_INTERVAL) != Err(RecvTimeoutError::Timeout);
            let next = self.read()?;
            joules += self.joules_between(&last, &next);
            if is_over {
                return Ok(joules);
            }
            last = next;
        }
    }

    fn joules_between(&self, last: &SensorReadings, next: &SensorReadings) -> f64 {
        let seconds = (next.at - last.at).as_secs_f64();
        let sensors = self.0.iter().zip(&last.values).zip(&next.values);
        let joules = sensors.map(|((sensor, before), after)| match sensor.kind {
            SensorKind::Counter { range } if after < before => {
                sensor.scale * (range - before + after)
            }
            SensorKind::Counter { .. } => sensor.scale * (after - before),
            SensorKind::Gauge => sensor.scale * (before + after) / 2.0 * seconds,
        });
        joules.sum()
    }

    fn read(&self) -> Result<SensorReadings> {
        let values = self.0.iter().map(|sensor| number(&sensor.path)).collect::<Result<_>>()?;
        Ok(SensorReadings { at: Instant::now(), values })
    }
}

struct SensorReadings {
    at: Instant,
    values: Vec<f64>,
}

/// Other zones, and those under `intel-rapl-mmio`, overlap the packages. AMD uses these names too.
fn rapl_packages(sysfs: &Path) -> Result<Vec<Sensor>> {
    entries(&sysfs.join("class/powercap"), "intel-rapl:")
        .filter(|zone| name_of(zone).starts_with("package-"))
        .map(|zone| {
            let kind = SensorKind::Counter { range: number(&zone.join("max_energy_range_uj"))? };
            Ok(Sensor { path: zone.join("energy_uj"), scale: MICRO, kind })
        })
        .collect()
}

/// The mainline kernel's driver.
fn hwmon_rails(sysfs: &Path) -> Result<Vec<Sensor>> {
    Ok(entries(&sysfs.join("class/hwmon"), "hwmon")
        .filter(|rail| name_of(rail) == "ina231")
        .map(|rail| Sensor {
            path: rail.join("power1_input"),
            scale: MICRO,
            kind: SensorKind::Gauge,
        })
        .collect())
}

/// The driver in Hardkernel's own kernel, which reads zero until it is switched on.
fn odroid_rails(sysfs: &Path) -> Result<Vec<Sensor>> {
    entries(&sysfs.join("bus/i2c/drivers/INA231"), "")
        .filter(|rail| rail.join("sensor_W").exists())
        .map(|rail| {
            let switch = rail.join("enable");
            if number(&switch)? == 0.0 {
                return Err(unreadable(&switch, "it is off; write 1 to that file"));
            }
            Ok(Sensor { path: rail.join("sensor_W"), scale: 1.0, kind: SensorKind::Gauge })
        })
        .collect()
}

fn entries(folder: &Path, prefix: &'static str) -> impl Iterator<Item = PathBuf> + use<> {
    (fs::read_dir(folder).into_iter().flatten().flatten())
        .filter(move |entry| entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes()))
        .map(|entry| entry.path())
}

fn name_of(folder: &Path) -> String {
    fs::read_to_string(folder.join("name")).unwrap_or_default().trim().to_owned()
}

fn number(path: &Path) -> Result<f64> {
    let text = fs::read_to_string(path).map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied => unreadable(path, "permission denied; run as root"),
        _ => unreadable(path, &error.to_string()),
    })?;
    (text.trim().parse().ok())
        .filter(|value: &f64| value.is_finite() && *value >= 0.0)
        .ok_or_else(|| unreadable(path, "it does not hold a number"))
}

fn unreadable(path: &Path, why: &str) -> Error {
    Error::io(format_args!("read the power sensor {path:?}"), io::Error::other(why))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Replaces each file at once, as the sampler may be reading it.
    fn set(root: &Path, folder: &str, files: &[(&str, &str)]) {
        fs::create_dir_all(root.join(folder)).unwrap();
        for (name, value) in files {
            fs::write(root.join("new"), format!("{value}\n")).unwrap();
            fs::rename(root.join("new"), root.join(folder).join(name)).unwrap();
        }
    }

    #[test]
    fn rapl_counts_each_package_once_and_across_a_wrap() {
        let root = tempfile::tempdir().unwrap();
        assert!(EnergyMeter::find(root.path()).unwrap().is_none());
        let zones = |microjoules: [&str; 5]| {
            let zones = [":0", ":1", ":0:0", ":2", "-mmio:0"];
            let names = ["package-0", "package-1", "core", "psys", "package-0"];
            for ((zone, name), energy) in zones.iter().zip(names).zip(microjoules) {
                let files =
                    [("name", name), ("energy_uj", energy), ("max_energy_range_uj", "9000000")];
                set(root.path(), &format!("class/powercap/intel-rapl{zone}"), &files);
            }
        };
        zones(["1000000", "8000000", "0", "0", "0"]);
        let meter = EnergyMeter::find(root.path()).unwrap().unwrap();
        let ((), joules) =
            meter.measure(|| zones(["4000000", "500000", "70000", "70000", "70000"])).unwrap();
        assert!((joules - 4.5).abs() < 1e-9, "{joules}");
    }

    #[test]
    fn ina231_rails_are_summed_over_time_under_both_drivers() {
        let roots = [(); 2].map(|()| tempfile::tempdir().unwrap());
        for (number, name, microwatts) in
            [(0, "ina231", "1500000"), (1, "ina231", "500000"), (2, "fan", "9000000")]
        {
            let files = [("name", name), ("power1_input", microwatts)];
            set(roots[0].path(), &format!("class/hwmon/hwmon{number}"), &files);
        }
        for (rail, watts) in [("3-0040", "1.500000"), ("3-0041", "0.500000")] {
            let files = [("enable", "1"), ("sensor_W", watts)];
            set(roots[1].path(), &format!("bus/i2c/drivers/INA231/{rail}"), &files);
        }
        for root in &roots {
            let meter = EnergyMeter::find(root.path()).unwrap().unwrap();
            let first = meter.read().unwrap();
            let later =
                SensorReadings { at: first.at + Duration::from_secs(3), ..meter.read().unwrap() };
            let joules = meter.joules_between(&first, &later);
            assert!((joules - 6.0).abs() < 1e-9, "{joules}");
        }
    }

    #[test]
    fn a_sensor_that_cannot_be_read_says_why() {
        let root = tempfile::tempdir().unwrap();
        for (enable, watts, why) in [("0", "0", "write 1"), ("1", "NaN", "not hold a number")] {
            let files = [("enable", enable), ("sensor_W", watts)];
            set(root.path(), "bus/i2c/drivers/INA231/3-0040", &files);
            let error = EnergyMeter::find(root.path()).unwrap_err().to_string();
            assert!(error.contains(why), "{error}");
        }
    }
}
