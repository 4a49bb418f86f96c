//! Key commands over RESP. The bytes of every reply are known beforehand, so none is parsed.

use std::future::poll_fn;
use std::iter::once;
use std::task::Poll;

use belfry_resp::{Replies, put_command};

use super::model::{Command, KeyNames, Operation, Pipelines};
use crate::connection::Connection;
use crate::error::Error;
use crate::target::{Protocol, Target};
use crate::wire::resp::Resp;
use crate::wire::text::open;

pub struct RespSession {
    names: KeyNames,
    protocol: belfry_resp::Protocol,
    connection: Connection,
    subscriber: Option<Connection>,
    /// What PUBLISH answers: the deliveries on its own node.
    receivers: usize,
}

/// The bytes of one pipeline.
pub struct Encoded {
    requests: Vec<u8>,
    replies: Replies,
    deliveries: Replies,
}

impl RespSession {
    pub async fn open(
        target: &Target,
        pipelines: &Pipelines,
        names: KeyNames,
    ) -> Result<Self, Error> {
        let protocol = match target.protocol {
            Protocol::Resp3 => belfry_resp::Protocol::Resp3,
            _ => belfry_resp::Protocol::Resp2,
        };
        let (first, last) = (
            target.address(0),
            target.address(target.addresses.len() - 1),
        );
        let mut connection = open::<Resp>(target, first).await?;
        if pipelines.subscribed {
            subscribe(
                &mut connection,
                protocol,
                &format!("{}.quiet", names.channel),
            )
            .await?;
        }
        let mut subscriber = None;
        if pipelines.publishes() {
            let subscriber = subscriber.insert(open::<Resp>(target, last).await?);
            subscribe(subscriber, protocol, &names.channel).await?;
        }
        Ok(Self {
            names,
            protocol,
            connection,
            subscriber,
            receivers: usize::from(first == last),
        })
    }

    pub fn encode(&self, commands: &[Command]) -> Encoded {
        let mut pipeline = Encoded {
            requests: Vec::new(),
            replies: Replies::new(self.protocol),
            deliveries: Replies::new(self.protocol),
        };
        for command in commands {
            self.put(command, &mut pipeline);
        }
        pipeline
    }

    /// Sends a pipeline, and calls `meanwhile` while the server works on it.
    pub async fn run<T>(
        &mut self,
        pipeline: Encoded,
        meanwhile: impl FnOnce(&Self) -> T,
    ) -> Result<T, Error> {
        self.connection.output = pipeline.requests;
        // What does not fit is sent while the replies are read.
        let _still_sending =
            poll_fn(|context| Poll::Ready(self.connection.poll_send(context))).await?;
        let outcome = meanwhile(self);
        let deliveries = async {
            match &mut self.subscriber {
                Some(subscriber) => expect(subscriber, &pipeline.deliveries.bytes).await,
                None => Ok(()),
            }
        };
        tokio::try_join!(
            expect(&mut self.connection, &pipeline.replies.bytes),
            deliveries
        )?;
        Ok(outcome)
    }

    pub async fn delete_keys(mut self) -> Result<(), Error> {
        let command: Vec<_> = once("DEL")
            .chain(self.names.keys().map(String::as_str))
            .collect();
        put_command(&mut self.connection.output, &command);
        self.connection.exchange(|input, _| Ok(input.len())).await
    }

    fn put(&self, command: &Command, pipeline: &mut Encoded) {
        let (names, out, replies) = (&self.names, &mut pipeline.requests, &mut pipeline.replies);
        let (key, hash) = (names.strings[command.key].as_bytes(), names.hash.as_bytes());
        let (channel, value) = (names.channel.as_bytes(), &names.value(command.version)[..]);
        let before = || command.before.map(|version| names.value(version));
        let (set, publish) = ([b"SET", key, value], [b"PUBLISH", channel, value]);
        match command.operation {
            Operation::Get => {
                put_command(out, &[b"GET", key]);
                replies.bulk_or_null(before());
            }
            Operation::Set => {
                put_command(out, &set);
                replies.ok();
            }
            Operation::InlineSet => {
                out.extend(set.join(&b' '));
                out.extend(b"\r\n");
                replies.ok();
            }
            Operation::Del => {
                put_command(out, &[b"DEL", key]);
                replies.count(command.before.is_some().into());
            }
            Operation::Incr => {
                put_command(out, &["INCR", &names.counter]);
                replies.count(command.version as usize);
            }
            Operation::Hget => {
                put_command(out, &[b"HGET", hash, key]);
                replies.bulk_or_null(before());
            }
            Operation::Hset => {
                put_command(out, &[b"HSET", hash, key, value]);
                replies.count(command.before.is_none().into());
            }
            Operation::Multi => {
                put_transaction(&[set], out, replies);
                replies.ok();
            }
            Operation::MultiPublish => {
                put_transaction(&[set, publish], out, replies);
                replies.ok();
                replies.count(self.receivers);
            }
            Operation::Publish => {
                put_command(out, &publish);
                replies.count(self.receivers);
            }
            Operation::Ping => {
                put_command(out, &["PING"]);
                replies.simple("PONG");
            }
        }
        if command.operation.publishes() {
            pipeline.deliveries.push(3);
            for part in [b"message", channel, value] {
                pipeline.deliveries.bulk(part);
            }
        }
    }
}

/// The caller adds the reply to each of the commands.
fn put_transaction(commands: &[[&[u8]; 3]], out: &mut Vec<u8>, replies: &mut Replies) {
    put_command(out, &["MULTI"]);
    replies.ok();
    for command in commands {
        put_command(out, command);
        replies.simple("QUEUED");
    }
    put_command(out, &["EXEC"]);
    replies.array(commands.len());
}

async fn subscribe(
    connection: &mut Connection,
    protocol: belfry_resp::Protocol,
    channel: &str,
) -> Result<(), Error> {
    put_command(&mut connection.output, &["SUBSCRIBE", channel]);
    let mut confirmation = Replies::new(protocol);
    confirmation.push(3);
    confirmation.bulk("subscribe");
    confirmation.bulk(channel);
    confirmation.count(1);
    expect(connection, &confirmation.bytes).await
}

/// Sends the connection's output, and reads until exactly `expected` has come.
async fn expect(connection: &mut Connection, mut expected: &[u8]) -> Result<(), Error> {
    while !expected.is_empty() {
        let compare = |input: &[u8], _: &mut _| {
            expected = expected.strip_prefix(input).ok_or_else(|| {
                let same = input
                    .iter()
                    .zip(expected)
                    .take_while(|(a, b)| a == b)
                    .count();
                let line = memchr::memrchr(b'\n', &input[..same]).map_or(0, |end| end + 1);
                Error::wrong_reply(&expected[line..], &input[line..])
            })?;
            Ok(input.len())
        };
        connection.exchange(compare).await?;
    }
    Ok(())
}
