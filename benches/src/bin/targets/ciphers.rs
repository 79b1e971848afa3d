//! Our ciphers beside OpenSSL's and AWS-LC's.

use std::time::Duration;

use flexcrypt_benches::Result;
use flexcrypt_benches::samples::{Samples, print_head, print_row, repeat};
use flexcrypt_simd::Kernel;

use crate::probe::{BARE_CHACHA, BARE_GCM};
use crate::side::Contender;

/// A label, then ours and theirs.
type Comparison = (String, [Contender; 2]);

fn comparisons() -> Vec<Comparison> {
    let [chacha8, chacha20, gcm, bare_gcm, bare_chacha] =
        ["chacha8", "chacha20", "aes256-gcm", BARE_GCM, BARE_CHACHA].map(Contender::probe);
    let xts = Contender::openssl("aes-256-xts").without_aes();
    let mut rows = Vec::new();
    let mut add =
        |ours: &str, theirs: &str, sides| rows.push((format!("{ours} | {theirs}"), sides));

    add(
        "`chacha20`",
        "OpenSSL ChaCha20-Poly1305",
        [chacha20, Contender::openssl("chacha20-poly1305")],
    );
    add("`chacha8`", "`chacha20`", [chacha8, chacha20]);
    add("`aes256-gcm`", BARE_GCM, [gcm, bare_gcm]);
    let aegis = Contender::probe("aegis256x4");
    add("`aegis256x4`", "OpenSSL AES-256-XTS", [aegis, Contender::openssl("aes-256-xts")]);
    add("`aegis256x4`", "`aes256-gcm`", [aegis, gcm]);

    let kernels = || Kernel::available().map(|kernel| kernel.name());
    for kernel in kernels() {
        let label = format!("Kernel `{kernel}`, 20 rounds");
        add(&label, BARE_CHACHA, [Contender::probe(kernel), bare_chacha]);
    }
    for kernel in kernels().chain(["none"]) {
        let label = format!("`chacha8` on kernel `{kernel}`");
        add(&label, BARE_CHACHA, [chacha8.on_kernel(kernel), bare_chacha]);
    }

    let theirs = "OpenSSL AES-256-XTS, no AES instructions";
    add("`chacha20`, no AES instructions", theirs, [chacha20.without_aes(), xts]);
    if kernels().any(|kernel| kernel.starts_with("avx512")) {
        add("The same, no AVX-512", theirs, [chacha20.without_aes().on_kernel("avx2"), xts]);
        let sides = [chacha20, Contender::openssl("chacha20-poly1305")].map(Contender::on_avx2);
        add("`chacha20`, no AVX-512", "OpenSSL ChaCha20-Poly1305, no AVX-512", sides);
    }
    rows
}

pub fn report(budget: Duration) -> Result<()> {
    let rows = comparisons();
    let mut sides = Vec::new();
    let mut place = |side| {
        sides.iter().position(|&known| known == side).unwrap_or_else(|| {
            sides.push(side);
            sides.len() - 1
        })
    };
    // Theirs first, so that no second of OpenSSL comes between two of ours that are compared.
    let places: Vec<_> =
        rows.iter().map(|&(_, [ours, theirs])| (place(theirs), place(ours))).collect();

    let mut samples = vec![<[Samples; 3]>::default(); rows.len()];
    let rounds = repeat(budget, |round| {
        let mut rates = vec![0.0; sides.len()];
        for turn in 0..sides.len() {
            let index = if round % 2 == 0 { turn } else { sides.len() - 1 - turn };
            rates[index] = sides[index].bytes_per_second()? / 1e9;
        }
        for (row, &(theirs, ours)) in samples.iter_mut().zip(&places) {
            let values = [rates[ours], rates[theirs], rates[ours] / rates[theirs]];
            row.iter_mut().zip(values).for_each(|(cell, value)| cell.add(value));
        }
        Ok(())
    })?;

    let title = format!("Sealing 4 KiB messages on one core. Rounds: {rounds}.");
    print_head(&title, "Ours | Theirs", &["Ours, GB/s", "Theirs, GB/s", "Ratio"]);
    for ((label, _), [ours, theirs, ratio]) in rows.iter().zip(&samples) {
        let median = |rates: &Samples| format!("{:.2}", rates.quantile(0.5));
        print_row(label, [median(ours), median(theirs), ratio.cell(2)]);
    }
    Ok(())
}
