//! What a call has been sent and has not yet read.
//!
//! Frames are taken from h2 as they arrive, so that small ones can be joined and all of them count
//! towards `max-total-input`. The client's window opens only as the call reads.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker, ready};

use belfry_broker::CloseReason;
use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use hyper::body::{Body, Frame};
use parking_lot::Mutex;
use tonic::Status;

use super::framing::Framing;
use crate::budget::{Holding, MemoryBudget};

/// A smaller frame is copied, or it would keep the connection's whole read buffer alive.
const SHARE_BYTES: usize = 8 * 1024;
const JOINED_BYTES: usize = 64 * 1024;
/// Less than this is part of what any call costs, and is not worth the budget's lock.
const COUNTED_BYTES: usize = 4 * 1024;

/// The call's end.
pub(crate) struct RequestBody(Arc<Mutex<Input>>);

/// The connection's end. It finishes with the request, or when the call lets go.
pub(super) struct Receiver(Weak<Mutex<Input>>);

struct Input {
    /// Gone once the call has been evicted.
    stream: Option<RecvStream>,
    pieces: VecDeque<Bytes>,
    /// Small frames, which follow `pieces`.
    joined: BytesMut,
    unread: usize,
    framing: Framing,
    end: Option<Result<(), Status>>,
    budget: Arc<MemoryBudget>,
    holding: Option<Holding>,
    this: Weak<Mutex<Self>>,
    reader: Option<Waker>,
    receiver: Option<Waker>,
}

pub(super) fn open(stream: RecvStream, budget: &Arc<MemoryBudget>) -> (RequestBody, Receiver) {
    let input = Arc::new_cyclic(|this| {
        Mutex::new(Input {
            stream: Some(stream),
            pieces: VecDeque::new(),
            joined: BytesMut::new(),
            unread: 0,
            framing: Framing::default(),
            end: None,
            budget: Arc::clone(budget),
            holding: None,
            this: this.clone(),
            reader: None,
            receiver: None,
        })
    });
    let receiver = Receiver(Arc::downgrade(&input));
    (RequestBody(input), receiver)
}

impl RequestBody {
    /// Whether all of it has arrived, and that is little.
    pub(crate) fn is_small(&self) -> bool {
        let input = self.0.lock();
        input.end.is_some() && input.unread < COUNTED_BYTES
    }
}

impl Input {
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<()> {
        while let Some(stream) = &mut self.stream
            && self.end.is_none()
        {
            match ready!(stream.poll_data(context)) {
                Some(Ok(data)) => self.push(data),
                Some(Err(error)) => self.end = Some(Err(error.into())),
                None => self.end = Some(Ok(())),
            }
        }
        Poll::Ready(())
    }

    fn push(&mut self, data: Bytes) {
        self.unread += data.len();
        let is_shared = data.len() >= SHARE_BYTES;
        if !self.joined.is_empty() && (is_shared || self.joined.len() + data.len() > JOINED_BYTES) {
            self.pieces
                .push_back(std::mem::take(&mut self.joined).freeze());
        }
        match is_shared {
            true => self.pieces.push_back(data),
            false => self.joined.extend_from_slice(&data),
        }
    }

    fn pop(&mut self) -> Option<Bytes> {
        let stream = self.stream.as_mut().filter(|_| self.unread > 0)?;
        let data = self.pieces.pop_front();
        let data = data.unwrap_or_else(|| std::mem::take(&mut self.joined).freeze());
        if self.end.is_none() {
            // It fails only for a stream that has ended.
            let _ = stream.flow_control().release_capacity(data.len());
        }
        self.unread -= data.len();
        self.framing.advance(&data);
        self.count();
        Some(data)
    }

    fn count(&mut self) {
        let held = self.unread + self.framing.held();
        if held < COUNTED_BYTES {
            self.holding = None;
            return;
        }
        let holding = self.holding.get_or_insert_with(|| {
            let this = self.this.clone();
            // In a task, since whoever passes the limit holds the lock of an input.
            let evict = async move {
                if let Some(input) = this.upgrade() {
                    input.lock().evict();
                }
            };
            self.budget.hold(move || drop(tokio::spawn(evict)))
        });
        holding.set(held);
    }

    fn evict(&mut self) {
        let reason = CloseReason::TotalInput;
        tracing::warn!(
            unread = self.unread,
            reason = reason.label(),
            "ending a gRPC call: {reason}"
        );
        self.end = Some(Err(Status::resource_exhausted(reason.to_string())));
        (self.stream, self.holding) = (None, None);
        (self.pieces, self.joined, self.unread, self.framing) = Default::default();
        [self.reader.take(), self.receiver.take()]
            .into_iter()
            .flatten()
            .for_each(Waker::wake);
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        if let Some(receiver) = self.receiver.take() {
            receiver.wake();
        }
    }
}

impl Future for Receiver {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Some(input) = self.0.upgrade() else {
            return Poll::Ready(());
        };
        let mut input = input.lock();
        let received = input.poll_receive(context);
        input.count();
        input.receiver = received.is_pending().then(|| context.waker().clone());
        if (input.unread > 0 || received.is_ready())
            && let Some(reader) = input.reader.take()
        {
            reader.wake();
        }
        received
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let mut input = self.0.lock();
        if let Some(data) = input.pop() {
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        let Some(end) = &input.end else {
            input.reader = Some(context.waker().clone());
            return Poll::Pending;
        };
        Poll::Ready(end.clone().err().map(Err))
    }
}
