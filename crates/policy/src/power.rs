//! Where the machine's power comes from, by Linux's `power_supply` class.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

pub(crate) const KERNEL_ROOT: &str = "/sys/class/power_supply";
const MAX_SUPPLIES: usize = 256;
const MAX_ATTRIBUTE_BYTES: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Power {
    /// Also a machine that has no battery.
    Mains,
    /// The level is unknown if no battery reports one.
    Battery { percent: Option<f64> },
}

impl Power {
    pub fn read(root: &Path) -> Self {
        let (batteries, adapters): (Vec<_>, Vec<_>) = (fs::read_dir(root).into_iter().flatten())
            .take(MAX_SUPPLIES)
            .filter_map(|entry| Some(Supply(entry.ok()?.path())))
            .filter(Supply::powers_the_machine)
            .partition(|supply| supply.says("type", &["Battery", "UPS"]));
        let any_is = |states| batteries.iter().any(|battery| battery.says("status", states));
        let plugged_in = adapters.iter().any(|adapter| adapter.says("online", &["1", "2"]));
        // Some batteries only ever say "Unknown". Then adapters that are all offline settle it.
        let draining = any_is(&["Discharging"])
            || !(adapters.is_empty() || any_is(&["Charging", "Full", "Not charging"]));
        if batteries.is_empty() || plugged_in || !draining {
            return Self::Mains;
        }
        Self::Battery { percent: combined_percent(&batteries) }
    }
}

/// Weighs batteries by their size if all give it in one unit, and equally otherwise.
fn combined_percent(batteries: &[Supply]) -> Option<f64> {
    let levels: Vec<_> =
        batteries.iter().filter_map(|battery| Some((battery, battery.percent()?))).collect();
    let sizes = |name| levels.iter().map(|(battery, _)| battery.size(name)).collect::<Option<_>>();
    let weights: Vec<f64> = (sizes("energy_full").or_else(|| sizes("charge_full")))
        .unwrap_or_else(|| vec![1.0; levels.len()]);
    let weighed = levels.iter().zip(&weights).map(|((_, percent), weight)| percent * weight);
    (!levels.is_empty()).then(|| weighed.sum::<f64>() / weights.iter().sum::<f64>())
}

/// The folder of one battery or adapter.
struct Supply(PathBuf);

impl Supply {
    /// A mouse's battery and an empty bay do not.
    fn powers_the_machine(&self) -> bool {
        self.text("type").is_some()
            && !self.says("scope", &["Device"])
            && !self.says("present", &["0"])
    }

    fn percent(&self) -> Option<f64> {
        let share = |now, full| Some(100.0 * self.number(now)? / self.size(full)?);
        (self.number("capacity"))
            .or_else(|| share("energy_now", "energy_full"))
            .or_else(|| share("charge_now", "charge_full"))
            .map(|percent| percent.min(100.0))
    }

    fn size(&self, name: &str) -> Option<f64> {
        self.number(name).filter(|&size| size > 0.0)
    }

    fn number(&self, name: &str) -> Option<f64> {
        self.text(name)?.parse::<u32>().ok().map(f64::from)
    }

    fn says(&self, name: &str, values: &[&str]) -> bool {
        self.text(name).is_some_and(|text| values.contains(&text.as_str()))
    }

    fn text(&self, name: &str) -> Option<String> {
        let mut text = String::new();
        let file = File::open(self.0.join(name)).ok()?;
        file.take(MAX_ATTRIBUTE_BYTES).read_to_string(&mut text).ok()?;
        Some(text.trim().to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DRAINING: &str = "type=Battery status=Discharging capacity=40";
    const UNPLUGGED: &str = "type=Mains online=0";

    fn power(supplies: &[&str]) -> Power {
        let root = tempfile::tempdir().unwrap();
        for (number, attributes) in supplies.iter().enumerate() {
            let folder = root.path().join(number.to_string());
            fs::create_dir(&folder).unwrap();
            for (name, value) in attributes.split(' ').filter_map(|pair| pair.split_once('=')) {
                fs::write(folder.join(name), format!("{value}\n")).unwrap();
            }
        }
        Power::read(root.path())
    }

    #[test]
    fn these_are_on_mains() {
        for supplies in [
            &[][..],
            &[UNPLUGGED],
            &[DRAINING, UNPLUGGED, "type=USB online=1"],
            &["type=Battery status=Charging capacity=5"],
            &["type=Battery status=Full capacity=100", "type=USB online=0"],
            &["type=Battery scope=Device status=Discharging capacity=5"],
            &["type=Battery present=0 status=Unknown", UNPLUGGED],
        ] {
            assert_eq!(power(supplies), Power::Mains, "{supplies:?}");
        }
        assert_eq!(Power::read(Path::new("/nonexistent")), Power::Mains);
    }

    #[test]
    fn these_are_on_battery() {
        let (large, small) = (
            "type=Battery status=Discharging capacity=10 energy_full=75",
            "type=Battery status=Full capacity=90 energy_full=25",
        );
        for (supplies, percent) in [
            (&[DRAINING][..], Some(40.0)),
            (&[DRAINING, "type=USB scope=Device online=1"], Some(40.0)),
            (&["type=Battery status=Unknown capacity=7", UNPLUGGED], Some(7.0)),
            (&["type=UPS status=Discharging charge_now=1 charge_full=4"], Some(25.0)),
            (&["type=Battery status=Discharging energy_now=1 energy_full=0"], None),
            (&["type=Battery status=Discharging capacity=many"], None),
            (&[large, small], Some(30.0)),
            (&[DRAINING, small], Some(65.0)),
        ] {
            assert_eq!(power(supplies), Power::Battery { percent }, "{supplies:?}");
        }
    }
}
