//! Checking what one subscriber receives. No I/O.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use crate::ledger::{Ledger, read_stamp};
use crate::shape::Stop;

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
    pub ledger: Rc<Ledger>,
    /// Sorted by publisher.
    lanes: Vec<Lane>,
    latest_lane: usize,
    /// A guest comes and goes in mid-run, so no publisher waits for it.
    is_guest: bool,
    received_at: u64,
}

/// The messages of one publisher for one subscriber.
struct Lane {
    publisher: usize,
    stops: Vec<Stop>,
    next_stop: usize,
    round_length: u64,
    /// The first message of the publisher's current round. A guest learns it from its first message.
    round_start: Option<u64>,
}

impl Checker {
    /// For a subscriber of `channels`, in rising order, who is there from first to last.
    pub fn new(ledger: Rc<Ledger>, channels: &[u32]) -> Self {
        let shape = ledger.shape;
        let mut stops = BTreeMap::<usize, Vec<Stop>>::new();
        for (publisher, stop) in channels.iter().flat_map(|&channel| shape.stops_at(channel)) {
            stops.entry(publisher).or_default().push(stop);
        }
        let lane = |(publisher, stops)| Lane {
            publisher,
            stops,
            next_stop: 0,
            round_length: shape.round_of(publisher).len() as u64,
            round_start: Some(0),
        };
        Self {
            ledger,
            lanes: stops.into_iter().map(lane).collect(),
            latest_lane: 0,
            is_guest: false,
            received_at: 0,
        }
    }

    /// For a subscriber who joins in mid-run: it may start anywhere, but not skip from there on.
    pub fn guest(ledger: Rc<Ledger>, channel: u32) -> Self {
        let mut guest = Self::new(ledger, &[channel]);
        guest.is_guest = true;
        for lane in &mut guest.lanes {
            lane.round_start = None;
        }
        guest
    }

    /// Reads the clock once for all the messages that have just come.
    #[inline]
    pub fn note_arrival(&mut self) {
        if self.ledger.latencies.is_some() {
            self.received_at = self.ledger.now();
        }
    }

    #[inline]
    pub fn check(&mut self, channel: &[u8], payload: &[u8]) -> Result<(), Violation> {
        let (&stamp, body) = payload.split_first_chunk().ok_or(Violation::Altered)?;
        let (publisher, got) = read_stamp(stamp);
        let lane = self.lane_of(publisher).ok_or(Violation::Altered)?;
        let expected_channel = lane.advance(got)?;

        let ledger = &*self.ledger;
        let flight = &ledger.flights[publisher];
        if !flight.has_sent(got)
            || channel != ledger.names.channel(expected_channel as usize)
            || body != ledger.body(got)
        {
            return Err(Violation::Altered);
        }
        if self.is_guest {
            return Ok(());
        }
        let sent_at = flight.deliver(got);
        if let Some(latencies) = &ledger.latencies {
            let latency = self.received_at.saturating_sub(sent_at);
            let recorded = latencies.borrow_mut().record(latency);
            recorded.expect("the histogram grows as needed");
        }
        Ok(())
    }

    #[inline]
    fn lane_of(&mut self, publisher: usize) -> Option<&mut Lane> {
        if self.lanes.get(self.latest_lane)?.publisher != publisher {
            let lanes = &self.lanes;
            let found = lanes.binary_search_by_key(&publisher, |lane| lane.publisher);
            self.latest_lane = found.ok()?;
        }
        self.lanes.get_mut(self.latest_lane)
    }
}

impl Lane {
    /// Moves past message `got` if it is the next, and returns the channel it was sent to.
    #[inline]
    fn advance(&mut self, got: u64) -> Result<u32, Violation> {
        let (publisher, stop) = (self.publisher, self.stops[self.next_stop]);
        let round_start = self
            .round_start
            .get_or_insert_with(|| got - got % self.round_length);
        let expected = *round_start + u64::from(stop.place);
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
        self.next_stop += 1;
        if self.next_stop == self.stops.len() {
            self.next_stop = 0;
            *round_start += self.round_length;
        }
        Ok(stop.channel)
    }
}

#[cfg(test)]
mod tests;
