//! Publishers that wait for acks.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use std::time::Duration;

use belfry_proto::peer::BusCounts;
use foldhash::HashMap;
use tokio::sync::oneshot;

use super::Nanos;
use super::ring::PeerSet;
use crate::AckWaits;

/// What a publisher waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack {
    None,
    /// That each live peer with a subscriber has queued the messages.
    Queued,
    /// The same, and how many deliveries that made.
    Counted,
}

/// Resolves once the peers concerned have acknowledged: with [`Ack::Counted`] to the number of
/// deliveries of each message on all of them, and else to nothing. If the bus stops before that,
/// it never resolves.
#[derive(Debug)]
pub struct Acks(oneshot::Receiver<Vec<u64>>);

impl Acks {
    pub(super) fn pending() -> (oneshot::Sender<Vec<u64>>, Self) {
        let (reply, pending) = oneshot::channel();
        (reply, Self(pending))
    }
}

impl Future for Acks {
    type Output = Vec<u64>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Vec<u64>> {
        if self.0.is_terminated() {
            return Poll::Pending;
        }
        std::task::ready!(Pin::new(&mut self.0).poll(context)).map_or(Poll::Pending, Poll::Ready)
    }
}

struct Waiter {
    /// The counted messages. It waits for everything up to their end.
    sequences: Range<u64>,
    peers: PeerSet,
    since: Nanos,
    counts: Vec<u64>,
    /// `None` once it is answered.
    reply: Option<oneshot::Sender<Vec<u64>>>,
}

#[derive(Default)]
pub(super) struct Waiters {
    /// In sequence order.
    queue: VecDeque<Waiter>,
    /// For each node, where its counts end. A new link repeats counts that may have been lost.
    counted: HashMap<u64, u64>,
    pub waits: AckWaits,
}

impl Waiters {
    pub fn add(&mut self, sequences: Range<u64>, peers: PeerSet, now: Nanos) -> Acks {
        let (reply, acks) = Acks::pending();
        self.queue.push_back(Waiter {
            counts: vec![0; (sequences.end - sequences.start) as usize],
            sequences,
            peers,
            since: now,
            reply: Some(reply),
        });
        self.waits.waiting += 1;
        acks
    }

    /// Has all wait for every peer, since a node may now have another's bit. False if none waits.
    pub fn widen(&mut self) -> bool {
        self.queue
            .iter_mut()
            .for_each(|waiter| waiter.peers = PeerSet::MAX);
        !self.queue.is_empty()
    }

    pub fn count(&mut self, node: u64, run: &BusCounts) {
        let counted = self.counted.entry(node).or_default();
        let start = run.first.max(*counted);
        let end = run.first.saturating_add(run.counts.len() as u64);
        *counted = end.max(*counted);
        let first = self
            .queue
            .partition_point(|waiter| waiter.sequences.end <= start);
        let waiters = self.queue.range_mut(first..);
        let overlapping = waiters.take_while(|waiter| waiter.sequences.start < end);
        for waiter in overlapping.filter(|waiter| waiter.reply.is_some()) {
            for sequence in waiter.sequences.start.max(start)..waiter.sequences.end.min(end) {
                let total = &mut waiter.counts[(sequence - waiter.sequences.start) as usize];
                *total = total.saturating_add(run.counts[(sequence - run.first) as usize]);
            }
        }
    }

    /// Answers those whose last message is in `sequences` and whose wait `is_over`, given the end of
    /// their messages and their peers.
    pub fn release(
        &mut self,
        sequences: Range<u64>,
        now: Nanos,
        mut is_over: impl FnMut(u64, PeerSet) -> bool,
    ) {
        let first = self
            .queue
            .partition_point(|waiter| waiter.sequences.end <= sequences.start);
        let waiters = self.queue.range_mut(first..);
        for waiter in waiters.take_while(|waiter| waiter.sequences.end <= sequences.end) {
            if let Some(reply) = waiter
                .reply
                .take_if(|_| is_over(waiter.sequences.end, waiter.peers))
            {
                // The publisher may have gone.
                let _ = reply.send(std::mem::take(&mut waiter.counts));
                self.waits.waiting -= 1;
                self.waits.finished += 1;
                self.waits.time += Duration::from_nanos(now.saturating_sub(waiter.since));
            }
        }
        while self
            .queue
            .pop_front_if(|waiter| waiter.reply.is_none())
            .is_some()
        {}
    }

    /// Gives back the queue space of a backlog that is gone.
    pub fn shrink(&mut self) {
        self.queue.shrink_to((2 * self.queue.len()).max(1024));
    }
}
