//! `/metrics`. Everything is read at scrape time, so publishers pay nothing for it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::Extension;
use axum::extract::State;
use axum::response::IntoResponse;
use belfry_bus::PeerStatus;
use belfry_config::User;
use belfry_raft::Role;
use http::header::CONTENT_TYPE;
use nix::time::ClockId;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use super::scrape::{Samples, Scrape};
use super::streams::Surveys;
use crate::command_stats::CommandTotals;
use crate::listeners::Certificates;
use crate::logins::Listener;
use crate::node::Node;

pub(super) async fn get(
    State(node): State<Arc<Node>>,
    Extension(certificates): Extension<Certificates>,
    Extension(user): Extension<Arc<User>>,
    Extension(surveys): Extension<Surveys>,
) -> impl IntoResponse {
    let mut scrape = Scrape::default();
    for add in [
        clients, commands, security, limits, bus, resuming, raft, keys, process,
    ] {
        add(&mut scrape, &node);
    }
    surveys
        .latest(&node)
        .await
        .add_metrics(&mut scrape, &node, &user);
    let mut expiries = Vec::new();
    for (setting, certificate) in certificates {
        let expiry = certificate.expiry().await.duration_since(UNIX_EPOCH);
        expiries.push((setting, expiry.unwrap_or_default().as_secs_f64()));
    }
    scrape
        .gauge(
            "belfry_tls_certificate_expiry_seconds",
            "When the certificate in use expires, in Unix time.",
        )
        .by("setting", expiries);
    let mut histograms = Registry::default();
    histograms.register(
        "belfry_expiry_delay_seconds",
        "The time from a deadline to its expiry on this node",
        node.keys.store.expiry_delay.clone(),
    );
    let text = scrape.into_text(histograms);
    ([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text)
}

fn clients(out: &mut Scrape, node: &Node) {
    let broker = node.broker.stats();
    out.counter(
        "belfry_published_messages",
        "Messages published by this node's clients.",
    )
    .is(node.intake.messages.load(Relaxed) as f64);
    out.counter(
        "belfry_published_bytes",
        "Payload bytes published by this node's clients.",
    )
    .is(node.intake.bytes.load(Relaxed) as f64);
    out.counter(
        "belfry_delivered_messages",
        "Messages queued for this node's subscribers.",
    )
    .is(broker.deliveries as f64);
    out.counter(
        "belfry_delivered_bytes",
        "Encoded bytes queued for this node's subscribers.",
    )
    .is(broker.delivered_bytes as f64);
    out.gauge("belfry_connections", "Open RESP and gRPC connections.")
        .is(node.admission.open() as f64);
    out.counter(
        "belfry_refused_connections",
        "Connections refused at max-connections.",
    )
    .is(node.admission.refused.load(Relaxed) as f64);
    out.gauge(
        "belfry_subscribers",
        "Connections and streams with a subscription.",
    )
    .is(broker.subscribers as f64);
    out.gauge("belfry_subscriptions", "Subscriptions of every kind.")
        .is(broker.subscriptions as f64);
    let topics = [
        ("channel", broker.channels as f64),
        ("pattern", broker.patterns as f64),
        ("shard", broker.shard_channels as f64),
    ];
    out.gauge("belfry_topics", "Distinct names with a subscriber.")
        .by("kind", topics);
    out.gauge("belfry_backlog_bytes", "The memory of all unsent output.")
        .is(broker.backlog_bytes as f64);
    out.gauge(
        "belfry_longest_backlog_bytes",
        "The most unsent output that one subscriber has.",
    )
    .is(broker.longest_backlog as f64);
    out.gauge("belfry_input_bytes", "What counts towards max-total-input.")
        .is(node.input.used() as f64);
    out.gauge(
        "belfry_stalled_response_bytes",
        "gRPC responses that their clients are not taking.",
    )
    .is(node.stalled_output.used() as f64);
    let evictions = broker.evictions.iter();
    out.counter("belfry_evictions", "Clients that the node has closed.")
        .by(
            "reason",
            evictions.map(|(reason, count)| (reason.label(), *count as f64)),
        );
}

fn security(out: &mut Scrape, node: &Node) {
    let logins = &node.logins;
    let failures =
        Listener::ALL.map(|listener| (listener.name(), logins.failures(listener) as f64));
    out.counter(
        "belfry_failed_logins",
        "Logins with a wrong user or password.",
    )
    .by("listener", failures);
    out.counter(
        "belfry_permission_denials",
        "Requests refused for lack of a right.",
    )
    .is(logins.policy.read().denials() as f64);
    out.gauge(
        "belfry_access_reload_failed",
        "Whether the files hold users that could not be taken over.",
    )
    .is(logins.reload_failed.load(Relaxed).into());
}

fn limits(out: &mut Scrape, node: &Node) {
    let settings = &node.settings;
    let limits = [
        ("max-backlog", settings.max_backlog as f64),
        ("max-total-backlog", settings.max_total_backlog as f64),
        ("max-total-input", settings.max_total_input as f64),
        ("replay-bytes", settings.replay_bytes as f64),
        ("max-keyspace", settings.max_keyspace as f64),
    ];
    out.gauge("belfry_limit_bytes", "The value of a size setting.")
        .by("setting", limits);
}

fn resuming(out: &mut Scrape, node: &Node) {
    let history = node.resumption.history.lock();
    let (bytes, oldest) = (history.bytes(), history.oldest());
    drop(history);
    let age_ms = oldest.map_or(0, |oldest| {
        belfry_raft::unix_time_ms().saturating_sub(oldest)
    });
    out.gauge(
        "belfry_resume_history_bytes",
        "The memory kept for resumable subscriptions.",
    )
    .is(bytes as f64);
    out.gauge(
        "belfry_resume_history_age_seconds",
        "The age of its oldest message.",
    )
    .is(age_ms as f64 / 1000.0);
    let counts = (node.resumption.resumptions.iter()).map(|count| count.load(Relaxed) as f64);
    out.counter(
        "belfry_resumptions",
        "Subscriptions that went on here from a cursor.",
    )
    .by("gap", ["no", "yes"].into_iter().zip(counts));
    out.counter(
        "belfry_repeated_requests",
        "Publish requests dropped because their producer had sent them before.",
    )
    .is(node.resumption.repeats.load(Relaxed) as f64);
}

fn bus(out: &mut Scrape, node: &Node) {
    let bus = node.bus.status();
    let per_peer = |metric: Samples, figure: fn(&PeerStatus) -> u64| {
        let sample = |peer: &PeerStatus| Some((peer.address.clone()?, figure(peer) as f64));
        metric.by("peer", bus.peers.iter().filter_map(sample));
    };
    per_peer(
        out.gauge("belfry_peer_up", "Whether the peer is linked both ways."),
        |peer| peer.is_linked().into(),
    );
    per_peer(
        out.gauge(
            "belfry_peer_lag_bytes",
            "What the peer has not acknowledged.",
        ),
        |peer| peer.lag_bytes,
    );
    per_peer(
        out.counter(
            "belfry_peer_sent_messages",
            "Messages sent, without replays.",
        ),
        |peer| peer.sent.messages,
    );
    per_peer(
        out.counter(
            "belfry_peer_received_messages",
            "Messages received, without replays.",
        ),
        |peer| peer.received.messages,
    );
    per_peer(
        out.counter("belfry_peer_sent_bytes", "Bytes of message frames sent."),
        |peer| peer.sent.bytes,
    );
    per_peer(
        out.counter(
            "belfry_peer_received_bytes",
            "Bytes of message frames received.",
        ),
        |peer| peer.received.bytes,
    );
    per_peer(
        out.counter(
            "belfry_peer_reconnects",
            "Links to the peer after the first.",
        ),
        |peer| peer.sent.reconnects,
    );
    per_peer(
        out.counter(
            "belfry_peer_replays",
            "Links to the peer that began by resending.",
        ),
        |peer| peer.sent.replays,
    );
    per_peer(
        out.counter(
            "belfry_peer_sent_gaps",
            "Times that the peer missed messages.",
        ),
        |peer| peer.sent.gaps,
    );
    per_peer(
        out.counter(
            "belfry_peer_received_gaps",
            "Times that this node missed messages.",
        ),
        |peer| peer.received.gaps,
    );
    per_peer(
        out.gauge(
            "belfry_peer_interests",
            "The channels and patterns that the peer is known to have subscribers for.",
        ),
        |peer| peer.interests.unwrap_or(0),
    );
    per_peer(
        out.gauge(
            "belfry_peer_interest_bytes",
            "The memory that their table takes.",
        ),
        |peer| peer.interest_bytes,
    );
    per_peer(
        out.gauge(
            "belfry_peer_wants_everything",
            "Whether there is no such table to go by.",
        ),
        |peer| peer.interests.is_none().into(),
    );
    out.counter(
        "belfry_ack_waits",
        "Batches of publishes that waited for a peer's ack.",
    )
    .is(bus.ack_waits.finished as f64);
    out.counter("belfry_ack_wait_seconds", "How long they waited.")
        .is(bus.ack_waits.time.as_secs_f64());
    out.gauge("belfry_ack_waits_pending", "Batches that are waiting now.")
        .is(bus.ack_waits.waiting as f64);
    out.gauge("belfry_replay_ring_bytes", "The memory kept for resending.")
        .is(bus.ring_bytes as f64);
}

fn raft(out: &mut Scrape, node: &Node) {
    let (status, progress) = (node.raft.status().borrow().clone(), node.raft.progress());
    let roles = [
        ("joining", Role::Joining),
        ("learner", Role::Learner),
        ("follower", Role::Follower),
        ("candidate", Role::Candidate),
        ("leader", Role::Leader),
    ];
    out.gauge("belfry_raft_role", "1 for this node's role.").by(
        "role",
        roles.map(|(name, role)| (name, (status.role == role).into())),
    );
    out.gauge("belfry_raft_has_leader", "Whether a leader is in touch.")
        .is(status.leader.is_some().into());
    out.gauge("belfry_raft_term", "The election term.")
        .is(status.term as f64);
    out.gauge("belfry_raft_members", "Nodes in the cluster.")
        .is(status.members.len() as f64);
    let voters = status.members.iter().filter(|member| member.voter);
    out.gauge("belfry_raft_voters", "Members that vote.")
        .is(voters.count() as f64);
    out.gauge("belfry_raft_last_index", "The last entry in the log.")
        .is(progress.last_index as f64);
    out.gauge("belfry_raft_applied_index", "The last entry applied.")
        .is(progress.applied_index as f64);
    out.gauge(
        "belfry_raft_snapshot_index",
        "The last entry in the snapshot.",
    )
    .is(progress.snapshot_index as f64);
    out.gauge("belfry_raft_log_bytes", "The log's size.")
        .is(progress.log_bytes as f64);
    out.gauge("belfry_raft_snapshot_bytes", "The snapshot's size.")
        .is(progress.snapshot_bytes as f64);
    out.gauge("belfry_storage_failed", "Whether writing to disk fails.")
        .is(status.storage_error.is_some().into());
}

fn keys(out: &mut Scrape, node: &Node) {
    let store = &node.keys.store;
    out.gauge("belfry_keys", "Keys in all databases.")
        .is(store.key_count() as f64);
    out.gauge("belfry_keyspace_bytes", "What counts towards max-keyspace.")
        .is(store.size() as f64);
}

fn commands(out: &mut Scrape, node: &Node) {
    let totals: Vec<_> = node.commands.totals().collect();
    let each = |value: fn(&CommandTotals) -> f64| {
        totals
            .iter()
            .map(move |totals| (totals.name, value(totals)))
    };
    out.counter("belfry_commands", "RESP commands that ran.")
        .by("command", each(|totals| totals.calls as f64));
    out.counter(
        "belfry_command_errors",
        "RESP commands that failed or were refused.",
    )
    .by(
        "command",
        each(|totals| (totals.failed + totals.rejected) as f64),
    );
    out.counter(
        "belfry_command_seconds",
        "The time that RESP commands took.",
    )
    .by("command", each(|totals| totals.time.as_secs_f64()));
}

fn process(out: &mut Scrape, node: &Node) {
    out.gauge("belfry_build_info", "Always 1.")
        .by("version", [(env!("CARGO_PKG_VERSION"), 1.0)]);
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let started = now
        .unwrap_or_default()
        .saturating_sub(node.started_at.elapsed());
    out.gauge(
        "process_start_time_seconds",
        "When the node started, in Unix time.",
    )
    .is(started.as_secs() as f64);
    if let Ok(time) = ClockId::CLOCK_PROCESS_CPUTIME_ID.now() {
        out.counter("process_cpu_seconds", "User and system CPU time.")
            .is(Duration::from(time).as_secs_f64());
    }
    if let Some(memory) = crate::memory::memory() {
        out.gauge("process_resident_memory_bytes", "Resident memory.")
            .is(memory.resident as f64);
    }
}
