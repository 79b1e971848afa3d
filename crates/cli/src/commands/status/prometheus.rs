//! `flexcrypt status --prometheus`, in the text format that the node exporter's collector reads.

use flexcrypt_control::requests::{
    Condition, HeaderReport, HealthReport, StateReport, StoreHealthReport,
};

struct Metrics {
    labels: String,
    lines: Vec<String>,
}

fn label(name: &str, value: &str) -> String {
    format!(",{name}=\"{}\"", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

impl Metrics {
    /// Each sample is its further labels and its value.
    fn family(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.lines.push(format!("# HELP flexcrypt_{name} {help}\n# TYPE flexcrypt_{name} {kind}"));
        let line =
            |(labels, value)| format!("flexcrypt_{name}{{{}{labels}}} {value}", &self.labels[1..]);
        let lines: Vec<_> = samples.into_iter().map(line).collect();
        self.lines.extend(lines);
    }

    fn counts(&mut self, rows: &[(&str, &str, u64)]) {
        rows.iter().for_each(|&(name, help, value)| {
            self.family(name, help, [(String::new(), value as f64)])
        });
    }
}

pub fn describe(
    volume: &str,
    header: &HeaderReport,
    health: &HealthReport,
    state: Option<&StateReport>,
) -> String {
    let mut metrics =
        Metrics { labels: label("volume", volume) + &label("id", &header.id), lines: Vec::new() };
    let states =
        Condition::ALL.map(|it| (label("state", it.name()), u8::from(it == health.state).into()));
    metrics.family("health", "1 for the state that the volume is in.", states);
    let (check, served) = (health.last_check.as_ref(), state.filter(|it| it.served_by.is_some()));
    metrics.counts(&[
        ("open", "1 while a program serves the volume.", served.is_some().into()),
        ("size_bytes", "The size that clients see.", header.size),
        (
            "last_check_timestamp_seconds",
            "When the last complete check ended, or 0.",
            check.map_or(0, |it| it.time),
        ),
        (
            "damaged_bytes",
            "What that check could not read.",
            check.map_or(0, |it| it.damaged_bytes),
        ),
    ]);
    type Count = fn(&StoreHealthReport) -> u64;
    for (name, help, count) in [
        (
            "store_missing",
            "1 while the volume goes on without the store.",
            (|it| it.missing.into()) as Count,
        ),
        ("store_read_errors_total", "Failed reads.", |it| it.read_errors),
        ("store_write_errors_total", "Failed writes and syncs.", |it| it.write_errors),
        (
            "store_failed_authentications_total",
            "Blocks that were not what had been written.",
            |it| it.failed_authentications,
        ),
        ("store_healed_blocks_total", "Blocks rewritten from the other copy.", |it| {
            it.healed_blocks
        }),
    ] {
        let sample =
            |it: &StoreHealthReport| (label("region", &it.region.to_string()), count(it) as f64);
        metrics.family(name, help, health.stores.iter().map(sample));
    }
    if let Some(StateReport { sweep, bytes_by_cipher, snapshot_bytes, .. }) = state {
        metrics.counts(&[
            ("used_bytes", "Data that is written.", bytes_by_cipher.values().sum()),
            ("snapshot_bytes", "Data that only snapshots keep.", *snapshot_bytes),
            (
                "sweep_done_bytes",
                "How far the background work has come.",
                sweep.as_ref().map_or(0, |it| it.done_bytes),
            ),
            (
                "sweep_size_bytes",
                "How far it has to go in all, or 0.",
                sweep.as_ref().map_or(0, |it| it.total_bytes),
            ),
        ]);
    }
    if let Some(StateReport { io, latency, .. }) = served {
        metrics.counts(&[
            ("reads_total", "Read requests of clients.", io.reads),
            ("read_bytes_total", "Bytes that clients read.", io.read_bytes),
            ("writes_total", "Write requests of clients.", io.writes),
            ("written_bytes_total", "Bytes that clients wrote.", io.written_bytes),
            ("flushes_total", "Flush requests of clients.", io.flushes),
            ("store_read_bytes_total", "Bytes read from the stores.", io.store_read_bytes),
            ("store_written_bytes_total", "Bytes written to the stores.", io.store_written_bytes),
            (
                "store_requests_total",
                "Reads and writes of the stores that were timed.",
                latency.requests,
            ),
            ("store_syncs_total", "Syncs of the stores that were timed.", latency.syncs),
        ]);
        for (name, seconds) in [
            ("store_request_seconds_total", latency.request_seconds),
            ("store_sync_seconds_total", latency.sync_seconds),
        ] {
            metrics.family(name, "The time that they took.", [(String::new(), seconds)]);
        }
    }
    metrics.lines.join("\n")
}
