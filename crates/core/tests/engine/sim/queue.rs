//! Many planned requests in flight, whose transfers and ends come in any order, among flushes, slices
//! of checkpoints, faults and power cuts.

use std::ops::Range;

use flexcrypt_core::{Error, PlannedRead, PlannedWrite, Volume};

use super::{Sim, ops};
use crate::rig::{BLOCK, BLOCK_BYTES, Contents, Verdict};

const TURNS: u32 = 24;

enum Plan {
    /// With all that the volume has held since the read was planned.
    Read(PlannedRead, Vec<Contents>),
    /// With the plaintext.
    Write(PlannedWrite, Vec<u8>),
}

struct Flight {
    plan: Plan,
    range: Range<u64>,
    store: usize,
    buffer: Vec<u8>,
    transfers: Vec<(u64, Range<usize>)>,
    has_failed: bool,
}

pub fn run(sim: &mut Sim<'_>) -> Verdict {
    let mut flights: Vec<Flight> = Vec::new();
    for turn in 0.. {
        let has_writes = flights.iter().any(|flight| matches!(flight.plan, Plan::Write(..)));
        match if turn < TURNS { sim.rng.below(16) } else { u64::MAX } {
            0..5 => flights.extend(plan_write(sim)?),
            5..8 => flights.extend(plan_read(sim)),
            8 => ops::flush(sim)?,
            9 => drop(sim.attempt("step", |sim| sim.volume().step())?),
            // These would wait for the writes. They pull blocks from under the reads.
            10 if !has_writes => drop(ops::make_durable(sim, "checkpoint", Volume::checkpoint)?),
            11 if !has_writes => ops::write(sim)?,
            u64::MAX if flights.is_empty() => break,
            _ if flights.is_empty() => {}
            _ => {
                let number = sim.rng.below(flights.len() as u64) as usize;
                if !transfer(sim, &mut flights[number])? {
                    sim.count("requests that ended out of order", (number > 0).into());
                    finish(sim, flights.remove(number))?;
                }
            }
        }
        for flight in &mut flights {
            if let Plan::Read(_, versions) = &mut flight.plan {
                versions.push(sim.model.current().clone());
            }
        }
    }
    Ok(())
}

fn whole_flakes(sim: &mut Sim<'_>) -> Range<u64> {
    let Range { start, end } = sim.range();
    start / BLOCK_BYTES * BLOCK_BYTES..end.next_multiple_of(BLOCK_BYTES)
}

fn plan_write(sim: &mut Sim<'_>) -> Verdict<Option<Flight>> {
    let range = whole_flakes(sim);
    let data = sim.scenario.data.bytes(&mut sim.rng, range.end - range.start);
    let mut buffer = data.clone();
    let plan = match sim.volume().plan_write(range.start, &mut buffer, None) {
        Ok(Ok(plan)) => plan,
        Ok(Err(_)) if buffer == data => return Ok(None),
        _ => return Err("planning a write failed, or changed data that it deferred".into()),
    };
    sim.cursor = range.end;
    let Some(handle) = plan.queue_handle() else { return Ok(None) };
    let (store, transfers) = (*handle.downcast_ref().unwrap(), plan.transfers().collect());
    Ok(Some(Flight {
        plan: Plan::Write(plan, data),
        range,
        store,
        buffer,
        transfers,
        has_failed: false,
    }))
}

fn plan_read(sim: &mut Sim<'_>) -> Option<Flight> {
    let range = whole_flakes(sim);
    let plan = sim.volume().plan_read(range.start, (range.end - range.start) as usize)?;
    let (store, transfers) =
        (*plan.queue_handle().downcast_ref().unwrap(), plan.transfers().collect());
    let (buffer, plan) = (vec![0xa5; plan.buffer_bytes()], Plan::Read(plan, Vec::new()));
    Some(Flight { plan, range, store, buffer, transfers, has_failed: false })
}

/// Makes one of the flight's transfers, and says whether there was one left.
fn transfer(sim: &mut Sim<'_>, flight: &mut Flight) -> Verdict<bool> {
    if flight.transfers.is_empty() {
        return Ok(false);
    }
    let number = sim.rng.below(flight.transfers.len() as u64) as usize;
    let (offset_bytes, bytes) = flight.transfers.swap_remove(number);
    let (store, bytes) = (sim.rig.device.store(flight.store), &mut flight.buffer[bytes]);
    let moved = sim.attempt("transfer", |_| {
        let moved = match flight.plan {
            Plan::Read(..) => store.read_at(offset_bytes, bytes),
            Plan::Write(..) => store.write_at(offset_bytes, bytes),
        };
        moved.map_err(|error| Error::io("transfer", error))
    })?;
    flight.has_failed |= moved.is_none();
    Ok(true)
}

fn finish(
    sim: &mut Sim<'_>,
    Flight { plan, range, mut buffer, has_failed, .. }: Flight,
) -> Verdict {
    sim.note(format_args!("    the request for {range:?} ends"));
    match plan {
        Plan::Write(..) if sim.rng.one_in(16) => sim.count("queued writes given up", 1),
        Plan::Write(plan, data) => {
            let end = |_: &Sim<'_>| if has_failed { plan.perform(&buffer) } else { plan.publish() };
            if sim.attempt("publish", end)?.is_some() {
                sim.count("queued writes", 1);
                sim.model.write(range.start, &data);
            }
        }
        Plan::Read(..) if has_failed => {}
        Plan::Read(plan, versions) => {
            if !plan.finish(&mut buffer) {
                // A checkpoint has reused its blocks, and a server would read again.
                return Ok(());
            }
            sim.count("queued reads", 1);
            let flakes = range.start / BLOCK_BYTES..range.end / BLOCK_BYTES;
            for (flake, bytes) in flakes.zip(buffer.chunks(BLOCK)) {
                if !versions.iter().any(|version| version.flake(flake) == bytes) {
                    return Err(format!("a queued read gave wrong bytes for flake {flake}"));
                }
            }
        }
    }
    if sim.rng.one_in(8) {
        sim.imagine_cut();
    }
    Ok(())
}
