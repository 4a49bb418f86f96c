//! Publishes on their way to a node.
//!
//! Callers encode straight into the newest batch. The connection takes batches as fast as it can
//! send them, so a batch is whatever piled up meanwhile.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use belfry_proto::encoded::Encoded;
use belfry_proto::fields::{field_size, put_field, put_field_header};
use belfry_proto::numbers::publication::{CHANNEL, PAYLOAD};
use belfry_proto::numbers::publish_stream_request::MESSAGES;
use belfry_proto::v1::{PublishStreamRequest, PublishStreamResponse};
use bytes::Bytes;
use futures_util::Stream;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{Notify, SetOnce};
use tokio::task::{coop, yield_now};

use crate::{Ack, Error};

/// A batch grows to this size. A larger message travels alone.
const BATCH_BYTES: usize = 128 << 10;
/// Callers wait while this much is unanswered.
const QUEUE_BYTES: usize = 4 << 20;
/// With this many batches unanswered, the newest is left to fill.
const EAGER_BATCHES: usize = 16;
/// How long the nodes are sure to remember a batch.
const REPEAT_TIME: Duration = Duration::from_secs(60);

/// The node's answer to one batch, shared by all who have a message in it.
pub(crate) type Outcome = Arc<SetOnce<Result<PublishStreamResponse, Error>>>;

/// Where a message's answer will be.
pub(crate) struct Ticket {
    pub(crate) outcome: Outcome,
    pub(crate) index: u32,
}

struct QueuedRequest<Body> {
    /// An encoded `PublishStreamRequest`.
    body: Body,
    messages: u32,
    outcome: Outcome,
    first_sent: Option<Instant>,
    /// What it fails with, once a node may have published it.
    doubt: Option<Error>,
}

#[derive(Default)]
struct State {
    /// The newest batch, which still takes messages.
    open: Option<QueuedRequest<Vec<u8>>>,
    /// Older batches, the oldest first. The first `sent` of them are with the node.
    sealed: VecDeque<QueuedRequest<Bytes>>,
    sealed_bytes: usize,
    sent: usize,
    /// That of the newest batch.
    number: u64,
    /// Tells the current stream from an ended one that the connection may still poll.
    stream: u64,
    waker: Option<Waker>,
    closed: bool,
    /// Why nothing will ever be sent again.
    abandoned: Option<Error>,
}

impl State {
    fn seal(&mut self) {
        if let Some(batch) = self.open.take() {
            self.sealed_bytes += batch.body.len();
            self.sealed.push_back(QueuedRequest {
                body: batch.body.into(),
                messages: batch.messages,
                outcome: batch.outcome,
                first_sent: None,
                doubt: None,
            });
        }
    }

    fn settle_oldest(&mut self, outcome: Result<PublishStreamResponse, Error>) {
        if let Some(batch) = self.sealed.pop_front() {
            self.sealed_bytes -= batch.body.len();
            self.sent = self.sent.saturating_sub(1);
            let outcome = outcome.map_err(|error| batch.doubt.unwrap_or(error));
            let first = batch.outcome.set(outcome).is_ok();
            assert!(first, "a batch leaves the queue once");
        }
    }

    fn fail_all(&mut self, error: &Error) {
        self.seal();
        while !self.sealed.is_empty() {
            self.settle_oldest(Err(error.clone()));
        }
    }

    fn wake_stream(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

/// What became of the batches that a stream had not answered when it ended.
pub(crate) enum Unanswered {
    /// None was published, so all can be sent again.
    Unpublished,
    /// The oldest was refused, and the node read no further.
    OldestRefused(Error),
    /// Any of them may have been published.
    Unknown(Error),
    /// The same, but the cluster would drop a repeat.
    Repeatable(Error),
}

pub(crate) struct Queue {
    state: Mutex<State>,
    /// The fields that all requests share.
    header: PublishStreamRequest,
    /// Held while waiting for room, so that callers get in in the order that they came.
    turnstile: tokio::sync::Mutex<()>,
    /// How many callers are at the turnstile: the strong count, less this one.
    waiting: Arc<()>,
    room: Notify,
}

impl Queue {
    pub(crate) fn new(ack: Ack) -> Self {
        let header = PublishStreamRequest {
            messages: Vec::new(),
            ack: ack.into(),
            skip_refused: true,
            // Not from a generator that a fork or a fixed seed could make the same elsewhere.
            producer: RandomState::new().hash_one(Instant::now()) | 1,
            number: 0,
        };
        Self {
            state: Mutex::default(),
            header,
            turnstile: tokio::sync::Mutex::default(),
            waiting: Arc::default(),
            room: Notify::new(),
        }
    }

    /// Queues a message once there is room. If this is cancelled, the message was not queued.
    pub(crate) async fn push(&self, channel: &[u8], payload: &[u8]) -> Ticket {
        if Arc::strong_count(&self.waiting) == 1
            && let Some(ticket) = self.try_push(channel, payload)
        {
            return ticket;
        }
        let _waiting = self.waiting.clone();
        // A forced yield here would cost the caller its place in the line.
        let _turn = coop::unconstrained(self.turnstile.lock()).await;
        loop {
            let room = self.room.notified();
            if let Some(ticket) = self.try_push(channel, payload) {
                return ticket;
            }
            room.await;
        }
    }

    fn try_push(&self, channel: &[u8], payload: &[u8]) -> Option<Ticket> {
        let mut state = self.state.lock();
        if state.sealed_bytes >= QUEUE_BYTES {
            return None;
        }
        let size = channel.len() + payload.len();
        let overfills = |batch: &QueuedRequest<Vec<u8>>| batch.body.len() + size > BATCH_BYTES;
        if state.open.as_ref().is_some_and(overfills) {
            state.seal();
        }
        state.number += u64::from(state.open.is_none());
        let number = state.number;
        let batch = state.open.get_or_insert_with(|| QueuedRequest {
            body: PublishStreamRequest {
                number,
                ..self.header.clone()
            }
            .encode_to_vec(),
            messages: 0,
            outcome: Outcome::default(),
            first_sent: None,
            doubt: None,
        });
        encode_publication(channel, payload, &mut batch.body);
        let ticket = Ticket {
            outcome: batch.outcome.clone(),
            index: batch.messages,
        };
        batch.messages += 1;
        if ticket.index == 0 {
            state.wake_stream();
            if let Some(error) = state.abandoned.clone() {
                state.fail_all(&error);
            }
        }
        Some(ticket)
    }

    /// Lets the connection run, if it shares the caller's thread and a full batch waits for it.
    pub(crate) async fn give_way(&self) {
        let behind = {
            let state = self.state.lock();
            state.sent < state.sealed.len()
        };
        if behind {
            yield_now().await;
        }
    }

    /// The requests of a new stream. Batches that could be delivered twice on it fail instead.
    pub(crate) fn requests(self: &Arc<Self>, deduplicates: bool) -> Requests {
        let mut state = self.state.lock();
        let is_recent = |batch: &QueuedRequest<Bytes>| {
            batch
                .first_sent
                .is_some_and(|sent| sent.elapsed() < REPEAT_TIME)
        };
        while let Some(batch) = state
            .sealed
            .front()
            .filter(|batch| !(deduplicates && is_recent(batch)))
            && let Some(doubt) = batch.doubt.clone()
        {
            state.settle_oldest(Err(doubt));
            self.room.notify_waiters();
        }
        Requests {
            stream: state.stream,
            queue: self.clone(),
        }
    }

    /// Settles the oldest batch that was sent. False if the response cannot be its answer.
    pub(crate) fn answer(&self, response: PublishStreamResponse) -> bool {
        let mut state = self.state.lock();
        if state.sent == 0 || state.sealed[0].messages as usize != response.receivers.len() {
            return false;
        }
        state.settle_oldest(Ok(response));
        if state.open.is_some() {
            state.wake_stream();
        }
        self.room.notify_waiters();
        true
    }

    pub(crate) fn end_stream(&self, unanswered: Unanswered) {
        let mut state = self.state.lock();
        match unanswered {
            Unanswered::OldestRefused(error) if state.sent > 0 => state.settle_oldest(Err(error)),
            Unanswered::Unknown(error) => {
                while state.sent > 0 {
                    state.settle_oldest(Err(error.clone()));
                }
            }
            Unanswered::Repeatable(error) => {
                let sent = state.sent;
                (state.sealed.range_mut(..sent))
                    .for_each(|batch| batch.doubt = Some(error.clone()));
            }
            _ => {}
        }
        state.sent = 0;
        state.stream += 1;
        state.wake_stream();
        self.room.notify_waiters();
    }

    /// Fails all that is queued. Only for use between streams.
    pub(crate) fn fail_all(&self, error: &Error) {
        self.state.lock().fail_all(error);
        self.room.notify_waiters();
    }

    /// Fails all that is queued, and all that comes later.
    pub(crate) fn abandon(&self, error: Error) {
        self.state.lock().abandoned = Some(error.clone());
        self.fail_all(&error);
    }

    /// Ends the stream once all that is queued has been sent.
    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.seal();
        state.closed = true;
        state.wake_stream();
    }

    pub(crate) fn is_finished(&self) -> bool {
        let state = self.state.lock();
        state.closed && state.sealed.is_empty()
    }
}

pub(crate) struct Requests {
    queue: Arc<Queue>,
    stream: u64,
}

impl Stream for Requests {
    type Item = Encoded;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Encoded>> {
        let mut state = self.queue.state.lock();
        if state.stream != self.stream {
            return Poll::Ready(None);
        }
        if state.sent == state.sealed.len() && state.sent < EAGER_BATCHES {
            state.seal();
        }
        let next = state.sent;
        if let Some(batch) = state.sealed.get_mut(next) {
            batch.first_sent.get_or_insert_with(Instant::now);
            let request = Encoded(vec![batch.body.clone()]);
            state.sent += 1;
            return Poll::Ready(Some(request));
        }
        if state.closed {
            return Poll::Ready(None);
        }
        state.waker = Some(context.waker().clone());
        Poll::Pending
    }
}

/// Appends one entry of `PublishStreamRequest.messages`, which prost could encode only from
/// owned bytes.
fn encode_publication(channel: &[u8], payload: &[u8], out: &mut Vec<u8>) {
    let length = field_size(channel.len()) + field_size(payload.len());
    out.reserve(field_size(length));
    put_field_header::<MESSAGES>(out, length);
    put_field::<CHANNEL>(out, channel);
    put_field::<PAYLOAD>(out, payload);
}

#[cfg(test)]
mod tests;
