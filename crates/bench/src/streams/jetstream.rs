//! A JetStream stream on files, with a replica on every node, and a durable pull consumer.

use std::io::Write;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Check, GROUP, Payload, Session};
use crate::connection::Connection;
use crate::error::Error;
use crate::target::Target;
use crate::wire::nats::{Nats, await_routes};
use crate::wire::text::{Dialect, open};

/// A cluster that has yet to elect its leaders does not answer.
const API_PATIENCE: Duration = Duration::from_millis(500);
const POLL_PAUSE: Duration = Duration::from_millis(2);

pub struct JetStream {
    connection: Connection,
    stream: String,
    inbox: String,
    requests: u64,
}

struct Message<'a> {
    subject: &'a str,
    reply_to: &'a str,
    payload: &'a [u8],
}

fn put_publish(out: &mut Vec<u8>, subject: &str, reply_to: &str, payload: &[u8]) {
    write!(out, "PUB {subject} {reply_to} {}\r\n", payload.len()).expect("a vector takes all");
    out.extend_from_slice(payload);
    out.extend_from_slice(b"\r\n");
}

/// The `MSG` at the start of `input` and its length, unless it is incomplete.
fn message(input: &[u8]) -> Result<Option<(Message<'_>, usize)>, Error> {
    let Some(end) = memchr::memchr(b'\n', input) else {
        return Ok(None);
    };
    let header = || {
        let mut words = str::from_utf8(&input[..end]).ok()?.split_ascii_whitespace();
        let length: u32 = words.next_back()?.parse().ok()?;
        Some((words.nth(1)?, words.nth(1).unwrap_or(""), length as usize))
    };
    let (subject, reply_to, length) = header().ok_or_else(|| Error::unexpected(input))?;
    Ok(input.get(end + 1..end + 3 + length).map(|payload| {
        let message = Message {
            subject,
            reply_to,
            payload: &payload[..length],
        };
        (message, end + 3 + length)
    }))
}

impl JetStream {
    /// Sends the output, and passes messages to `take` until it has said `true` `count` times.
    async fn receive(
        &mut self,
        mut count: usize,
        mut take: impl FnMut(Message, &mut Vec<u8>) -> Result<bool, Error>,
    ) -> Result<(), Error> {
        while count > 0 {
            let parse = |input: &[u8], out: &mut _| {
                let mut used = 0;
                loop {
                    let rest = &input[used..];
                    if rest.starts_with(b"MSG ") {
                        let Some((message, length)) = message(rest)? else {
                            return Ok(used);
                        };
                        count = count.saturating_sub(take(message, out)?.into());
                        used += length;
                    } else if let Some(length) = Nats::control(rest, &mut 0, out)? {
                        used += length;
                    } else {
                        return Ok(used);
                    }
                }
            };
            self.connection.exchange(parse).await?;
        }
        Ok(())
    }

    /// Asks until the answer is no passing error.
    async fn api(&mut self, call: &str, body: &str) -> Result<Value, Error> {
        loop {
            self.requests += 1;
            let (inbox, mut answer) = (format!("{}.{}", self.inbox, self.requests), Value::Null);
            let (out, subject) = (&mut self.connection.output, format!("$JS.API.{call}"));
            put_publish(out, &subject, &inbox, body.as_bytes());
            let answered = self.receive(1, |message, _| {
                if message.subject == inbox {
                    let parsed = serde_json::from_slice(message.payload);
                    answer = parsed.map_err(|_| Error::unexpected(message.payload))?;
                }
                Ok(message.subject == inbox)
            });
            if let Ok(outcome) = timeout(API_PATIENCE, answered).await {
                outcome?;
                match &answer["error"] {
                    Value::Null => return Ok(answer),
                    // It is unavailable, or has yet to hear of enough peers for the replicas.
                    error if error["code"] == 503 || error["err_code"] == 10005 => {
                        sleep(API_PATIENCE / 10).await;
                    }
                    error => return Err(Error::refused(error)),
                }
            }
        }
    }
}

impl Session for JetStream {
    async fn open(target: &Target, address: &str, stream: &str) -> Result<Self, Error> {
        let mut connection = open::<Nats>(target, address).await?;
        let inbox = format!("_INBOX.{:x}", fastrand::u32(..));
        connection
            .output
            .extend(format!("SUB {inbox}.* 1\r\n").bytes());
        let mut session = Self {
            connection,
            stream: stream.to_owned(),
            inbox,
            requests: 0,
        };
        session.api("INFO", "").await?;
        // A node drops a publish for a new stream until it has heard where that lives.
        await_routes(target).await?;
        Ok(session)
    }

    async fn create(&mut self, nodes: usize) -> Result<(), Error> {
        let name = self.stream.clone();
        let stream = json!({"name": name, "storage": "file", "num_replicas": nodes});
        let call = format!("STREAM.CREATE.{name}");
        self.api(&call, &stream.to_string()).await?;
        // A repeated create is answered before the stream has a leader, without which it drops publishes.
        let call = format!("STREAM.INFO.{name}");
        while nodes > 1 && self.api(&call, "").await?["cluster"]["leader"].is_null() {
            sleep(POLL_PAUSE).await;
        }
        // Acks trail the next pull, and must not hold it up.
        let config =
            json!({"durable_name": GROUP, "ack_policy": "explicit", "max_ack_pending": -1});
        let consumer = json!({"stream_name": name, "config": config});
        let call = format!("CONSUMER.DURABLE.CREATE.{name}.{GROUP}");
        self.api(&call, &consumer.to_string()).await.map(drop)
    }

    async fn append(&mut self, payloads: &[Payload<'_>]) -> Result<(), Error> {
        let inbox = format!("{}.a", self.inbox);
        for payload in payloads {
            put_publish(&mut self.connection.output, &self.stream, &inbox, payload);
        }
        let stored = |message: Message, _: &mut _| match message.payload {
            _ if message.subject != inbox => Ok(false),
            answer if answer.starts_with(b"{\"stream\"") => Ok(true),
            answer => Err(Error::unexpected(answer)),
        };
        self.receive(payloads.len(), stored).await
    }

    async fn take(&mut self, check: &mut Check) -> Result<(), Error> {
        let count = check.left.min(check.read_count());
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{GROUP}", self.stream);
        let (inbox, batch) = (format!("{}.n", self.inbox), count.to_string());
        put_publish(
            &mut self.connection.output,
            &subject,
            &inbox,
            batch.as_bytes(),
        );
        let mut acks = Vec::new();
        let take = |message: Message, _: &mut _| {
            let is_entry = !message.reply_to.is_empty();
            if is_entry {
                check.entry(message.payload)?;
                put_publish(&mut acks, message.reply_to, "", b"");
            }
            Ok(is_entry)
        };
        self.receive(count as usize, take).await?;
        self.connection.output.extend(acks);
        Ok(())
    }

    async fn pending(&mut self) -> Result<u64, Error> {
        let call = format!("CONSUMER.INFO.{}.{GROUP}", self.stream);
        // Acks get no answer.
        while self.api(&call, "").await?["num_ack_pending"] != 0 {
            sleep(POLL_PAUSE).await;
        }
        Ok(0)
    }

    async fn delete(&mut self) -> Result<(), Error> {
        let call = format!("STREAM.DELETE.{}", self.stream);
        self.api(&call, "").await.map(drop)
    }
}
