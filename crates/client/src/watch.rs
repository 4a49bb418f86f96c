mod position;
mod task;

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use belfry_proto::v1::WatchRequest;
use belfry_proto::v1::watch_request::Start;
use futures_util::Stream;

use crate::feed::Feed;
use crate::{Change, Client, Error, MAX_RESPONSE_BYTES, owned};
pub use position::{ParsePositionError, Position};
use task::{Item, WatchTask};

impl Client {
    /// Follows the changes to a key or a prefix, in order. Once this returns, the watcher sees
    /// every later write, once, even if the client changes nodes.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/node.rs"));
    /// # fn main() { with_node(async |_, client| {
    /// use belfry_client::{Update, Watch};
    ///
    /// client.set("flag:dark-mode", "on").await?;
    /// let mut flags = client.watch(Watch::prefix("flag:").with_snapshot()).await?;
    /// while let Some(update) = flags.next().await {
    ///     if let Update::Change(change) = update? {
    ///         assert_eq!(change.key, "flag:dark-mode");
    ///         break;
    ///     }
    /// }
    /// # Ok(()) }) }
    /// ```
    pub async fn watch(&self, watch: Watch) -> Result<Watcher, Error> {
        let request = WatchRequest {
            db: self.db,
            max_response_bytes: MAX_RESPONSE_BYTES,
            ..watch.0
        };
        let task = WatchTask::open(self.link.clone(), request).await?;
        Ok(Watcher {
            position: task.start(),
            items: Feed::spawn(|out| task.run(out)),
        })
    }
}

/// What to watch, and from when. By default, from now.
#[derive(Clone, Debug)]
#[must_use]
pub struct Watch(WatchRequest);

impl Watch {
    /// One key.
    pub fn key(key: impl AsRef<[u8]>) -> Self {
        Self(WatchRequest {
            key: owned(key),
            ..WatchRequest::default()
        })
    }

    /// Every key that starts with `prefix`.
    pub fn prefix(prefix: impl AsRef<[u8]>) -> Self {
        let mut watch = Self::key(prefix);
        watch.0.prefix = true;
        watch
    }

    /// Starts with what the keys hold now.
    pub fn with_snapshot(mut self) -> Self {
        self.0.start = Some(Start::Snapshot(true));
        self
    }

    /// Starts after a [`Watcher::position`], on any node. A bare revision will do too, but a cluster
    /// that has been wiped since cannot tell it from its own.
    pub fn after(mut self, position: impl Into<Position>) -> Self {
        let Position { revision, history } = position.into();
        self.0.start = Some(Start::AfterRevision(revision));
        self.0.history = history;
        self
    }
}

/// One item of a [`Watcher`].
#[derive(Clone, Debug, PartialEq)]
pub enum Update {
    /// A change with all of its fields, or one key of a snapshot, whose revision is 0.
    Change(Change),
    /// A snapshot follows: forget what came before. It starts again if the node is lost meanwhile.
    SnapshotStarted,
    /// The snapshot is complete.
    SnapshotEnded {
        /// The revision at which it was taken.
        revision: u64,
    },
}

/// A [`Stream`] of updates. It ends after an error, such as [`Error::HistoryLost`], or when dropped.
#[must_use = "dropping a watcher ends it"]
pub struct Watcher {
    items: Feed<Item>,
    position: Option<Position>,
}

impl Watcher {
    /// The next update. If this is cancelled, nothing is lost.
    pub async fn next(&mut self) -> Option<Result<Update, Error>> {
        poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }

    /// Where to resume so as to get what follows the updates taken so far. There is no such place
    /// before the end of a snapshot.
    pub fn position(&self) -> Option<Position> {
        self.position
    }
}

impl Stream for Watcher {
    type Item = Result<Update, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let item = ready!(self.items.poll_next(context));
        Poll::Ready(item.map(|item| {
            let update;
            (update, self.position) = item?;
            Ok(update)
        }))
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Watcher")
    }
}
