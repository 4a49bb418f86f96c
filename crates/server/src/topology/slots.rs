//! Which node has which hash slots. They only spread clients: every node serves every key and channel.

use std::ops::RangeInclusive;

use belfry_proto::peer::{ClientPort, NodeInfo};
use belfry_resp::SLOTS;

use super::Topology;

/// A node that takes cluster-mode clients, and its slots.
pub(crate) struct Shard<'a> {
    pub node: &'a NodeInfo,
    pub port: &'a ClientPort,
    pub ranges: Vec<RangeInclusive<usize>>,
}

impl Topology {
    /// The oldest first, which has slot 0: clients that scan by slot, or pick a default node, start
    /// there. The other slots go by node id, so a node that returns has its old ones again.
    pub(crate) fn shards(&self) -> Vec<Shard<'_>> {
        let serving = (self.nodes.iter()).filter_map(|node| Some((node, node.cluster.as_ref()?)));
        let count = serving.clone().count();
        let shard = |(age, (node, port)): (usize, (_, _))| {
            let node: &NodeInfo = node;
            let place = serving
                .clone()
                .filter(|(other, _)| other.id < node.id)
                .count();
            let (first, last) = (SLOTS * place / count, SLOTS * (place + 1) / count - 1);
            let ranges = match (age, place) {
                (0, 1..) => vec![0..=0, first..=last],
                (1.., 0) => vec![1..=last],
                _ => vec![first..=last],
            };
            Shard { node, port, ranges }
        };
        serving.clone().enumerate().map(shard).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_has_one_node_and_the_shares_are_even() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in 1..=25 {
            let node = |has_port: bool| NodeInfo {
                id: random.u64(..),
                cluster: has_port.then(ClientPort::default),
                ..NodeInfo::default()
            };
            let topology = Topology {
                nodes: (0..=count).map(|at| at != 1).map(node).collect(),
                ..Topology::default()
            };
            let shards = topology.shards();
            let slots = |shard: &Shard| Vec::from_iter(shard.ranges.iter().cloned().flatten());
            assert_eq!(slots(&shards[0])[0], 0);
            assert!((shards.iter()).all(|shard| slots(shard).len().abs_diff(SLOTS / count) <= 2));
            let mut all = Vec::from_iter(shards.iter().flat_map(slots));
            all.sort_unstable();
            assert!(all.into_iter().eq(0..SLOTS), "{count} nodes");
        }
    }
}
