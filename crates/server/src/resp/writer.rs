//! Writes outboxes to their sockets.
//!
//! An outbox that turns non-empty wakes its flusher. What that cannot write is handed to the connection's own
//! task: a large write, TLS, a full socket, an error or the end. Only one of the two writes at any time.

use std::io::{self, IoSlice};
use std::os::fd::RawFd;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker, ready};

use belfry_broker::{Outbox, Taken};
use belfry_net::Stream;
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::io::AsyncWrite;

use crate::flusher::{Flush, Flusher};
use crate::node::BUSY_BYTES;

pub(super) struct Socket {
    pub stream: Mutex<Stream>,
    /// That of `stream`, unless it has TLS.
    descriptor: Option<RawFd>,
    /// Weak, since it holds this as its waker.
    outbox: Weak<Outbox>,
    flusher: Flusher<Self>,
    writer: Mutex<Writer>,
}

enum Writer {
    /// Boxed, so that an idle connection does not pay for its size.
    Connection(Box<Taken>),
    /// With the waker of the connection's task.
    Flusher(Waker),
}

impl Flush for Socket {
    type Taken = (Arc<Outbox>, Taken);

    fn take(self: &Arc<Self>) -> Option<(RawFd, Self::Taken)> {
        let outbox = self.outbox.upgrade()?;
        let taken = self.take_or_wait(&outbox)?;
        // A connection that waits for its backlog to shrink is woken only by a hand-over.
        let max_bytes = BUSY_BYTES.min(outbox.max_backlog());
        match (self.descriptor, taken.as_one_slice()) {
            (Some(descriptor), Some(bytes)) if bytes.len() <= max_bytes => {
                Some((descriptor, (outbox, taken)))
            }
            _ => {
                self.hand_over(taken);
                None
            }
        }
    }

    fn bytes((_, taken): &Self::Taken) -> &[u8] {
        taken.as_one_slice().unwrap_or_default()
    }

    fn sent(self: &Arc<Self>, (outbox, mut taken): Self::Taken, count: usize) {
        taken.advance(count);
        outbox.written(count);
        let rest = Some(taken).filter(|taken| !taken.is_empty());
        if let Some(rest) = rest.or_else(|| self.take_or_wait(&outbox)) {
            self.hand_over(rest);
        }
    }
}

impl Wake for Socket {
    fn wake(self: Arc<Self>) {
        self.flusher.queue(Arc::clone(&self));
    }
}

impl Socket {
    pub(super) fn new(stream: Stream, outbox: &Arc<Outbox>, flusher: Flusher<Self>) -> Arc<Self> {
        Arc::new(Self {
            descriptor: stream.plain_descriptor(),
            stream: Mutex::new(stream),
            outbox: Arc::downgrade(outbox),
            flusher,
            writer: Mutex::new(Writer::Connection(Box::default())),
        })
    }

    /// `None` once the outbox will wake the flusher. What a finished outbox gives is empty.
    fn take_or_wait(self: &Arc<Self>, outbox: &Outbox) -> Option<Taken> {
        let flusher = Waker::from(Arc::clone(self));
        match outbox.poll_take(&mut Context::from_waker(&flusher)) {
            Poll::Ready(taken) => Some(taken.unwrap_or_default()),
            Poll::Pending => None,
        }
    }

    fn hand_over(&self, taken: Taken) {
        let before = std::mem::replace(&mut *self.writer.lock(), Writer::Connection(taken.into()));
        if let Writer::Flusher(connection) = before {
            connection.wake();
        }
    }

    /// The connection's part of the writing. Ready once the outbox is closed and empty.
    pub(super) fn poll_write(
        self: &Arc<Self>,
        outbox: &Outbox,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<()>> {
        let mut writer = self.writer.lock();
        let Writer::Connection(taken) = &mut *writer else {
            return Poll::Pending;
        };
        let mut stream = self.stream.lock();
        loop {
            let written = ready!(poll_write_all(&mut stream, outbox, taken, context));
            written.inspect_err(|_| **taken = Taken::default())?;
            let flusher = Waker::from(Arc::clone(self));
            match outbox.poll_take(&mut Context::from_waker(&flusher)) {
                Poll::Ready(Ok(next)) => **taken = next,
                Poll::Ready(Err(_)) => return Poll::Ready(Ok(())),
                Poll::Pending => {
                    *writer = Writer::Flusher(context.waker().clone());
                    return Poll::Pending;
                }
            }
        }
    }
}

fn poll_write_all(
    stream: &mut Stream,
    outbox: &Outbox,
    taken: &mut Taken,
    context: &mut Context<'_>,
) -> Poll<io::Result<()>> {
    let mut stream = Pin::new(stream);
    while !taken.is_empty() {
        let slices: SmallVec<[_; 16]> = taken.slices().map(IoSlice::new).collect();
        let written = ready!(stream.as_mut().poll_write_vectored(context, &slices))?;
        drop(slices);
        if written == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        taken.advance(written);
        outbox.written(written);
    }
    stream.poll_flush(context)
}
