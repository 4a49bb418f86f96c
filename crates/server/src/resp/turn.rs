//! How much of a flood is read before other clients get their turn.
//!
//! Long turns are cheaper, and short ones keep others waiting less. So turns are short for as long
//! as the thread also serves a client that sends little.

use std::cell::Cell;

use crate::node::BUSY_BYTES;

/// The most that one read takes, and so the largest batch.
pub(super) const LONG_TURN_BYTES: usize = 256 * 1024;
const SHORT_TURN_BYTES: usize = 64 * 1024;
/// How many follow a quiet client's command. They last some milliseconds.
const SHORT_TURNS: u16 = 256;

thread_local! {
    static SHORT_TURNS_LEFT: Cell<u16> = const { Cell::new(0) };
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
        match SHORT_TURNS_LEFT.get() {
            0 => LONG_TURN_BYTES,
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
        let bytes = std::mem::take(&mut self.bytes);
        let (was_busy, left) = (self.was_busy, SHORT_TURNS_LEFT.get());
        self.was_busy = bytes >= BUSY_BYTES;
        if self.was_busy {
            SHORT_TURNS_LEFT.set(left.saturating_sub(1));
            return 1 + u8::from(left > 0);
        }
        // The last piece of a flood is not a quiet client.
        if bytes > 0 && !was_busy {
            SHORT_TURNS_LEFT.set(SHORT_TURNS);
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
        let take = |turn: &mut Turn, bytes| {
            turn.add(bytes);
            (turn.end(), Turn::max_read())
        };
        assert_eq!(take(&mut flood, LONG_TURN_BYTES), (1, LONG_TURN_BYTES));
        assert_eq!(take(&mut flood, 100), (0, LONG_TURN_BYTES));
        assert_eq!(take(&mut quiet, 100), (0, SHORT_TURN_BYTES));
        for _ in 1..SHORT_TURNS {
            assert_eq!(take(&mut flood, SHORT_TURN_BYTES), (2, SHORT_TURN_BYTES));
        }
        assert_eq!(take(&mut flood, SHORT_TURN_BYTES), (2, LONG_TURN_BYTES));
    }
}
