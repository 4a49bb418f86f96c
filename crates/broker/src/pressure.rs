//! How a subscriber that is behind slows publishers.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::grace::{FULL_GRACE, SHORT_WAIT};
use crate::outbox::{Common, Outbox, State};

const TICK: Duration = Duration::from_millis(1);
/// A backlog that never slows anyone, however full the node is.
const HARMLESS_BACKLOG: usize = 64 * 1024;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    None,
    ShortWait,
    LongWait,
}

impl State {
    /// What this subscriber asks of publishers: a short wait from half its limit or the node's, and
    /// a long one from three quarters.
    #[inline]
    pub(crate) fn need(&self, common: &Common) -> Need {
        let limits = &common.limits;
        let is_harmless = self.backlog <= HARMLESS_BACKLOG.min(limits.backlog / 2);
        if is_harmless || self.grace.is_spent() || self.closed.is_some() {
            return Need::None;
        }
        let quarters = |used: usize, limit: usize| used / (limit / 4).max(1);
        match quarters(self.backlog, limits.backlog)
            .max(quarters(common.memory.used(), limits.total_backlog))
        {
            0 | 1 => Need::None,
            2 => Need::ShortWait,
            _ => Need::LongWait,
        }
    }
}

/// The subscribers that a publish found to be behind.
#[derive(Default)]
#[must_use = "a publisher that does not wait gets healthy subscribers closed"]
pub struct Pressure(Vec<Arc<Outbox>>);

impl Pressure {
    pub fn is_none(&self) -> bool {
        self.0.is_empty()
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub(crate) fn add(&mut self, outbox: &Arc<Outbox>) {
        // A batch of many runs finds the same subscribers again and again.
        if self.0.len() == self.0.capacity() {
            self.0.sort_unstable_by_key(|outbox| outbox.id());
            self.0.dedup_by_key(|outbox| outbox.id());
            self.0.reserve(self.0.len());
        }
        self.0.push(Arc::clone(outbox));
    }

    /// Waits until those subscribers have caught up or used up their grace.
    pub async fn relieve(mut self) {
        let started = Instant::now();
        let mut now = started;
        // The overall bound keeps a publisher from waiting for ever while others refill the outbox.
        while !self.is_none() && now - started < FULL_GRACE {
            tokio::time::sleep(TICK).await;
            let before = std::mem::replace(&mut now, Instant::now());
            let enough = if now - started < SHORT_WAIT {
                Need::ShortWait
            } else {
                Need::LongWait
            };
            self.0.retain(|outbox| {
                let mut state = outbox.lock();
                state.grace.spend(before, now);
                state.need(&outbox.common) >= enough
            });
        }
    }
}
