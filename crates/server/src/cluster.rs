//! The node's Raft member: starting it, and keeping it and the bus in step.

use std::sync::Arc;
use std::time::{Duration, Instant};

use belfry_bus::Bus;
use belfry_config::Settings;
use belfry_net::PeerDialer;
use belfry_raft::{DirectoryError, Options, Proposer, Raft, Role, StateMachine, Status};
use foldhash::HashMap;
use tokio::sync::watch;

pub(crate) fn start<M: StateMachine>(
    settings: &Settings,
    address: String,
    dialer: PeerDialer,
    machine: M,
) -> Result<(Raft, Proposer<M::Local>), DirectoryError> {
    let options = Options {
        data_dir: settings.data_dir.clone(),
        address,
        seeds: settings.peers.clone(),
        expects_peers: settings.cluster_secret.is_some() || settings.peer_tls_ca.is_some(),
        leader_timeout: settings.leader_timeout,
        snapshot_after: settings.snapshot_after as u64,
        min_free_disk: settings.min_free_disk,
        max_level: belfry_raft::MAX_LEVEL,
        clock: belfry_raft::unix_time_ms,
    };
    Raft::start(options, Arc::new(move |peer| dialer.channel(peer)), machine)
}

/// A node that catches up on the log sees past members come and go within this time.
const PAST_MEMBER_TIME: Duration = Duration::from_secs(2);

/// Tells the bus its cluster and its peers.
pub(crate) struct PeerFeed {
    bus: Bus,
    status: watch::Receiver<Status>,
    /// The `--peers` not yet seen as members. They may be about to join, and have subscribers.
    expected: Vec<String>,
    /// The other members, and since when this node has known each.
    known: HashMap<u64, Instant>,
}

impl PeerFeed {
    /// Gives the bus the last known members at once.
    pub(crate) fn new(bus: &Bus, raft: &Raft, seeds: &[String]) -> Self {
        let mut feed = Self {
            bus: bus.clone(),
            status: raft.status(),
            expected: seeds.to_vec(),
            known: HashMap::default(),
        };
        feed.update();
        feed
    }

    pub(crate) async fn run(mut self) {
        while self.status.changed().await.is_ok() {
            self.update();
        }
    }

    fn update(&mut self) {
        let status = self.status.borrow_and_update().clone();
        if let Some(cluster) = status.cluster_id {
            self.bus.set_cluster(cluster);
        }
        let members: Vec<_> = status
            .members
            .iter()
            .map(|member| &member.address)
            .collect();
        self.expected.retain(|seed| !members.contains(&seed));
        let others = status
            .members
            .iter()
            .filter(|member| member.id != status.node_id);
        let ids = Vec::from_iter(others.clone().map(|member| member.id.0));
        for (id, since) in self.known.extract_if(|id, _| !ids.contains(id)) {
            if since.elapsed() > PAST_MEMBER_TIME {
                self.bus.retire(id);
            }
        }
        for id in ids {
            self.known.entry(id).or_insert_with(Instant::now);
        }
        self.bus
            .set_peers(others.map(|member| &member.address).chain(&self.expected));
    }
}

/// How often the bus's word on the peers is passed on while there is no leader.
const LIVENESS_INTERVAL: Duration = Duration::from_millis(100);

/// Tells Raft, whenever it has no leader, which peers are up. Its own followers and learners do not
/// hear from each other.
pub(crate) async fn report_live_peers(bus: Bus, raft: Raft) {
    let mut status = raft.status();
    let has_no_leader = |now: &Status| now.usable_leader().is_none();
    while status.wait_for(has_no_leader).await.is_ok() {
        let live = bus.status().peers.into_iter().filter(|peer| peer.live);
        raft.set_live_peers(&Vec::from_iter(live.filter_map(|peer| peer.node)));
        tokio::time::sleep(LIVENESS_INTERVAL).await;
    }
}

/// Resolves once this node is known to have been removed from its cluster.
pub(crate) async fn removed(raft: &Raft) {
    let _ = raft
        .status()
        .wait_for(|now| now.role == Role::Removed)
        .await;
}
