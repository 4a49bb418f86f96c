//! `INFO`, and the other things that clients ask about a server.

use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use belfry_broker::{CloseReason, Stats};
use belfry_keyspace::DatabaseStats;

use super::REDIS_VERSION;
use crate::node::Node;
use crate::resp::error::{Failure, Outcome};
use crate::resp::session::Session;
use crate::resp::table::Arguments;

type Section = fn(&Node) -> String;

const SECTIONS: &[(&str, Section)] = &[
    ("Server", server),
    ("Clients", clients),
    ("Memory", memory),
    ("Persistence", |_| "loading:0\r\n".to_owned()),
    ("Stats", stats),
    // Every node takes writes, so to a client every node is a master.
    ("Replication", |_| {
        "role:master\r\nconnected_slaves:0\r\n".to_owned()
    }),
    ("Cluster", |_| "cluster_enabled:0\r\n".to_owned()),
    ("Keyspace", keyspace),
];

macro_rules! fields {
    ($($name:ident: $value:expr),* $(,)?) => {
        [$(format!(concat!(stringify!($name), ":{}\r\n"), $value)),*].concat()
    };
}

pub fn info(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    let asked = |name: &str| {
        arguments[1..]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(name.as_bytes()))
    };
    let everything =
        arguments.len() == 1 || ["all", "everything", "default"].into_iter().any(asked);
    let sections: Vec<_> = SECTIONS
        .iter()
        .filter(|(name, _)| everything || asked(name))
        .map(|(name, section)| format!("# {name}\r\n{}", section(&session.node)))
        .collect();
    session.replies.verbatim(&sections.join("\r\n"));
    Ok(())
}

fn server(node: &Node) -> String {
    let uptime = node.started_at.elapsed().as_secs();
    fields! {
        redis_version: REDIS_VERSION,
        belfry_version: env!("CARGO_PKG_VERSION"),
        redis_mode: "standalone",
        os: std::env::consts::OS,
        arch_bits: usize::BITS,
        process_id: std::process::id(),
        run_id: node.run_id,
        tcp_port: node.addresses.resp.port(),
        uptime_in_seconds: uptime,
        uptime_in_days: uptime / (24 * 60 * 60),
    }
}

fn clients(node: &Node) -> String {
    fields! {
        connected_clients: node.admission.open(),
        maxclients: node.admission.limit,
        blocked_clients: 0,
        pubsub_clients: node.broker.stats().subscribers,
    }
}

fn memory(node: &Node) -> String {
    fields! {
        used_memory_dataset: node.keys.store.size(),
        maxmemory: node.settings.max_keyspace,
        maxmemory_policy: "noeviction",
        mem_clients_normal: node.broker.stats().backlog_bytes + node.input.used(),
    }
}

fn stats(node: &Node) -> String {
    let Stats {
        channels,
        patterns,
        shard_channels,
        evictions,
        ..
    } = node.broker.stats();
    let too_slow = evictions
        .iter()
        .filter(|(reason, _)| matches!(reason, CloseReason::Backlog | CloseReason::TotalBacklog));
    fields! {
        total_connections_received: node.admission.accepted.load(Relaxed),
        rejected_connections: node.admission.refused.load(Relaxed),
        pubsub_channels: channels,
        pubsub_patterns: patterns,
        pubsubshard_channels: shard_channels,
        client_output_buffer_limit_disconnections: too_slow.map(|(_, count)| count).sum::<u64>(),
    }
}

fn keyspace(node: &Node) -> String {
    let line = |(db, stats): (usize, DatabaseStats)| {
        let DatabaseStats {
            keys,
            expiring_keys,
            average_ttl_ms,
            hashes_with_expiring_fields: hashes,
        } = stats;
        (keys > 0).then(|| format!("db{db}:keys={keys},expires={expiring_keys},avg_ttl={average_ttl_ms},subexpiry={hashes}\r\n"))
    };
    node.keys
        .store
        .stats()
        .into_iter()
        .enumerate()
        .filter_map(line)
        .collect()
}

pub fn time(session: &mut Session, _: Arguments<'_>) -> Outcome {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    session
        .replies
        .bulk_array([now.as_secs().to_string(), now.subsec_micros().to_string()]);
    Ok(())
}

/// Clients fall back to standalone mode on these very words.
pub fn cluster(_: &mut Session, _: Arguments<'_>) -> Outcome {
    Err(Failure::new(
        "ERR This instance has cluster support disabled",
    ))
}

pub fn modules(session: &mut Session, _: Arguments<'_>) -> Outcome {
    session.replies.array(0);
    Ok(())
}
