use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use belfry_proto::v1::{AppendRequest, NewEntry};
use prost::Message;
use tokio::sync::{Semaphore, mpsc, watch};

use super::{EntryId, id_from_node, service};
use crate::link::Repeat;
use crate::{Bytes, Client, Error, Field, owned};

/// An appender waits while this much is unanswered.
const UNANSWERED_BYTES: usize = 4 << 20;
/// A request grows no further than this, unless by its first entry.
const REQUEST_BYTES: usize = 512 << 10;
/// What a waiting entry costs besides its bytes.
const ENTRY_OVERHEAD: usize = 128;

/// A name by which a stream knows a repeated request. It has one request under way at most, so that
/// no other can push that one out of the stream's memory.
pub(crate) struct Producer {
    name: Bytes,
    sequence: u64,
}

impl Producer {
    fn new() -> Self {
        // Keyed by the system's randomness: two producers of one name would lose entries.
        let random = RandomState::new();
        let name = format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1));
        Self {
            name: name.into(),
            sequence: 0,
        }
    }
}

fn new_entry(fields: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>) -> NewEntry {
    let fields = fields.into_iter().map(|(name, value)| Field {
        name: owned(name),
        value: owned(value),
    });
    NewEntry {
        fields: fields.collect(),
    }
}

impl Client {
    /// Appends an entry, durably, and returns its id. If the node is lost meanwhile, the entry goes
    /// to the next one and is still appended once.
    pub async fn append(
        &self,
        key: impl AsRef<[u8]>,
        fields: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Result<EntryId, Error> {
        let entries = vec![new_entry(fields)];
        self.append_all(owned(key), entries, 0).await
    }

    /// A way to append many entries from one task without waiting for each answer. With a
    /// `max_length`, it keeps the stream trimmed to about so many entries.
    pub fn appender(&self, key: impl AsRef<[u8]>, max_length: Option<u64>) -> Appender {
        let (entries, queue) = mpsc::unbounded_channel();
        let (report, progress) = watch::channel(Progress::default());
        let room = Arc::new(Semaphore::new(UNANSWERED_BYTES));
        let task = AppendTask {
            client: self.clone(),
            key: owned(key),
            max_length: max_length.unwrap_or(0),
            room: Arc::clone(&room),
            report,
        };
        tokio::spawn(task.run(queue));
        Appender {
            entries,
            room,
            progress,
            queued: 0,
        }
    }

    /// Returns the first entry's id.
    async fn append_all(
        &self,
        key: Bytes,
        entries: Vec<NewEntry>,
        max_length: u64,
    ) -> Result<EntryId, Error> {
        let idle = self.link.producers.lock().pop();
        let mut producer = idle.unwrap_or_else(Producer::new);
        producer.sequence += 1;
        let request = &AppendRequest {
            db: self.db,
            key,
            entries,
            max_length,
            producer: producer.name.clone(),
            sequence: producer.sequence,
        };
        let call = |node| async { service(node).append(request.clone()).await };
        let response = self.link.call(Repeat::Deduplicated, call).await;
        self.link.producers.lock().push(producer);
        id_from_node(&response?.id)
    }
}

/// Appends in order, each entry once, without waiting for each answer.
///
/// ```
/// # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/doc/node.rs"));
/// # fn main() { with_node(async |_, client| {
/// let mut orders = client.appender("orders", None);
/// for number in 0..1000 {
///     orders.append([("number", number.to_string())]).await?;
/// }
/// orders.flush().await?;
/// assert_eq!(client.stream_info("orders").await?.length, 1000);
/// # Ok(()) }) }
/// ```
///
/// Entries leave at once, with or without a flush. It stops at its first failure, so that the stream
/// has no hole; [`Appender::appended`] then says how far it got.
pub struct Appender {
    entries: mpsc::UnboundedSender<NewEntry>,
    room: Arc<Semaphore>,
    progress: watch::Receiver<Progress>,
    queued: u64,
}

#[derive(Default)]
struct Progress {
    appended: u64,
    last: Option<EntryId>,
    failure: Option<Error>,
}

fn cost(entry: &NewEntry) -> usize {
    (entry.encoded_len() + ENTRY_OVERHEAD).min(UNANSWERED_BYTES)
}

impl Appender {
    /// Queues an entry. It waits only while 4 MiB are unanswered. An error is about earlier entries.
    pub async fn append(
        &mut self,
        fields: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
    ) -> Result<(), Error> {
        let entry = new_entry(fields);
        let room = self.room.acquire_many(cost(&entry) as u32).await;
        room.map_err(|_| self.failure())?.forget();
        self.entries.send(entry).map_err(|_| self.failure())?;
        self.queued += 1;
        Ok(())
    }

    /// Waits until every entry is durable, and returns the last one's id.
    pub async fn flush(&mut self) -> Result<Option<EntryId>, Error> {
        let queued = self.queued;
        let done = self.progress.wait_for(|now| now.appended == queued).await;
        let last = done.map(|now| now.last);
        last.map_err(|_| self.failure())
    }

    /// How many of its entries are known to be durable.
    pub fn appended(&self) -> u64 {
        self.progress.borrow().appended
    }

    fn failure(&self) -> Error {
        let stopped = || Error::OutcomeUnknown("the appender's runtime has stopped".into());
        let failure = self.progress.borrow().failure.clone();
        failure.unwrap_or_else(stopped)
    }
}

/// Has one request under way, which keeps the order. What piles up meanwhile is the next.
struct AppendTask {
    client: Client,
    key: Bytes,
    max_length: u64,
    room: Arc<Semaphore>,
    report: watch::Sender<Progress>,
}

impl AppendTask {
    async fn run(self, mut queue: mpsc::UnboundedReceiver<NewEntry>) {
        let mut waiting = Vec::new();
        while !waiting.is_empty() || queue.recv_many(&mut waiting, usize::MAX).await > 0 {
            let (mut count, mut bytes) = (0, 0);
            while let Some(next) = waiting.get(count).map(cost)
                && (count == 0 || bytes + next <= REQUEST_BYTES)
            {
                (count, bytes) = (count + 1, bytes + next);
            }
            let (key, entries) = (self.key.clone(), waiting.drain(..count).collect());
            match self.client.append_all(key, entries, self.max_length).await {
                Ok(first) => self.report.send_modify(|progress| {
                    progress.appended += count as u64;
                    progress.last = Some(first.plus(count - 1));
                }),
                Err(error) => {
                    return (self.report).send_modify(|progress| progress.failure = Some(error));
                }
            }
            self.room.add_permits(bytes);
        }
    }
}

impl Drop for AppendTask {
    fn drop(&mut self) {
        self.room.close();
    }
}
