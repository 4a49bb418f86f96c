//! Hands batches from a background task to a reader, one item at a time.
//!
//! The task lets a subscription or watch move to another node even while nobody is reading it.

use std::task::{Context, Poll, ready};
use std::vec;

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::Error;
use crate::backoff::Backoff;

/// Beyond these, what is unread waits in the connection and then on the node.
const BATCHES_AHEAD: usize = 2;

pub(crate) type Batches<T> = mpsc::Sender<Vec<T>>;

pub(crate) struct Feed<T> {
    batch: vec::IntoIter<T>,
    batches: mpsc::Receiver<Vec<T>>,
    task: AbortOnDropHandle<()>,
}

impl<T> Feed<T> {
    pub(crate) fn spawn<Task>(task: impl FnOnce(Batches<T>) -> Task) -> Self
    where
        Task: Future<Output = ()> + Send + 'static,
    {
        let (sender, batches) = mpsc::channel(BATCHES_AHEAD);
        Self {
            batch: Vec::new().into_iter(),
            batches,
            task: AbortOnDropHandle::new(tokio::spawn(task(sender))),
        }
    }

    pub(crate) fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<T>> {
        loop {
            if let Some(item) = self.batch.next() {
                return Poll::Ready(Some(item));
            }
            match ready!(self.batches.poll_recv(context)) {
                Some(batch) => self.batch = batch.into_iter(),
                None => return Poll::Ready(None),
            }
        }
    }

    /// Stops reading, and waits for the task to notice and end.
    pub(crate) async fn close(self) {
        drop(self.batches);
        drop(self.task.await);
    }
}

/// Opens a stream again, however long it takes to find a node. Fails only if a node refuses.
pub(crate) async fn reopen<T, Open>(
    backoff: &mut Backoff,
    open: impl Fn() -> Open,
) -> Result<T, Error>
where
    Open: Future<Output = Result<T, Error>>,
{
    loop {
        backoff.wait().await;
        match open().await {
            Err(error) if error.is_transient() => {}
            outcome => return outcome,
        }
    }
}
