//! The sending half of a node: one ring, and a cursor into it for each peer.

mod answers;

use std::collections::VecDeque;

use belfry_proto::peer::{BusAck, BusDebt, BusHello, BusInterest};
use bytes::Bytes;

use self::answers::{ALL_SEQUENCES, DebtRecord};
use super::acks::Waiters;
use super::peer::{Peer, check_position};
use super::ring::{PeerSet, Ring};
use super::routes::Routes;
use super::{Ack, Acks, Identity, InterestKey, LinkError, LogPosition, Nanos, PeerKey};
use crate::{Config, Message, Producer, Status};

/// What a dialled address turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// A peer, and the link is open.
    Peer,
    /// This node, or one that is linked under another name. The connection is not needed.
    Alias,
}

/// How a batch is sent.
#[derive(Clone, Copy, Debug)]
pub struct Sending {
    pub ack: Ack,
    /// Only for a batch without shard messages.
    pub producer: Option<Producer>,
    /// A resumable subscription wants some of it. Then every peer does, and each message gets a number.
    pub is_retained: bool,
}

impl From<Ack> for Sending {
    fn from(ack: Ack) -> Self {
        Self {
            ack,
            producer: None,
            is_retained: false,
        }
    }
}

/// What came of sending.
#[derive(Debug, Default)]
#[must_use]
pub struct Sent {
    /// What the publisher's answer must wait for, if anything.
    pub acks: Option<Acks>,
    /// The end of this node's stream so far.
    pub position: u64,
}

pub struct Sender {
    config: Config,
    identity: Identity,
    ring: Ring,
    routes: Routes,
    waiters: Waiters,
    debt: DebtRecord,
    skipping: bool,
    closing: bool,
}

impl Sender {
    /// `debt` is what earlier incarnations left on record.
    pub fn new(config: Config, incarnation: u64, debt: Option<BusDebt>) -> Self {
        Self {
            identity: Identity {
                cluster: None,
                node: config.node,
                incarnation,
                newest_version: config.newest_version,
                max_interests: config.max_interests(),
                debt,
            },
            config,
            ring: Ring::default(),
            routes: Routes::default(),
            waiters: Waiters::default(),
            debt: DebtRecord::default(),
            skipping: false,
            closing: false,
        }
    }

    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub fn set_cluster(&mut self, cluster: u64) {
        self.identity.cluster = Some(cluster);
    }

    /// Returns the addresses that are new, each of which needs dialling.
    pub fn set_peers(&mut self, addresses: &[String], now: Nanos) -> Vec<(PeerKey, String)> {
        self.end_skipping(now);
        let added = self.routes.set(addresses, &self.ring, now);
        self.settle(ALL_SEQUENCES, now);
        added
    }

    /// Queues messages: for the peers that have a subscriber at once, and for the others lazily or,
    /// on a shard channel, not at all.
    pub fn send(&mut self, messages: &[Message<'_>], sending: Sending, now: Nanos) -> Sent {
        if self.routes.peers().next().is_none() {
            self.skipping = true;
            self.ring.skip(messages.len() as u64, now);
            return Sent {
                acks: None,
                position: self.ring.next(),
            };
        }
        let Sending {
            ack,
            producer,
            is_retained,
        } = sending;
        let (first, counted) = (self.ring.next(), ack == Ack::Counted);
        let (mut interested, mut is_for_all, mut has_omitted) = (0, false, false);
        let interests = self.routes.interests(now);
        for run in messages.chunk_by(|a, b| (!a.shard && !b.shard) || a.has_channel_of(b)) {
            let peers = if is_retained && !run[0].shard {
                PeerSet::MAX
            } else {
                interests.of(run)
            };
            interested |= peers;
            is_for_all |= !run[0].shard;
            match producer {
                Some(producer) => self.ring.push_request(producer, run, counted, now),
                None if !run[0].shard => self.ring.push(run, 0, counted, now),
                // Counts and positions go by sequence number, so each message needs one.
                None if peers != 0 || counted || is_retained => {
                    self.ring.push(run, !peers, counted, now)
                }
                None => has_omitted = true,
            }
        }
        drop(interests);
        if has_omitted {
            self.routes.omitted = Some(now);
        }
        self.forward(interested, is_for_all, now);
        let position = self.ring.next();
        let acks = match ack {
            Ack::None if is_retained && producer.is_some() => {
                // Resumable streams here hold a producer's messages until the peers have them.
                self.routes
                    .peers_mut()
                    .for_each(|peer| peer.want_ack(position));
                None
            }
            Ack::None => None,
            Ack::Queued => self.wait_for(position..position, interested, now),
            Ack::Counted => self.wait_for(first..position, interested, now),
        };
        Sent { acks, position }
    }

    /// Queues a copy of this node's publishes that the log carries at `position`.
    pub fn send_logged(&mut self, position: LogPosition, messages: &[Message<'_>], now: Nanos) {
        if self.routes.peers().next().is_none() {
            self.skipping = true;
            self.ring.dropped_marker = Some(position);
            return;
        }
        let interested = self.routes.interests(now).of(messages);
        self.ring.push_marker(position, messages, now);
        self.forward(interested, true, now);
    }

    fn forward(&mut self, interested: PeerSet, is_for_all: bool, now: Nanos) {
        for peer in self.routes.peers_mut() {
            if peer.bit & interested != 0 {
                peer.forward(self.ring.next());
            } else if is_for_all {
                peer.forward_lazily(now);
            }
        }
        if self.ring.bytes() > self.config.ring_bytes as u64 {
            self.trim(now);
        }
    }

    /// When [`Self::end_lazy_waits`] is next due.
    pub fn lazy_deadline(&self) -> Option<Nanos> {
        let oldest = self.routes.peers().filter_map(Peer::lazy_since).min()?;
        Some(oldest + self.config.lazy_delay.as_nanos() as Nanos)
    }

    pub fn end_lazy_waits(&mut self, now: Nanos) {
        // Those that are nearly due go too, which saves a turn of the timer.
        let old = now.saturating_sub(self.config.lazy_delay.as_nanos() as Nanos / 2);
        (self.routes.peers_mut())
            .filter(|peer| peer.lazy_since().is_some_and(|since| since <= old))
            .for_each(|peer| peer.end_lazy_wait(&self.ring));
    }

    /// Forgets the peers. Publishers who still wait get no answer, which could only be a false one.
    pub fn stop(&mut self, now: Nanos) {
        self.waiters = Waiters::default();
        self.set_peers(&[], now);
    }

    /// While this holds there is nobody to send to, and [`Self::send`] need not be called.
    pub fn is_skipping(&self) -> bool {
        self.skipping
    }

    fn end_skipping(&mut self, now: Nanos) {
        if std::mem::take(&mut self.skipping) {
            self.ring.skip(1, now);
        }
    }

    pub fn has_outdated_peer(&self) -> bool {
        self.routes.peers().any(|peer| peer.is_outdated)
    }

    /// The end of this node's stream.
    pub fn position(&self) -> u64 {
        self.ring.next()
    }

    /// The end of what every live peer has.
    pub fn stable_position(&self) -> u64 {
        let live = self.routes.peers().filter(|peer| peer.live);
        live.map(|peer| peer.acked).min().unwrap_or(u64::MAX)
    }

    /// The keys of the linked peers' resumable subscriptions.
    pub fn resumable_keys(&self) -> impl Iterator<Item = InterestKey> {
        self.routes.peers().flat_map(Peer::resumable_keys)
    }

    /// Whether publishers should wait for a live peer that lags.
    pub fn is_congested(&self) -> bool {
        self.routes
            .peers()
            .any(|peer| peer.holds_back(&self.ring, &self.config))
    }

    /// Takes the answer to the hello that was sent to `key` at `asked_at`.
    pub fn answered(
        &mut self,
        key: PeerKey,
        hello: &BusHello,
        asked_at: Nanos,
        now: Nanos,
    ) -> Result<Answer, LinkError> {
        self.identity.check(hello)?;
        check_position(hello.next.unwrap_or(0), &self.ring)?;
        self.end_skipping(now);
        self.ring.seal();
        let peer = self
            .routes
            .identify(key, hello, self.identity.node, &self.ring, now)?;
        let linked = peer.map(|peer| {
            peer.is_outdated = !self.identity.shares_leases_with(hello);
            peer.link(hello, asked_at, now, &self.ring);
        });
        self.settle(ALL_SEQUENCES, now);
        Ok(linked.map_or(Answer::Alias, |()| Answer::Peer))
    }

    /// The node that last answered at `key`.
    pub fn node_at(&self, key: PeerKey) -> Option<u64> {
        self.routes.get(key).ok()??.identity.map(|(node, _)| node)
    }

    /// Notes that nothing listens at `key`. Returns the node and incarnation that last did.
    pub fn refused(&mut self, key: PeerKey, now: Nanos) -> Option<(u64, u64)> {
        let peer = self.routes.peer_mut(key).ok()?;
        peer.refuse();
        let identity = peer.identity;
        self.settle(ALL_SEQUENCES, now);
        identity
    }

    /// Whether [`Self::fill`] would write or fail.
    pub fn has_work(&self, key: PeerKey) -> bool {
        let peer = self.routes.get(key).ok().flatten();
        peer.is_none_or(|peer| {
            peer.has_work(&self.ring, &self.config, self.closing) || peer.check_link().is_err()
        })
    }

    /// Fails if the link should end. Otherwise refills `out`, once all of it has been written.
    pub fn fill(
        &mut self,
        key: PeerKey,
        now: Nanos,
        out: &mut VecDeque<Bytes>,
    ) -> Result<(), LinkError> {
        let peer = self.routes.peer_mut(key)?;
        peer.check_link()?;
        if out.is_empty() && peer.has_work(&self.ring, &self.config, self.closing) {
            self.ring.seal();
            peer.fill(
                &self.ring,
                &self.config,
                (self.identity.cluster, self.closing),
                now,
                out,
            );
        }
        Ok(())
    }

    pub fn take_interests(&mut self, key: PeerKey, frame: &BusInterest) -> Result<(), LinkError> {
        self.routes
            .peer_mut(key)?
            .take_interests(frame, &self.ring, &self.config);
        Ok(())
    }

    pub fn acknowledged(
        &mut self,
        key: PeerKey,
        ack: &BusAck,
        now: Nanos,
    ) -> Result<(), LinkError> {
        let peer = self.routes.peer_mut(key)?;
        let before = peer.acked;
        peer.acknowledge(ack, &self.ring, now)?;
        if let Some((node, _)) = peer.identity {
            ack.counts
                .iter()
                .for_each(|run| self.waiters.count(node, run));
        }
        let concerned = if peer.live {
            before..peer.acked
        } else {
            ALL_SEQUENCES
        };
        self.settle(concerned, now);
        Ok(())
    }

    /// Notes that the link to `key` has ended. Returns whether a goodbye came before.
    pub fn unlinked(&mut self, key: PeerKey) -> bool {
        self.routes.peer_mut(key).is_ok_and(|peer| {
            peer.unlink();
            peer.parted
        })
    }

    /// Stops waiting for a node that has said goodbye.
    pub fn departed(&mut self, node: u64, incarnation: u64, now: Nanos) {
        (self.routes.of_node(node))
            .filter(|peer| peer.identity == Some((node, incarnation)))
            .for_each(Peer::part);
        self.settle(ALL_SEQUENCES, now);
    }

    /// To be called once every heartbeat interval.
    pub fn tick(&mut self, now: Nanos) {
        self.end_skipping(now);
        self.routes
            .peers_mut()
            .for_each(|peer| peer.tick(&self.config, now));
        self.ring.seal();
        self.settle(ALL_SEQUENCES, now);
        self.ring.shrink();
        self.waiters.shrink();
    }

    /// Has each link say goodbye once it has written everything.
    pub fn close(&mut self) {
        self.closing = true;
    }

    /// Whether each peer has heard the goodbye or is out of reach.
    pub fn is_closed(&self) -> bool {
        self.waiters.waits.waiting == 0
            && self
                .routes
                .peers()
                .all(|peer| peer.is_settled(&self.ring, &self.config))
    }

    /// Whether `key` is known to lead to no further node.
    pub fn is_alias(&self, key: PeerKey) -> Result<bool, LinkError> {
        self.routes.get(key).map(|peer| peer.is_none())
    }

    /// The sending side of the status.
    pub fn status(&self, now: Nanos) -> Status {
        Status {
            ring_bytes: self.ring.bytes(),
            peers: self.routes.status(&self.ring, now),
            ack_waits: self.waiters.waits,
        }
    }

    /// Drops the frames that need not or cannot stay.
    fn trim(&mut self, now: Nanos) {
        let (mut by_all, mut by_live) = (u64::MAX, u64::MAX);
        for peer in self.routes.peers() {
            by_all = by_all.min(peer.acked);
            if peer.live {
                by_live = by_live.min(peer.acked);
            }
        }
        if by_all == u64::MAX {
            self.ring.seal();
        }
        let config = &self.config;
        while let Some(frame) = self.ring.pop_if(|frame, bytes| {
            let expired = u128::from(now.saturating_sub(frame.time)) > config.ring_age.as_nanos();
            frame.end <= by_all
                || (frame.end <= by_live && (expired || bytes > config.ring_bytes as u64))
                || bytes > config.ceiling()
        }) {
            (self.routes.peers_mut())
                .filter(|peer| peer.acked < frame.end)
                .for_each(|peer| peer.missed.add_frame(&frame.bytes));
        }
    }
}
