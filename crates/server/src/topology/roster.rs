//! Which nodes are live, and in what order they joined. It takes no quorum, and does no I/O.
//!
//! belfry sends no `MOVED`, so a client may never learn of a node that has joined since it read the
//! slots. It does know the oldest node. That one therefore reports the totals, and a node that has
//! been away must come back as the youngest.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use belfry_proto::peer::NodeInfo;
use bytes::Bytes;

use super::Topology;

/// After this long without a link to the oldest node, the next one reports the totals.
const TOTALS_GRACE: Duration = Duration::from_millis(400);
/// Longer, so that no client is told of slots whose first node does not report totals yet.
const SLOTS_GRACE: Duration = Duration::from_secs(1);
/// A node that has not run for this long may have been given up by its peers.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The Sentinel service names that are remembered. Past this, the oldest is forgotten.
const MOST_SERVICES: usize = 64;

struct Peer {
    info: NodeInfo,
    linked_at: Instant,
}

pub(super) struct Roster {
    own: NodeInfo,
    peers: BTreeMap<u64, Peer>,
    /// The nodes that have a bus link with this one, as of `now`.
    linked: Vec<u64>,
    now: Instant,
    services: VecDeque<Bytes>,
}

/// Sorts the oldest first, and a node that has left last.
fn seniority(node: &NodeInfo) -> (u64, u64) {
    (node.rank.wrapping_sub(1), node.id)
}

impl Roster {
    pub(super) fn new(own: NodeInfo, now: Instant) -> Self {
        Self {
            own,
            peers: BTreeMap::new(),
            linked: Vec::new(),
            now,
            services: VecDeque::new(),
        }
    }

    /// What to tell the peers.
    pub(super) fn info(&self) -> NodeInfo {
        NodeInfo {
            peers: self.peers.keys().copied().collect(),
            services: self.services.iter().cloned().collect(),
            ..self.own.clone()
        }
    }

    /// Whether a linked node is not listed, or does not know this `version` of this node. One that
    /// is still starting asks nobody, as it will ask everyone when it joins.
    pub(super) fn is_behind(&self, told: &BTreeMap<u64, u64>) -> bool {
        let is_settled =
            |id| self.peers.contains_key(id) && told.get(id) == Some(&self.own.version);
        self.own.rank > 0 && !self.linked.iter().all(is_settled)
    }

    /// Becomes the youngest node.
    pub(super) fn join(&mut self) {
        let ranks = self.peers.values().map(|peer| peer.info.rank);
        self.set_rank(ranks.fold(self.own.rank, u64::max).saturating_add(1));
    }

    pub(super) fn leave(&mut self) {
        self.set_rank(0);
    }

    fn set_rank(&mut self, rank: u64) {
        self.own.rank = rank;
        self.own.version += 1;
    }

    /// To be called several times a second.
    pub(super) fn set_links(&mut self, linked: Vec<u64>, now: Instant) {
        let was_paused = now.duration_since(self.now) >= LONGEST_PAUSE;
        if was_paused && self.own.rank > 0 {
            self.join();
        }
        let listed = self.peers.len();
        self.peers.retain(|id, peer| {
            if was_paused || linked.contains(id) {
                peer.linked_at = now;
            }
            now.duration_since(peer.linked_at) < SLOTS_GRACE
        });
        if self.peers.len() < listed {
            self.own.side = self.peers.len() as u32;
        }
        (self.linked, self.now) = (linked, now);
    }

    pub(super) fn hear(&mut self, mut info: NodeInfo) {
        for name in std::mem::take(&mut info.services).into_iter().rev() {
            self.remember(name);
        }
        let known = self.peers.get(&info.id).map(|peer| &peer.info);
        if known.is_some_and(|it| it.incarnation == info.incarnation && it.version > info.version) {
            return;
        }
        if info.rank == 0 {
            self.peers.remove(&info.id);
            return;
        }
        if !self.linked.contains(&info.id) {
            return;
        }
        // When a split heals, the nodes of the smaller side join again.
        let is_older = seniority(&info) < seniority(&self.own);
        let sides = self.own.side.cmp(&info.side);
        if known.is_none() && is_older && self.own.rank > 0 && sides.is_gt() {
            return;
        }
        let must_rejoin = !is_older && sides.is_lt() && !info.peers.contains(&self.own.id);
        let linked_at = self.now;
        self.peers.insert(info.id, Peer { info, linked_at });
        if must_rejoin {
            self.join();
        }
    }

    /// A client has asked for this service, and may listen for its failover on any node.
    pub(super) fn add_service(&mut self, name: Bytes) {
        self.own.version += u64::from(self.remember(name));
    }

    fn remember(&mut self, name: Bytes) -> bool {
        let is_new = !self.services.contains(&name);
        if is_new {
            self.services.truncate(MOST_SERVICES - 1);
            self.services.push_front(name);
        }
        is_new
    }

    pub(super) fn services(&self) -> impl Iterator<Item = &Bytes> {
        self.services.iter()
    }

    /// What clients are to be told, if that differs from `last`.
    pub(super) fn changed_topology(&self, last: Option<&Topology>) -> Option<Topology> {
        if last.is_none() && self.own.rank == 0 {
            return None;
        }
        let peers = self.peers.values().map(|peer| &peer.info);
        let mut nodes = Vec::from_iter(peers.chain([&self.own]));
        nodes.sort_unstable_by_key(|node| seniority(node));
        let reports_totals = !self.peers.values().any(|peer| {
            peer.info.cluster.is_some()
                && seniority(&peer.info) < seniority(&self.own)
                && self.now.duration_since(peer.linked_at) < TOTALS_GRACE
        });
        let boot = |node: &NodeInfo| (node.id, node.incarnation);
        let is_same = last.is_some_and(|last| {
            last.reports_totals == reports_totals
                && (last.nodes.iter().map(boot)).eq(nodes.iter().copied().map(boot))
        });
        (!is_same).then(|| Topology {
            epoch: last.map_or(1, |last| last.epoch + 1),
            own_id: self.own.id,
            nodes: nodes.into_iter().cloned().collect(),
            reports_totals,
        })
    }
}

#[cfg(test)]
mod tests;
