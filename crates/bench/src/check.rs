//! Checking what one subscriber receives. No I/O.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use crate::shape::Position;
use crate::tracker::{Tracker, read_header};

/// What a server did wrong.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("lost or reordered: expected message {expected} of publisher {publisher}, got {got}")]
    Skipped {
        publisher: usize,
        expected: u64,
        got: u64,
    },
    #[error("repeated or stray: expected message {expected} of publisher {publisher}, got {got}")]
    Repeated {
        publisher: usize,
        expected: u64,
        got: u64,
    },
    #[error("a subscriber got a message that was altered, or not meant for it")]
    Altered,
    #[error("lost or stuck: no progress in {waited:?}, with {undelivered} messages undelivered")]
    Stalled { undelivered: u64, waited: Duration },
    #[error("a subscriber was told of a fault: {0}")]
    Notice(String),
}

/// Knows which message must come next from each publisher.
pub struct Checker {
    pub tracker: Rc<Tracker>,
    /// Sorted by publisher.
    sequences: Vec<Sequence>,
    latest_sequence: usize,
    /// A transient subscriber comes and goes in mid-run, so no publisher waits for it.
    is_transient: bool,
    received_at: u64,
}

/// The messages of one publisher for one subscriber.
struct Sequence {
    publisher: usize,
    positions: Vec<Position>,
    next_position: usize,
    round_length: u64,
    /// The first message of the publisher's current round. A transient subscriber learns it from its first message.
    round_start: Option<u64>,
}

impl Checker {
    /// For a subscriber of `channels`, in rising order, who is there from first to last.
    pub fn new(tracker: Rc<Tracker>, channels: &[u32]) -> Self {
        let shape = tracker.shape;
        let mut positions = BTreeMap::<usize, Vec<Position>>::new();
        for (publisher, position) in channels
            .iter()
            .flat_map(|&channel| shape.positions_of(channel))
        {
            positions.entry(publisher).or_default().push(position);
        }
        let sequence = |(publisher, positions)| Sequence {
            publisher,
            positions,
            next_position: 0,
            round_length: shape.round_of(publisher).len() as u64,
            round_start: Some(0),
        };
        Self {
            tracker,
            sequences: positions.into_iter().map(sequence).collect(),
            latest_sequence: 0,
            is_transient: false,
            received_at: 0,
        }
    }

    /// For a subscriber who joins in mid-run: it may start anywhere, but not skip from there on.
    pub fn transient(tracker: Rc<Tracker>, channel: u32) -> Self {
        let mut subscriber = Self::new(tracker, &[channel]);
        subscriber.is_transient = true;
        for sequence in &mut subscriber.sequences {
            sequence.round_start = None;
        }
        subscriber
    }

    /// Reads the clock once for all the messages that have just come.
    #[inline]
    pub fn note_arrival(&mut self) {
        if self.tracker.latencies.is_some() {
            self.received_at = self.tracker.now();
        }
    }

    #[inline]
    pub fn check(&mut self, channel: &[u8], payload: &[u8]) -> Result<(), Violation> {
        let (&header, body) = payload.split_first_chunk().ok_or(Violation::Altered)?;
        let (publisher, got) = read_header(header);
        let sequence = self.sequence_of(publisher).ok_or(Violation::Altered)?;
        let expected_channel = sequence.advance(got)?;

        let tracker = &*self.tracker;
        let window = &tracker.windows[publisher];
        if !window.has_sent(got)
            || channel != tracker.names.channel(expected_channel as usize)
            || body != tracker.body(got)
        {
            return Err(Violation::Altered);
        }
        if self.is_transient {
            return Ok(());
        }
        let sent_at = window.deliver(got);
        if let Some(latencies) = &tracker.latencies {
            let latency = self.received_at.saturating_sub(sent_at);
            let recorded = latencies.borrow_mut().record(latency);
            recorded.expect("the histogram grows as needed");
        }
        Ok(())
    }

    #[inline]
    fn sequence_of(&mut self, publisher: usize) -> Option<&mut Sequence> {
        if self.sequences.get(self.latest_sequence)?.publisher != publisher {
            let sequences = &self.sequences;
            let found = sequences.binary_search_by_key(&publisher, |sequence| sequence.publisher);
            self.latest_sequence = found.ok()?;
        }
        self.sequences.get_mut(self.latest_sequence)
    }
}

impl Sequence {
    /// Moves past message `got` if it is the next, and returns the channel it was sent to.
    #[inline]
    fn advance(&mut self, got: u64) -> Result<u32, Violation> {
        let (publisher, position) = (self.publisher, self.positions[self.next_position]);
        let round_start = self
            .round_start
            .get_or_insert_with(|| got - got % self.round_length);
        let expected = *round_start + u64::from(position.index);
        if got > expected {
            return Err(Violation::Skipped {
                publisher,
                expected,
                got,
            });
        }
        if got < expected {
            return Err(Violation::Repeated {
                publisher,
                expected,
                got,
            });
        }
        self.next_position += 1;
        if self.next_position == self.positions.len() {
            self.next_position = 0;
            *round_start += self.round_length;
        }
        Ok(position.channel)
    }
}

#[cfg(test)]
mod tests;
