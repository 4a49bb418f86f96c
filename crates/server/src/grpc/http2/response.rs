//! Sends a call's response, no faster than its client takes it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use belfry_broker::CloseReason;
use bytes::{Buf, Bytes};
use futures_util::task::AtomicWaker;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use http::{HeaderMap, Response};
use hyper::body::Body as _;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;

use crate::budget::MemoryBudget;

/// With this much unwritten, no more of the response is made.
const UNWRITTEN_BYTES: usize = 32 * 1024;
/// About what h2 needs to keep a frame.
const FRAME_OVERHEAD: usize = 256;
/// What a client has not taken in this time counts as stalled. Counting it sooner would end healthy
/// streams whenever many get a large message at once.
const STALLED_AFTER: Duration = Duration::from_secs(1);

/// What h2 holds of one response.
#[derive(Default)]
struct Unwritten {
    bytes: AtomicUsize,
    waker: AtomicWaker,
}

impl Unwritten {
    async fn at_most(&self, bytes: usize) {
        poll_fn(|context| {
            self.waker.register(context.waker());
            match self.bytes.load(Relaxed) <= bytes {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
    }
}

/// Counts as unwritten until h2 drops it.
pub(super) struct Chunk {
    data: Bytes,
    size: usize,
    unwritten: Arc<Unwritten>,
}

impl Chunk {
    fn new(data: Bytes, unwritten: &Arc<Unwritten>) -> Self {
        let size = data.len() + FRAME_OVERHEAD;
        unwritten.bytes.fetch_add(size, Relaxed);
        let unwritten = Arc::clone(unwritten);
        Self {
            data,
            size,
            unwritten,
        }
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.unwritten.bytes.fetch_sub(self.size, Relaxed);
        self.unwritten.waker.wake();
    }
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.data.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.data
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
    }
}

pub(crate) struct Responder {
    head: SendResponse<Chunk>,
    /// Once the headers have been sent.
    body: Option<SendStream<Chunk>>,
    unwritten: Arc<Unwritten>,
    stalled: Arc<MemoryBudget>,
}

impl Responder {
    pub(super) fn new(head: SendResponse<Chunk>, stalled: &Arc<MemoryBudget>) -> Self {
        Self {
            head,
            body: None,
            unwritten: Arc::default(),
            stalled: Arc::clone(stalled),
        }
    }

    /// Drops `work` and gives `None` if the client cancels the call first.
    pub(crate) async fn unless_cancelled<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let cancelled = poll_fn(|context| match &mut self.body {
            Some(body) => body.poll_reset(context),
            None => self.head.poll_reset(context),
        });
        tokio::select! {
            biased;
            outcome = work => Some(outcome),
            _ = cancelled => None,
        }
    }

    /// Gives `None` if the call ended early. If this is dropped, [`fail`](Self::fail) can end it.
    pub(crate) async fn send(&mut self, response: Response<Body>) -> Option<()> {
        let (head, mut body) = response.into_parts();
        let is_empty = body.is_end_stream();
        let stream = self
            .head
            .send_response(Response::from_parts(head, ()), is_empty);
        self.body = Some(stream.ok()?);
        if is_empty {
            return Some(());
        }
        let trailers = loop {
            let frame = poll_fn(|context| Pin::new(&mut body).poll_frame(context));
            let data = match self.unless_cancelled(frame).await? {
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(data) => data,
                    Err(frame) => break frame.into_trailers().ok()?,
                },
                Some(Err(status)) => break trailers(&status),
                None => break HeaderMap::new(),
            };
            let chunk = Chunk::new(data, &self.unwritten);
            self.body.as_mut()?.send_data(chunk, false).ok()?;
            self.written_but(UNWRITTEN_BYTES).await;
        };
        self.body.as_mut()?.send_trailers(trailers).ok()
    }

    /// Ends the call with `status`, after what has been sent.
    pub(crate) async fn fail(&mut self, status: Status) {
        // Either fails only if the call is over already.
        let _ = match &mut self.body {
            Some(body) => body.send_trailers(trailers(&status)),
            None => self.head.send_response(status.into_http(), true).map(drop),
        };
        self.written_but(UNWRITTEN_BYTES).await;
    }

    /// Waits until at most `bytes` are unwritten. If all stalled responses together grow too large
    /// meanwhile, the largest are reset.
    pub(crate) async fn written_but(&mut self, bytes: usize) {
        if self.unwritten.bytes.load(Relaxed) <= bytes {
            return;
        }
        // Boxed, so that calls that never wait do not pay for its size.
        Box::pin(async {
            if timeout(STALLED_AFTER, self.unwritten.at_most(bytes)).await.is_ok() {
                return;
            }
            let (evict, evicted) = oneshot::channel();
            let holding = self.stalled.hold(move || evict.send(()).unwrap_or_default());
            let unwritten = self.unwritten.bytes.load(Relaxed);
            holding.set(unwritten);
            tokio::select! {
                () = self.unwritten.at_most(bytes) => {}
                _ = evicted => {
                    let reason = CloseReason::TotalBacklog;
                    tracing::warn!(unwritten, reason = reason.label(), "ending a gRPC call: {reason}");
                    // gRPC clients read this as RESOURCE_EXHAUSTED.
                    self.head.send_reset(Reason::ENHANCE_YOUR_CALM);
                }
            }
        })
        .await;
    }
}

fn trailers(status: &Status) -> HeaderMap {
    let mut trailers = HeaderMap::new();
    // Only a message that is no header value fails, and the code is added before it.
    let _ = status.add_header(&mut trailers);
    trailers
}
