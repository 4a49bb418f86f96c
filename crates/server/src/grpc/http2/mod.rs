//! A client's HTTP/2 connection.
//!
//! It is driven through h2 itself. hyper can neither change a window later nor tell what a call has
//! not yet read, and both are needed to bound the memory of all connections together.

mod chunk;
mod framing;
mod output;
mod request;
mod response;
mod socket;
mod waker;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use belfry_net::Stream;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use h2::{Ping, PingPong};
use http::Request;
use tokio::time::{Instant, Sleep, sleep};

pub(super) use output::Output;
pub(super) use request::RequestBody;
pub(super) use response::Responder;
pub(super) use socket::ReadLimit;

use crate::budget::MemoryBudget;
use crate::flusher::Flusher;
use crate::node::Node;
use chunk::Chunk;
use request::Receiver;
use socket::{Socket, TURN_BYTES};
use waker::H2Waker;

/// How far a client may send ahead of a call's reading.
const STREAM_WINDOW: u32 = 2 << 20;
/// The same while `max-total-input` is half used, so that clients wait rather than being evicted.
const SMALL_STREAM_WINDOW: u32 = 64 << 10;
/// HTTP/2's largest, so that a stalled call cannot hold up the others.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;
/// HTTP/2's default of 16 KiB would cost a system call for each 16 KiB. The read buffer grows to this.
pub(super) const MAX_FRAME_BYTES: u32 = 256 << 10;
const MAX_HEADER_BYTES: u32 = 16 << 10;
pub(super) const MAX_STREAMS: u32 = 100_000;

/// It must stay with the task that accepted it.
pub(super) struct Connection<Call> {
    h2: h2::server::Connection<Socket, Chunk>,
    h2_waker: H2Waker,
    /// Those that run in the connection's own task.
    calls: FuturesUnordered<Call>,
    limit: Arc<ReadLimit>,
    receivers: FuturesUnordered<Receiver>,
    keepalive: Keepalive,
    window: u32,
    node: Arc<Node>,
}

impl<Call: Future<Output = ()>> Connection<Call> {
    pub(super) async fn accept(
        node: &Arc<Node>,
        stream: Stream,
        limit: Arc<ReadLimit>,
        flusher: Flusher<Output>,
    ) -> Option<Self> {
        let window = window_for(&node.input, STREAM_WINDOW);
        let h2_waker = poll_fn(|context| Poll::Ready(H2Waker::new(context.waker()))).await;
        let output = Output::new(stream, flusher, h2_waker.waker.clone());
        let handshake = h2::server::Builder::new()
            .initial_window_size(window)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(MAX_FRAME_BYTES)
            // It only caps the window that h2 reports. A `Responder` bounds what is buffered.
            .max_send_buffer_size(u32::MAX as usize)
            .max_header_list_size(MAX_HEADER_BYTES)
            .max_concurrent_streams(MAX_STREAMS)
            // These end the whole connection, and ordinary clients pass h2's defaults. What they
            // guard against cannot pile up here, where each turn of reading is short.
            .data_frame_budget(usize::MAX)
            .max_pending_accept_reset_streams(MAX_STREAMS as usize)
            .max_local_error_reset_streams(Some(MAX_STREAMS as usize))
            .handshake(Socket::new(output, Arc::clone(&limit)));
        let mut h2 = handshake.await.ok()?;
        Some(Self {
            keepalive: Keepalive::new(h2.ping_pong()?, node.settings.keepalive),
            h2,
            h2_waker,
            calls: FuturesUnordered::new(),
            limit,
            receivers: FuturesUnordered::new(),
            window,
            node: Arc::clone(node),
        })
    }

    /// Hands each call to `start` until the connection ends, and runs what that gives back. Safe to
    /// cancel.
    pub(super) async fn serve(
        &mut self,
        mut start: impl FnMut(Request<RequestBody>, Responder) -> Option<Call>,
    ) {
        poll_fn(|context| self.poll_turn(context, &mut start)).await;
    }

    /// Asks the client to make no further calls. The connection ends with the last one.
    pub(super) fn go_away(&mut self) {
        self.h2.graceful_shutdown();
    }

    fn poll_turn(
        &mut self,
        context: &mut Context<'_>,
        start: &mut impl FnMut(Request<RequestBody>, Responder) -> Option<Call>,
    ) -> Poll<()> {
        (self.h2_waker).before_polling(|| poll_all(&mut self.calls, context));
        let window = window_for(&self.node.input, self.window);
        // It fails until the client has acknowledged the last change.
        if window != self.window && self.h2.set_initial_window_size(window).is_ok() {
            self.window = window;
        }
        let (mut h2_context, running) =
            (Context::from_waker(&self.h2_waker.waker), self.calls.len());
        while let Poll::Ready(call) = self.h2.poll_accept(&mut h2_context) {
            let Some(Ok((request, response))) = call else {
                return Poll::Ready(());
            };
            let request = request.map(|stream| {
                let (body, mut receiver) = request::open(stream, &self.node.input);
                // Most requests have arrived whole.
                if receiver
                    .poll_unpin(&mut Context::from_waker(Waker::noop()))
                    .is_pending()
                {
                    self.receivers.push(receiver);
                }
                body
            });
            self.calls
                .extend(start(request, Responder::new(response, &self.node)));
        }
        poll_all(&mut self.receivers, context);
        if self.calls.len() > running {
            // Their answers go out on the next turn, behind the subscribers that they wake.
            poll_all(&mut self.calls, context);
        }
        let read = self.limit.end_turn();
        if read >= TURN_BYTES {
            context.waker().wake_by_ref();
        }
        self.keepalive.poll_silence(context, read > 0)
    }
}

fn poll_all(futures: &mut FuturesUnordered<impl Future>, context: &mut Context<'_>) {
    while !futures.is_empty() && futures.poll_next_unpin(context).is_ready() {}
}

/// The window shrinks when half the budget is used, and grows again below a quarter.
fn window_for(input: &MemoryBudget, current: u32) -> u32 {
    match input.used() / (input.limit() / 4).max(1) {
        0 => STREAM_WINDOW,
        1 => current,
        _ => SMALL_STREAM_WINDOW,
    }
}

struct Keepalive {
    pings: PingPong,
    interval: Duration,
    timer: Pin<Box<Sleep>>,
    last_heard: Instant,
    is_pinged: bool,
}

impl Keepalive {
    fn new(pings: PingPong, interval: Duration) -> Self {
        Self {
            pings,
            interval,
            timer: Box::pin(sleep(interval)),
            last_heard: Instant::now(),
            is_pinged: false,
        }
    }

    /// Ready once the client has been silent for one interval, and for another after a ping.
    fn poll_silence(&mut self, context: &mut Context<'_>, is_heard: bool) -> Poll<()> {
        if is_heard {
            (self.last_heard, self.is_pinged) = (Instant::now(), false);
        }
        loop {
            ready!(self.timer.as_mut().poll(context));
            if self.is_pinged {
                return Poll::Ready(());
            }
            let mut since = self.last_heard;
            if since.elapsed() >= self.interval {
                // h2 sends no ping before the last one's answer has been collected.
                let _ = self.pings.poll_pong(context);
                let _ = self.pings.send_ping(Ping::opaque());
                (since, self.is_pinged) = (Instant::now(), true);
            }
            self.timer.as_mut().reset(since + self.interval);
        }
    }
}
