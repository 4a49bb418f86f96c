//! The checks that span nodes.

use belfry_bus::Gap;

use crate::history::History;
use crate::node::Node;

#[derive(Debug, Default)]
pub struct Outcome {
    pub delivered: usize,
    pub replays: u64,
    pub aimed_gaps: usize,
    pub total_gaps: usize,
    pub lost_peers: usize,
    /// Shard messages that a node never got, and had no need of.
    pub spared: usize,
    pub resumptions: usize,
    /// The gaps that each node told resumable subscribers of.
    pub roaming_gaps: [usize; 3],
}

/// When a publish is answered, each live peer with a subscriber has it, and is counted once.
pub fn check_answer(origin: &Node, running: &[&Node], index: usize, count: Option<u64>) {
    assert_eq!(
        count.unwrap_or(0) & !0x01_01_01,
        0,
        "a delivery was counted twice"
    );
    let peers = origin.status().peers;
    let history = origin.observer.history.lock();
    let publish = &history.publishes[index];
    for node in running {
        let id = node.config.node;
        let is_live = peers.iter().any(|peer| peer.live && peer.node == Some(id));
        if !is_live || history.removals.contains(&(origin.incarnation, id)) {
            continue;
        }
        let seen = node.observer.seen.lock();
        assert!(
            !seen.has_silent_hole(index, publish),
            "{index} was answered before node {id} had it"
        );
        let is_wanted = seen
            .subscriptions
            .iter()
            .any(|it| it.is_owed(index, publish));
        let is_counted = count.is_none_or(|count| count & node.observer.weight() > 0);
        assert!(
            is_counted || !is_wanted || seen.has_gap_for(publish, 0),
            "the count of {index} left out node {id}"
        );
    }
}

/// Once all is quiet: nothing is missing in silence that was answered, or whose node still runs.
pub fn verdict(running: &[&Node], history: &History, outcome: &mut Outcome) {
    for node in running {
        let (id, mut seen) = (node.config.node, node.observer.seen.lock());
        for peer in (0..3).filter(|peer| *peer != id) {
            seen.searched.clear();
            (node.observer).check_answered(peer, history.publishes.len(), history, &mut seen);
        }
        for (index, publish) in history.publishes.iter().enumerate() {
            if publish.node == id || publish.time < node.booted || seen.delivered.contains(&index) {
                continue;
            }
            let is_running = running
                .iter()
                .any(|origin| origin.incarnation == publish.incarnation);
            let is_reported = match publish.shard {
                _ if !is_running => {
                    !seen.trusted_incarnations.contains(&publish.incarnation)
                        || publish.shard
                        || seen.has_gap_for(publish, publish.time)
                }
                true => !seen.has_silent_hole(index, publish),
                false => seen.has_gap_for(publish, publish.time),
            };
            assert!(
                is_reported,
                "node {id} never heard of publish {index} from node {}",
                publish.node
            );
            outcome.spared += usize::from(publish.shard && is_running);
        }
        let total_gaps = seen
            .gaps
            .iter()
            .filter(|(_, gap, _)| *gap == Gap::All)
            .count();
        outcome.delivered += seen.delivered.len();
        outcome.total_gaps += total_gaps;
        outcome.aimed_gaps += seen.gaps.len() - total_gaps;
        outcome.lost_peers += seen.lost_peers;
        let peers = node.sender.status(0).peers;
        outcome.replays += peers.iter().map(|peer| peer.sent.replays).sum::<u64>();
    }
}
