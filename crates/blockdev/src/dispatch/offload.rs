//! Tells from service times whether requests are worth handing to other threads.
//!
//! Each request is allowed what a hand-off would cost plus the time to seal its data. Time beyond
//! that adds to a debt, and time short of it pays the debt off. One long request, such as one that
//! was preempted, is never enough to call the disk slow.

use std::time::Duration;

const HAND_OFF_NANOS: u64 = 20_000;
const NANOS_PER_KIB: u64 = 750;
const MAX_CHARGE_NANOS: u64 = 2_000_000;
const SLOW_DEBT_NANOS: u64 = 3_000_000;
const MAX_DEBT_NANOS: u64 = 6_000_000;
/// Workers that compete for cores or locks make a fast disk look slow. So after this much
/// allowance has been spent on them, the queue's own thread gets another try.
const RETRIAL_NANOS: u64 = 100_000_000;
const RETRIAL_DEBT_NANOS: u64 = SLOW_DEBT_NANOS - 250_000;

#[derive(Default)]
pub(super) struct Offload {
    debt_nanos: u64,
    /// While the disk counts as slow: the allowance left until the retrial.
    slow_for_nanos: u64,
}

impl Offload {
    pub(super) fn is_slow(&self) -> bool {
        self.slow_for_nanos > 0
    }

    /// For time that went on the cipher alone. Only lasting slowness counts, since any one long
    /// request was merely preempted.
    pub(super) fn record_cipher(&mut self, data_bytes: usize, elapsed: Duration) {
        self.record(data_bytes, elapsed.min(Duration::from_nanos(2 * allowance_nanos(data_bytes))));
    }

    pub(super) fn record(&mut self, data_bytes: usize, elapsed: Duration) {
        let allowance = allowance_nanos(data_bytes);
        let charge = elapsed.as_nanos().min(u128::from(allowance + MAX_CHARGE_NANOS)) as u64;
        self.debt_nanos = (self.debt_nanos + charge).saturating_sub(allowance).min(MAX_DEBT_NANOS);
        if self.debt_nanos == 0 {
            self.slow_for_nanos = 0;
        } else if self.is_slow() {
            self.slow_for_nanos = self.slow_for_nanos.saturating_sub(allowance);
            if !self.is_slow() {
                self.debt_nanos = self.debt_nanos.min(RETRIAL_DEBT_NANOS);
            }
        } else if self.debt_nanos >= SLOW_DEBT_NANOS {
            self.slow_for_nanos = RETRIAL_NANOS;
        }
    }
}

fn allowance_nanos(data_bytes: usize) -> u64 {
    HAND_OFF_NANOS + data_bytes as u64 / 1024 * NANOS_PER_KIB
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of requests that would be handed off, when their times repeat this pattern.
    fn slow_share(offload: &mut Offload, data_bytes: usize, micros: &[u64]) -> f64 {
        let slow = micros.iter().cycle().take(100_000).filter(|&&micros| {
            offload.record(data_bytes, Duration::from_micros(micros));
            offload.is_slow()
        });
        slow.count() as f64 / 100_000.0
    }

    #[test]
    fn memory_speed_stays_inline_despite_preemption() {
        let mut pattern = [3; 500];
        pattern[0] = 50_000;
        assert_eq!(slow_share(&mut Offload::default(), 4096, &pattern), 0.0);
        assert_eq!(slow_share(&mut Offload::default(), 1 << 20, &[300]), 0.0);
    }

    #[test]
    fn slow_disks_are_handed_off_until_they_recover() {
        for pattern in [&[90][..], &[5000], &[3, 3, 3, 3, 3, 3, 3, 3, 3, 5000]] {
            let mut offload = Offload::default();
            assert!(slow_share(&mut offload, 4096, pattern) > 0.99);
            assert!(slow_share(&mut offload, 4096, &[3]) < 0.01);
        }
    }
}
