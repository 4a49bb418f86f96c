mod listener;
mod response;

use std::borrow::Cow;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, panic};

use futures_util::Stream;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::feed::Feed;
use crate::{Bytes, Client, Error, owned};
use listener::Listener;

impl Client {
    /// Subscribes to a channel. Once this returns, every later publish on any node reaches the
    /// subscription.
    pub async fn subscribe(&self, channel: impl AsRef<[u8]>) -> Result<Subscription, Error> {
        self.subscribe_to(Topics::new().channel(channel)).await
    }

    /// Subscribes to the channels that match a Redis glob: `*`, `?`, `[a-z]`, `[^a]`, and `\` to
    /// escape.
    pub async fn psubscribe(&self, pattern: impl AsRef<[u8]>) -> Result<Subscription, Error> {
        self.subscribe_to(Topics::new().pattern(pattern)).await
    }

    /// Subscribes to several channels and patterns as one stream, which keeps each publisher's
    /// order across them.
    pub async fn subscribe_to(&self, topics: Topics) -> Result<Subscription, Error> {
        let listener = Listener::open(self.link.clone(), topics).await?;
        Ok(Subscription(Feed::spawn(|out| listener.run(out))))
    }
}

/// The channels and patterns of one subscription.
///
/// ```
/// let topics = belfry_client::Topics::new().channels(["orders", "refunds"]).pattern("audit.*");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Topics {
    channels: Vec<Bytes>,
    patterns: Vec<Bytes>,
    never_resumes: bool,
}

impl Topics {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Spares the nodes keeping a history of these topics. The subscription then gets a
    /// [`Notice::Gap`] whenever it changes nodes.
    pub fn without_resuming(mut self) -> Self {
        self.never_resumes = true;
        self
    }

    /// Adds a channel.
    pub fn channel(self, channel: impl AsRef<[u8]>) -> Self {
        self.channels([channel])
    }

    /// Adds a pattern.
    pub fn pattern(self, pattern: impl AsRef<[u8]>) -> Self {
        self.patterns([pattern])
    }

    /// Adds channels.
    pub fn channels(mut self, channels: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        self.channels.extend(channels.into_iter().map(owned));
        self
    }

    /// Adds patterns.
    pub fn patterns(mut self, patterns: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        self.patterns.extend(patterns.into_iter().map(owned));
        self
    }
}

/// One delivery. Its fields are slices of the batch that it came in, and keep that batch in memory:
/// copy what you store for long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The channel that it was published to.
    pub channel: Bytes,
    /// The pattern that matched, or `None` for a subscription by name.
    pub pattern: Option<Bytes>,
    /// What was published.
    pub payload: Bytes,
}

impl Message {
    /// The payload as text, with U+FFFD for whatever is not UTF-8.
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.payload)
    }
}

/// Says that messages may be missing at this place in a subscription. The subscription goes on,
/// except after [`Notice::Ended`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Notice {
    /// The subscription was away for longer than the nodes' history reaches, or a link between nodes
    /// was down for too long. The subscription is live again, so now is the time to reload any state.
    #[error("messages may have been missed: {0}")]
    Gap(String),
    /// Another node crashed or is cut off. What it had not answered may never arrive. Only a
    /// subscription [`without_resuming`](Topics::without_resuming) gets this.
    #[error("a peer was lost: {0}")]
    PeerLost(String),
    /// A node refused to renew the subscription, say because the user has lost the right.
    #[error("the subscription has ended: {0}")]
    Ended(Error),
}

/// A [`Stream`] of messages, with a [`Notice`] wherever some may be missing. If its node is lost, it
/// goes on at another with nothing missed or repeated. Dropping it unsubscribes.
///
/// A subscription that is not read holds up no other, and no publish. Once its backlog passes the
/// node's limit, it goes on from the nodes' history, after a [`Notice::Gap`] if that is too short.
#[must_use = "dropping a subscription ends it"]
pub struct Subscription(Feed<Result<Message, Notice>>);

impl Subscription {
    /// The next message or notice. If this is cancelled, nothing is lost.
    pub async fn next(&mut self) -> Option<Result<Message, Notice>> {
        poll_fn(|context| self.0.poll_next(context)).await
    }

    /// Ends the subscription, and returns once the node no longer counts it.
    pub async fn unsubscribe(self) {
        self.0.close().await;
    }

    /// Runs `callback` in a task of its own for each message and notice, one at a time.
    ///
    /// ```
    /// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/node.rs"));
    /// # fn main() { with_node(async |_, client| {
    /// let orders = client.subscribe("orders").await?.with_callback(|delivery| async move {
    ///     match delivery {
    ///         Ok(order) => println!("{}", order.text()),
    ///         Err(notice) => eprintln!("{notice}"),
    ///     }
    /// });
    /// assert_eq!(client.publish("orders", "tea").await?, 1);
    /// orders.unsubscribe().await;
    /// # Ok(()) }) }
    /// ```
    pub fn with_callback<Call>(
        mut self,
        mut callback: impl FnMut(Result<Message, Notice>) -> Call + Send + 'static,
    ) -> Callback
    where
        Call: Future<Output = ()> + Send,
    {
        let (stop, mut stopped) = oneshot::channel();
        let task = tokio::spawn(async move {
            loop {
                tokio::select! {
                    biased;
                    _ = &mut stopped => break,
                    delivery = self.next() => match delivery {
                        Some(delivery) => callback(delivery).await,
                        None => break,
                    },
                }
            }
            self.unsubscribe().await;
        });
        Callback { stop, task }
    }
}

impl Stream for Subscription {
    type Item = Result<Message, Notice>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next(context)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Subscription")
    }
}

/// A subscription that feeds a callback. Dropping it unsubscribes; a call in progress finishes.
#[derive(Debug)]
#[must_use = "dropping this ends the subscription"]
pub struct Callback {
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Callback {
    /// Ends the subscription, and waits for a call in progress.
    ///
    /// # Panics
    ///
    /// If the callback panicked.
    pub async fn unsubscribe(self) {
        drop(self.stop);
        if let Err(Ok(reason)) = self.task.await.map_err(|error| error.try_into_panic()) {
            panic::resume_unwind(reason);
        }
    }
}
