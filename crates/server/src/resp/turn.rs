//! How much of a flood is read before other clients get their turn.
//!
//! Long turns are cheaper, and short ones keep others waiting less. So turns are short for as long
//! as the thread also serves a client that sends little.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::node::BUSY_BYTES;

/// The most that one read takes, and so the largest batch.
pub(super) const LONG_TURN_BYTES: usize = 256 * 1024;
const SHORT_TURN_BYTES: usize = 64 * 1024;
/// How long turns stay short after a quiet client's command.
const SHORT_FOR: Duration = Duration::from_millis(10);

thread_local! {
    static TURNS: Cell<Turns> = const { Cell::new(Turns::Long) };
}

#[derive(Clone, Copy, PartialEq)]
enum Turns {
    Long,
    /// The next busy turn sets the end, so that quiet clients need not read the clock.
    Short,
    ShortUntil(Instant),
}

/// One connection's reading.
#[derive(Default)]
pub(super) struct Turn {
    /// What has been read since other tasks last had their turn.
    bytes: usize,
    was_busy: bool,
}

impl Turn {
    pub(super) fn max_read() -> usize {
        match TURNS.get() {
            Turns::Long => LONG_TURN_BYTES,
            _ => SHORT_TURN_BYTES,
        }
    }

    pub(super) fn add(&mut self, read: usize) {
        self.bytes += read;
    }

    /// Whether the last turn read enough to make it likely that much more will come.
    pub(super) fn was_busy(&self) -> bool {
        self.was_busy
    }

    /// How much a busy turn may read on top, if that has arrived.
    pub(super) fn room(&self) -> usize {
        match (BUSY_BYTES..Self::max_read() / 2).contains(&self.bytes) {
            true => Self::max_read() - self.bytes,
            false => 0,
        }
    }

    /// Returns how many times the task should yield. After one, tokio resumes it ahead of the
    /// clients that have become ready meanwhile. The second lets those finish.
    pub(super) fn end(&mut self) -> u8 {
        self.end_at(Instant::now)
    }

    fn end_at(&mut self, now: impl FnOnce() -> Instant) -> u8 {
        let bytes = std::mem::take(&mut self.bytes);
        let was_busy = std::mem::replace(&mut self.was_busy, bytes >= BUSY_BYTES);
        if self.was_busy {
            TURNS.set(match TURNS.get() {
                Turns::Short => Turns::ShortUntil(now() + SHORT_FOR),
                Turns::ShortUntil(end) if now() < end => Turns::ShortUntil(end),
                _ => Turns::Long,
            });
            return 1 + u8::from(TURNS.get() != Turns::Long);
        }
        // The last piece of a flood is not a quiet client.
        if bytes > 0 && !was_busy {
            TURNS.set(Turns::Short);
        }
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_short_turns_only_while_a_quiet_client_is_served() {
        let (mut flood, mut quiet) = (Turn::default(), Turn::default());
        let start = Instant::now();
        let take = |turn: &mut Turn, bytes, millis| {
            turn.add(bytes);
            let yields = turn.end_at(|| start + Duration::from_millis(millis));
            (yields, Turn::max_read())
        };
        let (long, short) = (LONG_TURN_BYTES, SHORT_TURN_BYTES);
        assert_eq!(take(&mut flood, long, 0), (1, long));
        assert_eq!(take(&mut flood, 100, 0), (0, long));
        assert_eq!(take(&mut quiet, 100, 0), (0, short));
        assert_eq!(take(&mut flood, short, 0), (2, short));
        assert_eq!(take(&mut flood, short, 9), (2, short));
        assert_eq!(take(&mut flood, short, 10), (1, long));
    }
}
