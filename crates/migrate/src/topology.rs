//! What kind of server a connection has reached, and which nodes belong to it.

use std::ops::RangeInclusive;

use belfry_resp::{SLOTS, Value, key_slot};

use crate::connection::Connection;
use crate::endpoint::{address_of, host_of};
use crate::reply::Reply;
use crate::{Endpoint, Error};

/// The reply of `INFO`.
pub(crate) struct Info(String);

impl Info {
    pub(crate) async fn read(connection: &mut Connection) -> Result<Self, Error> {
        connection.query(&[b"INFO"], Value::text).await.map(Self)
    }

    fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.lines().filter_map(|line| line.split_once(':'))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        self.fields()
            .find_map(|(other, value)| (other == name).then_some(value))
    }

    /// The values of `PREFIX0`, `PREFIX1` and so on, with their numbers.
    fn numbered(&self, prefix: &str) -> impl Iterator<Item = (u32, &str)> {
        let fields = self.fields();
        fields.filter_map(move |(name, value)| {
            Some((name.strip_prefix(prefix)?.parse().ok()?, value))
        })
    }

    /// Each database that has keys, and how many.
    pub(crate) fn databases(&self) -> impl Iterator<Item = (u32, u64)> {
        let databases = self.numbered("db");
        databases.filter_map(|(db, value)| Some((db, part(value, "keys=")?.parse().ok()?)))
    }

    pub(crate) fn is_belfry(&self) -> bool {
        self.get("belfry_version").is_some()
    }

    pub(crate) fn is_replica(&self) -> bool {
        self.get("role").is_some_and(|role| role != "master")
    }

    /// The addresses of its primary or its replicas.
    fn replication_peers(&self) -> impl Iterator<Item = String> {
        let replicas = self.numbered("slave");
        let replicas =
            replicas.filter_map(|(_, value)| part(value, "ip=").zip(part(value, "port=")));
        let primary = self.get("master_host").zip(self.get("master_port"));
        replicas
            .chain(primary)
            .map(|(host, port)| address_of(host, port))
    }
}

fn part<'a>(list: &'a str, prefix: &str) -> Option<&'a str> {
    list.split(',').find_map(|part| part.strip_prefix(prefix))
}

/// Refuses any other server, so that swapped arguments cannot write to a Redis.
pub(crate) async fn open_belfry(endpoint: &Endpoint) -> Result<(Connection, Info), Error> {
    let mut connection = Connection::open(endpoint).await?;
    let info = Info::read(&mut connection).await?;
    if !info.is_belfry() {
        return Err(Error::NotBelfry(connection.address));
    }
    if info.get("redis_mode") != Some("standalone") {
        return Err(Error::NotStandalone(connection.address));
    }
    Ok((connection, info))
}

pub(crate) struct Topology {
    pub is_cluster: bool,
    /// In the order of their lowest slots. Outside a cluster, the server that was asked.
    pub shards: Vec<String>,
    /// In order, each with its place in `shards`.
    pub slots: Vec<(RangeInclusive<u16>, usize)>,
    /// Servers that may take over.
    pub others: Vec<String>,
}

impl Topology {
    pub(crate) async fn read(connection: &mut Connection, info: &Info) -> Result<Self, Error> {
        let asked = connection.address.clone();
        if info.get("sentinel_masters").is_some() {
            return Err(Error::Sentinel(asked));
        }
        if info.get("cluster_enabled") != Some("1") {
            let mut topology = Self::standalone(asked);
            topology.others.extend(info.replication_peers());
            return Ok(topology);
        }
        let parse = |reply: Value| reply.each(|range| slot_range(range, host_of(&asked)));
        let mut ranges = connection.query(&[b"CLUSTER", b"SLOTS"], parse).await?;
        ranges.sort_by_key(|(slots, _)| *slots.start());
        if ranges.iter().map(|(slots, _)| slots.len()).sum::<usize>() != SLOTS {
            return Err(Error::Uncovered(asked));
        }
        let (mut shards, mut slots, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for (range, mut nodes) in ranges {
            let primary = nodes.remove(0);
            let known = shards.iter().position(|shard| *shard == primary);
            slots.push((range, known.unwrap_or(shards.len())));
            if known.is_none() {
                shards.push(primary);
                others.extend(nodes);
            }
        }
        Ok(Self {
            is_cluster: true,
            shards,
            slots,
            others,
        })
    }

    pub(crate) fn standalone(address: String) -> Self {
        Self {
            is_cluster: false,
            shards: vec![address],
            slots: vec![(0..=SLOTS as u16 - 1, 0)],
            others: Vec::new(),
        }
    }

    /// The place in `shards` of the node that has this shard channel.
    pub(crate) fn shard_of(&self, channel: &[u8]) -> usize {
        let slot = key_slot(channel);
        let after = self
            .slots
            .partition_point(|(slots, _)| *slots.start() <= slot);
        self.slots[after.saturating_sub(1)].1
    }
}

/// A range of `CLUSTER SLOTS` and its nodes, the primary first. A node without a host is on `asked`.
fn slot_range(range: Value, asked: &str) -> Option<(RangeInclusive<u16>, Vec<String>)> {
    let mut items = range.items()?.into_iter();
    let mut slot = || u16::try_from(items.next()?.integer()?).ok();
    let slots = slot()?..=slot()?;
    let address = |node: Value| {
        let [host, port] = node.tuple()?;
        let host = host.text().filter(|host| !host.is_empty());
        Some(address_of(
            host.as_deref().unwrap_or(asked),
            port.integer()?,
        ))
    };
    let nodes: Vec<_> = items.map(address).collect::<Option<_>>()?;
    (!nodes.is_empty()).then_some((slots, nodes))
}
