//! `/status.json`: the whole cluster, as this node finds it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use belfry_broker::Namespace;
use belfry_config::User;
use belfry_proto::peer::ReportResponse;
use serde_json::{Value, json};

use super::report;
use super::streams::Surveys;
use crate::node::Node;

const CHANNELS: usize = 6;

pub(super) async fn get(
    State(node): State<Arc<Node>>,
    Extension(user): Extension<Arc<User>>,
    Extension(surveys): Extension<Surveys>,
) -> Json<Value> {
    let own_address = node.settings.advertised(node.addresses.peer);
    let mut reports = BTreeMap::from_iter(node.peer_reports().await);
    reports.insert(own_address.clone(), report::of(&node));

    let peers = node.bus.status().peers.into_iter();
    let mut addresses: BTreeSet<_> = peers.filter_map(|peer| peer.address).collect();
    addresses.insert(own_address.clone());
    let raft = node.raft.status().borrow().clone();
    addresses.extend(raft.members.iter().map(|member| member.address.clone()));
    let describe = |address: &String| {
        let member = raft
            .members
            .iter()
            .find(|member| member.address == *address);
        let role = match member {
            None => "joining",
            Some(member) if raft.leader == Some(member.id) => "leader",
            Some(member) if member.voter => "follower",
            Some(_) => "learner",
        };
        let report = reports.get(address);
        json!({
            "address": address,
            "id": member.map(|member| member.id.to_string()),
            "role": role,
            "report": report.and_then(|report| report.json.parse::<Value>().ok()),
        })
    };
    Json(json!({
        "address": own_address,
        "version": env!("CARGO_PKG_VERSION"),
        "term": raft.term,
        "nodes": Vec::from_iter(addresses.iter().map(describe)),
        "streams": surveys.latest(&node).await.for_page(&user),
        "channels": busiest_channels(&node, &user, reports.values()).await,
    }))
}

async fn busiest_channels(
    node: &Node,
    user: &User,
    reports: impl Iterator<Item = &ReportResponse>,
) -> Vec<Value> {
    let candidates = BTreeSet::from_iter(reports.flat_map(|report| &report.busiest_channels));
    let mut names = Vec::from_iter(candidates);
    names.retain(|name| {
        user.may_subscribe(name) && node.broker.limits().check_channel(name).is_ok()
    });
    let counts = node.counts_everywhere(Namespace::Channel, &names).await;
    let mut channels = Vec::from_iter(names.into_iter().zip(counts.unwrap_or_default()));
    channels.sort_by_key(|(_, subscribers)| Reverse(*subscribers));
    let busiest = channels.into_iter().take(CHANNELS);
    busiest
        .map(|(name, subscribers)| json!({"name": String::from_utf8_lossy(name), "subscribers": subscribers}))
        .collect()
}
