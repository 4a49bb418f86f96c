//! The live nodes, as cluster-mode and Sentinel clients are told of them.

mod addresses;
mod roster;
pub(crate) mod slots;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use belfry_bus::Bus;
use belfry_config::Settings;
use belfry_proto::peer::NodeInfo;
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;

pub(crate) use self::addresses::ClientRoute;
use self::roster::Roster;
use crate::listeners::Addresses;
use crate::node::Node;

const CHECK_EVERY: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Topology {
    /// Grows with each change on this node.
    pub epoch: u64,
    pub own_id: u64,
    /// The oldest first. This node is always among them.
    pub nodes: Vec<NodeInfo>,
    /// Whether this node is the one that gives cluster-mode clients the keys and the counts.
    pub reports_totals: bool,
}

/// The 40 hex digits by which Redis clients know a node.
pub(crate) fn redis_id(node: u64) -> String {
    format!("{node:040x}")
}

/// Keeps the [`Topology`] in step with the bus's links and with what the peers say.
pub(crate) struct Discovery {
    bus: Bus,
    roster: Mutex<Roster>,
    /// The version of this node's information that each peer has been sent.
    told: Mutex<BTreeMap<u64, u64>>,
    /// `None` until this node has joined.
    pub topology: watch::Sender<Option<Arc<Topology>>>,
}

impl Discovery {
    pub(crate) fn new(settings: &Settings, bound: Addresses, bus: Bus) -> Self {
        let [resp, cluster, sentinel] = addresses::client_ports(settings, bound);
        let own = NodeInfo {
            id: bus.identity().node,
            incarnation: bus.identity().incarnation,
            resp,
            cluster,
            sentinel,
            ..NodeInfo::default()
        };
        Self {
            bus,
            roster: Mutex::new(Roster::new(own, Instant::now())),
            told: Mutex::default(),
            topology: watch::Sender::new(None),
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Roster) -> T) -> T {
        let mut roster = self.roster.lock();
        let peers = self.bus.status().peers.into_iter();
        let linked = peers.filter(|peer| peer.sent.linked || peer.received.linked);
        let linked = linked.filter_map(|peer| peer.node).collect();
        roster.set_links(linked, Instant::now());
        let result = change(&mut roster);
        self.topology.send_if_modified(|current| {
            let changed = roster.changed_topology(current.as_deref());
            changed.map(|new| *current = Some(new.into())).is_some()
        });
        result
    }

    /// Takes a peer's information, and gives this node's as it was before.
    pub(crate) fn answer(&self, peer: NodeInfo) -> NodeInfo {
        self.update(|roster| {
            let own = roster.info();
            roster.hear(peer);
            own
        })
    }

    pub(crate) fn add_service(&self, name: &[u8]) {
        self.roster.lock().add_service(Bytes::copy_from_slice(name));
    }

    /// The Sentinel services that clients of any node have asked for by name.
    pub(crate) fn services(&self) -> Vec<Bytes> {
        self.roster.lock().services().cloned().collect()
    }
}

impl Node {
    pub(crate) async fn join_topology(&self) {
        self.exchange_info().await;
        self.discovery.update(Roster::join);
        self.exchange_info().await;
    }

    /// Has the peers pass on this node's slots without waiting for its links to end.
    pub(crate) async fn leave_topology(&self) {
        self.discovery.update(Roster::leave);
        self.exchange_info().await;
    }

    async fn exchange_info(&self) {
        let own = self.discovery.update(|roster| roster.info());
        let mut told = BTreeMap::new();
        for peer in self.introduce(&own).await {
            told.insert(peer.id, own.version);
            self.discovery.update(|roster| roster.hear(peer));
        }
        *self.discovery.told.lock() = told;
    }
}

/// A settled cluster exchanges nothing.
pub(crate) async fn follow_peers(node: Arc<Node>) {
    let discovery = &node.discovery;
    // Apart, so that a peer that is slow to answer does not delay noticing a dead one.
    let watch_links = async {
        loop {
            sleep(CHECK_EVERY).await;
            discovery.update(|_| ());
        }
    };
    let exchange = async {
        loop {
            sleep(CHECK_EVERY).await;
            if discovery.roster.lock().is_behind(&discovery.told.lock()) {
                node.exchange_info().await;
            }
        }
    };
    tokio::join!(watch_links, exchange);
}
