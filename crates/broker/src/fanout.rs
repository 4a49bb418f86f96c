//! The publish path: cuts a batch into runs of one channel, and finds each run's patterns.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::delivery::Delivery;
use crate::patterns::Pattern;
use crate::{Broker, Message, Namespace, Origin, Pressure, run_long};

/// Runs whose patterns are looked up together, so that their cache misses overlap.
const GROUP_RUNS: usize = 16;
/// A group ends early at this many patterns, to keep the index locked only briefly.
const GROUP_PATTERNS: usize = 256;
/// Pattern matching in one batch, in bytes compared, from which it may take milliseconds.
const LONG_MATCHING: usize = 4 * 1024 * 1024;
/// What trying a pattern costs before it compares anything, on the same scale.
const MATCH_OVERHEAD: usize = 32;

impl Broker {
    /// Queues `messages` for their subscribers, in order, and calls `counted` with each one's
    /// number of deliveries. It never waits: the caller does, on the result.
    pub fn publish(
        &self,
        messages: &[Message<'_>],
        origin: Origin<'_>,
        mut counted: impl FnMut(u64),
    ) -> Pressure {
        let mut fanout = Fanout::new(self, origin);
        let mut runs = messages.chunk_by(Message::has_channel_of);
        while fanout.look_up(&mut runs) {
            if fanout.matching_work > LONG_MATCHING {
                run_long(true, || {
                    fanout.deliver_group(&mut counted);
                    while fanout.look_up(&mut runs) {
                        fanout.deliver_group(&mut counted);
                    }
                });
                break;
            }
            fanout.deliver_group(&mut counted);
        }
        fanout.delivery.finish()
    }
}

/// Finds who gets each run of a batch.
struct Fanout<'a> {
    broker: &'a Broker,
    /// The runs in hand, each with where its patterns are in `candidates`.
    group: SmallVec<[(&'a [Message<'a>], Range<usize>); GROUP_RUNS]>,
    candidates: Vec<Arc<Pattern>>,
    matching_work: usize,
    delivery: Delivery<'a>,
}

impl<'a> Fanout<'a> {
    fn new(broker: &'a Broker, origin: Origin<'a>) -> Self {
        let delivery = Delivery::new(&broker.common, origin);
        Self {
            broker,
            group: SmallVec::new(),
            candidates: Vec::new(),
            matching_work: 0,
            delivery,
        }
    }

    /// Takes the next group of runs and finds the patterns that may match them. False at the end.
    fn look_up(&mut self, runs: &mut (impl Iterator<Item = &'a [Message<'a>]> + Clone)) -> bool {
        self.group.clear();
        self.candidates.clear();
        if self.broker.subscriptions_in(Namespace::Pattern) == 0 {
            self.group
                .extend(runs.take(GROUP_RUNS).map(|run| (run, 0..0)));
            return !self.group.is_empty();
        }
        let index = self.broker.patterns.read();
        index.warm(runs.clone().take(GROUP_RUNS).map(|run| run[0].channel));
        let mut found = SmallVec::<[_; 2 * GROUP_RUNS]>::new();
        while self.group.len() < GROUP_RUNS
            && found.len() < GROUP_PATTERNS
            && let Some(run) = runs.next()
        {
            let start = found.len();
            if !run[0].shard {
                index.candidates(run[0].channel, &mut found);
            }
            self.group.push((run, start..found.len()));
        }
        // Plain reads, which bring the patterns into the cache side by side. The atomic operations
        // of cloning would wait for each in turn.
        std::hint::black_box(found.iter().copied().map(Arc::strong_count).sum::<usize>());
        for (run, range) in &self.group {
            let to_try = found[range.clone()]
                .iter()
                .filter(|pattern| !pattern.is_exactly_indexed)
                .count();
            self.matching_work += (to_try + 1) * (run[0].channel.len() + MATCH_OVERHEAD);
        }
        self.candidates.extend(found.into_iter().cloned());
        !self.group.is_empty()
    }

    fn deliver_group(&mut self, counted: &mut impl FnMut(u64)) {
        for (run, range) in &self.group {
            let deliveries =
                self.delivery
                    .deliver(self.broker, run, &self.candidates[range.clone()]);
            run.iter().for_each(|_| counted(deliveries));
        }
    }
}
