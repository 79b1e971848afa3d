//! Sealing flakes of one nugget anew, with the same content. Conversion, filling a mirror, healing
//! and key rotation are all this, and all go through an ordinary transaction.
//!
//! A flake that is damaged in every region is left as it is or recorded as lost. It never becomes
//! zeros, and never stops the rest. One that merely will not read is an error, except in a repair.

use zeroize::Zeroizing;

use crate::engine::{Engine, Gaps};
use crate::format::Record;
use crate::journal::{Piece, Placed};
use crate::sealing::Choice;
use crate::store::Region;
use crate::units::{FlakeSet, Nugget, byte_range};
use crate::{FLAKE_BYTES, Incident, Result};

/// What resealing does besides enforcing pins, filling and replacing old keys, which it always does.
#[derive(Clone, Copy, Default)]
pub(crate) struct Goal {
    /// Bring flakes that are neither pinned nor chosen to their region's crypt.
    pub converge: bool,
    /// Read every flake, and mend the bad ones from the other region.
    pub heal: bool,
    /// Record as lost what cannot be mended or read, and rewrite the pages even if no flake changes.
    pub repair: bool,
}

/// One region's side of resealing.
struct Side<'a> {
    region: Region<'a>,
    /// `None` if a branch above the nugget is damaged, so that nothing can be written there.
    placed: Option<Vec<Placed>>,
}

impl Side<'_> {
    fn record(&self, index: usize) -> &Record {
        self.placed.as_ref().map_or(&Record::Lost, |placed| &placed[index].record)
    }
}

/// What is to be rewritten in one region.
#[derive(Default)]
struct ResealPlan {
    flakes: FlakeSet,
    /// Those of `flakes` that must be recorded as lost if they cannot be read.
    essential: FlakeSet,
    /// Flakes that are recorded as lost, though the other region knows that they were never written.
    unwritten: FlakeSet,
    /// By index in the nugget.
    choices: Vec<Choice>,
}

pub(crate) fn reseal(engine: &Engine, nugget: Nugget, goal: Goal) -> Result<()> {
    let _lock = engine.ranges.lock(engine.geometry.flakes_of(nugget));
    let is_kept = engine.view().root.snapshot_nuggets().contains(&nugget);
    let (_area, run) =
        (is_kept.then(|| engine.snapshots.lock_area()), engine.view().run_of(nugget));
    let tree = engine.tree.lock();
    let view = engine.view();
    // What lies under a page that will not read. Only the other region can make that good.
    let (mut sides, mut hidden) = (Vec::new(), Vec::new());
    for region in view.regions().filter(|_| !run.is_empty()) {
        let located = match engine.reader.locate(Some(region.id), nugget, run.clone()) {
            Ok(located) => located,
            Err(error) => {
                engine.failover.fail_over(region.root.store, error)?;
                continue;
            }
        };
        if !located.gaps.has_dead_branch() {
            hidden.push((region.id, located.gaps));
            sides.push(Side { region, placed: Some(located.placed) });
            continue;
        }
        engine.notes.record(region.id, nugget);
        match located.gaps.into_cause() {
            // Passing over it would leave holes in a region that is then called complete.
            Some(error) if region.root.is_filling() => return Err(error),
            _ => sides.push(Side { region, placed: None }),
        }
    }
    drop(tree);
    // A region that went down while it was looked at answered nothing.
    sides.retain(|side| view.region(side.region.id).is_some());

    let mut plain = Zeroizing::new(Vec::new());
    let (mut plans, mut all_bad, mut to_heal) = (Vec::new(), FlakeSet::EMPTY, Vec::new());
    for side in sides.iter().filter(|side| side.placed.is_some()) {
        let mut bad = FlakeSet::EMPTY;
        // What a filling region has already may be what a crash tore.
        if goal.heal || side.region.root.is_filling() {
            plain.resize(run.len() * FLAKE_BYTES, 0);
            bad = engine.reader.read_run(side.region.id, nugget, run.clone(), &mut plain)?.all();
        }
        all_bad |= bad;
        if side.region.root.is_complete() && !engine.damage.is_torn(side.region.id, nugget) {
            to_heal.push((side.region, bad));
        }
        plans.push((side.region, plan(side, &sides, (nugget, run.len()), bad, goal)));
    }

    let wanted = plans.iter().fold(FlakeSet::EMPTY, |set, (_, plan)| set | plan.flakes);
    let unwritten = plans.iter().fold(FlakeSet::EMPTY, |set, (_, plan)| set | plan.unwritten);
    let mut gaps = Gaps::default();
    for (id, hidden) in hidden {
        // That the other region gets a flake leaves this one's as it was, perhaps under an old key.
        let own = plans.iter().find(|(region, _)| region.id == id && !goal.repair);
        let rewritten = own.map_or(wanted, |(_, plan)| plan.flakes);
        gaps.merge(hidden.keep(FlakeSet::of(run.clone()) - rewritten - unwritten));
    }
    plain.resize(wanted.runs().last().map_or(0, |last| last.end * FLAKE_BYTES), 0);
    for flakes in wanted.runs() {
        let buffer = &mut plain[flakes.start * FLAKE_BYTES..flakes.end * FLAKE_BYTES];
        gaps.merge(engine.reader.read_any(nugget, flakes, buffer, false)?);
    }
    let lost = gaps.into_lost(goal.repair)?;

    let (_, mut keycounts) = engine.current.take_keycounts(plans.len() * wanted.len());
    let (mut sealed, mut pieces) = (Vec::new(), Vec::new());
    for (region, plan) in plans {
        let flakes = (plan.flakes - lost) | plan.essential;
        // With no flakes a piece still has the pages above it rewritten.
        if flakes.is_empty() && !goal.repair && region.root.old_key.is_none() {
            continue;
        }
        let mut data = Vec::with_capacity(flakes.len() * FLAKE_BYTES);
        for run in flakes.runs() {
            data.extend_from_slice(&plain[run.start * FLAKE_BYTES..run.end * FLAKE_BYTES]);
        }
        if !(flakes & lost).is_empty() {
            engine.damage.found(&view, region.id, nugget);
        }
        let choices = flakes.iter().map(|at| (!lost.contains(at)).then(|| plan.choices[at]));
        let records = region.sealer().seal_each(nugget, choices, &mut keycounts, &mut data)?;
        pieces.push(Piece { region: region.id, nugget, flakes, records, data: &[] });
        sealed.push(data);
    }
    pieces.iter_mut().zip(&sealed).for_each(|(piece, data)| piece.data = data);
    if !pieces.is_empty() {
        engine.transactions.apply(pieces, &[])?;
    }
    for (region, bad) in to_heal {
        for run in (bad & (wanted - lost)).runs() {
            let bytes = byte_range(engine.geometry.flakes_at(nugget, run));
            engine.host.report(Incident::Healed(region.place(), bytes));
        }
    }
    // What one region calls lost and the other knows to be unwritten is unwritten.
    for run in unwritten.runs().filter(|_| sides.iter().all(|side| side.placed.is_some())) {
        engine.transactions.apply(Vec::new(), &[engine.geometry.flakes_at(nugget, run)])?;
    }
    if goal.heal && (all_bad - (wanted - lost) - unwritten).is_empty() {
        let healed = sides.iter().filter(|side| side.placed.is_some());
        healed.for_each(|side| engine.damage.healed(side.region.id, nugget));
    }
    Ok(())
}

fn plan(
    side: &Side<'_>,
    sides: &[Side<'_>],
    (nugget, flakes): (Nugget, usize),
    bad: FlakeSet,
    goal: Goal,
) -> ResealPlan {
    let region = side.region;
    let mut plan = ResealPlan::default();
    for index in 0..flakes {
        let (own, flake) = (side.record(index), region.geometry().flake_at(nugget, index));
        let complete = sides.iter().filter(|side| side.region.root.is_complete());
        let known_unwritten = complete.clone().any(|side| *side.record(index) == Record::Unwritten);
        let model =
            own.seal().or_else(|| complete.filter_map(|side| side.record(index).seal()).next());
        let chosen = model.filter(|seal| seal.chosen).map(|seal| seal.crypt);
        let kept = own.seal().filter(|_| !goal.converge).map(|seal| seal.crypt);
        let crypt = region.sealer().crypt_for(flake, chosen.or(kept));
        plan.choices.push(Choice { crypt, chosen: chosen.is_some() });

        let (needed, essential) = match own {
            _ if known_unwritten => (false, false),
            Record::Unwritten => (true, true),
            Record::Lost => (model.is_some(), false),
            Record::Written(seal) => {
                let old_key = seal.key_generation != region.root.key_generation;
                let is_bad = bad.contains(index);
                (old_key || is_bad || seal.crypt != crypt, old_key || (is_bad && goal.repair))
            }
        };
        if known_unwritten && *own == Record::Lost {
            plan.unwritten |= FlakeSet::one(index);
        }
        if needed {
            plan.flakes |= FlakeSet::one(index);
        }
        if essential {
            plan.essential |= FlakeSet::one(index);
        }
    }
    plan
}
