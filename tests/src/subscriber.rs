//! Checking the messages of [`Publisher`]s as they arrive.

use std::collections::BTreeMap;

use belfry_proto::v1::{Notice, NoticeKind, SubscribeRequest, SubscribeResponse};
use belfry_resp::Value;
use bytes::Bytes;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tonic::Streaming;

use crate::publisher::read_stamp;
use crate::{Api, Node, Publisher, Resp, bulk, patience, within};

/// What came from one publisher.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub received: u64,
    /// The number of the first message.
    pub first: u64,
    /// One past the highest number.
    pub next: u64,
    /// Numbers jumped over, after the first message.
    pub skipped: u64,
    /// Messages that came again or late.
    pub out_of_order: u64,
}

/// All that a subscriber has been sent.
#[derive(Debug, Clone, Default)]
pub struct Seen {
    /// By publisher id.
    pub tallies: BTreeMap<u64, Tally>,
    /// Messages that were damaged or not numbered.
    pub unrecognised: u64,
    pub notices: Vec<Notice>,
    /// Why the connection or stream ended, if it has.
    pub closed: Option<String>,
}

impl Seen {
    pub fn tally(&self, publisher: &Publisher) -> Tally {
        self.tallies.get(&publisher.id).copied().unwrap_or_default()
    }

    pub fn received(&self) -> u64 {
        self.tallies.values().map(|tally| tally.received).sum()
    }

    pub fn has_notice(&self, kind: NoticeKind) -> bool {
        self.notices.iter().any(|notice| notice.kind() == kind)
    }

    fn record(&mut self, payload: &[u8]) {
        let Some((publisher, number)) = read_stamp(payload) else {
            self.unrecognised += 1;
            return;
        };
        let tally = self.tallies.entry(publisher).or_insert(Tally {
            first: number,
            next: number,
            ..Tally::default()
        });
        tally.received += 1;
        if number < tally.next {
            tally.out_of_order += 1;
        } else {
            tally.skipped += number - tally.next;
            tally.next = number + 1;
        }
    }
}

/// One subscription, read as fast as possible in the background until dropped.
pub struct Subscriber {
    name: String,
    seen: watch::Receiver<Seen>,
    task: JoinHandle<()>,
}

impl Subscriber {
    /// Returns once the subscription is confirmed.
    pub async fn channel(node: &Node, api: Api, channel: &str) -> Self {
        Self::start(node, api, channel, false).await
    }

    pub async fn pattern(node: &Node, api: Api, pattern: &str) -> Self {
        Self::start(node, api, pattern, true).await
    }

    async fn start(node: &Node, api: Api, topic: &str, is_pattern: bool) -> Self {
        let (record, seen) = watch::channel(Seen::default());
        let task = match api {
            Api::Resp => {
                let command = if is_pattern {
                    "psubscribe"
                } else {
                    "subscribe"
                };
                let mut connection = node.resp().await;
                let confirmation = vec![bulk(command), bulk(topic), Value::Integer(1)];
                let reply = connection.call(&[command, topic]).await;
                assert_eq!(reply, Value::Array(confirmation));
                tokio::spawn(read_resp(connection, record))
            }
            Api::Grpc => {
                let mut request = SubscribeRequest::default();
                let topics = if is_pattern {
                    &mut request.patterns
                } else {
                    &mut request.channels
                };
                topics.push(Bytes::from(topic.to_owned()));
                let mut client = node.pubsub().await;
                let stream = within("Subscribe", client.subscribe(request)).await;
                let mut stream = stream.expect("Subscribe").into_inner();
                let first = within("the confirmation", stream.message()).await;
                let first = first.expect("a response").expect("an open stream");
                assert!(first.confirmation.is_some(), "{first:?}");
                tokio::spawn(read_grpc(stream, record))
            }
        };
        let name = format!("{api:?} subscriber of {topic} on {}", node.advertised);
        Self { name, seen, task }
    }

    pub fn seen(&self) -> Seen {
        self.seen.borrow().clone()
    }

    /// Waits until `holds` is true. Panics if the subscription ends first.
    pub async fn until(&self, what: &str, holds: impl Fn(&Seen) -> bool) -> Seen {
        let mut changes = self.seen.clone();
        let settled = changes.wait_for(|seen| holds(seen) || seen.closed.is_some());
        drop(timeout(patience(), settled).await);
        let seen = self.seen();
        assert!(holds(&seen), "{} never saw {what}: {seen:#?}", self.name);
        seen
    }

    /// Waits for all that `publishers` have had acknowledged, and asserts that each message came
    /// once, intact and in its publisher's order, with no gap notice.
    pub async fn assert_complete(&self, publishers: impl IntoIterator<Item = &Publisher>) {
        for publisher in publishers {
            let (id, count) = (publisher.id, publisher.acknowledged);
            let what = format!("all {count} messages of publisher {id}");
            let next = |seen: &Seen| seen.tallies.get(&id).map_or(0, |tally| tally.next);
            let seen = self.until(&what, |seen| next(seen) >= count).await;
            let flawless = Tally {
                received: next(&seen),
                next: next(&seen),
                ..Tally::default()
            };
            assert_eq!(seen.tally(publisher), flawless, "{}", self.name);
            assert_eq!(seen.unrecognised, 0, "{}", self.name);
            assert!(!seen.has_notice(NoticeKind::Gap), "{}: {seen:?}", self.name);
        }
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn read_resp(mut connection: Resp, record: watch::Sender<Seen>) {
    let reason = loop {
        match connection.try_read().await {
            Ok(Value::Array(ref items)) if let Some(Value::Bulk(payload)) = items.last() => {
                record.send_modify(|seen| seen.record(payload));
            }
            Ok(other) => break format!("not a message: {other:?}"),
            Err(error) => break error.to_string(),
        }
    };
    record.send_modify(|seen| seen.closed = Some(reason));
}

async fn read_grpc(mut stream: Streaming<SubscribeResponse>, record: watch::Sender<Seen>) {
    let reason = loop {
        match stream.message().await {
            Ok(Some(response)) => record.send_modify(|seen| {
                for message in &response.messages {
                    seen.record(&message.payload);
                }
                seen.notices.extend(response.notice);
            }),
            Ok(None) => break "the stream ended".to_owned(),
            Err(status) => break status.to_string(),
        }
    };
    record.send_modify(|seen| seen.closed = Some(reason));
}
