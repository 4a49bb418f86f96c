//! A client's socket, which says how much h2 may read.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use futures_util::task::AtomicWaker;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Output;

/// Room for the largest headers, and so for any credentials.
const UNAUTHENTICATED_BYTES: usize = 32 * 1024;
const UNLIMITED: usize = usize::MAX;
/// h2 reads for as long as it can, and each frame or cancelled call that it holds costs hundreds of
/// bytes. So after this much it pauses, and what it holds is taken over.
pub(super) const TURN_BYTES: usize = 32 * 1024;

/// HTTP/2's windows and stream limit are fixed before the first call, and are generous. So reading
/// pauses after a few bytes, until a call has authenticated.
pub(crate) struct ReadLimit {
    allowance: AtomicUsize,
    reader: AtomicWaker,
    read_this_turn: AtomicUsize,
}

impl ReadLimit {
    pub(crate) fn new() -> Arc<Self> {
        Arc::new(Self {
            allowance: UNAUTHENTICATED_BYTES.into(),
            reader: AtomicWaker::new(),
            read_this_turn: 0.into(),
        })
    }

    pub(crate) fn renew(&self) {
        self.allow(UNAUTHENTICATED_BYTES);
    }

    pub(crate) fn lift(&self) {
        self.allow(UNLIMITED);
    }

    fn allow(&self, bytes: usize) {
        if self.allowance.load(Relaxed) < bytes {
            self.allowance.fetch_max(bytes, Relaxed);
            self.reader.wake();
        }
    }

    /// Gives the bytes read in the turn. If that is [`TURN_BYTES`] or more, nothing will wake the
    /// reader for the next.
    pub(super) fn end_turn(&self) -> usize {
        self.read_this_turn.swap(0, Relaxed)
    }
}

pub(super) struct Socket {
    stream: Arc<Output>,
    limit: Arc<ReadLimit>,
    is_write_blocked: bool,
}

impl Socket {
    pub(super) fn new(stream: Arc<Output>, limit: Arc<ReadLimit>) -> Self {
        Self {
            stream,
            limit,
            is_write_blocked: false,
        }
    }

    fn poll_read_limited(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.limit.reader.register(context.waker());
        let allowance = self.limit.allowance.load(Relaxed);
        // Answers must not pile up either.
        if allowance == 0 || self.is_write_blocked && allowance != UNLIMITED {
            return Poll::Pending;
        }
        let mut part =
            ReadBuf::new(buffer.initialize_unfilled_to(buffer.remaining().min(allowance)));
        ready!(self.stream.poll_read(context, &mut part))?;
        let length = part.filled().len();
        buffer.advance(length);
        let spend = |left| {
            if left == UNLIMITED {
                left
            } else {
                left - length
            }
        };
        self.limit.allowance.update(Relaxed, Relaxed, spend);
        Poll::Ready(Ok(()))
    }

    fn note_write<T>(&mut self, outcome: Poll<T>) -> Poll<T> {
        if std::mem::replace(&mut self.is_write_blocked, outcome.is_pending()) && outcome.is_ready()
        {
            self.limit.reader.wake();
        }
        outcome
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.limit.read_this_turn.load(Relaxed) >= TURN_BYTES {
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        ready!(match self.limit.allowance.load(Relaxed) {
            UNLIMITED => self.stream.poll_read(context, buffer),
            _ => self.poll_read_limited(context, buffer),
        })?;
        self.limit
            .read_this_turn
            .fetch_add(buffer.filled().len() - before, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = self.stream.poll_write(context, slices);
        self.note_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.poll_shutdown(context)
    }
}
