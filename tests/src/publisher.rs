//! Publishing numbered messages, for a [`Subscriber`](crate::Subscriber) to check.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use belfry_proto::v1::{Publication, PublishStreamRequest, PublishStreamResponse};
use belfry_resp::{Value, put_command};
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;

use crate::{Api, Node, Resp, eventually, within};

const STAMP_SIZE: usize = 16;
const BATCH_MESSAGES: usize = 500;
const BATCH_BYTES: usize = 256 * 1024;

type Failure = Box<dyn Error + Send + Sync>;

fn stamp(publisher: u64, number: u64, size: usize) -> Vec<u8> {
    let mut payload = [publisher.to_be_bytes(), number.to_be_bytes()].concat();
    payload.resize(size, number as u8);
    payload
}

/// The publisher and number of a payload, unless it is damaged or not a numbered message.
pub(crate) fn read_stamp(payload: &[u8]) -> Option<(u64, u64)> {
    let (publisher, rest) = payload.split_first_chunk()?;
    let (number, padding) = rest.split_first_chunk()?;
    // Equal to itself shifted by one: a memcmp, which is fast in a debug build too.
    let intact = padding
        .split_last()
        .is_none_or(|(last, others)| *last == number[7] && *others == padding[1..]);
    intact.then(|| (u64::from_be_bytes(*publisher), u64::from_be_bytes(*number)))
}

enum Connection {
    Resp(Resp),
    Grpc(
        mpsc::UnboundedSender<PublishStreamRequest>,
        Box<Streaming<PublishStreamResponse>>,
    ),
}

/// One connection that publishes messages numbered from 0, a pipelined batch at a time.
pub struct Publisher {
    /// Unique in this process.
    pub id: u64,
    /// How many messages the node has answered.
    pub acknowledged: u64,
    /// The sum of the receiver counts in those answers.
    pub receivers: u64,
    /// The longest that a batch has waited for its answers.
    pub longest_wait: Duration,
    channel: Bytes,
    size: usize,
    connection: Connection,
}

impl Publisher {
    pub async fn connect(node: &Node, api: Api, channel: &str) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let connection = match api {
            Api::Resp => Connection::Resp(node.resp().await),
            Api::Grpc => {
                let (requests, queue) = mpsc::unbounded_channel();
                let mut client = node.pubsub().await;
                let call = client.publish_stream(UnboundedReceiverStream::new(queue));
                let responses = within("PublishStream to open", call).await;
                let responses = responses.expect("PublishStream").into_inner();
                Connection::Grpc(requests, Box::new(responses))
            }
        };
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            acknowledged: 0,
            receivers: 0,
            longest_wait: Duration::ZERO,
            channel: channel.to_owned().into(),
            size: STAMP_SIZE,
            connection,
        }
    }

    /// Pads each payload to `size` bytes.
    pub fn payload_size(mut self, size: usize) -> Self {
        self.size = size.max(STAMP_SIZE);
        self
    }

    /// Publishes `count` more messages and waits for their answers.
    pub async fn publish(&mut self, count: u64) {
        self.try_publish(count).await.expect("publishing");
    }

    /// After an error, messages past `acknowledged` may or may not have been published.
    pub async fn try_publish(&mut self, count: u64) -> Result<(), Failure> {
        let end = self.acknowledged + count;
        let batch = (BATCH_BYTES / self.size).clamp(1, BATCH_MESSAGES) as u64;
        while self.acknowledged < end {
            let started = Instant::now();
            let batch_end = end.min(self.acknowledged + batch);
            within("publishes to be answered", self.publish_up_to(batch_end)).await?;
            self.longest_wait = self.longest_wait.max(started.elapsed());
        }
        Ok(())
    }

    async fn publish_up_to(&mut self, end: u64) -> Result<(), Failure> {
        let payloads = (self.acknowledged..end).map(|number| stamp(self.id, number, self.size));
        match &mut self.connection {
            Connection::Resp(connection) => {
                let mut commands = Vec::new();
                for payload in payloads {
                    put_command(&mut commands, &[b"PUBLISH", &self.channel[..], &payload]);
                }
                connection.try_send_raw(&commands).await?;
                while self.acknowledged < end {
                    match connection.try_read().await? {
                        Value::Integer(receivers) => self.receivers += receivers as u64,
                        other => return Err(format!("PUBLISH answered {other:?}").into()),
                    }
                    self.acknowledged += 1;
                }
            }
            Connection::Grpc(requests, responses) => {
                let messages = payloads.map(|payload| Publication {
                    channel: self.channel.clone(),
                    payload: payload.into(),
                });
                requests.send(PublishStreamRequest {
                    messages: messages.collect(),
                    ..Default::default()
                })?;
                let response = responses.message().await?.ok_or("the stream ended")?;
                assert_eq!(response.receivers.len() as u64, end - self.acknowledged);
                self.receivers += response.receivers.iter().sum::<u64>();
                self.acknowledged = end;
            }
        }
        Ok(())
    }

    /// Publishes `burst` messages after each `pause`, in the background, until stopped or refused.
    pub fn flood(mut self, burst: u64, pause: Duration) -> Flood {
        let progress = Arc::new(Progress::default());
        let shared = progress.clone();
        let task = tokio::spawn(async move {
            while !shared.stopped.load(Relaxed) {
                if let Err(failure) = self.try_publish(burst).await {
                    return (self, Some(failure));
                }
                shared.acknowledged.store(self.acknowledged, Relaxed);
                if !pause.is_zero() {
                    tokio::time::sleep(pause).await;
                }
            }
            (self, None)
        });
        Flood { progress, task }
    }
}

#[derive(Default)]
struct Progress {
    acknowledged: AtomicU64,
    stopped: AtomicBool,
}

/// A [`Publisher`] at work in the background.
pub struct Flood {
    progress: Arc<Progress>,
    task: JoinHandle<(Publisher, Option<Failure>)>,
}

impl Flood {
    pub fn acknowledged(&self) -> u64 {
        self.progress.acknowledged.load(Relaxed)
    }

    /// Waits until `count` more messages have been acknowledged.
    pub async fn advanced(&self, count: u64) {
        let enough = self.acknowledged() + count;
        eventually("the flood to go on", async || self.acknowledged() >= enough).await;
    }

    /// Finishes the present burst. Panics if any publish failed.
    pub async fn stop(self) -> Publisher {
        self.progress.stopped.store(true, Relaxed);
        let (publisher, failure) = self.task.await.expect("the publisher's task");
        assert!(failure.is_none(), "publishing failed: {failure:?}");
        publisher
    }

    /// Waits for a publish to fail, as one does when its node stops.
    pub async fn cut_off(self) -> Publisher {
        let outcome = within("the publisher to be cut off", self.task).await;
        outcome.expect("the publisher's task").0
    }
}
