//! A *flusher* is a task that serves many connections, and makes all their small writes in one
//! system call.

use std::future::poll_fn;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::Poll;

use belfry_net::{BatchSender, Outgoing};
use smallvec::SmallVec;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// For one listener. Each takes one of the descriptors that the node reserves.
const MAX_FLUSHERS: usize = 16;
/// The most connections that a flusher serves before other tasks get their turn.
const FLUSH_CONNECTIONS: usize = 1024;

/// A connection's output. Its socket must stay open for as long as this lives.
pub(crate) trait Flush: Send + Sync + 'static {
    type Taken: Send;

    /// What to send, and where. `None` if there is nothing, or it is written in another way.
    fn take(self: &Arc<Self>) -> Option<(RawFd, Self::Taken)>;

    fn bytes(taken: &Self::Taken) -> &[u8];

    /// The socket took `count` bytes. It is 0 after an error, which an ordinary write will find.
    fn sent(self: &Arc<Self>, taken: Self::Taken, count: usize);
}

pub(crate) struct Flusher<T>(UnboundedSender<Arc<T>>);

impl<T> Clone for Flusher<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Flush> Flusher<T> {
    /// Starts one for each worker thread, and gives them in turn for ever. They end with the last
    /// of their connections.
    pub(crate) fn start_all() -> impl Iterator<Item = Self> {
        let start = |_| {
            let (sender, queue) = unbounded_channel();
            tokio::spawn(flush(queue));
            Self(sender)
        };
        let workers = Handle::current().metrics().num_workers();
        let all = Vec::from_iter((0..workers.min(MAX_FLUSHERS)).map(start));
        all.into_iter().cycle()
    }

    /// `output` may be queued again only once its [`Flush::take`] has begun.
    pub(crate) fn queue(&self, output: Arc<T>) {
        // It fails only when the runtime is ending.
        let _ = self.0.send(output);
    }
}

async fn flush<T: Flush>(mut queue: UnboundedReceiver<Arc<T>>) {
    let (mut sender, mut woken, mut small) = (BatchSender::new(), Vec::new(), Vec::new());
    while queue.recv_many(&mut woken, FLUSH_CONNECTIONS).await > 0 {
        go_behind_ready_tasks().await;
        while woken.len() < FLUSH_CONNECTIONS
            && let Ok(output) = queue.try_recv()
        {
            woken.push(output);
        }
        small.extend((woken.drain(..)).filter_map(|output| Some((output.take()?, output))));
        let mut batch: SmallVec<[_; 8]> = (small.iter())
            .map(|((descriptor, taken), _)| Outgoing {
                socket: *descriptor,
                bytes: T::bytes(taken),
                sent: 0,
            })
            .collect();
        sender.send(&mut batch);
        let sent: SmallVec<[_; 8]> = batch.into_iter().map(|each| each.sent).collect();
        for (((_, taken), output), sent) in small.drain(..).zip(sent) {
            output.sent(taken, sent);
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
