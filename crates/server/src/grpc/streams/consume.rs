//! `Consume`. One half writes the client's acks while the other waits for entries. While the group
//! is behind, the acks take the next entries with them, in one write.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use belfry_keyspace::{Error, Group, Reply, Stream, StreamId};
use belfry_proto::encoded::Undecoded;
use belfry_proto::numbers::consume_response;
use belfry_proto::v1::{ConsumeResponse, ConsumerSettings};
use belfry_store::{Batch, Outcome, Reads, StreamWait};
use foldhash::HashSet;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use super::calls::{Sender, add, command, malformed, parse_id, send, write_batch};
use super::consume_requests::Requests;
use super::entries::Page;
use crate::access;
use crate::grpc::caller::Caller;
use crate::grpc::key_client::{check_name, database};
use crate::grpc::status::{key_refusal, write_failure};
use crate::node::Node;

const USUAL_UNACKED: usize = 1000;
const MOST_UNACKED: usize = 100_000;
const USUAL_REDELIVERY_MS: u64 = 30_000;
/// A released entry counts as delivered in 1970, and must still be due.
const LONGEST_REDELIVERY_MS: u64 = 1 << 40;
/// No more waiting requests join a write of this size.
const BATCH_BYTES: usize = 1 << 20;
/// Each read is a write to the log, so a client that has shown that it reads gets this much at once.
const LARGE_PAGE_BYTES: usize = 2 << 20;
/// How long a client that holds most of its entries may take to make room for a larger read.
const REFILL_PAUSE: Duration = Duration::from_millis(2);

struct Consumer<'a> {
    node: &'a Node,
    out: &'a Sender,
    db: u8,
    settings: ConsumerSettings,
    max_unacked: usize,
    /// Sent, and neither acknowledged nor released.
    held: Mutex<HashSet<StreamId>>,
    has_room: Notify,
    /// It has acknowledged or released an entry that this call sent.
    has_settled: AtomicBool,
    /// Locked by the half that reads, until it has sent the entries.
    reading: tokio::sync::Mutex<Reading>,
    /// The client has closed its side.
    closed: CancellationToken,
}

struct Reading {
    /// The most entries to ask for next.
    count: usize,
    /// How far it is through what the consumer held before the call.
    held_after: Option<StreamId>,
}

pub(super) async fn serve(
    node: &Node,
    caller: Caller,
    mut requests: Streaming<Undecoded>,
    out: &Sender,
) -> Result<(), Status> {
    let consumer = {
        let first = Vec::from_iter(requests.message().await?);
        let first = Requests::read(&first)?;
        let missing = || Status::invalid_argument("the first request must have the settings");
        let settings = ConsumerSettings::decode(first.settings.ok_or_else(missing)?);
        let consumer = Consumer::new(node, &caller, settings.map_err(|_| malformed())?, out)?;
        consumer.join().await?;
        consumer.write(consumer.settle(&first)?).await?;
        consumer
    };
    consumer.confirm(1).await?;
    tokio::try_join!(consumer.take_requests(requests), consumer.deliver())?;

    let mut held = Vec::from_iter(consumer.held.lock().drain());
    held.sort_unstable();
    let (held, mut batch) = (texts(&held), consumer.batch());
    consumer.release(&mut batch, "SILENT", &words(&held));
    consumer.write(batch).await.map(drop)
}

fn texts(ids: &[StreamId]) -> Vec<String> {
    ids.iter().map(StreamId::to_string).collect()
}

fn words(texts: &[String]) -> Vec<&[u8]> {
    texts.iter().map(String::as_bytes).collect()
}

impl<'a> Consumer<'a> {
    fn new(
        node: &'a Node,
        caller: &Caller,
        settings: ConsumerSettings,
        out: &'a Sender,
    ) -> Result<Self, Status> {
        let (key, group, name) = (&settings.key, &settings.group, &settings.consumer);
        let read: [&[u8]; _] = [b"XREADGROUP", b"GROUP", b"", b"", b"STREAMS", key, b">"];
        access::keys(&caller.user, command(&read), &read)?;
        for name in [key, group, name] {
            check_name(node, name)?;
        }
        if group.is_empty() || name.is_empty() {
            return Err(Status::invalid_argument("name a group and a consumer"));
        }
        let max_unacked = match settings.max_unacked as usize {
            0 => USUAL_UNACKED,
            most @ ..=MOST_UNACKED => most,
            _ => {
                let complaint = format!("max_unacked may be at most {MOST_UNACKED}");
                return Err(Status::invalid_argument(complaint));
            }
        };
        Ok(Self {
            node,
            out,
            db: database(settings.db)?,
            settings,
            max_unacked,
            held: Mutex::default(),
            has_room: Notify::new(),
            has_settled: AtomicBool::new(false),
            reading: tokio::sync::Mutex::new(Reading {
                count: Page::FIRST_COUNT,
                held_after: Some(StreamId::MIN),
            }),
            closed: CancellationToken::new(),
        })
    }

    fn batch(&self) -> Batch<'static> {
        Batch::new(self.db, self.node.raft.level())
    }

    /// Runs a batch whose commands return too little to be cut short.
    async fn write(&self, batch: Batch<'_>) -> Result<Box<Outcome>, Status> {
        if batch.is_empty() {
            return Ok(Box::default());
        }
        let outcome = write_batch(self.node, &batch).await?;
        let error = outcome.answer.replies().find_map(|reply| match reply {
            Reply::Error(error) if *error != Error::BusyGroup => Some(error.clone()),
            _ => None,
        });
        error.map_or(Ok(outcome), |error| Err(key_refusal(error)))
    }

    /// What `look` finds in the group, if that exists.
    async fn look<T>(
        &self,
        reads: Reads,
        look: impl FnOnce(&Stream, &Group) -> Option<T>,
    ) -> Result<Option<T>, Status> {
        let view = self.node.keys.view(reads).await.map_err(write_failure)?;
        let mut db = view.reader(self.node.keys.call(self.db), &|_| true);
        let stream = db.stream(&self.settings.key).map_err(key_refusal)?;
        Ok(stream.and_then(|stream| look(stream, stream.group(&self.settings.group)?)))
    }

    /// Creates the group if it is asked for and missing, and checks that it is there.
    async fn join(&self) -> Result<(), Status> {
        let ConsumerSettings { key, group, .. } = &self.settings;
        let exists = self
            .look(Reads::Linearizable, |_, _| Some(()))
            .await?
            .is_some();
        match self.settings.create_after.as_bytes() {
            _ if exists => Ok(()),
            b"" => Err(Status::not_found("there is no such stream or group")),
            after => {
                let mut batch = self.batch();
                add(
                    &mut batch,
                    &[b"XGROUP", b"CREATE", key, group, after, b"MKSTREAM"],
                );
                self.write(batch).await.map(drop)
            }
        }
    }

    async fn take_requests(&self, mut requests: Streaming<Undecoded>) -> Result<(), Status> {
        let mut count = 1;
        while let Some(first) = requests.message().await? {
            let (mut bytes, mut ready) = (first.rest.len(), vec![first]);
            while bytes < BATCH_BYTES
                && let Some(Some(next)) = requests.next().now_or_never()
            {
                bytes += ready.push_mut(next?).rest.len() + size_of::<Undecoded>();
            }
            let all = Requests::read(&ready)?;
            if all.settings.is_some() {
                return Err(Status::invalid_argument(
                    "only the first request has settings",
                ));
            }
            let mut batch = self.settle(&all)?;
            let reading = self.add_read_if_behind(&mut batch).await?;
            let outcome = self.write(batch).await?;
            count += ready.len() as u64;
            self.confirm(count).await?;
            if let Some(mut reading) = reading {
                let page = Page::of(&outcome.answer, |_| 0)?;
                drop(outcome);
                self.send_page(page, &mut reading).await?;
            }
        }
        self.closed.cancel();
        Ok(())
    }

    /// The acks and releases to write. Their room is free at once: a later read follows them in the log.
    fn settle(&self, requests: &Requests<'_>) -> Result<Batch<'static>, Status> {
        {
            let mut held = self.held.lock();
            for id in requests.acks.iter().chain(&requests.releases) {
                if held.remove(&parse_id(id)?) {
                    self.has_settled.store(true, Relaxed);
                }
            }
        }
        self.has_room.notify_one();
        let mut batch = self.batch();
        self.ack(&mut batch, &requests.acks);
        self.release(&mut batch, "FAIL", &requests.releases);
        Ok(batch)
    }

    /// Scarce entries are left to the other half, which waits its turn among the group's consumers.
    async fn add_read_if_behind(
        &self,
        batch: &mut Batch<'_>,
    ) -> Result<Option<tokio::sync::MutexGuard<'_, Reading>>, Status> {
        let is_due = |reading: &Reading| reading.held_after.is_none() && self.is_half_free();
        let Some(reading) = self.reading.try_lock().ok().filter(|it| is_due(it)) else {
            return Ok(None);
        };
        let most = reading.count.min(self.room());
        let lag = |stream: &Stream, group: &Group| stream.lag(group);
        if self.look(Reads::CaughtUp, lag).await? < Some(most as u64) {
            return Ok(None);
        }
        let (most, idle) = (most.to_string(), self.idle_ms());
        add(
            batch,
            &self.group_read(&["COUNT", &most, "CLAIM", &idle], ">"),
        );
        Ok(Some(reading))
    }

    fn ack(&self, batch: &mut Batch<'_>, ids: &[&[u8]]) {
        let head: [&[u8]; _] = [b"XACK", &self.settings.key, &self.settings.group];
        if !ids.is_empty() {
            add(batch, &[&head, ids].concat());
        }
    }

    /// With `SILENT`, the delivery does not count.
    fn release(&self, batch: &mut Batch<'_>, mode: &str, ids: &[&[u8]]) {
        let (ConsumerSettings { key, group, .. }, count) = (&self.settings, ids.len().to_string());
        let head: [&[u8]; _] = [
            b"XNACK",
            key,
            group,
            mode.as_bytes(),
            b"IDS",
            count.as_bytes(),
        ];
        if !ids.is_empty() {
            add(batch, &[&head, ids].concat());
        }
    }

    async fn confirm(&self, confirmed: u64) -> Result<(), Status> {
        let response = ConsumeResponse {
            confirmed,
            ..Default::default()
        };
        send(self.out, response.encode_to_vec()).await
    }

    /// Sends what the consumer held before, and then what there is to take.
    async fn deliver(&self) -> Result<(), Status> {
        while (self.closed.run_until_cancelled(self.wait_for_room()).await).is_some() {
            let mut reading = self.reading.lock().await;
            let page = match (reading.count.min(self.room()), reading.held_after) {
                (0, _) => continue,
                (most, Some(after)) => self.read_held(&most.to_string(), after).await?,
                (most, None) => self.take(&most.to_string()).await?,
            };
            self.send_page(page, &mut reading).await?;
        }
        Ok(())
    }

    async fn send_page(&self, page: Page, reading: &mut Reading) -> Result<(), Status> {
        let was_held = reading.held_after.is_some();
        if was_held {
            reading.held_after = page.ids.last().max(page.deleted.last()).copied();
        }
        reading.count = page.next_count(match self.has_settled.load(Relaxed) {
            true => LARGE_PAGE_BYTES,
            false => Page::USUAL_BYTES,
        });
        self.held.lock().extend(&page.ids);
        for mut response in page.responses {
            if was_held {
                prost::encoding::bool::encode(consume_response::HELD, &true, &mut response);
            }
            send(self.out, response).await?;
        }
        let mut batch = self.batch();
        self.ack(&mut batch, &words(&texts(&page.deleted)));
        self.write(batch).await.map(drop)
    }

    /// How many more entries the client may hold.
    fn room(&self) -> usize {
        self.max_unacked.saturating_sub(self.held.lock().len())
    }

    fn is_half_free(&self) -> bool {
        2 * self.room() >= self.max_unacked
    }

    /// Refilling at the first ack would keep a small read small for ever, each with its own write.
    async fn wait_for_room(&self) {
        if self.room() == 0 {
            self.until(|| self.room() > 0).await;
            let _ = timeout(REFILL_PAUSE, self.until(|| self.is_half_free())).await;
        }
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        while !condition() {
            self.has_room.notified().await;
        }
    }

    fn idle_ms(&self) -> String {
        match self.settings.redeliver_after_ms {
            0 => USUAL_REDELIVERY_MS.to_string(),
            idle => idle.min(LONGEST_REDELIVERY_MS).to_string(),
        }
    }

    fn group_read<'w>(&'w self, options: &[&'w str], id: &'w str) -> Vec<&'w [u8]> {
        let (group, consumer) = (&self.settings.group, &self.settings.consumer);
        let mut words: Vec<&[u8]> = vec![b"XREADGROUP", b"GROUP", group, consumer];
        words.extend(options.iter().map(|option| option.as_bytes()));
        words.extend([b"STREAMS", &self.settings.key[..], id.as_bytes()]);
        words
    }

    async fn read_held(&self, most: &str, after: StreamId) -> Result<Page, Status> {
        let (after, mut batch) = (after.to_string(), self.batch());
        add(&mut batch, &self.group_read(&["COUNT", most], &after));
        let outcome = self.write(batch).await?;
        let view = self.node.keys.view(Reads::CaughtUp).await;
        let view = view.map_err(write_failure)?;
        let mut db = view.reader(self.node.keys.call(self.db), &|_| true);
        let stream = db.stream(&self.settings.key).map_err(key_refusal)?;
        let group = stream.and_then(|stream| stream.group(&self.settings.group));
        let deliveries = |id| group?.deliveries(id)?.checked_sub(1);
        Page::of(&outcome.answer, |id| deliveries(id).unwrap_or(1))
    }

    async fn take(&self, most: &str) -> Result<Page, Status> {
        let idle = self.idle_ms();
        let words = self.group_read(&["BLOCK", "0", "COUNT", most, "CLAIM", &idle], ">");
        let mut read = StreamWait::new(&words).expect("a blocking read");
        let (keys, stop) = (&self.node.keys, self.closed.cancelled());
        let taken = keys.block(
            self.db,
            &mut read,
            Default::default(),
            Reads::Linearizable,
            stop,
        );
        match taken.await.map_err(write_failure)? {
            Some(outcome) => Page::of(&outcome.answer, |_| 0),
            None => Ok(Page::default()),
        }
    }
}
