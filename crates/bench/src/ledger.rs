//! What each publisher may send next, and what is still on its way. No I/O.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use bytes::BufMut;
use hdrhistogram::Histogram;

use crate::names::Names;
use crate::shape::Shape;

/// A payload starts with a stamp: the publisher's number and the message's.
pub const STAMP_BYTES: usize = 8;
pub const MAX_PUBLISHERS: usize = 1 << PUBLISHER_BITS;
const PUBLISHER_BITS: u32 = 16;
/// The rest of it is random bytes, taken from one of this many offsets in a pool.
const BODY_VARIANTS: usize = 256;
const BATCH_BYTES: usize = 1 << 20;

#[inline]
pub fn read_stamp(stamp: [u8; STAMP_BYTES]) -> (usize, u64) {
    let stamp = u64::from_le_bytes(stamp);
    (stamp as usize % MAX_PUBLISHERS, stamp >> PUBLISHER_BITS)
}

pub struct Ledger {
    pub shape: Shape,
    pub names: Names,
    pub flights: Vec<Flight>,
    /// In nanoseconds. Absent when nobody wants it, since it costs time.
    pub latencies: Option<RefCell<Histogram<u64>>>,
    /// When set, latency counts from when a message was due and not from when it was sent.
    pub schedule: Cell<Option<Schedule>>,
    pool: Vec<u8>,
    origin: Instant,
}

/// Publishers take turns: message `n` from `start` on is due `n * interval` nanoseconds later.
#[derive(Clone, Copy)]
pub struct Schedule {
    pub start: u64,
    pub interval: f64,
}

/// The messages of one publisher, which are numbered from 0.
pub struct Flight {
    /// Messages from here on must wait.
    allowed: Cell<u64>,
    /// The first message of the current phase of the run.
    phase_start: Cell<u64>,
    sent: Cell<u64>,
    /// All before this one have reached all their subscribers.
    delivered: Cell<u64>,
    answered: Cell<u64>,
    window: u64,
    /// A ring with a power of two of slots.
    slots: Box<[Slot]>,
    publisher: Cell<Option<Waker>>,
}

#[derive(Clone, Default)]
struct Slot {
    awaited_deliveries: Cell<u32>,
    sent_at: Cell<u64>,
}

impl Ledger {
    pub fn new(shape: Shape, timed: bool) -> Rc<Self> {
        let mut pool = vec![0; shape.bytes + BODY_VARIANTS];
        fastrand::fill(&mut pool);
        let flight = |_| Flight::new(shape.window);
        let histogram = || Histogram::new(3).expect("3 digits are in range").into();
        Rc::new(Self {
            shape,
            names: Names::new(&shape),
            flights: (0..shape.publishers).map(flight).collect(),
            latencies: timed.then(histogram),
            schedule: Cell::new(None),
            pool,
            origin: Instant::now(),
        })
    }

    /// Nanoseconds since the ledger was made.
    pub fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    /// What follows the stamp in a message's payload.
    #[inline]
    pub fn body(&self, message: u64) -> &[u8] {
        &self.pool[message as usize % BODY_VARIANTS..][..self.shape.bytes - STAMP_BYTES]
    }

    /// Messages that have reached all their subscribers.
    pub fn delivered(&self) -> u64 {
        self.total(|flight| flight.delivered.get())
    }

    pub fn undelivered(&self) -> u64 {
        self.total(|flight| flight.sent.get() - flight.delivered.get())
    }

    /// Whether all that was allowed has been sent, delivered and answered.
    pub fn is_settled(&self) -> bool {
        self.flights
            .iter()
            .all(|flight| flight.delivered.get().min(flight.answered.get()) >= flight.allowed.get())
    }

    fn total(&self, count: impl Fn(&Flight) -> u64) -> u64 {
        self.flights.iter().map(count).sum()
    }
}

impl Flight {
    fn new(window: usize) -> Self {
        Self {
            allowed: Cell::new(0),
            phase_start: Cell::new(0),
            sent: Cell::new(0),
            delivered: Cell::new(0),
            answered: Cell::new(0),
            window: window as u64,
            slots: vec![Slot::default(); window.next_power_of_two()].into(),
            publisher: Cell::new(None),
        }
    }

    pub fn begin_phase(&self) {
        self.phase_start.set(self.sent.get());
    }

    pub fn allow(&self, messages: u64) {
        self.allowed.update(|count| count.saturating_add(messages));
        self.wake();
    }

    /// Takes back what was allowed and has not been sent.
    pub fn stop(&self) {
        self.allowed.set(self.sent.get());
    }

    #[inline]
    pub fn has_sent(&self, message: u64) -> bool {
        message < self.sent.get()
    }

    /// Counts one delivery of a message in flight, and returns when it was sent.
    #[inline]
    pub fn deliver(&self, message: u64) -> u64 {
        let slot = self.slot(message);
        slot.awaited_deliveries.update(|count| count - 1);
        if slot.awaited_deliveries.get() == 0 {
            let mut next = self.delivered.get();
            while self.has_sent(next) && self.slot(next).awaited_deliveries.get() == 0 {
                next += 1;
            }
            self.delivered.set(next);
            self.wake();
        }
        slot.sent_at.get()
    }

    #[inline]
    fn slot(&self, message: u64) -> &Slot {
        &self.slots[message as usize & (self.slots.len() - 1)]
    }

    #[inline]
    fn wake(&self) {
        if let Some(publisher) = self.publisher.take() {
            publisher.wake();
        }
    }
}

/// Hands one publisher its messages.
pub struct Source {
    pub ledger: Rc<Ledger>,
    publisher: usize,
    round: Vec<u32>,
    /// Whether a message leaves the window only once it is answered too.
    acked: bool,
}

impl Source {
    pub fn new(ledger: Rc<Ledger>, publisher: usize, acked: bool) -> Self {
        let round = ledger.shape.round_of(publisher);
        Self {
            round: round.map(|channel| channel as u32).collect(),
            ledger,
            publisher,
            acked,
        }
    }

    /// The next messages to send, at most `most`. They count as sent from now.
    ///
    /// It waits for half the window to be free. Refilling at once would let batches crumble, to a
    /// size set by how each server happens to cut its writes.
    pub fn poll_batch(&self, context: &mut Context, most: usize) -> Poll<Range<u64>> {
        let (ledger, flight) = (&*self.ledger, self.flight());
        let first = flight.sent.get();
        let mut finished = flight.delivered.get();
        if self.acked {
            finished = finished.min(flight.answered.get());
        }
        let room = flight.window - (first - finished);
        if room < flight.window.div_ceil(2) || first == flight.allowed.get() {
            flight.publisher.set(Some(context.waker().clone()));
            return Poll::Pending;
        }
        let most = most.min(BATCH_BYTES.div_ceil(ledger.shape.bytes)) as u64;
        let end = flight.allowed.get().min(first + room.min(most));
        let (now, schedule) = (ledger.now(), ledger.schedule.get());
        for message in first..end {
            let slot = flight.slot(message);
            slot.awaited_deliveries.set(ledger.shape.fanout as u32);
            let due = schedule.map(|schedule| self.due(message, schedule));
            slot.sent_at.set(due.unwrap_or(now));
        }
        flight.sent.set(end);
        Poll::Ready(first..end)
    }

    /// Counts the server's answers to publishes.
    pub fn answered(&self, publishes: usize) {
        let flight = self.flight();
        flight.answered.update(|count| count + publishes as u64);
        if self.acked {
            flight.wake();
        }
    }

    #[inline]
    pub fn channel(&self, message: u64) -> &[u8] {
        let place = message % self.round.len() as u64;
        let channel = self.round[place as usize];
        self.ledger.names.channel(channel as usize)
    }

    #[inline]
    pub fn put_payload(&self, message: u64, out: &mut impl BufMut) {
        out.put_u64_le(message << PUBLISHER_BITS | self.publisher as u64);
        out.put_slice(self.ledger.body(message));
    }

    fn due(&self, message: u64, schedule: Schedule) -> u64 {
        let own_turns = message - self.flight().phase_start.get();
        let turn = own_turns * self.ledger.shape.publishers as u64 + self.publisher as u64;
        schedule.start + (turn as f64 * schedule.interval) as u64
    }

    fn flight(&self) -> &Flight {
        &self.ledger.flights[self.publisher]
    }
}
