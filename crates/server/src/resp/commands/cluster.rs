//! `CLUSTER`, and what else differs on the port for cluster-mode clients.

use std::fmt::Write;
use std::sync::Arc;

use belfry_keyspace::Args;
use belfry_resp::{Replies, SLOTS, key_slot};

use crate::resp::error::{Failure, Outcome};
use crate::resp::session::Session;
use crate::resp::table::Command;
use crate::topology::slots::Shard;
use crate::topology::{ClientRoute, Topology, redis_id};

/// Standalone clients that probe for a cluster look for these very words.
fn require_port(session: &Session) -> Outcome<&ClientRoute> {
    (session.cluster_route.as_deref())
        .ok_or_else(|| Failure::new("ERR This instance has cluster support disabled"))
}

fn topology(session: &Session) -> Outcome<Arc<Topology>> {
    require_port(session)?;
    let current = session.node.discovery.topology.borrow().clone();
    current.ok_or_else(Failure::not_joined)
}

/// The shards, each with the host and port for this client.
fn located<'a>(
    session: &Session,
    topology: &'a Topology,
) -> Outcome<Vec<(Shard<'a>, String, u32)>> {
    let route = require_port(session)?;
    let locate = |shard: Shard<'a>| {
        let (host, port) = route.address(shard.port);
        (shard, host, port)
    };
    Ok(topology.shards().into_iter().map(locate).collect())
}

pub fn slots(session: &mut Session, _: Args<'_>) -> Outcome {
    let topology = topology(session)?;
    let shards = located(session, &topology)?;
    let mut ranges = Vec::from_iter(
        (shards.iter()).flat_map(|it| it.0.ranges.iter().map(move |range| (range, it))),
    );
    ranges.sort_unstable_by_key(|(range, _)| range.start());
    let replies = &mut session.replies;
    replies.array(ranges.len());
    for (range, (shard, host, port)) in ranges {
        replies.array(3);
        replies.count(*range.start());
        replies.count(*range.end());
        replies.array(4);
        replies.bulk(host);
        replies.integer((*port).into());
        replies.bulk(redis_id(shard.node.id));
        replies.map(0);
    }
    Ok(())
}

pub fn shards(session: &mut Session, _: Args<'_>) -> Outcome {
    let topology = topology(session)?;
    let shards = located(session, &topology)?;
    let port_field = match session.node.settings.tls_cert {
        Some(_) => "tls-port",
        None => "port",
    };
    let replies = &mut session.replies;
    replies.array(shards.len());
    for (shard, host, port) in shards {
        replies.map(2);
        replies.bulk("slots");
        replies.array(shard.ranges.len() * 2);
        for range in shard.ranges {
            replies.count(*range.start());
            replies.count(*range.end());
        }
        replies.bulk("nodes");
        replies.array(1);
        replies.map(7);
        for word in ["id", &redis_id(shard.node.id), port_field] {
            replies.bulk(word);
        }
        replies.integer(port.into());
        for word in ["ip", &host, "endpoint", &host, "role", "master"] {
            replies.bulk(word);
        }
        replies.bulk("replication-offset");
        replies.integer(0);
        replies.bulk("health");
        replies.bulk("online");
    }
    Ok(())
}

pub fn nodes(session: &mut Session, _: Args<'_>) -> Outcome {
    let (topology, mut text) = (topology(session)?, String::new());
    for (shard, host, port) in located(session, &topology)? {
        let (id, epoch) = (redis_id(shard.node.id), topology.epoch);
        let flags = match shard.node.id == topology.own_id {
            true => "myself,master",
            false => "master",
        };
        // After the @ comes the port of Redis's cluster bus, which belfry does not have.
        let _ = write!(text, "{id} {host}:{port}@0 {flags} - 0 0 {epoch} connected");
        for (first, last) in shard.ranges.into_iter().map(|range| range.into_inner()) {
            let _ = match first == last {
                true => write!(text, " {first}"),
                false => write!(text, " {first}-{last}"),
            };
        }
        text.push('\n');
    }
    session.replies.verbatim(&text);
    Ok(())
}

pub fn info(session: &mut Session, _: Args<'_>) -> Outcome {
    let topology = topology(session)?;
    let (size, epoch) = (topology.shards().len(), topology.epoch);
    session.replies.verbatim(&fields! {
        cluster_state: "ok",
        cluster_slots_assigned: SLOTS,
        cluster_slots_ok: SLOTS,
        cluster_slots_pfail: 0,
        cluster_slots_fail: 0,
        cluster_known_nodes: size,
        cluster_size: size,
        cluster_current_epoch: epoch,
        cluster_my_epoch: epoch,
    });
    Ok(())
}

pub fn my_id(session: &mut Session, _: Args<'_>) -> Outcome {
    require_port(session)?;
    let id = redis_id(session.node.bus.identity().node);
    session.replies.bulk(id);
    Ok(())
}

pub fn keyslot(session: &mut Session, arguments: Args<'_>) -> Outcome {
    require_port(session)?;
    session.replies.integer(key_slot(arguments[2]).into());
    Ok(())
}

/// Every node is a master.
pub fn replicas(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let topology = topology(session)?;
    let mut ids = topology.nodes.iter().map(|node| redis_id(node.id));
    if !ids.any(|id| id.as_bytes() == arguments[2]) {
        return Err(Failure::quoting("ERR Unknown node ", arguments[2], ""));
    }
    session.replies.array(0);
    Ok(())
}

/// A node serves every slot without being asked to.
pub fn asking(session: &mut Session, _: Args<'_>) -> Outcome {
    require_port(session)?;
    session.replies.ok();
    Ok(())
}

/// Whether this connection's node is the one that reports the keys and subscribers of all.
pub fn reports_totals(session: &Session) -> Outcome<bool> {
    Ok(session.cluster_route.is_none() || topology(session)?.reports_totals)
}

/// Cluster-mode clients send these commands to every node and add up the replies, so all nodes but
/// one reply with nothing. A scan that has begun goes on wherever it is.
pub(in crate::resp) fn empty_share(
    session: &Session,
    command: &Command,
    arguments: Args<'_>,
) -> Option<Outcome<Vec<u8>>> {
    let mut reply = Replies::default();
    match command.name {
        "dbsize" | "pubsub|numpat" => reply.integer(0),
        "keys" | "pubsub|channels" | "pubsub|shardchannels" => reply.array(0),
        "scan" if arguments[1] == b"0" => {
            reply.array(2);
            reply.bulk("0");
            reply.array(0);
        }
        "pubsub|numsub" | "pubsub|shardnumsub" => {
            reply.array(arguments[2..].len() * 2);
            for channel in &arguments[2..] {
                reply.bulk(channel);
                reply.integer(0);
            }
        }
        _ => return None,
    }
    let share = reports_totals(session).map(|reports| (!reports).then_some(reply.bytes));
    share.transpose()
}
