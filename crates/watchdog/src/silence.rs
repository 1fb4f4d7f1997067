//! What counts as stuck: time since the last beat that the thread spent running or asleep.
//!
//! Time spent waiting for a core does not count, so a loaded machine raises no alarm. Sleep is counted in
//! checks and not by a clock, so neither does a process or a virtual machine that is stopped and continued.

use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::heartbeat::Beat;

pub(crate) const CHECK_EVERY: Duration = Duration::from_millis(250);

/// What the kernel's scheduler says of a thread.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    /// On a core, or waiting for one.
    is_runnable: bool,
    cpu_time: Duration,
}

impl Schedule {
    pub fn read(stat_file: &Path) -> Option<Self> {
        Self::parse(&fs::read_to_string(stat_file).ok()?)
    }

    /// The fields of proc_pid_stat(5) that follow the name, which may itself hold a bracket.
    fn parse(stat: &str) -> Option<Self> {
        const TICK_MS: u64 = 10;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let is_runnable = fields.next()? == "R";
        let user_and_system = fields.skip(10).take(2).map(|ticks| ticks.parse::<u64>().ok());
        let ticks = user_and_system.sum::<Option<u64>>()?;
        Some(Self { is_runnable, cpu_time: Duration::from_millis(ticks * TICK_MS) })
    }
}

#[derive(Default)]
pub(crate) struct Silence {
    since: Beat,
    length: Duration,
    /// At the previous check, if the thread was silent then too.
    cpu_time: Option<Duration>,
}

impl Silence {
    /// Says whether the thread is stuck. Call it every [`CHECK_EVERY`].
    pub fn check(&mut self, latest: Beat, schedule: impl FnOnce() -> Option<Schedule>) -> bool {
        if latest != self.since {
            *self = Self { since: latest, ..Self::default() };
            return false;
        }
        let schedule = schedule();
        self.length += match schedule {
            Some(Schedule { is_runnable: true, cpu_time }) => {
                cpu_time.saturating_sub(self.cpu_time.unwrap_or(cpu_time))
            }
            _ => CHECK_EVERY,
        };
        self.cpu_time = schedule.map(|schedule| schedule.cpu_time);
        self.length >= latest.limit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u32 = 4 * 3600;

    /// The seconds after which a thread with this share of a core is stuck, if it is within an hour.
    fn stuck_after(is_slow: bool, is_runnable: bool, share: f64) -> Option<u32> {
        let (mut silence, beat) = (Silence::default(), Beat::default().next(is_slow));
        let schedule = |check| Some(Schedule { is_runnable, cpu_time: (CHECK_EVERY * check).mul_f64(share) });
        (0..HOUR).find(|&check| silence.check(beat, || schedule(check))).map(|check| check / 4)
    }

    #[test]
    fn sleeping_and_spinning_count_and_waiting_for_a_core_does_not() {
        assert_eq!(stuck_after(false, false, 0.0), Some(10));
        assert_eq!(stuck_after(false, true, 1.0), Some(10));
        assert_eq!(stuck_after(false, true, 0.1), Some(100));
        assert_eq!(stuck_after(false, true, 0.0), None);
    }

    #[test]
    fn a_slow_disk_has_five_minutes() {
        assert_eq!(stuck_after(true, false, 0.0), Some(300));
    }

    #[test]
    fn each_beat_starts_the_count_again() {
        let (mut silence, mut beat) = (Silence::default(), Beat::default());
        for check in 0..HOUR {
            if check % 36 == 0 {
                beat = beat.next(check % 108 == 0);
            }
            assert!(!silence.check(beat, || None));
        }
    }

    #[test]
    fn the_kernels_line_is_read_past_any_name() {
        let line = "812 (a) S (b) R 1 812 812 0 -1 4194368 90 0 3 0 1234 66 0 0 20 0 7 0 5000";
        let schedule = Schedule::parse(line).unwrap();
        assert_eq!((schedule.is_runnable, schedule.cpu_time), (true, Duration::from_secs(13)));
        assert!(Schedule::read(Path::new("/proc/thread-self/stat")).unwrap().is_runnable);
    }
}
