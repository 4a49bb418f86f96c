//! The addresses that a node sends to, and the peer behind each.

use belfry_proto::peer::BusHello;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::interest::InterestTable;
use super::peer::Peer;
use super::ring::{PeerSet, Ring};
use super::{InterestKey, LinkError, Nanos};
use crate::{Message, PeerStatus};

/// Stands for one address for as long as it is in the set of peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerKey(u64);

struct Route {
    key: PeerKey,
    address: String,
    /// `None` for an alias.
    peer: Option<Peer>,
    is_self: bool,
}

#[derive(Default)]
pub(super) struct Routes {
    routes: Vec<Route>,
    next_key: u64,
    /// When a shard message last went to nobody.
    pub omitted: Option<Nanos>,
    /// When each former peer was removed.
    removed: HashMap<u64, Nanos>,
    /// The end of the leases that were granted under names since removed.
    pub leased_until: Nanos,
    /// Set when a node may have another bit than it had.
    pub has_changed: bool,
}

impl Routes {
    /// Returns the addresses that are new.
    pub fn set(&mut self, addresses: &[String], ring: &Ring, now: Nanos) -> Vec<(PeerKey, String)> {
        let before = self.routes.len();
        for route in self
            .routes
            .extract_if(.., |route| !addresses.contains(&route.address))
        {
            self.leased_until = self
                .leased_until
                .max(route.peer.as_ref().map_or(0, Peer::leased_until));
            let node = route
                .peer
                .and_then(|peer| peer.identity)
                .map(|(node, _)| node);
            self.removed.extend(node.map(|node| (node, now)));
            self.has_changed = true;
        }
        if self.routes.len() < before {
            // An alias may now be the only name of its node.
            for position in 0..self.routes.len() {
                if !self.routes[position].is_self {
                    self.peer_at(position, ring, now);
                }
            }
        }
        let mut added = Vec::new();
        for address in addresses {
            if self.routes.iter().all(|route| route.address != *address) {
                let key = PeerKey(self.next_key);
                self.next_key += 1;
                self.routes.push(Route {
                    key,
                    address: address.clone(),
                    peer: None,
                    is_self: false,
                });
                // A new peer holds the whole ring, so a node that changes its name loses nothing.
                self.peer_at(self.routes.len() - 1, ring, now);
                added.push((key, address.clone()));
            }
        }
        added
    }

    fn peer_at(&mut self, position: usize, ring: &Ring, now: Nanos) -> &mut Peer {
        let taken = self.peers().fold(0, |bits, peer| bits | peer.bit);
        let bit = 1 << taken.trailing_ones().min(PeerSet::BITS - 1);
        self.has_changed |= self.routes[position].peer.is_none();
        (self.routes[position].peer).get_or_insert_with(|| Peer::new(bit, ring, self.omitted, now))
    }

    /// Notes who answered at `key`. Returns the peer, unless that is this node or is linked already.
    pub fn identify(
        &mut self,
        key: PeerKey,
        hello: &BusHello,
        own_node: u64,
        ring: &Ring,
        now: Nanos,
    ) -> Result<Option<&mut Peer>, LinkError> {
        let position = self.position(key)?;
        let identity = Some((hello.node, hello.incarnation));
        let is_linked = self
            .peers()
            .any(|peer| peer.identity == identity && peer.has_link());
        let route = &mut self.routes[position];
        route.is_self = hello.node == own_node;
        let is_alias = route.is_self || is_linked;
        // Another node's cursor says nothing of what this one has.
        let is_stale =
            |peer: &mut Peer| is_alias || peer.identity.is_some_and(|(node, _)| node != hello.node);
        if let Some(stale) = route.peer.take_if(is_stale) {
            self.leased_until = self.leased_until.max(stale.leased_until());
            self.has_changed = true;
        }
        if is_alias {
            return Ok(None);
        }
        let mut was_peer_until = self.removed.remove(&hello.node);
        for peer in self.of_node(hello.node) {
            // The node takes a new link to mean that no older table of its interests is in use.
            peer.forget_interests();
            was_peer_until = was_peer_until.max(peer.omitted.is_none().then_some(now));
        }
        let peer = self.peer_at(position, ring, now);
        peer.omitted
            .take_if(|omitted| Some(*omitted) <= was_peer_until);
        Ok(Some(peer))
    }

    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.routes.iter().filter_map(|route| route.peer.as_ref())
    }

    pub fn peers_mut(&mut self) -> impl Iterator<Item = &mut Peer> {
        self.routes
            .iter_mut()
            .filter_map(|route| route.peer.as_mut())
    }

    pub fn of_node(&mut self, node: u64) -> impl Iterator<Item = &mut Peer> {
        self.peers_mut()
            .filter(move |peer| peer.identity.is_some_and(|(known, _)| known == node))
    }

    fn position(&self, key: PeerKey) -> Result<usize, LinkError> {
        (self.routes.iter().position(|route| route.key == key)).ok_or(LinkError::Removed)
    }

    /// `None` for an alias.
    pub fn get(&self, key: PeerKey) -> Result<Option<&Peer>, LinkError> {
        Ok(self.routes[self.position(key)?].peer.as_ref())
    }

    pub fn peer_mut(&mut self, key: PeerKey) -> Result<&mut Peer, LinkError> {
        let position = self.position(key)?;
        self.routes[position]
            .peer
            .as_mut()
            .ok_or(LinkError::Removed)
    }

    pub fn status(&self, ring: &Ring, now: Nanos) -> Vec<PeerStatus> {
        let peers = self.routes.iter().filter_map(|route| {
            Some(PeerStatus {
                address: Some(route.address.clone()),
                ..route.peer.as_ref()?.status(ring, now)
            })
        });
        peers.collect()
    }

    #[inline]
    pub fn interests(&self, now: Nanos) -> Interests<'_> {
        let mut interests = Interests::default();
        for peer in self.peers() {
            match peer.interests(now) {
                None => interests.in_everything |= peer.bit,
                Some(table) if table.len() == Some(0) => continue,
                Some(table) => interests.tables.push((peer.bit, table)),
            }
            interests.in_anything |= peer.bit;
        }
        interests
    }
}

/// What the peers have subscribers for, at one moment.
#[derive(Default)]
pub(super) struct Interests<'a> {
    in_everything: PeerSet,
    in_anything: PeerSet,
    tables: SmallVec<[(PeerSet, &'a InterestTable); 8]>,
}

impl Interests<'_> {
    /// The peers that want any of `messages`.
    #[inline]
    pub fn of(&self, messages: &[Message<'_>]) -> PeerSet {
        let mut found = self.in_everything;
        let mut runs = messages.chunk_by(Message::has_channel_of);
        while found != self.in_anything
            && let Some([message, ..]) = runs.next()
        {
            let key = InterestKey::of_message(message);
            for (bit, table) in &self.tables {
                if found & bit == 0 && table.wants(key, message) {
                    found |= bit;
                }
            }
        }
        found
    }
}
