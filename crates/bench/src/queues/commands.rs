//! The commands with which each kind of queue adds and takes its jobs.

use clap::ValueEnum;
use serde::Serialize;

use super::QueueArgs;
use super::bullmq::BullMq;
use super::client::{Client, expect, strings};
use crate::error::Error;
use crate::names::random_tag;

/// Publishes its first argument on each channel that follows, as a broadcaster does.
const PUBLISH_SCRIPT: &[u8] = b"for at = 2, #ARGV do redis.call('publish', ARGV[at], ARGV[1]) end";
/// A poller asks for this many jobs.
const POLLED_JOBS: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// LPUSH, and BRPOP or for a batch BLMPOP
    List,
    /// LPUSH, and BLMOVE to a second list, then LREM from that
    Reliable,
    /// ZADD, and BZPOPMIN or for a batch BZMPOP
    SortedSet,
    /// ZADD, and ZRANGEBYSCORE, then a ZREM for each job
    Polled,
    /// BullMQ's scripts that add, fetch and finish a job, and BZPOPMIN
    Bullmq,
    /// EVAL of a script that only publishes, and a subscriber
    PublishScript,
}

impl Kind {
    /// Whether several workers can share the jobs.
    pub fn is_shared(self) -> bool {
        !matches!(self, Self::Polled | Self::PublishScript)
    }
}

pub struct Queue {
    kind: Kind,
    key: Vec<u8>,
    /// The list of the jobs that workers have in hand.
    active: Vec<u8>,
    backlog: usize,
    bullmq: Option<BullMq>,
}

impl Queue {
    pub async fn create(kind: Kind, args: &QueueArgs, client: &mut Client) -> Result<Self, Error> {
        let name = format!("bench-{}", random_tag());
        let bullmq = match args
            .bullmq_scripts
            .as_ref()
            .filter(|_| kind == Kind::Bullmq)
        {
            Some(folder) => Some(BullMq::load(folder, &name, client).await?),
            None => None,
        };
        Ok(Self {
            kind,
            active: format!("{name}:active").into(),
            key: name.into(),
            backlog: args.backlog,
            bullmq,
        })
    }

    /// Readies a worker's connection.
    pub async fn join(&self, client: &mut Client) -> Result<(), Error> {
        if self.kind == Kind::PublishScript {
            client.call(&[b"SUBSCRIBE", &self.key]).await?;
        }
        Ok(())
    }

    pub fn send_job(&self, client: &mut Client, number: usize, payload: &[u8]) {
        match (&self.bullmq, self.kind) {
            (Some(bullmq), _) => bullmq.send_job(client, payload),
            (_, Kind::List | Kind::Reliable) => client.send(&[b"LPUSH", &self.key, payload]),
            (_, Kind::SortedSet | Kind::Polled) => {
                // It is due at any place among the backlog.
                let due = number + fastrand::usize(..=2 * self.backlog);
                client.send(&[b"ZADD", &self.key, due.to_string().as_bytes(), payload]);
            }
            _ => client.send(&[b"EVAL", PUBLISH_SCRIPT, b"0", payload, &self.key]),
        }
    }

    /// The most jobs that a worker asks for.
    pub fn taken_at_once(&self, batch: usize) -> usize {
        match self.kind {
            Kind::List | Kind::SortedSet => batch,
            Kind::Polled => POLLED_JOBS.max(batch),
            _ => 1,
        }
    }

    /// Waits for up to `count` jobs, does all that a worker does with them, and gives their payloads.
    pub async fn take(&self, client: &mut Client, count: usize) -> Result<Vec<Vec<u8>>, Error> {
        let (key, most) = (&self.key[..], count.to_string());
        let pop_many = |name, end| [name, &b"0"[..], b"1", key, end, b"COUNT", most.as_bytes()];
        // The command, where the first payload is among its reply's strings, and the step to the next.
        let (command, first, step): (&[&[u8]], _, _) = match (&self.bullmq, self.kind, count) {
            (Some(bullmq), ..) => return Ok(vec![bullmq.take(client).await?]),
            (_, Kind::List, 1) => (&[b"BRPOP", key, b"0"], 1, 1),
            (_, Kind::List, _) => (&pop_many(b"BLMPOP", b"RIGHT"), 1, 1),
            (_, Kind::SortedSet, 1) => (&[b"BZPOPMIN", key, b"0"], 1, 2),
            (_, Kind::SortedSet, _) => (&pop_many(b"BZMPOP", b"MIN"), 1, 2),
            (_, Kind::Reliable, _) => return self.move_and_remove(client).await,
            (_, Kind::Polled, _) => return self.poll(client, &most).await,
            _ => {
                let messages = client.replies(1).await?.into_iter();
                return Ok(messages.flat_map(strings).skip(2).step_by(3).collect());
            }
        };
        let reply = strings(client.call(command).await?);
        Ok(reply.into_iter().skip(first).step_by(step).collect())
    }

    async fn move_and_remove(&self, client: &mut Client) -> Result<Vec<Vec<u8>>, Error> {
        let take: [&[u8]; _] = [b"BLMOVE", &self.key, &self.active, b"RIGHT", b"LEFT", b"0"];
        let jobs = strings(client.call(&take).await?);
        for job in &jobs {
            (client.expect(&[b"LREM", &self.active, b"-1", job], 1)).await?;
        }
        Ok(jobs)
    }

    async fn poll(&self, client: &mut Client, most: &str) -> Result<Vec<Vec<u8>>, Error> {
        let range = ["-inf", "+inf", "LIMIT", "0", most].map(str::as_bytes);
        let find = [&[b"ZRANGEBYSCORE", &self.key[..]][..], &range].concat();
        let jobs = strings(client.call(&find).await?);
        for job in &jobs {
            client.send(&[b"ZREM", &self.key, job]);
        }
        let removed = client.replies(jobs.len()).await?;
        removed.iter().try_for_each(|reply| expect(reply, 1))?;
        Ok(jobs)
    }

    /// Checks that nothing but the backlog is left, and deletes that.
    pub async fn delete(&self, client: &mut Client) -> Result<(), Error> {
        let length: &[u8] = match (&self.bullmq, self.kind) {
            (Some(bullmq), _) => return bullmq.delete(client).await,
            (_, Kind::List | Kind::Reliable) => b"LLEN",
            (_, Kind::SortedSet | Kind::Polled) => b"ZCARD",
            _ => return Ok(()),
        };
        (client.expect(&[length, &self.key], self.backlog as i64)).await?;
        let keys = (self.backlog > 0).into();
        (client.expect(&[b"UNLINK", &self.key, &self.active], keys)).await
    }
}
