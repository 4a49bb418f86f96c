//! Publishers that wait for acks.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use belfry_proto::peer::BusCounts;
use foldhash::HashMap;
use tokio::sync::oneshot;

/// Resolves once every live peer has delivered some messages, to the number of deliveries of each
/// on all peers together. If the bus stops before that, it never resolves.
#[derive(Debug)]
pub struct Counts {
    messages: usize,
    pending: Option<oneshot::Receiver<Vec<u64>>>,
}

impl Counts {
    pub(crate) fn zero(messages: usize) -> Self {
        Self {
            messages,
            pending: None,
        }
    }
}

impl Future for Counts {
    type Output = Vec<u64>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Vec<u64>> {
        let Some(pending) = &mut self.pending else {
            return Poll::Ready(vec![0; self.messages]);
        };
        if pending.is_terminated() {
            return Poll::Pending;
        }
        std::task::ready!(Pin::new(pending).poll(context)).map_or(Poll::Pending, Poll::Ready)
    }
}

struct Waiter {
    sequences: Range<u64>,
    counts: Vec<u64>,
    reply: oneshot::Sender<Vec<u64>>,
}

#[derive(Default)]
pub(super) struct Waiters {
    /// In sequence order.
    queue: VecDeque<Waiter>,
    /// For each node, where its counts end. A new link repeats counts that may have been lost.
    counted: HashMap<u64, u64>,
}

impl Waiters {
    /// Waits for everything up to the end of `sequences`, which may be empty.
    pub fn add(&mut self, sequences: Range<u64>) -> Counts {
        let messages = (sequences.end - sequences.start) as usize;
        let (reply, pending) = oneshot::channel();
        self.queue.push_back(Waiter {
            sequences,
            counts: vec![0; messages],
            reply,
        });
        Counts {
            messages,
            pending: Some(pending),
        }
    }

    /// The sequence number up to which acks are wanted at once.
    pub fn wanted(&self) -> u64 {
        self.queue.back().map_or(0, |waiter| waiter.sequences.end)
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
        for waiter in waiters.take_while(|waiter| waiter.sequences.start < end) {
            for sequence in waiter.sequences.start.max(start)..waiter.sequences.end.min(end) {
                let total = &mut waiter.counts[(sequence - waiter.sequences.start) as usize];
                *total = total.saturating_add(run.counts[(sequence - run.first) as usize]);
            }
        }
    }

    pub fn release(&mut self, acked: u64) {
        while let Some(waiter) = self
            .queue
            .pop_front_if(|waiter| waiter.sequences.end <= acked)
        {
            // The publisher may have gone.
            let _ = waiter.reply.send(waiter.counts);
        }
    }
}
