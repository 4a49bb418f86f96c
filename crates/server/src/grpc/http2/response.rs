//! Sends a call's response, no faster than its client takes it.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use belfry_broker::CloseReason;
use futures_util::StreamExt;
use h2::server::SendResponse;
use h2::{Reason, SendStream};
use http::{HeaderMap, Response};
use hyper::body::Body as _;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tonic::Status;
use tonic::body::Body;

use super::chunk::{Chunk, Messages, Unwritten};
use crate::grpc::encoded::{self, EncodedResponses};
use crate::node::Node;

/// With this much unwritten, no more of the response is made.
const UNWRITTEN_BYTES: usize = 32 * 1024;
/// What a client has not taken in this time counts as stalled. Counting it sooner would end healthy
/// streams whenever many get a large message at once.
const STALLED_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct Responder {
    head: SendResponse<Chunk>,
    /// Once the headers have been sent.
    body: Option<SendStream<Chunk>>,
    unwritten: Arc<Unwritten>,
    node: Arc<Node>,
}

impl Responder {
    pub(super) fn new(head: SendResponse<Chunk>, node: &Arc<Node>) -> Self {
        Self {
            head,
            body: None,
            unwritten: Arc::default(),
            node: Arc::clone(node),
        }
    }

    /// Drops `work` and gives `None` if the client cancels the call first.
    pub(crate) async fn unless_cancelled<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let cancelled = poll_fn(|context| self.poll_cancelled(context));
        tokio::select! {
            biased;
            outcome = work => Some(outcome),
            _ = cancelled => None,
        }
    }

    fn poll_cancelled(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let reset = match &mut self.body {
            Some(body) => body.poll_reset(context),
            None => self.head.poll_reset(context),
        };
        reset.map(drop)
    }

    /// Gives `None` if the call ended early. If this is dropped, [`fail`](Self::fail) can end it.
    pub(crate) async fn send(&mut self, response: Response<Body>) -> Option<()> {
        let (mut head, body) = response.into_parts();
        let encoded = encoded::take(&mut head.extensions);
        let is_empty = body.is_end_stream();
        let stream = self
            .head
            .send_response(Response::from_parts(head, ()), is_empty);
        self.body = Some(stream.ok()?);
        let trailers = match encoded {
            _ if is_empty => return Some(()),
            Some(responses) => {
                drop(body);
                trailers(&self.send_encoded(responses).await?)
            }
            None => self.send_body(body).await?,
        };
        self.body.as_mut()?.send_trailers(trailers).ok()
    }

    async fn send_body(&mut self, mut body: Body) -> Option<HeaderMap> {
        loop {
            let frame = poll_fn(|context| Pin::new(&mut body).poll_frame(context));
            let data = match self.unless_cancelled(frame).await? {
                Some(Ok(frame)) => match frame.into_data() {
                    Ok(data) => data,
                    Err(frame) => return frame.into_trailers().ok(),
                },
                Some(Err(status)) => return Some(trailers(&status)),
                None => return Some(HeaderMap::new()),
            };
            self.send_chunk(Chunk::of(data, &self.unwritten))?;
            self.written_but(UNWRITTEN_BYTES).await;
        }
    }

    async fn send_encoded(&mut self, mut responses: EncodedResponses) -> Option<Status> {
        loop {
            let end = poll_fn(|context| self.poll_send(&mut responses, context)).await?;
            self.written_but(UNWRITTEN_BYTES).await;
            if end.is_some() {
                return end;
            }
        }
    }

    /// Sends the responses that are ready as one chunk. It is itself ready once enough is unwritten,
    /// or with the status at the end of the responses.
    fn poll_send(
        &mut self,
        responses: &mut EncodedResponses,
        context: &mut Context<'_>,
    ) -> Poll<Option<Option<Status>>> {
        let mut messages = Messages::default();
        let end = loop {
            match responses.poll_next_unpin(context) {
                Poll::Ready(Some(Ok(next))) => messages.add(next, |all| self.may_share(all)),
                Poll::Ready(Some(Err(status))) => break Poll::Ready(Some(status)),
                Poll::Ready(None) => break Poll::Ready(Some(Status::ok(""))),
                Poll::Pending => break Poll::Pending,
            }
            if messages.len() > UNWRITTEN_BYTES {
                break Poll::Ready(None);
            }
        };
        if messages.len() > 0 && (self.send_chunk(messages.into_chunk(&self.unwritten))).is_none() {
            return Poll::Ready(None);
        }
        match end {
            Poll::Pending if self.unwritten.bytes() > UNWRITTEN_BYTES => Poll::Ready(Some(None)),
            Poll::Pending => self.poll_cancelled(context).map(|()| None),
            end => end.map(Some),
        }
    }

    /// No eviction frees what h2 shares with an outbox. So it shares only what the client's window
    /// lets it write, and never much of `max-total-backlog`.
    fn may_share(&mut self, bytes: usize) -> bool {
        let fits = |body: &mut SendStream<Chunk>| {
            body.reserve_capacity(bytes);
            body.capacity() >= bytes
        };
        self.node.broker.has_room() && self.body.as_mut().is_some_and(fits)
    }

    fn send_chunk(&mut self, chunk: Chunk) -> Option<()> {
        self.body.as_mut()?.send_data(chunk, false).ok()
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
        if self.unwritten.bytes() <= bytes {
            return;
        }
        // Boxed, so that calls that never wait do not pay for its size.
        Box::pin(async {
            if timeout(STALLED_AFTER, self.unwritten.at_most(bytes)).await.is_ok() {
                return;
            }
            let (evict, evicted) = oneshot::channel();
            let holding = self.node.stalled_output.hold(move || evict.send(()).unwrap_or_default());
            let unwritten = self.unwritten.bytes();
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
