//! A sink that checks each delivery against what was published.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use belfry_broker::Position;
use belfry_bus::protocol::Nanos;
use belfry_bus::{Arrival, Gap, Message, Place, Sink, Wait};
use belfry_resume::source;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::history::{History, Publish, Subscription};
use crate::roaming::{Host, Item};

#[derive(Default)]
pub struct Seen {
    pub subscriptions: Vec<Subscription>,
    pub delivered: BTreeSet<usize>,
    /// For each node, how much of the history has been searched for its silent holes.
    pub searched: BTreeMap<u64, usize>,
    /// The latest publish delivered from each incarnation.
    latest: BTreeMap<u64, usize>,
    /// Peer, channels, and the time up to which subscribers were told.
    pub gaps: Vec<(u64, Gap, Nanos)>,
    pub lost_peers: usize,
    /// The incarnation that each peer last linked as.
    pub linked: BTreeMap<u64, u64>,
    /// Those that have linked, and have not been reported lost since.
    pub trusted_incarnations: BTreeSet<u64>,
    pub heard_incarnations: BTreeSet<u64>,
    pub passed_markers: BTreeSet<u64>,
    /// No publish before this may arrive: the boot, less the time that hellos took to come.
    pub backlog_before: Nanos,
}

/// One incarnation's subscribers.
pub struct Observer {
    pub node: u64,
    pub history: Arc<Mutex<History>>,
    pub seen: Mutex<Seen>,
    pub host: Mutex<Host>,
    /// False where markers can be dropped, or predate this node.
    pub expects_markers: bool,
}

impl Observer {
    /// The count that this node reports for a delivery, so that a sum shows who is in it.
    pub fn weight(&self) -> u64 {
        1 << (8 * self.node)
    }
}

impl Seen {
    /// Whether subscriptions from `since` or before were told of a gap that could be `publish`.
    pub fn has_gap_for(&self, publish: &Publish, since: Nanos) -> bool {
        let channel = (publish.shard, Bytes::from_static(publish.channel));
        self.gaps.iter().any(|(peer, gap, until)| {
            *peer == publish.node
                && *until >= since
                && match gap {
                    Gap::All => true,
                    Gap::Channels(channels) => channels.contains(&channel),
                }
        })
    }

    /// Whether a subscriber lacks a publish that it is owed, and has not been told.
    pub fn has_silent_hole(&self, index: usize, publish: &Publish) -> bool {
        let mut owed = self
            .subscriptions
            .iter()
            .filter(|subscription| subscription.is_owed(index, publish));
        !self.delivered.contains(&index)
            && owed.any(|subscription| !self.has_gap_for(publish, subscription.since))
    }
}

impl Observer {
    /// Checks that no answered publish of `peer` before `end` is missing in silence.
    pub fn check_answered(&self, peer: u64, end: usize, history: &History, seen: &mut Seen) {
        let start = seen.searched.insert(peer, end).unwrap_or(0);
        for (index, publish) in history.publishes.iter().enumerate().take(end).skip(start) {
            let was_no_peer = history.removals.contains(&(publish.incarnation, self.node));
            let is_unknowable = history.unrecorded.contains(&publish.incarnation)
                && !seen.heard_incarnations.contains(&publish.incarnation);
            assert!(
                publish.node != peer
                    || !publish.is_answered
                    || was_no_peer
                    || is_unknowable
                    || !seen.has_silent_hole(index, publish),
                "node {} lacks answered publish {index} of node {peer}, and was not told",
                self.node,
            );
        }
    }

    /// Checks that it comes once and in order.
    pub fn record(&self, index: usize, publish: &Publish, seen: &mut Seen) {
        assert_ne!(publish.node, self.node, "a node heard itself");
        let previous = seen.latest.insert(publish.incarnation, index);
        assert!(previous < Some(index), "{index} came after {previous:?}");
        seen.delivered.insert(index);
    }
}

impl Sink for Observer {
    fn deliver(
        &self,
        arrival: Arrival,
        messages: &[Message<'_>],
        counts: Option<&mut Vec<u64>>,
    ) -> Option<Wait> {
        let Arrival {
            peer, place, age, ..
        } = arrival;
        let (history, mut seen) = (self.history.lock(), self.seen.lock());
        match place {
            Place::Log(position) => {
                (self.host.lock()).deliver_logged(peer, position.index, messages, history.millis())
            }
            Place::Stream {
                incarnation,
                sequence,
            } => {
                let first = Position::new(source::of_incarnation(peer, incarnation), sequence);
                self.host.lock().deliver(messages, first, history.millis());
            }
        }
        for message in messages {
            let index = usize::from_le_bytes(*message.payload.first_chunk().unwrap());
            let publish = &history.publishes[index];
            assert_eq!(*message, publish.message());
            self.check_answered(publish.node, index, &history, &mut seen);
            self.record(index, publish, &mut seen);
            assert!(
                age <= Duration::from_nanos(history.now - publish.time),
                "too high an age"
            );
            assert!(
                publish.time >= seen.backlog_before,
                "a restarted node got a backlog"
            );
            if let Some(marker) = publish.marker.filter(|_| self.expects_markers) {
                assert!(
                    seen.passed_markers.contains(&marker),
                    "{index} overtook its marker"
                );
            }
        }
        if let Some(counts) = counts {
            counts.resize(messages.len(), self.weight());
        }
        history.pausing.then(|| Box::pin(async {}) as Wait)
    }

    fn gap(&self, peer: u64, gap: Gap, age: Duration) {
        let history = self.history.lock();
        let until = history.now - age.as_nanos() as Nanos;
        if let Gap::Channels(channels) = &gap {
            for (shard, name) in channels {
                let source = (peer, *shard, &name[..]);
                let mut publishes = history.publishes.iter();
                let named =
                    publishes.any(|p| (p.node, p.shard, p.channel) == source && p.time <= until);
                assert!(named, "a gap names a channel that had no message");
            }
        }
        let mut host = self.host.lock();
        if gap == Gap::All {
            host.history.sources.lose(until / 1_000_000);
        }
        host.tell(&Item::Gap);
        self.seen.lock().gaps.push((peer, gap, until));
    }

    fn resumed(&self, peer: u64, incarnation: u64, sequence: u64, has_jumped: bool) {
        let (now, mut host) = (self.history.lock().millis(), self.host.lock());
        if (host.history.sources).resumed(peer, incarnation, sequence, has_jumped, now) {
            host.tell(&Item::Gap);
        }
    }

    fn peer_lost(&self, peer: u64) {
        let mut seen = self.seen.lock();
        let incarnation = seen.linked[&peer];
        assert!(
            seen.trusted_incarnations.remove(&incarnation),
            "a loss was reported twice"
        );
        seen.lost_peers += 1;
    }

    fn marker(&self, index: u64, _: &[Message<'_>]) -> Option<Wait> {
        self.history.lock().asked_marker = Some(index);
        Some(Box::pin(async {}))
    }
}
