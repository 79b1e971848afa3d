//! How a program starts and ends: no core dumps, a log on standard error, and exit codes.

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, fmt};

use flexcrypt::{Error, ErrorKind};
use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

use crate::log::Log;

/// Call this first. It keeps keys out of core dumps and away from debuggers, and sends warnings to
/// standard error. `FLEXCRYPT_LOG` names another level: `off`, `error`, `info` or `debug`.
pub fn init() {
    let level = env::var("FLEXCRYPT_LOG").ok().filter(|name| !name.is_empty());
    let _ = tracing_subscriber::fmt()
        .log_internal_errors(false)
        .with_max_level(level.and_then(|name| name.parse().ok()).unwrap_or(LevelFilter::WARN))
        .with_writer(|| Log)
        .event_format(OneLineFormat)
        .try_init();

    let no_core = Rlimit { current: Some(0), ..process::getrlimit(Resource::Core) };
    let _ = process::setrlimit(Resource::Core, no_core);
    // The limit alone does not stop a dump that is piped to a collector.
    if let Err(error) = process::set_dumpable_behavior(DumpableBehavior::NotDumpable) {
        tracing::warn!("cannot turn off core dumps, which would hold keys: {error}");
    }
    // With a handler, passing a file size limit is an error to report instead of sudden death.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default());
}

/// A volume recovers from a crash. It might not recover from a thread that left it half changed.
pub fn abort_on_panic() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        match crate::log::is_system_log() {
            true => tracing::error!("{panic}"),
            false => print(panic),
        }
        if std::thread::current().name() != Some(flexcrypt_s3::THREAD_NAME) {
            std::process::abort();
        }
    }));
}

/// The exit code that scripts expect for this error.
fn exit_code(error: &Error) -> u8 {
    match error.kind() {
        ErrorKind::InvalidInput => 2,
        ErrorKind::WrongSecret => 3,
        ErrorKind::Damaged => 4,
        ErrorKind::RolledBack => 5,
        ErrorKind::InUse => 6,
        ErrorKind::NotAVolume | ErrorKind::NewerFormat => 7,
        _ => 1,
    }
}

/// Prints `error` on standard error, and gives its exit code.
pub fn report(program: &str, error: &Error) -> ExitCode {
    let _ = Log.write(format!("{program}: {error}\n").as_bytes());
    ExitCode::from(exit_code(error))
}

/// One line for each event, such as `warning: the message`.
struct OneLineFormat;

impl<S, N> FormatEvent<S, N> for OneLineFormat
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        writer.write_str(match *event.metadata().level() {
            Level::ERROR => "error: ",
            Level::WARN => "warning: ",
            Level::INFO => "info: ",
            _ => "debug: ",
        })?;
        context.format_fields(writer.by_ref(), event)?;
        writeln!(writer)
    }
}
