//! `Consume`. One half writes the client's acks while the other takes entries, so that both share
//! a disk write.

use belfry_keyspace::{Error, Reply, StreamId};
use belfry_proto::encoded::{MAX_ELEMENTS, Undecoded};
use belfry_proto::fields::Field;
use belfry_proto::numbers::{consume_request, consume_response};
use belfry_proto::v1::{ConsumeResponse, ConsumerSettings};
use belfry_store::{Batch, Outcome, Reads, StreamWait};
use foldhash::HashSet;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use super::calls::{Sender, add, command, malformed, parse_id, send, write_batch};
use super::entries::Page;
use crate::access;
use crate::grpc::caller::Caller;
use crate::grpc::key_client::{check_name, database};
use crate::grpc::status::{key_refusal, too_many_elements, write_failure};
use crate::node::Node;

const USUAL_UNACKED: usize = 1000;
const MOST_UNACKED: usize = 100_000;
const USUAL_REDELIVERY_MS: u64 = 30_000;
/// A released entry counts as delivered in 1970, and must still be due.
const LONGEST_REDELIVERY_MS: u64 = 1 << 40;
/// No more waiting requests join a write of this size.
const BATCH_BYTES: usize = 1 << 20;

struct Consumer<'a> {
    node: &'a Node,
    out: &'a Sender,
    db: u8,
    settings: ConsumerSettings,
    max_unacked: usize,
    /// Sent, and neither acknowledged nor released.
    held: Mutex<HashSet<StreamId>>,
    has_room: Notify,
    /// The client has closed its side.
    closed: CancellationToken,
}

/// `ConsumeRequest`s, borrowed from their wire form.
#[derive(Default)]
struct Requests<'a> {
    settings: Option<&'a [u8]>,
    acks: Vec<&'a [u8]>,
    releases: Vec<&'a [u8]>,
}

impl<'a> Requests<'a> {
    fn read(requests: &'a [Undecoded]) -> Result<Self, Status> {
        let (mut all, mut ids) = (Self::default(), 0);
        for request in requests {
            let read = request.read_fields(|number, value| {
                ids += 1;
                match (number, value) {
                    _ if ids > MAX_ELEMENTS => {}
                    (consume_request::SETTINGS, Field::Bytes(bytes)) => all.settings = Some(bytes),
                    (consume_request::ACKS, Field::Bytes(id)) => all.acks.push(id),
                    (consume_request::RELEASES, Field::Bytes(id)) => all.releases.push(id),
                    _ => {}
                }
                Some(())
            });
            read.ok_or_else(malformed)?;
        }
        (ids <= MAX_ELEMENTS)
            .then_some(all)
            .ok_or_else(too_many_elements)
    }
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
        consumer.settle(&first).await?;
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

    /// Creates the group if it is asked for and missing, and checks that it is there.
    async fn join(&self) -> Result<(), Status> {
        let ConsumerSettings { key, group, .. } = &self.settings;
        let view = self.node.keys.view(Reads::Linearizable).await;
        let exists = {
            let view = view.map_err(write_failure)?;
            let mut db = view.reader(self.node.keys.call(self.db), &|_| true);
            let stream = db.stream(key).map_err(key_refusal)?;
            stream.is_some_and(|stream| stream.group(group).is_some())
        };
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
            self.settle(&all).await?;
            count += ready.len() as u64;
            self.confirm(count).await?;
        }
        self.closed.cancel();
        Ok(())
    }

    /// Writes acks and releases. Their room is free at once: a later read follows them in the log.
    async fn settle(&self, requests: &Requests<'_>) -> Result<(), Status> {
        {
            let mut held = self.held.lock();
            for id in requests.acks.iter().chain(&requests.releases) {
                held.remove(&parse_id(id)?);
            }
        }
        self.has_room.notify_one();
        let mut batch = self.batch();
        self.ack(&mut batch, &requests.acks);
        self.release(&mut batch, "FAIL", &requests.releases);
        self.write(batch).await.map(drop)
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
        let (mut count, mut held_after) = (Page::FIRST_COUNT, Some(StreamId::MIN));
        while let Some(room) = self.room().await {
            let most = count.min(room).to_string();
            let page = match held_after {
                Some(after) => self.read_held(&most, after).await?,
                None => self.take(&most).await?,
            };
            if held_after.is_some() {
                held_after = page.ids.last().max(page.deleted.last()).copied();
            }
            count = page.next_count();
            self.held.lock().extend(&page.ids);
            for mut response in page.responses {
                if held_after.is_some() {
                    prost::encoding::bool::encode(consume_response::HELD, &true, &mut response);
                }
                send(self.out, response).await?;
            }
            let mut batch = self.batch();
            self.ack(&mut batch, &words(&texts(&page.deleted)));
            self.write(batch).await?;
        }
        Ok(())
    }

    /// How many more entries the client may hold, once that is any. `None` if it wants no more.
    async fn room(&self) -> Option<usize> {
        let room = async {
            loop {
                let held = self.held.lock().len();
                if held < self.max_unacked {
                    return self.max_unacked - held;
                }
                self.has_room.notified().await;
            }
        };
        self.closed.run_until_cancelled(room).await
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
        let idle = match self.settings.redeliver_after_ms {
            0 => USUAL_REDELIVERY_MS.to_string(),
            idle => idle.min(LONGEST_REDELIVERY_MS).to_string(),
        };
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
