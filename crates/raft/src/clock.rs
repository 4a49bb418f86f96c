//! This node's wall clock, and what the other voters last said is wrong with it.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Clocks this close together agree, and one that moves this far by itself has jumped.
pub const TOLERANCE_MS: u64 = 1000;
/// A clock that is wrong is probably being set right, so its correction does not last.
const CORRECTION_LIFE: Duration = Duration::from_secs(10);

/// Gives Unix time in milliseconds.
pub type WallClock = fn() -> u64;

#[derive(Clone, Copy)]
struct Check {
    term: u64,
    at: Instant,
    wall_ms: u64,
    correction_ms: i64,
}

pub struct Clock {
    pub wall: WallClock,
    last_check: Mutex<Option<Check>>,
}

impl Clock {
    pub fn new(wall: WallClock) -> Self {
        let last_check = Mutex::default();
        Self { wall, last_check }
    }

    /// The time with any correction.
    pub fn now(&self) -> u64 {
        self.read().0
    }

    /// The same, unless the clock is due to be compared with the others.
    pub fn checked_now(&self, term: u64) -> Option<u64> {
        let (now, check) = self.read();
        let is_fresh = |check: &Check| {
            check.term == term && (check.correction_ms == 0 || check.at.elapsed() < CORRECTION_LIFE)
        };
        check.filter(is_fresh).map(|_| now)
    }

    /// Takes the outcome of a comparison that began at `at`, when the clock read `wall_ms`. No
    /// correction means that too few voters answered, and leaves the last one standing.
    pub fn record(&self, term: u64, (at, wall_ms): (Instant, u64), correction_ms: Option<i64>) {
        let last = self.read().1.map_or(0, |check| check.correction_ms);
        *self.last_check.lock() = Some(Check {
            term,
            at,
            wall_ms,
            correction_ms: correction_ms.unwrap_or(last),
        });
    }

    /// The time, and the last check if the clock has not jumped since.
    fn read(&self) -> (u64, Option<Check>) {
        let (check, wall_ms) = (*self.last_check.lock(), (self.wall)());
        let check = check.filter(|check| {
            let expected = check.wall_ms + check.at.elapsed().as_millis() as u64;
            wall_ms.abs_diff(expected) <= TOLERANCE_MS
        });
        let correction_ms = check.map_or(0, |check| check.correction_ms);
        (wall_ms.saturating_add_signed(correction_ms), check)
    }
}

/// What to add to this node's clock, given how far ahead of it those of some of the `voters` are,
/// its own among them. Only a majority on one side moves it. `None` if the rest could yet make one.
pub fn correction(offsets: &mut [i64], voters: usize) -> Option<i64> {
    offsets.sort_unstable();
    let (majority, silent) = (voters / 2 + 1, voters.saturating_sub(offsets.len()));
    let behind = offsets.iter().filter(|&&offset| offset < 0).count();
    let ahead = offsets.iter().filter(|&&offset| offset > 0).count();
    if behind >= majority {
        Some(offsets[majority - 1])
    } else if ahead >= majority {
        Some(offsets[offsets.len() - majority])
    } else {
        (behind.max(ahead) + silent < majority).then_some(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_majority_on_one_side_corrects_a_clock() {
        assert_eq!(correction(&mut [0], 1), Some(0));
        assert_eq!(correction(&mut [0], 2), Some(0));
        assert_eq!(correction(&mut [0], 3), None);
        assert_eq!(correction(&mut [0, 0], 3), Some(0));
        assert_eq!(correction(&mut [0, -9], 3), None);
        assert_eq!(correction(&mut [0, -9, -7], 3), Some(-7));
        assert_eq!(correction(&mut [0, 9, 7], 3), Some(7));
        assert_eq!(correction(&mut [0, -9, 7], 3), Some(0));
        assert_eq!(correction(&mut [0, 5, 9, 7], 5), Some(5));
        assert_eq!(correction(&mut [0, 9, 7, 0], 5), None);
    }
}
