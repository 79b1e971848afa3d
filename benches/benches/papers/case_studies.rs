//! The case studies of SwitchCrypt (section 4.6) and FlexCrypt (section 6), on less data.
//!
//! Every trial has a new volume, and checks afterwards which ciphers hold its data. The first
//! variant of a study is the one that the others are compared with.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use flexcrypt::{CreateOptions, Error, ErrorKind, Switch, Volume};
use flexcrypt_benches::Result;
use flexcrypt_benches::cost::CostMeter;
use flexcrypt_benches::store::{TempStore, create_on};
use flexcrypt_benches::workload::{MIB, Workload, fill};

use crate::suite::Suite;
use crate::worn_disk::WornDisk;

const LIGHT: &str = "chacha8";
const STANDARD: &str = "chacha20";
const BALANCED: &str = "freestyle-balanced";
const STRONG: &str = "freestyle-strong";

pub fn run(suite: &mut Suite) {
    let variants = [("balanced-only", FILES), ("switch-after-one-file", 1), ("chacha8-only", 0)];
    study(suite, "battery-saver", FILES * FILE_BYTES, &variants, battery_saver);

    let variants = [("balanced-only", 4), ("a-quarter-pinned", 1), ("chacha8-only", 0)];
    for (name, workload) in [("read", Workload::LARGE_READS), ("write", Workload::LARGE_WRITES)] {
        let name = format!("variable-security/{name}");
        study(suite, &name, FILE_BYTES, &variants, |folder, meter, quarters| {
            variable_security(folder, meter, quarters, workload)
        });
    }

    let variants =
        [("healthy", (false, BALANCED)), ("worn", (true, BALANCED)), ("switched", (true, LIGHT))];
    study(suite, "worn-ssd", 2 * MIB, &variants, worn_ssd);

    let variants = [("by-sweep", Conversion::Sweep), ("by-mirror", Conversion::Mirror)];
    study(suite, "custody-panic", FILE_BYTES, &variants, custody_panic);
    study(suite, "cipher-upgrade", FILES * FILE_BYTES, &variants, cipher_upgrade);
}

fn study<V: Copy>(
    suite: &mut Suite,
    name: &str,
    bytes: u64,
    variants: &[(&str, V)],
    trial: impl Fn(&Path, &mut CostMeter, V) -> Result<Duration>,
) {
    let mut costs = Vec::new();
    for &(label, variant) in variants {
        let cost = suite.trials(
            &format!("case/{name}/{label}"),
            bytes,
            |folder| Ok(folder.to_owned()),
            |folder, meter| trial(folder, meter, variant),
        );
        if let (Some(cost), Some(&Some(first))) = (cost, costs.first()) {
            suite.print_ratio(cost, first, variants[0].0);
        }
        costs.push(cost);
    }
}

/// The papers' ten files, at a tenth of their size.
const FILES: u64 = 10;
const FILE_BYTES: u64 = 4 * MIB;

/// A download, during which the battery runs low after `early_files`.
fn battery_saver(folder: &Path, meter: &mut CostMeter, early_files: u64) -> Result<Duration> {
    let store = TempStore::new(folder)?;
    let volume =
        store.create(FILES * FILE_BYTES, if early_files > 0 { BALANCED } else { LIGHT })?;
    let time = meter.time(|| {
        (0..FILES).try_for_each(|file| {
            if file == early_files && file > 0 {
                volume.switch(&Switch::to(LIGHT))?;
            }
            fill(&volume, mebibytes(FILE_BYTES).map(|offset| file * FILE_BYTES + offset))
        })
    })?;
    let early_bytes = early_files * FILE_BYTES;
    close_holding(volume, &[(BALANCED, early_bytes), (LIGHT, FILES * FILE_BYTES - early_bytes)])?;
    Ok(time)
}

/// One file, of which some `quarters` are sensitive.
fn variable_security(
    folder: &Path,
    meter: &mut CostMeter,
    quarters: u64,
    workload: Workload,
) -> Result<Duration> {
    let (store, pinned_bytes) = (TempStore::new(folder)?, FILE_BYTES / 4 * quarters);
    let volume = store.create(FILE_BYTES, LIGHT)?;
    if pinned_bytes > 0 {
        volume.pin(0, pinned_bytes, BALANCED)?;
        volume.wait_for_sweep(|_| Ok(()))?;
    }
    let (write, mut buffer) = (|| fill(&volume, mebibytes(FILE_BYTES)), workload.buffer());
    let time = if workload.writes {
        meter.time(write)?
    } else {
        write()?;
        meter.time(|| {
            mebibytes(FILE_BYTES).try_for_each(|at| workload.request(&volume, at, &mut buffer))
        })?
    };
    close_holding(volume, &[(BALANCED, pinned_bytes), (LIGHT, FILE_BYTES - pinned_bytes)])?;
    Ok(time)
}

/// A busy mebibyte is overwritten, flushed and read back, after any switch to `cipher`.
fn worn_ssd(
    folder: &Path,
    meter: &mut CostMeter,
    (is_worn, cipher): (bool, &str),
) -> Result<Duration> {
    let disk = Arc::new(WornDisk::new(folder, 64 * MIB)?);
    let options = CreateOptions::new().size_bytes(FILE_BYTES).cipher(BALANCED).expansion(true);
    let volume = create_on(disk.clone(), options)?;
    fill(&volume, [0])?;
    volume.switch(&Switch::to(cipher))?;
    let mut buffer = Workload::LARGE_READS.buffer();
    disk.set_worn(is_worn);
    let time = meter.time(|| {
        fill(&volume, [0])?;
        Ok(volume.read_at(0, &mut buffer)?)
    })?;
    disk.set_worn(false);
    close_holding(volume, &[(cipher, MIB)])?;
    Ok(time)
}

/// How all of a volume gets from one cipher to another.
#[derive(Clone, Copy)]
enum Conversion {
    Sweep,
    Mirror,
}

impl Conversion {
    fn start(self, volume: &Volume, cipher: &str) -> Result<()> {
        let mut switch = Switch::to(cipher);
        switch.converge = true;
        Ok(match self {
            Self::Sweep => volume.switch(&switch),
            Self::Mirror => volume.add_mirror(cipher),
        }?)
    }

    /// `meanwhile` is called until the data is all there.
    fn finish(self, volume: &Volume, mut meanwhile: impl FnMut() -> Result<()>) -> Result<()> {
        let mut outcome = Ok(());
        let waited = volume.wait_for_sweep(|_| {
            outcome = meanwhile();
            outcome.as_ref().map_err(|_| Error::new(ErrorKind::Io, "the client failed")).copied()
        });
        outcome?;
        waited?;
        Ok(match self {
            Self::Sweep => volume.flush(),
            Self::Mirror => volume.drop_region(0),
        }?)
    }
}

/// From the alarm until only the strongest cipher holds the data. A mirror was made beforehand.
fn custody_panic(folder: &Path, meter: &mut CostMeter, route: Conversion) -> Result<Duration> {
    let store = TempStore::new(folder)?;
    let volume = store.create(FILE_BYTES, STANDARD)?;
    let is_prepared = matches!(route, Conversion::Mirror);
    if is_prepared {
        route.start(&volume, STRONG)?;
        volume.wait_for_sweep(|_| Ok(()))?;
    }
    fill(&volume, mebibytes(FILE_BYTES))?;
    let time = meter.time(|| {
        if !is_prepared {
            route.start(&volume, STRONG)?;
        }
        route.finish(&volume, || Ok(()))
    })?;
    close_holding(volume, &[(STRONG, FILE_BYTES)])?;
    Ok(time)
}

/// A whole upgrade, while a client goes on writing and checks what it reads back.
fn cipher_upgrade(folder: &Path, meter: &mut CostMeter, route: Conversion) -> Result<Duration> {
    let (store, size_bytes) = (TempStore::new(folder)?, FILES * FILE_BYTES);
    let volume = store.create(size_bytes, LIGHT)?;
    fill(&volume, mebibytes(size_bytes))?;
    let (mut turn, mut found) = (0, [0; 4096]);
    let time = meter.time(|| {
        route.start(&volume, STANDARD)?;
        route.finish(&volume, || {
            turn += 1;
            let (offset, block) = (turn * 7 * MIB % size_bytes, [turn as u8; _]);
            volume.write_at(offset, &block)?;
            volume.read_at(offset, &mut found)?;
            if found == block { Ok(()) } else { Err("a read gave other bytes".into()) }
        })
    })?;
    close_holding(volume, &[(STANDARD, size_bytes)])?;
    Ok(time)
}

fn mebibytes(length_bytes: u64) -> impl Iterator<Item = u64> {
    (0..length_bytes).step_by(MIB as usize)
}

/// Closes a volume, which must hold just these bytes under these ciphers.
fn close_holding(volume: Volume, wanted: &[(&str, u64)]) -> Result<()> {
    let regions = volume.status()?.regions;
    let found = regions.iter().flat_map(|region| &region.bytes_by_cipher);
    let mut found: Vec<_> = found.map(|(cipher, &bytes)| (cipher.as_str(), bytes)).collect();
    let mut wanted = wanted.to_vec();
    for list in [&mut found, &mut wanted] {
        list.retain(|&(_, bytes)| bytes > 0);
        list.sort_unstable();
    }
    if found != wanted {
        return Err(format!("the volume holds {found:?}, not {wanted:?}").into());
    }
    Ok(volume.close()?)
}
