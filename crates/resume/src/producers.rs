//! Which requests of which publishers this node has delivered, so that a repeat is dropped.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::Millis;

/// A producer is remembered for at least this long, unless this many others come after it.
const GENERATION_TIME: Millis = 120_000;
const GENERATION_SIZE: usize = 100_000;
/// Past this many holes in a producer's numbers, the oldest numbers are forgotten: a repeat may
/// then pass, but a new request is never dropped.
const MAX_RANGES: usize = 8;

#[derive(Default)]
pub struct Producers {
    /// The newer, then the older.
    generations: [HashMap<u64, Arc<Mutex<Numbers>>>; 2],
    started: Millis,
}

impl Producers {
    /// Hold the result's lock while the request is delivered, so that the next cannot overtake it.
    pub fn numbers_of(&mut self, id: u64, now: Millis) -> Arc<Mutex<Numbers>> {
        if now.abs_diff(self.started) > GENERATION_TIME
            || self.generations[0].len() >= GENERATION_SIZE
        {
            self.started = now;
            self.generations = [HashMap::default(), std::mem::take(&mut self.generations[0])];
        }
        let [newer, older] = &mut self.generations;
        Arc::clone(
            newer
                .entry(id)
                .or_insert_with(|| older.remove(&id).unwrap_or_default()),
        )
    }
}

/// In order, and apart from each other.
#[derive(Default)]
pub struct Numbers(SmallVec<[Range<u64>; 1]>);

impl Numbers {
    /// Returns whether `number` is new.
    pub fn insert(&mut self, number: u64) -> bool {
        let (ranges, number) = (&mut self.0, number.min(u64::MAX - 1));
        let at = ranges.partition_point(|range| range.end < number);
        match ranges.get_mut(at) {
            Some(range) if range.contains(&number) => return false,
            Some(range) if range.end == number => range.end += 1,
            _ => ranges.insert(at, number..number + 1),
        }
        if ranges
            .get(at + 1)
            .is_some_and(|next| next.start == ranges[at].end)
        {
            ranges[at].end = ranges.remove(at + 1).end;
        }
        if ranges.len() > MAX_RANGES {
            ranges.remove(0);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_agree_with_a_set() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (mut numbers, mut set) = (Numbers::default(), std::collections::HashSet::new());
            for _ in 0..60 {
                let number = random.u64(..2 * MAX_RANGES as u64);
                assert_eq!(numbers.insert(number), set.insert(number));
            }
        }
    }

    #[test]
    fn a_number_that_comes_late_is_new_however_many_holes_there_are() {
        let mut numbers = Numbers::default();
        assert!(
            (0..100)
                .chain(0..100)
                .zip([0; 100].into_iter().chain([1; 100]))
                .all(|(half, odd)| numbers.insert(2 * half + odd))
        );
    }

    #[test]
    fn a_busy_producer_is_remembered_and_the_memory_is_bounded() {
        let mut producers = Producers::default();
        assert!(producers.numbers_of(0, 0).lock().insert(5));
        for id in 1..3 * GENERATION_SIZE as u64 {
            producers.numbers_of(id, 0);
            if id % 50_000 == 0 {
                assert!(!producers.numbers_of(0, 0).lock().insert(5));
            }
        }
        assert!(
            producers
                .generations
                .iter()
                .all(|it| it.len() <= GENERATION_SIZE)
        );
    }
}
