//! The load generator of `benches/disk` for vhost-user-blk, which fio cannot drive everywhere.

#![forbid(unsafe_code)]

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use flexcrypt_benches::Result;

/// Keep a vhost-user-blk server busy, and print its MiB/s and its 99.9th percentile in microseconds
#[derive(Parser)]
struct LoadArgs {
    socket: PathBuf,
    #[arg(value_parser = ["read", "write", "randread", "randwrite"])]
    pattern: String,
    block_bytes: usize,
    depth: usize,
    /// How long to run; with 0, once over the whole disk
    seconds: f64,
    /// Flush after every request. Writes always end with a flush, which is timed too
    #[arg(long)]
    flushes: bool,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

fn main() -> ExitCode {
    flexcrypt_benches::conclude("vhost-load", || run(&LoadArgs::parse()))
}

#[cfg(target_pointer_width = "64")]
fn run(args: &LoadArgs) -> Result<()> {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    use std::time::Instant;

    use flexcrypt_testkit::vhost::{Action, VhostClient};

    let &LoadArgs { block_bytes, depth, seconds, .. } = args;
    let mut client = VhostClient::connect(&args.socket, (1, false), (depth, block_bytes))?;
    let random =
        |number: u64| BuildHasherDefault::<DefaultHasher>::new().hash_one((args.seed, number));
    for number in 0..depth {
        let words = (0..).zip(client.buffer(number).as_chunks_mut().0);
        words.for_each(|(at, word)| *word = random(at).to_le_bytes());
    }
    let blocks = client.size_bytes() / block_bytes as u64;
    let action = if args.pattern.ends_with("write") { Action::Write } else { Action::Read };
    let (is_random, began) = (args.pattern.starts_with("rand"), Instant::now());
    let (mut idle, mut started) = (Vec::from_iter(0..depth), vec![began; depth]);
    let (mut sent, mut latencies) = (0, Vec::new());
    loop {
        let now = Instant::now();
        while if seconds > 0.0 { (now - began).as_secs_f64() < seconds } else { sent < blocks }
            && let Some(number) = idle.pop()
        {
            let block = if is_random { random(sent) } else { sent } % blocks;
            client.start((0, number), action, block * block_bytes as u64, block_bytes);
            (started[number], sent) = (now, sent + 1);
        }
        if idle.len() == depth {
            break;
        }
        let (ended, now) = (client.wait(0), Instant::now());
        for (number, is_good) in ended {
            if !is_good || args.flushes && !client.call(Action::Flush, 0, 0) {
                return Err("a request failed".into());
            }
            latencies.push(now - started[number]);
            idle.push(number);
        }
    }
    if action == Action::Write && !client.call(Action::Flush, 0, 0) {
        return Err("the flush failed".into());
    }
    let mib_s =
        (sent * block_bytes as u64) as f64 / f64::from(1 << 20) / began.elapsed().as_secs_f64();
    latencies.sort_unstable();
    println!("{mib_s} {}", latencies[latencies.len() * 999 / 1000].as_secs_f64() * 1e6);
    Ok(())
}

#[cfg(not(target_pointer_width = "64"))]
fn run(_: &LoadArgs) -> Result<()> {
    Err("vhost-user needs a 64-bit machine".into())
}
