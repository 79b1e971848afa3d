//! How long to pause before a conversation is repeated, and when to give up.

use std::time::Duration;

use crate::fault::TpmError;

/// A broken connection is not a busy TPM, so it gets only a few tries.
const LOST_RETRIES: u32 = 7;
/// At boot, many programs want the TPM at once, and each may take seconds.
const BUSY_LIMIT: Duration = Duration::from_secs(30);
/// For all the waits that the TPM asks for. Its word on them carries no HMAC.
const RECOVERY_LIMIT: Duration = Duration::from_secs(120);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// Short, because an exclusive session needs a gap between other programs' commands, and only
/// trying finds one.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct RetrySchedule {
    retries: u32,
    lost_retries: u32,
    recovered: Duration,
}

impl RetrySchedule {
    /// The pause after `fault`, which came `elapsed` after the first try began. `None` gives up.
    pub fn pause_after(&mut self, fault: &TpmError, elapsed: Duration) -> Option<Duration> {
        match fault {
            _ if !fault.may_pass() => return None,
            TpmError::Recovering(time) => {
                let pause = *time + FIRST_PAUSE;
                self.recovered += pause;
                return (self.recovered <= RECOVERY_LIMIT).then_some(pause);
            }
            TpmError::Lost(_) if self.lost_retries == LOST_RETRIES => return None,
            TpmError::Lost(_) => {
                self.lost_retries += 1;
                return Some(FIRST_PAUSE * (1 << (self.lost_retries - 1)));
            }
            _ => self.retries += 1,
        }
        // The clock's last digits keep two programs that collide from staying in step.
        let jitter = Duration::from_micros((elapsed.subsec_nanos() % 10_000).into());
        let pause = LONGEST_PAUSE.min(FIRST_PAUSE * self.retries) + jitter;
        (elapsed < BUSY_LIMIT + self.recovered).then_some(pause)
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    /// The whole seconds spent on a TPM that always fails so.
    fn seconds_spent(fault: TpmError) -> u64 {
        let (mut schedule, mut elapsed) = (RetrySchedule::default(), Duration::ZERO);
        while let Some(pause) = schedule.pause_after(&fault, elapsed) {
            elapsed += pause;
        }
        elapsed.as_secs()
    }

    #[test]
    fn every_wait_is_bounded() {
        for code in [0x121, 0x904, 0x905, 0x920, 0x922] {
            assert_eq!(seconds_spent(TpmError::refused(code)), 30);
        }
        assert_eq!(seconds_spent(TpmError::refused(0x101)), 0);
        assert_eq!(seconds_spent(TpmError::Lost(io::ErrorKind::UnexpectedEof.into())), 1);
        assert_eq!(seconds_spent(TpmError::Recovering(Duration::from_secs(50))), 100);
        assert_eq!(seconds_spent(TpmError::Recovering(Duration::from_millis(u32::MAX.into()))), 0);
    }
}
