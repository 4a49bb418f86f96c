//! The sending half of a node: one ring, and a cursor into it for each peer.

use std::collections::VecDeque;

use belfry_proto::peer::{BusAck, BusHello};
use bytes::Bytes;

use super::peer::{Peer, Turn, check_position};
use super::ring::Ring;
use super::waiters::{Counts, Waiters};
use super::{Identity, LinkError, Nanos};
use crate::{Config, Message, PeerStatus, Status};

/// Stands for one address for as long as it is in the set of peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerKey(u64);

/// What a dialled address turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// A peer, and the link is open.
    Peer,
    /// This node, or one that is linked under another name. The connection is not needed.
    Alias,
}

struct Route {
    key: PeerKey,
    address: String,
    /// `None` for an alias.
    peer: Option<Peer>,
    is_self: bool,
}

pub struct Sender {
    config: Config,
    identity: Identity,
    ring: Ring,
    routes: Vec<Route>,
    next_key: u64,
    waiters: Waiters,
    skipping: bool,
    closing: bool,
}

impl Sender {
    pub fn new(config: Config, incarnation: u64) -> Self {
        Self {
            identity: Identity {
                cluster: None,
                node: config.node,
                incarnation,
            },
            config,
            ring: Ring::default(),
            routes: Vec::new(),
            next_key: 0,
            waiters: Waiters::default(),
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
        let before = self.routes.len();
        self.routes
            .retain(|route| addresses.contains(&route.address));
        if self.routes.len() < before {
            // An alias may now be the only name of its node.
            for route in self.routes.iter_mut().filter(|route| !route.is_self) {
                route.peer.get_or_insert_with(|| Peer::new(&self.ring));
            }
        }
        let mut added = Vec::new();
        for address in addresses {
            if self.routes.iter().all(|route| route.address != *address) {
                let key = PeerKey(self.next_key);
                self.next_key += 1;
                // A new peer holds the whole ring, so a node that changes its name loses nothing.
                self.routes.push(Route {
                    key,
                    address: address.clone(),
                    peer: Some(Peer::new(&self.ring)),
                    is_self: false,
                });
                added.push((key, address.clone()));
            }
        }
        self.settle(now);
        added
    }

    pub fn send<'a>(
        &mut self,
        messages: impl Iterator<Item = Message<'a>>,
        want_counts: bool,
        now: Nanos,
    ) -> Option<Counts> {
        if self.peers().next().is_none() {
            self.skipping = true;
            return want_counts.then(|| Counts::zero(messages.count()));
        }
        let first = self.ring.next();
        self.ring.push(messages, want_counts, now);
        let counts = want_counts.then(|| self.waiters.add(first..self.ring.next()));
        if want_counts || self.ring.bytes() > self.config.ring_bytes as u64 {
            self.settle(now);
        }
        counts
    }

    pub fn send_marker(&mut self, index: u64, now: Nanos) {
        if self.peers().next().is_some() {
            self.ring.push_marker(index, now);
            self.settle(now);
        }
    }

    /// Resolves when every live peer has delivered all that was sent so far.
    pub fn flush(&mut self, now: Nanos) -> Counts {
        let flushed = self.waiters.add(self.ring.next()..self.ring.next());
        self.settle(now);
        flushed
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
            self.ring.skip(now);
        }
    }

    /// Whether publishers should wait for a live peer that lags.
    pub fn is_congested(&self) -> bool {
        self.peers()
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
        let identity = Some((hello.node, hello.incarnation));
        let linked = self
            .peers()
            .any(|peer| peer.identity == identity && peer.has_link());
        let route = find(&mut self.routes, key)?;
        route.is_self = hello.node == self.identity.node;
        if route.is_self || linked {
            route.peer = None;
            self.settle(now);
            return Ok(Answer::Alias);
        }
        // Another node's cursor says nothing of what this one has.
        route
            .peer
            .take_if(|peer| peer.identity.is_some_and(|(node, _)| node != hello.node));
        self.ring.seal();
        let peer = route.peer.get_or_insert_with(|| Peer::new(&self.ring));
        peer.link(hello, asked_at, &self.ring);
        Ok(Answer::Peer)
    }

    /// Fails if the link should end. Otherwise refills `out`, once all of it has been written.
    pub fn fill(
        &mut self,
        key: PeerKey,
        now: Nanos,
        out: &mut VecDeque<Bytes>,
    ) -> Result<(), LinkError> {
        let peer = find_peer(&mut self.routes, key)?;
        peer.check_link(&self.config)?;
        if out.is_empty() {
            let turn = Turn {
                now,
                cluster: self.identity.cluster,
                wanted: self.waiters.wanted(),
                closing: self.closing,
            };
            self.ring.seal();
            peer.fill(&self.ring, &self.config, &turn, out);
        }
        Ok(())
    }

    pub fn acknowledged(
        &mut self,
        key: PeerKey,
        ack: &BusAck,
        now: Nanos,
    ) -> Result<(), LinkError> {
        let peer = find_peer(&mut self.routes, key)?;
        peer.acknowledge(ack, &self.ring)?;
        if let Some((node, _)) = peer.identity {
            ack.counts
                .iter()
                .for_each(|run| self.waiters.count(node, run));
        }
        self.settle(now);
        Ok(())
    }

    /// Notes that the link to `key` has ended. Returns whether a goodbye came before.
    pub fn unlinked(&mut self, key: PeerKey) -> bool {
        find_peer(&mut self.routes, key).is_ok_and(|peer| {
            peer.unlink();
            peer.parted
        })
    }

    /// Stops waiting for a node that has said goodbye.
    pub fn departed(&mut self, node: u64, incarnation: u64, now: Nanos) {
        peers_mut(&mut self.routes)
            .filter(|peer| peer.identity == Some((node, incarnation)))
            .for_each(Peer::part);
        self.settle(now);
    }

    /// To be called once every heartbeat interval.
    pub fn tick(&mut self, now: Nanos) {
        self.end_skipping(now);
        peers_mut(&mut self.routes).for_each(|peer| peer.tick(&self.config));
        self.ring.seal();
        self.settle(now);
        self.ring.shrink();
    }

    /// Has each link say goodbye once it has written everything.
    pub fn close(&mut self) {
        self.closing = true;
    }

    /// Whether each peer has heard the goodbye or is out of reach.
    pub fn is_closed(&self) -> bool {
        self.peers()
            .all(|peer| peer.is_settled(&self.ring, &self.config))
    }

    /// Whether `key` is known to lead to no further node.
    pub fn is_alias(&self, key: PeerKey) -> Result<bool, LinkError> {
        let route = self.routes.iter().find(|route| route.key == key);
        route
            .map(|route| route.peer.is_none())
            .ok_or(LinkError::Removed)
    }

    /// The sending side of the status.
    pub fn status(&self) -> Status {
        let peers = self.routes.iter().filter_map(|route| {
            let peer = route.peer.as_ref()?;
            Some(PeerStatus {
                address: Some(route.address.clone()),
                node: peer.identity.map(|(node, _)| node),
                live: peer.live && peer.identity.is_some(),
                lag_bytes: peer.lag(&self.ring),
                sent: peer.traffic,
                ..PeerStatus::default()
            })
        });
        Status {
            ring_bytes: self.ring.bytes(),
            peers: peers.collect(),
        }
    }

    fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.routes.iter().filter_map(|route| route.peer.as_ref())
    }

    /// Answers the publishers whose wait is over, and drops the frames that need not or cannot stay.
    fn settle(&mut self, now: Nanos) {
        let (mut by_all, mut by_live) = (u64::MAX, u64::MAX);
        for peer in self.peers() {
            by_all = by_all.min(peer.acked);
            if peer.live {
                by_live = by_live.min(peer.acked);
            }
        }
        self.waiters.release(by_live);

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
            peers_mut(&mut self.routes)
                .filter(|peer| peer.acked < frame.end)
                .for_each(|peer| peer.missed.add_frame(&frame.bytes));
        }
    }
}

fn peers_mut(routes: &mut [Route]) -> impl Iterator<Item = &mut Peer> {
    routes.iter_mut().filter_map(|route| route.peer.as_mut())
}

fn find(routes: &mut [Route], key: PeerKey) -> Result<&mut Route, LinkError> {
    routes
        .iter_mut()
        .find(|route| route.key == key)
        .ok_or(LinkError::Removed)
}

fn find_peer(routes: &mut [Route], key: PeerKey) -> Result<&mut Peer, LinkError> {
    find(routes, key)?.peer.as_mut().ok_or(LinkError::Removed)
}
