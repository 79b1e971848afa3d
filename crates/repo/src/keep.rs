//! Which versions a repository keeps.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::CatalogEntry;

const DAY_SECONDS: u64 = 86_400;

/// A version stays if any of these counts wants it. Days, weeks and months are those of UTC, and only
/// those that have a version count. The newest version always stays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keep {
    /// The newest versions.
    pub last: u32,
    /// The newest of each day.
    pub daily: u32,
    /// The newest of each week, which starts on Monday.
    pub weekly: u32,
    /// The newest of each month.
    pub monthly: u32,
}

impl Keep {
    /// Nothing is ever pruned.
    pub const ALL: Self = Self { last: u32::MAX, daily: 0, weekly: 0, monthly: 0 };

    /// Removes the other versions from `entries`, which are oldest first. If it `spares_whole`, one
    /// stays for as long as every later one has lost data, since it may have the only good copy.
    /// The amounts tell nothing: one loss may have been mended as another came.
    pub(crate) fn apply(self, entries: &mut Vec<CatalogEntry>, spares_whole: bool) {
        let mut rules =
            [self.last.max(1), self.daily, self.weekly, self.monthly].map(|left| (left, None));
        let mut may_be_needed = spares_whole;
        entries.reverse();
        entries.retain(|entry| {
            let day = entry.unix_seconds / DAY_SECONDS;
            let periods = [entry.id.epoch, day, (day + 3) / 7, month_of(entry.unix_seconds)];
            let mut stays = may_be_needed;
            may_be_needed &= entry.lost_bytes > 0;
            for ((left, last), period) in rules.iter_mut().zip(periods) {
                if *left > 0 && last.replace(period) != Some(period) {
                    (*left, stays) = (*left - 1, true);
                }
            }
            stays
        });
        entries.reverse();
    }
}

fn month_of(unix_seconds: u64) -> u64 {
    let time = Timestamp::from_second(unix_seconds.try_into().unwrap_or(0)).unwrap_or_default();
    let date = TimeZone::UTC.to_datetime(time);
    date.year() as u64 * 12 + date.month() as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::VersionId;

    /// Of two versions a day from Monday, 1 January 2024, the numbers of those that stay.
    fn kept(keep: Keep, count: u64, lost_from: u64) -> Vec<u64> {
        let entry = |epoch| CatalogEntry {
            id: VersionId { epoch, root: [0; 32] },
            unix_seconds: 1_704_067_200 + epoch * DAY_SECONDS / 2,
            size_bytes: 0,
            lost_bytes: (epoch >= lost_from).into(),
        };
        let mut entries = (0..count).map(entry).collect();
        keep.apply(&mut entries, true);
        entries.iter().map(|entry| entry.id.epoch).collect()
    }

    #[test]
    fn each_rule_keeps_the_newest_of_its_periods() {
        let none = Keep::default();
        for (keep, due) in [
            (none, &[130][..]),
            (Keep { last: 3, ..none }, &[128, 129, 130]),
            (Keep { daily: 3, ..none }, &[127, 129, 130]),
            (Keep { weekly: 3, ..none }, &[111, 125, 130]),
            (Keep { monthly: 9, ..none }, &[61, 119, 130]),
            (Keep { last: 2, daily: 1, weekly: 2, monthly: 2 }, &[119, 125, 129, 130]),
        ] {
            assert_eq!(kept(keep, 131, u64::MAX), due, "{keep:?}");
        }
        assert_eq!(kept(Keep::ALL, 500, u64::MAX).len(), 500);
    }

    #[test]
    fn versions_stay_back_to_the_last_whole_one() {
        assert_eq!(kept(Keep { last: 2, ..Keep::default() }, 10, 6), [5, 6, 7, 8, 9]);
    }
}
