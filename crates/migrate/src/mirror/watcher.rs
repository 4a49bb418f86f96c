//! Asks the servers what they do not push: which shard channels have subscribers, since no pattern
//! covers those, and whether Redis is still a primary.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use belfry_resp::Value;
use foldhash::HashMap;
use tokio::sync::mpsc;

use super::channels::Channels;
use crate::Error;
use crate::connection::Connection;
use crate::reply::Reply;
use crate::topology::Info;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// With many shard channels the looks are spaced to this many times what one takes.
const REST_FACTOR: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(2);
const ROLE_EVERY: Duration = Duration::from_secs(1);
/// A shard channel is given up after two counts in a row that find only the mirror.
const COUNT_EVERY: Duration = Duration::from_secs(30);
const NAMES_PER_COUNT: usize = 1000;

/// The shard channels that were found, and whether the last count found each without subscribers.
pub(super) type ShardChannels = HashMap<Vec<u8>, bool>;

pub(super) enum Change {
    Add(Vec<u8>),
    Remove(Vec<u8>),
}

pub(super) struct Watcher {
    /// belfry's, and then one for each shard of Redis. They are apart from those that carry
    /// messages, which a slow answer would hold up.
    pub connections: Vec<Connection>,
    pub channels: Channels,
    pub is_cluster: bool,
    pub finds_shard_channels: bool,
}

impl Watcher {
    pub(super) async fn run(
        &mut self,
        known: &mut ShardChannels,
        changes: mpsc::UnboundedSender<Change>,
    ) -> Result<Infallible, Error> {
        let (mut rest, mut counted, mut role_read) = (LOOK_EVERY, Instant::now(), Instant::now());
        loop {
            tokio::time::sleep(rest).await;
            if self.finds_shard_channels {
                let started = Instant::now();
                self.look(known, |name| drop(changes.send(Change::Add(name.to_vec()))))
                    .await?;
                rest = (started.elapsed() * REST_FACTOR).clamp(LOOK_EVERY, LONGEST_REST);
            }
            if counted.elapsed() >= COUNT_EVERY {
                for name in self.take_unused(known).await? {
                    drop(changes.send(Change::Remove(name)));
                }
                counted = Instant::now();
            }
            // A cluster carries publishes from its replicas too, and redirects shard channels.
            if !self.is_cluster && role_read.elapsed() >= ROLE_EVERY {
                let redis = &mut self.connections[1];
                if Info::read(redis).await?.is_replica() {
                    return Err(Error::Replica(redis.address.clone()));
                }
                role_read = Instant::now();
            }
        }
    }

    pub(super) async fn look(
        &mut self,
        known: &mut ShardChannels,
        mut found: impl FnMut(&[u8]),
    ) -> Result<(), Error> {
        for connection in &mut self.connections {
            let names = |reply: Value| reply.each(Value::bytes);
            for name in connection
                .query(&[b"PUBSUB", b"SHARDCHANNELS"], names)
                .await?
            {
                if !known.contains_key(&name) && self.channels.matches(&name) {
                    found(&name);
                    known.insert(name, false);
                }
            }
        }
        Ok(())
    }

    async fn take_unused(&mut self, known: &mut ShardChannels) -> Result<Vec<Vec<u8>>, Error> {
        let names: Vec<_> = known.keys().cloned().collect();
        let mut unused = Vec::new();
        for names in names.chunks(NAMES_PER_COUNT) {
            let mut command: Vec<&[u8]> = vec![b"PUBSUB", b"SHARDNUMSUB"];
            command.extend(names.iter().map(Vec::as_slice));
            let mut most = vec![0; names.len()];
            for connection in &mut self.connections {
                let counts = |reply: Value| reply.each_pair(|_, count| count.integer());
                for (most, count) in most
                    .iter_mut()
                    .zip(connection.query(&command, counts).await?)
                {
                    *most = count.max(*most);
                }
            }
            for (name, most) in names.iter().zip(most) {
                let is_unused = most <= 1 && !self.channels.named_shard_channels.contains(name);
                if known.insert(name.clone(), is_unused) == Some(true) && is_unused {
                    unused.push(name.clone());
                }
            }
        }
        // Only now, so that a failure above forgets none that the router still has.
        unused.iter().for_each(|name| _ = known.remove(name));
        Ok(unused)
    }
}
