//! `INFO`, and the other things that clients ask about a server.

use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use belfry_broker::{CloseReason, Stats};
use belfry_keyspace::{Args, DatabaseStats};

use super::{REDIS_VERSION, cluster};
use crate::command_stats::CommandTotals;
use crate::node::Node;
use crate::resp::Mode;
use crate::resp::error::Outcome;
use crate::resp::session::Session;

type Section = fn(&Session) -> String;

/// The one section that is not given by default.
const COMMAND_STATS: &str = "Commandstats";

const SECTIONS: &[(&str, Section)] = &[
    ("Server", |it| server_fields(&it.node, it.mode())),
    ("Clients", |it| clients(&it.node)),
    ("Memory", |it| memory(&it.node)),
    ("Persistence", |_| "loading:0\r\n".to_owned()),
    ("Stats", |it| stats(&it.node)),
    // Every node takes writes, so to a client every node is a master.
    ("Replication", |_| {
        "role:master\r\nconnected_slaves:0\r\n".to_owned()
    }),
    (COMMAND_STATS, |it| command_stats(&it.node)),
    (
        "Cluster",
        |it| fields! { cluster_enabled: u8::from(it.cluster_route.is_some()) },
    ),
    ("Keyspace", |it| match cluster::reports_totals(it) {
        Ok(true) => keyspace(&it.node),
        _ => String::new(),
    }),
];

pub fn info(session: &mut Session, arguments: Args<'_>) -> Outcome {
    let asked = |name: &str| {
        arguments[1..]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(name.as_bytes()))
    };
    let everything = asked("all") || asked("everything");
    let defaults = arguments.len() == 1 || asked("default");
    let sections: Vec<_> = SECTIONS
        .iter()
        .filter(|(name, _)| everything || (defaults && *name != COMMAND_STATS) || asked(name))
        .map(|(name, section)| format!("# {name}\r\n{}", section(session)))
        .collect();
    session.replies.verbatim(&sections.join("\r\n"));
    Ok(())
}

pub fn server_fields(node: &Node, mode: Mode) -> String {
    let listener = match mode {
        Mode::Standalone => Some(node.addresses.resp),
        Mode::Cluster => node.addresses.resp_cluster,
        Mode::Sentinel => node.addresses.resp_sentinel,
    };
    let uptime = node.started_at.elapsed().as_secs();
    fields! {
        redis_version: REDIS_VERSION,
        belfry_version: env!("CARGO_PKG_VERSION"),
        redis_mode: mode.name(),
        os: std::env::consts::OS,
        arch_bits: usize::BITS,
        process_id: std::process::id(),
        run_id: node.run_id,
        tcp_port: listener.map_or(0, |address| address.port()),
        uptime_in_seconds: uptime,
        uptime_in_days: uptime / (24 * 60 * 60),
    }
}

fn clients(node: &Node) -> String {
    fields! {
        connected_clients: node.admission.open(),
        maxclients: node.admission.limit,
        blocked_clients: node.keys.store.blocked(),
        tracking_clients: node.keys.store.tracking.clients(),
        pubsub_clients: node.broker.stats().subscribers,
    }
}

fn memory(node: &Node) -> String {
    let of_process = crate::memory::memory().map(|memory| {
        fields! {
            used_memory: memory.anonymous,
            used_memory_human: human(memory.anonymous),
            used_memory_rss: memory.resident,
            used_memory_rss_human: human(memory.resident),
            used_memory_peak: memory.peak,
            used_memory_peak_human: human(memory.peak),
        }
    });
    of_process.unwrap_or_default()
        + &fields! {
            used_memory_dataset: node.keys.store.size(),
            maxmemory: node.settings.max_keyspace,
            maxmemory_human: human(node.settings.max_keyspace as u64),
            maxmemory_policy: "noeviction",
            mem_clients_normal: node.broker.stats().backlog_bytes + node.input.used(),
        }
}

/// A size as Redis writes it.
fn human(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0).min(5) {
        0 => format!("{bytes}B"),
        power => {
            let unit = char::from(b"BKMGTP"[power as usize]);
            format!("{:.2}{unit}", bytes as f64 / 1024f64.powi(power as i32))
        }
    }
}

fn command_stats(node: &Node) -> String {
    let line = |CommandTotals {
                    name,
                    calls,
                    failed,
                    rejected,
                    time,
                }| {
        let (micros, each) = (
            time.as_micros(),
            time.as_secs_f64() * 1e6 / u64::max(calls, 1) as f64,
        );
        format!(
            "cmdstat_{name}:calls={calls},usec={micros},usec_per_call={each:.2},rejected_calls={rejected},failed_calls={failed}\r\n"
        )
    };
    node.commands.totals().map(line).collect()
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
        total_commands_processed: node.commands.totals().map(|totals| totals.calls).sum::<u64>(),
        rejected_connections: node.admission.refused.load(Relaxed),
        pubsub_channels: channels,
        pubsub_patterns: patterns,
        tracking_total_keys: node.keys.store.tracking.keys(),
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

pub fn time(session: &mut Session, _: Args<'_>) -> Outcome {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    session
        .replies
        .bulk_array([now.as_secs().to_string(), now.subsec_micros().to_string()]);
    Ok(())
}

/// Every node takes writes, and has no replicas that a client could use.
pub fn role(session: &mut Session, _: Args<'_>) -> Outcome {
    session.replies.array(3);
    session.replies.bulk("master");
    session.replies.integer(0);
    session.replies.array(0);
    Ok(())
}

pub fn modules(session: &mut Session, _: Args<'_>) -> Outcome {
    session.replies.array(0);
    Ok(())
}
