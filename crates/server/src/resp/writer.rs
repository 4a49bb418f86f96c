//! Writes outboxes to their sockets.
//!
//! An outbox that turns non-empty wakes a *flusher*, a task that serves many connections and makes
//! all their small writes in one system call. Anything else is handed to the connection's own task:
//! a large write, TLS, a full socket, an error or the end. Only one of the two writes at any time.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, RawFd};
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker, ready};

use belfry_broker::{Outbox, Taken};
use belfry_net::{BatchSender, Outgoing, Stream};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::io::AsyncWrite;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::node::BUSY_BYTES;

/// Each takes one of the descriptors that the node reserves.
const MAX_FLUSHERS: usize = 16;
/// The most connections that a flusher serves before other tasks get their turn.
const FLUSH_CONNECTIONS: usize = 1024;

/// A socket is in its flusher's queue at most once.
#[derive(Clone)]
pub(super) struct Flusher(UnboundedSender<Arc<Socket>>);

pub(super) struct Socket {
    pub stream: Mutex<Stream>,
    /// That of `stream`, unless it has TLS.
    descriptor: Option<RawFd>,
    /// Weak, since it holds this as its waker.
    outbox: Weak<Outbox>,
    flusher: Flusher,
    writer: Mutex<Writer>,
}

enum Writer {
    Connection(Taken),
    /// With the waker of the connection's task.
    Flusher(Waker),
}

impl Flusher {
    /// Starts one for each worker thread. They end with the last of their connections.
    pub(super) fn start_all(max_backlog: usize) -> Vec<Self> {
        // A connection that waits for its backlog to shrink is woken only by a hand-over.
        let max_bytes = BUSY_BYTES.min(max_backlog);
        let start = |_| {
            let (sender, queue) = unbounded_channel();
            tokio::spawn(flush(queue, max_bytes));
            Self(sender)
        };
        let workers = Handle::current().metrics().num_workers();
        (0..workers.min(MAX_FLUSHERS)).map(start).collect()
    }
}

async fn flush(mut queue: UnboundedReceiver<Arc<Socket>>, max_bytes: usize) {
    let (mut sender, mut woken, mut small) = (BatchSender::new(), Vec::new(), Vec::new());
    while queue.recv_many(&mut woken, FLUSH_CONNECTIONS).await > 0 {
        go_behind_ready_tasks().await;
        while woken.len() < FLUSH_CONNECTIONS
            && let Ok(socket) = queue.try_recv()
        {
            woken.push(socket);
        }
        for socket in woken.drain(..) {
            if let Some(outbox) = socket.outbox.upgrade()
                && let Some(taken) = socket.take_or_wait(&outbox)
            {
                match (socket.descriptor, taken.as_one_slice()) {
                    (Some(descriptor), Some(bytes)) if bytes.len() <= max_bytes => {
                        small.push((descriptor, taken, outbox, socket));
                    }
                    _ => socket.hand_over(taken),
                }
            }
        }
        let mut batch: SmallVec<[_; 8]> = (small.iter())
            .map(|(descriptor, taken, ..)| Outgoing {
                socket: *descriptor,
                bytes: taken.as_one_slice().unwrap_or_default(),
                sent: 0,
            })
            .collect();
        sender.send(&mut batch);
        let sent: SmallVec<[_; 8]> = batch.into_iter().map(|each| each.sent).collect();
        for ((_, mut taken, outbox, socket), sent) in small.drain(..).zip(sent) {
            taken.advance(sent);
            outbox.written(sent);
            let rest = Some(taken).filter(|taken| !taken.is_empty());
            if let Some(rest) = rest.or_else(|| socket.take_or_wait(&outbox)) {
                socket.hand_over(rest);
            }
        }
    }
}

/// Tokio runs a task straight after the one that woke it. Letting the other ready publishers go
/// first makes the writes fuller and fewer.
async fn go_behind_ready_tasks() {
    let mut has_waited = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl Wake for Socket {
    fn wake(self: Arc<Self>) {
        // It fails only when the runtime is ending.
        let _ = self.flusher.0.send(Arc::clone(&self));
    }
}

impl Socket {
    pub(super) fn new(stream: Stream, outbox: &Arc<Outbox>, flusher: Flusher) -> Arc<Self> {
        Arc::new(Self {
            descriptor: matches!(stream, Stream::Plain(_)).then(|| stream.tcp().as_raw_fd()),
            stream: Mutex::new(stream),
            outbox: Arc::downgrade(outbox),
            flusher,
            writer: Mutex::new(Writer::Connection(Taken::default())),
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
        let before = std::mem::replace(&mut *self.writer.lock(), Writer::Connection(taken));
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
            written.inspect_err(|_| *taken = Taken::default())?;
            let flusher = Waker::from(Arc::clone(self));
            match outbox.poll_take(&mut Context::from_waker(&flusher)) {
                Poll::Ready(Ok(next)) => *taken = next,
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
