//! A client's stream, whose small writes are joined and left to a flusher.
//!
//! h2 writes and flushes each DATA frame of 256 bytes or more alone. So an answer and its trailers
//! would take two system calls, and a client that keeps HTTP/2's usual frames one for each 16 KiB.

use std::io::{self, IoSlice};
use std::os::fd::RawFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use belfry_net::Stream;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::flusher::{Flush, Flusher};

/// The largest frame that a client takes unless it says otherwise.
const USUAL_FRAME_BYTES: usize = 9 + (16 << 10);
/// With the frame that follows them, these fill one write of 64 KiB.
const HELD_BYTES: usize = 3 * USUAL_FRAME_BYTES;

pub(crate) struct Output {
    state: Mutex<State>,
    flusher: Flusher<Self>,
    /// Has h2 flush.
    connection: Waker,
}

struct State {
    stream: Stream,
    /// Unless it is empty, the flusher will come for it, or the stream is blocked.
    held: Vec<u8>,
    is_queued: bool,
    /// The flusher is sending what came before `held`.
    is_sending: bool,
    /// The connection waits for the end of that.
    is_awaited: bool,
    /// The socket is full or broken. Until that is over, the connection does the writing.
    is_blocked: bool,
}

impl Output {
    pub(super) fn new(stream: Stream, flusher: Flusher<Self>, connection: Waker) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                stream,
                held: Vec::new(),
                is_queued: false,
                is_sending: false,
                is_awaited: false,
                is_blocked: false,
            }),
            flusher,
            connection,
        })
    }

    pub(super) fn poll_read(
        &self,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.state.lock().stream).poll_read(context, buffer)
    }

    pub(super) fn poll_write(
        self: &Arc<Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = slices.iter().map(|slice| slice.len()).sum();
        let mut state = self.state.lock();
        if state.is_blocked || length > USUAL_FRAME_BYTES || state.held.len() + length > HELD_BYTES
        {
            return match ready!(state.poll_write_held(context, slices))? {
                0 => Pin::new(&mut state.stream).poll_write_vectored(context, slices),
                written => Poll::Ready(Ok(written)),
            };
        }
        let more_follows = length == USUAL_FRAME_BYTES && state.held.is_empty();
        (state.held).reserve(if more_follows { HELD_BYTES } else { length });
        (slices.iter()).for_each(|slice| state.held.extend_from_slice(slice));
        if !std::mem::replace(&mut state.is_queued, true) {
            drop(state);
            self.flusher.queue(Arc::clone(self));
        }
        Poll::Ready(Ok(length))
    }

    /// What the flusher will send counts as flushed.
    pub(super) fn poll_flush(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.state.lock();
        match state.is_sending || !state.is_blocked && !state.held.is_empty() {
            true => Poll::Ready(Ok(())),
            false => state.poll_flush(context),
        }
    }

    pub(super) fn poll_shutdown(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut state = self.state.lock();
        ready!(state.poll_flush(context))?;
        Pin::new(&mut state.stream).poll_shutdown(context)
    }
}

impl State {
    /// Writes all that is held, and gives how much of `following` went with it.
    fn poll_write_held(
        &mut self,
        context: &mut Context<'_>,
        following: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.is_sending {
            self.is_awaited = true;
            return Poll::Pending;
        }
        let mut beyond = 0;
        while !self.held.is_empty() {
            self.is_blocked = true;
            let mut all = SmallVec::<[_; 4]>::from_slice(&[IoSlice::new(&self.held)]);
            all.extend_from_slice(following);
            let written = ready!(Pin::new(&mut self.stream).poll_write_vectored(context, &all))?;
            drop(all);
            match written.checked_sub(self.held.len()) {
                Some(rest) => (self.held, beyond) = (Vec::new(), rest),
                None if written == 0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                None => drop(self.held.drain(..written)),
            }
        }
        self.is_blocked = false;
        Poll::Ready(Ok(beyond))
    }

    fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_write_held(context, &[]))?;
        Pin::new(&mut self.stream).poll_flush(context)
    }
}

impl Flush for Output {
    type Taken = Vec<u8>;

    fn take(self: &Arc<Self>) -> Option<(RawFd, Vec<u8>)> {
        let mut state = self.state.lock();
        state.is_queued = false;
        if state.held.is_empty() || state.is_blocked {
            return None;
        }
        if let Some(descriptor) = state.stream.plain_descriptor() {
            state.is_sending = true;
            return Some((descriptor, std::mem::take(&mut state.held)));
        }
        let flushed = state.poll_flush(&mut Context::from_waker(&self.connection));
        if let Poll::Ready(Err(_)) = flushed {
            self.connection.wake_by_ref();
        }
        None
    }

    fn bytes(taken: &Vec<u8>) -> &[u8] {
        taken
    }

    fn sent(self: &Arc<Self>, taken: Vec<u8>, count: usize) {
        let mut state = self.state.lock();
        (state.is_sending, state.is_blocked) = (false, count < taken.len());
        if state.is_blocked {
            state.held = [&taken[count..], &state.held].concat();
        }
        if std::mem::take(&mut state.is_awaited) || state.is_blocked {
            drop(state);
            self.connection.wake_by_ref();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::AsyncReadExt;
    use tokio::net::{TcpListener, TcpSocket};

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn writes_of_any_size_arrive_in_order_through_a_socket_that_is_often_full() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_send_buffer_size(128 << 10).unwrap();
        let ours = socket
            .connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        ours.set_nodelay(true).unwrap();
        let (mut theirs, _) = listener.accept().await.unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let frames = Vec::from_iter((0..2000).map(|number| {
            vec![number as u8; [20, 300, USUAL_FRAME_BYTES, 30_000][random.usize(..4)]]
        }));
        let expected = frames.concat();
        tokio::spawn(async move {
            let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
            let output = Output::new(ours.into(), Flusher::start_all().next().unwrap(), task);
            for mut frame in frames.iter().map(Vec::as_slice) {
                while !frame.is_empty() {
                    let slices = [IoSlice::new(frame)];
                    let written = poll_fn(|context| output.poll_write(context, &slices)).await;
                    frame = &frame[written.unwrap()..];
                }
                poll_fn(|context| output.poll_flush(context)).await.unwrap();
                if random.bool() {
                    tokio::task::yield_now().await;
                }
            }
            poll_fn(|context| output.poll_shutdown(context))
                .await
                .unwrap();
        });
        let mut received = Vec::new();
        theirs.read_to_end(&mut received).await.unwrap();
        assert!(received == expected);
    }
}
