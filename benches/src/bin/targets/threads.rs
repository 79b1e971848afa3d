//! What a second thread gains in the library.

use std::sync::Arc;
use std::time::Duration;

use flexcrypt::{CreateOptions, Volume};
use flexcrypt_benches::Result;
use flexcrypt_benches::samples::{Samples, print_head, print_row, repeat};
use flexcrypt_benches::store::{TempStore, choose_folder, create_on, open_on};
use flexcrypt_benches::workload::{MIB, PASS_BYTES, Workload, fill};
use flexcrypt_testkit::Memory;

pub fn report(budget: Duration) -> Result<()> {
    let folder = choose_folder(&std::env::temp_dir());
    let store = TempStore::new(&folder)?;
    let place = format!("a file in {folder:?}");
    measure(&place, store.create(PASS_BYTES, "auto")?, || store.open(), budget / 2)?;

    let memory = Arc::new(Memory::new(store.size_bytes()?));
    let volume = create_on(memory.clone(), CreateOptions::new().size_bytes(PASS_BYTES))?;
    measure("a store in memory", volume, || open_on(memory.clone()), budget / 2)
}

fn measure(
    place: &str,
    volume: Volume,
    open: impl Fn() -> Result<Volume>,
    budget: Duration,
) -> Result<()> {
    // Twice, so that the store has allocated its spare slots too.
    (0..2).try_for_each(|_| fill(&volume, Workload::LARGE_WRITES.offsets()))?;
    volume.close()?;

    let mut samples = <[[Samples; 4]; 3]>::default();
    let rounds = repeat(budget, |round| {
        for (column, workload) in Workload::ALL.into_iter().enumerate() {
            let mut rates = [0.0; 2];
            for index in [round % 2, 1 - round % 2] {
                // Afresh, so that no window pays for the checkpoint of the one before.
                let volume = open()?;
                rates[index] = workload.requests_per_second(&volume, 0, index + 1)?;
                volume.close()?;
            }
            let [one, two] = rates.map(|rate| rate * workload.buffer().len() as f64 / MIB as f64);
            for (row, value) in samples.iter_mut().zip([one, two, two / one]) {
                row[column].add(value);
            }
        }
        Ok(())
    })?;

    let cipher = flexcrypt::ciphers::auto();
    let title = format!("The library, with {cipher} and {place}. Rounds: {rounds}.");
    print_head(&title, "", &Workload::ALL.map(|workload| workload.name));
    let labels = [("One thread, MiB/s", 0), ("Two threads, MiB/s", 0), ("Ratio", 2)];
    for ((label, decimals), row) in labels.into_iter().zip(&samples) {
        print_row(label, row.iter().map(|cell| cell.cell(decimals)));
    }
    Ok(())
}
