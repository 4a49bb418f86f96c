//! One incarnation of a simulated node.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use belfry_bus::protocol::{Nanos, PeerKey, Receiver, Sender};
use belfry_bus::{Config, Counts};
use fastrand::Rng;

use crate::observer::{CHANNELS, Observer, Publish};

pub const MAX_PAYLOAD: usize = 20_000;

pub struct Node {
    pub config: Config,
    pub incarnation: u64,
    pub booted: Nanos,
    pub sender: Sender,
    pub receivers: BTreeMap<u64, Receiver>,
    pub observer: Observer,
    /// Each address in the set of peers, with the node that it leads to.
    pub routes: Vec<(PeerKey, usize)>,
    pub closing: bool,
    marker: Option<u64>,
    /// The publishes whose counts are awaited.
    pending: Vec<(Range<usize>, Counts)>,
}

impl Node {
    pub fn boot(config: Config, incarnation: u64, observer: Observer) -> Self {
        let booted = observer.history.lock().now;
        observer.seen.lock().backlog_before = booted;
        Self {
            sender: Sender::new(config.clone(), incarnation),
            config,
            incarnation,
            booted,
            receivers: BTreeMap::new(),
            observer,
            routes: Vec::new(),
            closing: false,
            marker: None,
            pending: Vec::new(),
        }
    }

    /// This node's own clock.
    pub fn now(&self) -> Nanos {
        self.observer.history.lock().now - self.booted
    }

    /// Takes (node, which of its names).
    pub fn set_peers(&mut self, peers: &[(usize, u8)]) {
        let addresses: Vec<_> = peers
            .iter()
            .map(|(node, name)| format!("{node}.{name}"))
            .collect();
        for (key, address) in self.sender.set_peers(&addresses, self.now()) {
            self.routes.push((key, address[..1].parse().unwrap()));
        }
        self.routes
            .retain(|(key, _)| self.sender.is_alias(*key).is_ok());
    }

    pub fn publish(&mut self, rng: &mut Rng) {
        let now = self.now();
        let mut history = self.observer.history.lock();
        let (first, time) = (history.publishes.len(), history.now);
        if rng.u8(..12) == 0 {
            self.marker = Some(first as u64);
            self.sender.send_marker(first as u64, now);
        }
        let indexes = first..first + rng.usize(1..5);
        for index in indexes.clone() {
            let mut payload = index.to_le_bytes().to_vec();
            let longest = if rng.u8(..60) == 0 { MAX_PAYLOAD } else { 100 };
            payload.resize(rng.usize(8..longest), index as u8);
            history.publishes.push(Publish {
                node: self.config.node,
                incarnation: self.incarnation,
                time,
                shard: rng.u8(..5) == 0,
                channel: CHANNELS[rng.usize(..CHANNELS.len())],
                payload,
                marker: self.marker,
            });
        }
        let messages = history.publishes[first..].iter().map(Publish::message);
        if let Some(counts) = self.sender.send(messages, rng.u8(..4) == 0, now) {
            self.pending.push((indexes, counts));
        }
    }

    pub fn tick(&mut self) {
        self.sender.tick(self.now());
        for receiver in self.receivers.values_mut() {
            receiver.tick(&self.observer);
        }
    }

    /// Each publish whose cluster ack has come, with its count.
    pub fn take_acks(&mut self) -> Vec<(usize, u64)> {
        let mut acks = Vec::new();
        self.pending.retain_mut(|(indexes, counts)| {
            let Poll::Ready(counts) =
                Pin::new(counts).poll(&mut Context::from_waker(Waker::noop()))
            else {
                return true;
            };
            assert_eq!(counts.len(), indexes.len());
            acks.extend(indexes.clone().zip(counts));
            false
        });
        acks
    }

    pub fn is_drained(&self) -> bool {
        let status = self.sender.status();
        self.pending.is_empty()
            && status.ring_bytes == 0
            && status.peers.iter().all(|peer| peer.sent.linked)
    }
}
