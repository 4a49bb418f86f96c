//! How long a subscriber may slow publishers.

use std::time::{Duration, Instant};

/// The most waiting that a subscriber can cause without reading.
pub(crate) const FULL_GRACE: Duration = Duration::from_millis(250);
/// How long a publisher waits for a subscriber that is not yet close to its limit.
pub(crate) const SHORT_WAIT: Duration = Duration::from_millis(4);

/// Waiting time that a subscriber spends when it slows publishers and earns back by reading. One
/// that reads faster than `min_read_rate` never runs out; a slower one soon does.
#[derive(Debug, Default)]
pub(crate) struct Grace(Option<Box<Spent>>);

/// Most subscribers never have this.
#[derive(Debug)]
struct Spent {
    time: Duration,
    /// Publishers that wait side by side spend the same time once.
    until: Instant,
}

impl Grace {
    #[inline]
    pub(crate) fn earn(&mut self, bytes: usize, min_read_rate: usize) {
        if let Some(spent) = self.0.as_mut().filter(|spent| !spent.time.is_zero()) {
            let earned = Duration::from_secs_f64(bytes as f64 / min_read_rate.max(1) as f64);
            spent.time = spent.time.saturating_sub(earned);
        }
    }

    pub(crate) fn is_spent(&self) -> bool {
        (self.0.as_ref()).is_some_and(|spent| spent.time >= FULL_GRACE)
    }

    pub(crate) fn spend(&mut self, from: Instant, until: Instant) {
        let spent = self.0.get_or_insert_with(|| {
            Box::new(Spent {
                time: Duration::ZERO,
                until: from,
            })
        });
        let from = spent.until.max(from);
        // A late timer is the node's fault, not the subscriber's.
        spent.time += until.saturating_duration_since(from).min(SHORT_WAIT);
        spent.until = until.max(from);
    }
}
