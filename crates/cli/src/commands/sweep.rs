//! `flexcrypt sweep`, and what the commands that start background work share.

use flexcrypt::{Header, Result};
use flexcrypt_cli_common::{format_size, parse_rate};
use flexcrypt_control::requests::{PaceSweeps, StateReport, StatusReport, WaitForSweep};
use flexcrypt_control::{Request, Session, Task};

use super::snapshot::warn_of_ciphers;
use crate::common::progress::{self, Interrupt, Meter};
use crate::common::{VolumeArgs, output, usage};

#[derive(clap::Args)]
pub struct WorkArgs {
    /// Run the background work to its end, on a closed volume too
    #[arg(long)]
    pub wait: bool,

    /// Limit background work to N bytes a second, or `unlimited`, until the volume is closed
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    rate: Option<u64>,
}

#[derive(clap::Args)]
pub struct SweepArgs {
    #[command(flatten)]
    work: WorkArgs,

    /// Hold background work until --resume, or until the volume is closed
    #[arg(long, conflicts_with_all = ["resume", "wait"])]
    pause: bool,

    /// Let it go on
    #[arg(long)]
    resume: bool,

    #[command(flatten)]
    volume: VolumeArgs,
}

pub fn run(args: &SweepArgs) -> Result<()> {
    let paused = (args.pause || args.resume).then_some(args.pause);
    if paused.is_none() && args.work.rate.is_none() && !args.work.wait {
        return Err(usage("give --wait, --rate, --pause or --resume; `status` shows the progress"));
    }
    let session = args.work.session::<PaceSweeps>(&args.volume, true)?;
    let state = args.work.finish(session, PaceSweeps { rate: None, paused })?;
    output::print(&format!("Background work: {}", describe(&state)))
}

impl WorkArgs {
    /// Makes a request that may start background work, and prints what `summary` makes of it.
    pub fn start<R: Request<Reply = StatusReport>>(
        &self,
        volume: &VolumeArgs,
        request: R,
        summary: impl FnOnce(&StateReport) -> String,
    ) -> Result<()> {
        self.conclude(self.begin::<R>(volume)?, request, summary)
    }

    /// The first half of [`start`](Self::start), for a command with more to say in the session.
    pub fn begin<R: Request>(&self, volume: &VolumeArgs) -> Result<Session> {
        self.session::<R>(volume, self.rate.is_some())
    }

    /// The second half.
    pub fn conclude<R: Request<Reply = StatusReport>>(
        &self,
        session: Session,
        request: R,
        summary: impl FnOnce(&StateReport) -> String,
    ) -> Result<()> {
        let state = self.finish(session, request)?;
        let rest = match (&state.sweep, state.served_by) {
            (None, _) => String::new(),
            (Some(_), Some(_)) => format!("\nBackground work: {}", describe(&state)),
            (Some(_), None) => "\nBackground work is left. It runs whenever the volume is open, \
                                or now with `flexcrypt sweep VOLUME --wait`."
                .to_owned(),
        };
        output::print(&(summary(&state) + &rest))
    }

    fn session<R: Request>(&self, volume: &VolumeArgs, sets_pace: bool) -> Result<Session> {
        if self.wait || !sets_pace {
            return volume.session::<R>();
        }
        if let Some(session) = volume.served::<R>()? {
            return Ok(session);
        }
        let location = volume.location()?;
        Header::read(&location)?;
        Err(usage(format!(
            "no program of yours is serving {location}, and a pace lasts only while the volume is \
             open; add --wait"
        )))
    }

    fn finish<R: Request<Reply = StatusReport>>(
        &self,
        mut session: Session,
        request: R,
    ) -> Result<StateReport> {
        let interrupt = Interrupt::default();
        let last_words = match session.is_served() {
            true => "interrupted; the work goes on in the background",
            false => "interrupted; the work resumes when the volume is next open",
        };
        let work = || {
            let mut status = session.call(request)?;
            if self.rate.is_some() {
                status = session.call(PaceSweeps { rate: self.rate, paused: None })?;
            }
            if self.wait {
                // Dying would be safe too, but closing records how far the work has got.
                interrupt.catch()?;
                session.share()?;
                let mut meter = Meter::for_waiting(interrupt.clone());
                let converges =
                    status.state.sweep.is_none_or(|it| it.tasks.contains(&Task::Converge));
                status = session.call_with(WaitForSweep, &mut meter)?;
                if converges {
                    warn_of_ciphers(&mut session, |cipher| cipher != status.state.cipher);
                }
            }
            Ok(status.state)
        };
        let (outcome, closed) = (work(), session.close());
        if closed.is_ok() {
            interrupt.obey(last_words);
        }
        closed.and(outcome)
    }
}

/// What is under way, and at what pace.
pub fn describe(state: &StateReport) -> String {
    let mut parts = match &state.sweep {
        None => vec!["none".to_owned()],
        Some(sweep) => {
            let tasks: Vec<_> = sweep.tasks.iter().copied().map(progress::verb).collect();
            let share = progress::share(sweep.done_bytes, sweep.total_bytes);
            vec![tasks.join(" and ").to_lowercase(), share]
        }
    };
    parts.extend(state.sweep_rate.map(|rate| format!("at most {}/s", format_size(rate))));
    parts.extend(state.sweep_paused.then(|| "paused".to_owned()));
    parts.join(", ")
}
