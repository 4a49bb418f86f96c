//! One node's account of itself, for the status page of any node.

use std::sync::atomic::Ordering::Relaxed;

use belfry_broker::Backlog;
use belfry_bus::PeerStatus;
use belfry_proto::peer::ReportResponse;
use bytes::Bytes;
use serde_json::{Value, json};

use crate::node::Node;

/// More than the page shows, since one node's busiest need not be the cluster's.
const CHANNELS: usize = 50;
const SLOW_SUBSCRIBERS: usize = 5;

pub(crate) fn of(node: &Node) -> ReportResponse {
    let (broker, bus) = (node.broker.stats(), node.bus.status());
    let backlogs = node.broker.backlogs();
    let behind = backlogs.iter().take_while(|backlog| backlog.bytes > 0);
    let figures = json!({
        "uptime_ms": node.started_at.elapsed().as_millis(),
        "published": node.intake.messages.load(Relaxed),
        "deliveries": broker.deliveries,
        "delivered_bytes": broker.delivered_bytes,
        "subscribers": broker.subscribers,
        "backlog_bytes": broker.backlog_bytes,
        "max_backlog": node.settings.max_backlog,
        "keys": node.keys.store.key_count(),
        "storage_error": node.raft.status().borrow().storage_error,
        "links": Vec::from_iter(bus.peers.iter().filter_map(link)),
        "ack_waits": bus.ack_waits.finished,
        "ack_wait_us": bus.ack_waits.time.as_micros(),
        "slowest": Vec::from_iter(behind.take(SLOW_SUBSCRIBERS).map(slow_subscriber)),
    });
    let channels = node.broker.top_channels(CHANNELS, |_| true).into_iter();
    ReportResponse {
        json: figures.to_string(),
        busiest_channels: channels.map(|(name, _)| Bytes::from_owner(name)).collect(),
    }
}

fn link(peer: &PeerStatus) -> Option<Value> {
    Some(json!({
        "peer": peer.address.as_ref()?,
        "up": peer.is_linked(),
        "lag_bytes": peer.lag_bytes,
        "interests": peer.interests,
    }))
}

fn slow_subscriber(backlog: &Backlog) -> Value {
    json!({
        "address": backlog.address,
        "protocol": if backlog.format.is_grpc() { "gRPC" } else { "RESP" },
        "backlog_bytes": backlog.bytes,
    })
}
