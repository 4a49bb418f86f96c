use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use belfry_proto::v1::{ConsumeRequest, ConsumeResponse, ConsumerSettings};
use foldhash::{HashMap, HashSet};
use futures_util::Stream;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::Streaming;

use super::{Entry, EntryId, Next, service};
use crate::backoff::Backoff;
use crate::error::ended_early;
use crate::feed::reopen;
use crate::link::{Link, Repeat};
use crate::node::Node;
use crate::{Client, Error, Transport, owned};

/// The most acks and releases in one request.
const REQUEST_IDS: usize = 10_000;

/// How to consume a stream.
#[derive(Clone, Debug)]
#[must_use]
pub struct Consume(ConsumerSettings);

impl Consume {
    /// Takes entries as `consumer`, a name that nobody else in the group may be using. A group that
    /// does not exist is created, to start with the stream's first entry.
    pub fn new(key: impl AsRef<[u8]>, group: impl AsRef<[u8]>, consumer: impl AsRef<[u8]>) -> Self {
        Self(ConsumerSettings {
            key: owned(key),
            group: owned(group),
            consumer: owned(consumer),
            create_after: "0".into(),
            ..ConsumerSettings::default()
        })
    }

    /// If this creates the group, it starts with the entries that come from now on.
    pub fn only_new(mut self) -> Self {
        self.0.create_after = "$".into();
        self
    }

    /// Holds at most this many entries unacknowledged. The default is 1,000.
    pub fn max_unacked(mut self, entries: u32) -> Self {
        self.0.max_unacked = entries.max(1);
        self
    }

    /// Takes over what any consumer has left unacknowledged for this long. The default is 30 s.
    pub fn redeliver_after(mut self, time: Duration) -> Self {
        self.0.redeliver_after_ms = time.as_millis().clamp(1, i64::MAX as u128) as u64;
        self
    }
}

impl Client {
    /// Joins a consumer group.
    pub async fn consume(&self, Consume(settings): Consume) -> Result<Consumer, Error> {
        let (link, db) = (Arc::clone(&self.link), self.db);
        let mut settings = ConsumerSettings { db, ..settings };
        let call = Call::open(&link, &settings, &[]).await?;
        // A group that is destroyed from now on must not come back with a new node.
        settings.create_after.clear();
        let (entries, batches) = mpsc::unbounded_channel();
        let (orders, queue) = mpsc::unbounded_channel();
        let taken = Arc::default();
        let task = ConsumeTask {
            link,
            settings,
            call,
            entries,
            held: HashMap::default(),
            passed: 0,
            taken: Arc::clone(&taken),
            known: HashSet::default(),
            unconfirmed: VecDeque::new(),
            closing: None,
        };
        Ok(Consumer {
            batch: Vec::new().into_iter(),
            batches,
            orders,
            taken,
            patience: self.link.failover_timeout,
            _task: AbortOnDropHandle::new(tokio::spawn(task.run(queue))),
        })
    }
}

/// A [`Stream`] of the entries that a group gives to this consumer. It ends after an error.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/node.rs"));
/// # fn main() { with_node(async |_, client| {
/// use belfry_client::Consume;
///
/// client.append("orders", [("item", "bell")]).await?;
/// let mut orders = client.consume(Consume::new("orders", "billing", "worker-1")).await?;
/// let order = orders.next().await.expect("it ends only after an error")?;
/// assert_eq!(order.get("item").unwrap(), "bell");
/// orders.ack(order.id);
/// orders.close().await?;
/// # Ok(()) }) }
/// ```
///
/// If the node is lost, it goes on at another, with its acks kept and no entry repeated. Dropping it
/// is like a crash: what it holds, and perhaps what it has just acknowledged, is delivered again.
#[must_use = "dropping a consumer ends it"]
pub struct Consumer {
    batch: std::vec::IntoIter<Result<Entry, Error>>,
    /// Bounded by `max_unacked`.
    batches: mpsc::UnboundedReceiver<Vec<Result<Entry, Error>>>,
    orders: mpsc::UnboundedSender<Order>,
    /// How many entries have been read.
    taken: Arc<AtomicU64>,
    patience: Duration,
    _task: AbortOnDropHandle<()>,
}

enum Order {
    Ack(EntryId),
    Release(EntryId),
    Flush(oneshot::Sender<()>),
    Close(oneshot::Sender<()>),
}

impl Consumer {
    /// The next entry. If this is cancelled, nothing is lost.
    pub async fn next(&mut self) -> Option<Result<Entry, Error>> {
        poll_fn(|context| Pin::new(&mut *self).poll_next(context)).await
    }

    /// Says that an entry is done with. The ack leaves at once, and is sent again if need be.
    pub fn ack(&self, id: EntryId) {
        drop(self.orders.send(Order::Ack(id)));
    }

    /// Gives an entry back, for any consumer to take at once.
    pub fn release(&self, id: EntryId) {
        drop(self.orders.send(Order::Release(id)));
    }

    /// Waits until the acks and releases so far are durable.
    pub async fn flush(&self) -> Result<(), Error> {
        self.wait_for(Order::Flush).await
    }

    /// Flushes, and gives back the entries that have not been acknowledged.
    pub async fn close(self) -> Result<(), Error> {
        self.wait_for(Order::Close).await
    }

    async fn wait_for(&self, order: fn(oneshot::Sender<()>) -> Order) -> Result<(), Error> {
        let (done, answer) = oneshot::channel();
        drop(self.orders.send(order(done)));
        let reason = match timeout(self.patience, answer).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(_)) => "the consumer has ended",
            Err(_) => "no node has confirmed the acks within the failover timeout",
        };
        Err(Error::OutcomeUnknown(reason.into()))
    }
}

impl Stream for Consumer {
    type Item = Result<Entry, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(item) = self.batch.next() {
                self.taken.fetch_add(1, Relaxed);
                return Poll::Ready(Some(item));
            }
            match std::task::ready!(self.batches.poll_recv(context)) {
                Some(batch) => self.batch = batch.into_iter(),
                None => return Poll::Ready(None),
            }
        }
    }
}

/// A confirmed `Consume` call.
struct Call {
    /// Absent once the request side is closed.
    requests: Option<mpsc::UnboundedSender<ConsumeRequest>>,
    responses: Streaming<ConsumeResponse>,
    confirmed: u64,
    _transport: Arc<Transport>,
}

impl Call {
    /// Once it is open, `acks` are durable.
    async fn open(
        link: &Link,
        settings: &ConsumerSettings,
        acks: &[String],
    ) -> Result<Self, Error> {
        let open = |node: Arc<Node>| async move {
            let (requests, queue) = mpsc::unbounded_channel();
            drop(requests.send(ConsumeRequest {
                settings: Some(settings.clone()),
                acks: acks.to_vec(),
                releases: Vec::new(),
            }));
            let _transport = node.stream_transport();
            let mut service = service(Transport::clone(&_transport));
            let started = service.consume(UnboundedReceiverStream::new(queue)).await;
            let mut responses = started?.into_inner();
            let confirmation = responses.message().await?.ok_or_else(ended_early)?;
            Ok(Self {
                requests: Some(requests),
                responses,
                confirmed: confirmation.confirmed,
                _transport,
            })
        };
        link.on_a_node(Repeat::Harmless, open).await
    }
}

struct ConsumeTask {
    link: Arc<Link>,
    settings: ConsumerSettings,
    call: Call,
    entries: mpsc::UnboundedSender<Vec<Result<Entry, Error>>>,
    /// Passed on, and neither acknowledged nor released; each with how many were passed on before it.
    held: HashMap<EntryId, u64>,
    passed: u64,
    taken: Arc<AtomicU64>,
    /// Those that were held when this call began, which its node sends again.
    known: HashSet<EntryId>,
    /// The acks of each request that has been sent, and those who wait for it.
    unconfirmed: VecDeque<(Vec<EntryId>, Vec<oneshot::Sender<()>>)>,
    closing: Option<oneshot::Sender<()>>,
}

impl ConsumeTask {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Order>) {
        match self.serve(&mut queue).await {
            Ok(()) => drop(self.closing.take().map(|done| done.send(()))),
            Err(error) => drop(self.entries.send(vec![Err(error)])),
        }
    }

    async fn serve(&mut self, queue: &mut mpsc::UnboundedReceiver<Order>) -> Result<(), Error> {
        let (mut backoff, mut orders) = (Backoff::default(), Vec::new());
        loop {
            if self.closing.is_some() {
                self.call.requests = None;
            }
            tokio::select! {
                1.. = queue.recv_many(&mut orders, REQUEST_IDS) => self.obey(orders.drain(..)),
                next = Next::of(&mut self.call.responses) => match next? {
                    Next::Response(response) => self.take(response)?,
                    Next::Finished if self.closing.is_some() => return Ok(()),
                    Next::Finished | Next::Broken => self.reopen(&mut backoff).await?,
                },
            }
        }
    }

    fn obey(&mut self, orders: impl Iterator<Item = Order>) {
        let (mut request, mut acks, mut waiting) =
            (ConsumeRequest::default(), Vec::new(), Vec::new());
        for order in orders {
            match order {
                Order::Ack(id) => {
                    self.held.remove(&id);
                    request.acks.push(id.text());
                    acks.push(id);
                }
                Order::Release(id) => {
                    self.held.remove(&id);
                    self.known.remove(&id);
                    request.releases.push(id.text());
                }
                Order::Flush(done) => waiting.push(done),
                Order::Close(done) => self.closing = Some(done),
            }
        }
        if let Some(requests) = &self.call.requests {
            drop(requests.send(request));
        }
        self.unconfirmed.push_back((acks, waiting));
    }

    fn take(&mut self, response: ConsumeResponse) -> Result<(), Error> {
        let news = response.confirmed.saturating_sub(self.call.confirmed);
        self.call.confirmed += news;
        self.confirm(news as usize);
        let (mut batch, mut acked) = (Vec::with_capacity(response.entries.len()), Vec::new());
        for entry in response.entries {
            let entry = Entry::from_node(entry)?;
            let is_known = response.held && self.known.remove(&entry.id);
            match self.held.get(&entry.id) {
                // The ack crossed the entry, which would otherwise take up room on the node.
                None if is_known => acked.push(Order::Ack(entry.id)),
                // A redelivery of what has yet to be read would only pile up.
                Some(&before) if is_known || before >= self.taken.load(Relaxed) => {}
                _ => {
                    self.held.insert(entry.id, self.passed);
                    self.passed += 1;
                    batch.push(Ok(entry));
                }
            }
        }
        if !acked.is_empty() {
            self.obey(acked.into_iter());
        }
        if !batch.is_empty() {
            drop(self.entries.send(batch));
        }
        Ok(())
    }

    fn confirm(&mut self, requests: usize) {
        let confirmed = self
            .unconfirmed
            .drain(..requests.min(self.unconfirmed.len()));
        for done in confirmed.flat_map(|(_, waiting)| waiting) {
            let _ = done.send(());
        }
    }

    /// A release is not repeated, since another consumer may have the entry by now. If it was lost,
    /// the entry comes back to this one.
    async fn reopen(&mut self, backoff: &mut Backoff) -> Result<(), Error> {
        let acks = self.unconfirmed.iter().flat_map(|(acks, _)| acks);
        let acks = Vec::from_iter(acks.map(|id| id.text()));
        let (link, settings) = (&self.link, &self.settings);
        self.call = reopen(backoff, || Call::open(link, settings, &acks)).await?;
        self.confirm(usize::MAX);
        self.known = self.held.keys().copied().collect();
        Ok(())
    }
}
