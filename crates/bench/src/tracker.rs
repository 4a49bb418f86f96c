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

/// A payload starts with a header: the publisher's number and the message's.
pub const HEADER_BYTES: usize = 8;
pub const MAX_PUBLISHERS: usize = 1 << PUBLISHER_BITS;
const PUBLISHER_BITS: u32 = 16;
/// The rest of it is random bytes, taken from one of this many offsets in a pool.
const BODY_VARIANTS: usize = 256;
const BATCH_BYTES: usize = 1 << 20;

#[inline]
pub fn read_header(header: [u8; HEADER_BYTES]) -> (usize, u64) {
    let header = u64::from_le_bytes(header);
    (header as usize % MAX_PUBLISHERS, header >> PUBLISHER_BITS)
}

pub struct Tracker {
    pub shape: Shape,
    pub names: Names,
    pub windows: Vec<Window>,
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

/// The send window of one publisher, whose messages are numbered from 0.
pub struct Window {
    /// Messages from here on must wait.
    allowed: Cell<u64>,
    /// The first message of the current phase of the run.
    phase_start: Cell<u64>,
    sent: Cell<u64>,
    /// All before this one have reached all their subscribers.
    delivered: Cell<u64>,
    answered: Cell<u64>,
    size: u64,
    /// A ring with a power of two of slots.
    slots: Box<[Slot]>,
    publisher: Cell<Option<Waker>>,
}

#[derive(Clone, Default)]
struct Slot {
    awaited_deliveries: Cell<u32>,
    sent_at: Cell<u64>,
}

impl Tracker {
    pub fn new(shape: Shape, slot_owners: &[usize], timed: bool) -> Rc<Self> {
        let mut pool = vec![0; shape.bytes + BODY_VARIANTS];
        fastrand::fill(&mut pool);
        let window = |_| Window::new(shape.window);
        let histogram = || Histogram::new(3).expect("3 digits are in range").into();
        Rc::new(Self {
            shape,
            names: Names::new(&shape, slot_owners),
            windows: (0..shape.publishers).map(window).collect(),
            latencies: timed.then(histogram),
            schedule: Cell::new(None),
            pool,
            origin: Instant::now(),
        })
    }

    /// Nanoseconds since the tracker was made.
    pub fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    /// What follows the header in a message's payload.
    #[inline]
    pub fn body(&self, message: u64) -> &[u8] {
        &self.pool[message as usize % BODY_VARIANTS..][..self.shape.bytes - HEADER_BYTES]
    }

    /// Messages that have reached all their subscribers.
    pub fn delivered(&self) -> u64 {
        self.total(|window| window.delivered.get())
    }

    pub fn undelivered(&self) -> u64 {
        self.total(|window| window.sent.get() - window.delivered.get())
    }

    /// Whether all that was allowed has been sent, delivered and answered.
    pub fn is_settled(&self) -> bool {
        self.windows
            .iter()
            .all(|window| window.delivered.get().min(window.answered.get()) >= window.allowed.get())
    }

    fn total(&self, count: impl Fn(&Window) -> u64) -> u64 {
        self.windows.iter().map(count).sum()
    }
}

impl Window {
    fn new(size: usize) -> Self {
        Self {
            allowed: Cell::new(0),
            phase_start: Cell::new(0),
            sent: Cell::new(0),
            delivered: Cell::new(0),
            answered: Cell::new(0),
            size: size as u64,
            slots: vec![Slot::default(); size.next_power_of_two()].into(),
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
pub struct MessageSource {
    pub tracker: Rc<Tracker>,
    publisher: usize,
    round: Vec<u32>,
    /// Whether a message leaves the window only once it is answered too.
    acked: bool,
}

impl MessageSource {
    pub fn new(tracker: Rc<Tracker>, publisher: usize, acked: bool) -> Self {
        let round = tracker.shape.round_of(publisher);
        Self {
            round: round.map(|channel| channel as u32).collect(),
            tracker,
            publisher,
            acked,
        }
    }

    /// The next messages to send, at most `most`. They count as sent from now.
    ///
    /// It waits for half the window to be free. Refilling at once would let batches crumble, to a
    /// size set by how each server happens to cut its writes.
    pub fn poll_batch(&self, context: &mut Context, most: usize) -> Poll<Range<u64>> {
        let (tracker, window) = (&*self.tracker, self.window());
        let first = window.sent.get();
        let mut finished = window.delivered.get();
        if self.acked {
            finished = finished.min(window.answered.get());
        }
        let room = window.size - (first - finished);
        if room < window.size.div_ceil(2) || first == window.allowed.get() {
            window.publisher.set(Some(context.waker().clone()));
            return Poll::Pending;
        }
        let most = most.min(BATCH_BYTES.div_ceil(tracker.shape.bytes)) as u64;
        let end = window.allowed.get().min(first + room.min(most));
        let (now, schedule) = (tracker.now(), tracker.schedule.get());
        for message in first..end {
            let slot = window.slot(message);
            slot.awaited_deliveries.set(tracker.shape.fanout as u32);
            let due = schedule.map(|schedule| self.due(message, schedule));
            slot.sent_at.set(due.unwrap_or(now));
        }
        window.sent.set(end);
        Poll::Ready(first..end)
    }

    /// Counts the server's answers to publishes.
    pub fn answered(&self, publishes: usize) {
        let window = self.window();
        window.answered.update(|count| count + publishes as u64);
        if self.acked {
            window.wake();
        }
    }

    #[inline]
    pub fn channel(&self, message: u64) -> &[u8] {
        let place = message % self.round.len() as u64;
        let channel = self.round[place as usize];
        self.tracker.names.channel(channel as usize)
    }

    #[inline]
    pub fn put_payload(&self, message: u64, out: &mut impl BufMut) {
        out.put_u64_le(message << PUBLISHER_BITS | self.publisher as u64);
        out.put_slice(self.tracker.body(message));
    }

    fn due(&self, message: u64, schedule: Schedule) -> u64 {
        let own_turns = message - self.window().phase_start.get();
        let turn = own_turns * self.tracker.shape.publishers as u64 + self.publisher as u64;
        schedule.start + (turn as f64 * schedule.interval) as u64
    }

    fn window(&self) -> &Window {
        &self.tracker.windows[self.publisher]
    }
}
