//! `flexcrypt ciphers`.

use std::path::PathBuf;
use std::time::Duration;

use flexcrypt::ciphers::{self, CipherInfo, Speed};
use flexcrypt::{Error, Result};
use flexcrypt_cli_common::EnergyMeter;
use serde_json::{Value, json};

use crate::common::{output, usage};

const MEASURING_TIME: Duration = Duration::from_millis(200);
const GIB: f64 = (1 << 30) as f64;
const MB: f64 = 1e6;

#[derive(clap::Args)]
pub struct CiphersArgs {
    /// Add this machine's speed on one core, and its energy if it has a power sensor
    #[arg(long)]
    measure: bool,

    /// Print only the name of the fastest cipher that has the scores asked for
    #[arg(long, conflicts_with = "measure")]
    pick: bool,

    /// Leave out ciphers with a lower rounds score (0 to 1)
    #[arg(long, value_name = "SCORE", value_parser = parse_score)]
    min_rounds: Option<f64>,

    /// Leave out ciphers with a lower randomization score (0 to 2)
    #[arg(long, value_name = "SCORE", value_parser = parse_score)]
    min_randomization: Option<f64>,

    /// With 1, leave out ciphers that store extra bytes
    #[arg(long, value_name = "SCORE", value_parser = parse_score)]
    min_expansion: Option<f64>,

    /// Leave out ciphers with shorter keys
    #[arg(long, value_name = "N")]
    min_key_bits: Option<u32>,

    /// How long to measure each cipher [default: 200, or 3000 with a slow sensor]
    #[arg(long, value_name = "MS", requires = "measure", value_parser = clap::value_parser!(u64).range(1..=600_000))]
    measure_time: Option<u64>,

    /// Where to look for power sensors
    #[arg(long, value_name = "DIR", default_value = "/sys", requires = "measure")]
    sysfs: PathBuf,

    /// Print a JSON list, or with --pick one object
    #[arg(long)]
    json: bool,
}

impl CiphersArgs {
    fn accepts(&self, info: &CipherInfo) -> bool {
        Some(info.rounds) >= self.min_rounds
            && Some(info.randomization) >= self.min_randomization
            && Some(info.expansion) >= self.min_expansion
            && Some(info.key_bits) >= self.min_key_bits
    }
}

struct CipherRow {
    info: &'static CipherInfo,
    speed: Option<Speed>,
    joules_per_gib: Option<f64>,
}

impl From<&'static CipherInfo> for CipherRow {
    fn from(info: &'static CipherInfo) -> Self {
        Self { info, speed: None, joules_per_gib: None }
    }
}

pub fn run(args: &CiphersArgs) -> Result<()> {
    if args.pick {
        let info = ciphers::fastest(|info| args.accepts(info))?.ok_or_else(nothing_qualifies)?;
        return match args.json {
            true => output::print_json(&as_json(&info.into())),
            false => output::print(info.name),
        };
    }
    let mut rows: Vec<_> =
        ciphers::all().filter(|info| args.accepts(info)).map(CipherRow::from).collect();
    if rows.is_empty() {
        return Err(nothing_qualifies());
    }
    if args.measure {
        measure(args, &mut rows)?;
    }
    match args.json {
        true => output::print_json(&rows.iter().map(as_json).collect()),
        false => output::print(&as_text(&rows)),
    }
}

fn measure(args: &CiphersArgs, rows: &mut [CipherRow]) -> Result<()> {
    let meter = EnergyMeter::find(&args.sysfs).unwrap_or_else(|error| {
        tracing::warn!("energy is left out: {error}");
        None
    });
    let least_time = meter.as_ref().map(EnergyMeter::least_time).unwrap_or_default();
    let time = args.measure_time.map_or(MEASURING_TIME.max(least_time), Duration::from_millis);
    let bar = output::steps("Measuring", rows.len() as u64);
    for row in bar.wrap_iter(rows.iter_mut()) {
        let cipher = ciphers::by_name(row.info.name).expect("it is built in");
        let work = || ciphers::measure(&*cipher, time);
        let (speed, joules) = match &meter {
            Some(meter) => meter.measure(work)?,
            None => (work(), 0.0),
        };
        let speed = row.speed.insert(speed?);
        // Some virtual machines have a counter that never moves.
        row.joules_per_gib = (joules > 0.0).then(|| joules * GIB / speed.measured_bytes as f64);
    }
    Ok(())
}

fn as_json(CipherRow { info, speed, joules_per_gib }: &CipherRow) -> Value {
    let mut object = json!({
        "name": info.name,
        "rounds": info.rounds,
        "randomization": info.randomization,
        "expansion": info.expansion,
        "key_bits": info.key_bits,
        "extra_bytes": info.extra_bytes,
        "auto": info.name == ciphers::auto(),
    });
    if let Some(speed) = speed {
        object["seal_mb_s"] = json!(speed.seal_bytes_per_second / MB);
        object["open_mb_s"] = json!(speed.open_bytes_per_second / MB);
        object["joules_per_gib"] = json!(joules_per_gib);
    }
    object
}

fn as_text(rows: &[CipherRow]) -> String {
    let has_energy = rows.iter().any(|row| row.joules_per_gib.is_some());
    let mut text =
        "Cipher              Rounds  Randomization  Expansion  Key bits  Extra bytes".to_owned();
    if rows.iter().any(|row| row.speed.is_some()) {
        text += "  Encrypt MB/s  Decrypt MB/s";
    }
    if has_energy {
        text += "     J/GiB";
    }
    for CipherRow { info, speed, joules_per_gib } in rows {
        let CipherInfo { name, rounds, randomization, expansion, key_bits, extra_bytes, .. } = info;
        text += &format!("\n{name:<18}{rounds:>8}{randomization:>15}{expansion:>11}");
        text += &format!("{key_bits:>10}{extra_bytes:>13}");
        if let Some(speed) = speed {
            let (seal, open) = (speed.seal_bytes_per_second / MB, speed.open_bytes_per_second / MB);
            text += &format!("{seal:>14.1}{open:>14.1}");
        }
        if let Some(joules) = joules_per_gib {
            text += &format!("{joules:>10.1}");
        }
    }
    let auto = ciphers::auto();
    text + &format!("\n\nScores rank ciphers; they do not measure strength. Here, auto is {auto}.")
}

pub fn parse_score(text: &str) -> std::result::Result<f64, &'static str> {
    (text.parse().ok())
        .filter(|score: &f64| score.is_finite() && *score >= 0.0)
        .ok_or("a score is a number from 0 up, such as 0.5")
}

fn nothing_qualifies() -> Error {
    usage("no cipher has all those scores; see them with `flexcrypt ciphers`, and ask for less")
}
