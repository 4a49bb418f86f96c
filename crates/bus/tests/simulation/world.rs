//! The schedule of one run, and the checks that span nodes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use belfry_bus::protocol::Nanos;
use belfry_bus::{Config, Gap};
use fastrand::Rng;
use parking_lot::Mutex;

use crate::connection::Connection;
use crate::node::{MAX_PAYLOAD, Node};
use crate::observer::{History, Observer};

const NODES: usize = 3;
const HEARTBEAT: Nanos = 20_000_000;
const FAULTY_STEPS: usize = 300;
const HEALING_STEPS: usize = 1000;

/// What may happen besides delays and resets.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub renames: bool,
    pub partitions: bool,
    pub restarts: bool,
    pub small_ring: bool,
    pub removals: bool,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub delivered: usize,
    pub replays: u64,
    pub aimed_gaps: usize,
    pub total_gaps: usize,
    pub lost_peers: usize,
}

pub struct World {
    rng: Rng,
    faults: Faults,
    config: Config,
    history: Arc<Mutex<History>>,
    nodes: Vec<Node>,
    incarnations: u64,
    connections: Vec<Connection>,
    /// Bytes do not pass from the first node to the second.
    cut: BTreeSet<(usize, usize)>,
}

impl World {
    pub fn new(seed: u64, faults: Faults) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut config = Config {
            max_message_bytes: MAX_PAYLOAD,
            heartbeat: Duration::from_nanos(HEARTBEAT),
            stall: Duration::from_nanos(3 * HEARTBEAT),
            // Without partitions, no run of bad luck should pass for silence.
            silence: Duration::from_nanos(if faults.partitions { 8 } else { 100 } * HEARTBEAT),
            ..Config::new(0)
        };
        if faults.small_ring {
            config.ring_bytes = rng.usize(1_000..30_000);
            config.ring_age = Duration::from_millis(rng.u64(100..1000));
        }
        let mut world = Self {
            rng,
            faults,
            config,
            history: Arc::default(),
            nodes: Vec::new(),
            incarnations: 0,
            connections: Vec::new(),
            cut: BTreeSet::new(),
        };
        world.nodes = (0..NODES).map(|index| world.boot(index)).collect();
        world
    }

    pub fn run(mut self) -> Outcome {
        for _ in 0..FAULTY_STEPS {
            self.misbehave();
            self.step();
        }
        self.cut.clear();
        self.history.lock().pausing = false;
        if self.faults.removals {
            self.nodes
                .iter_mut()
                .for_each(|node| node.set_peers(&everyone()));
        }
        // A run of quiet steps, so that whoever is going to report a loss has done so.
        let mut quiet = 0;
        for _ in 0..HEALING_STEPS {
            self.step();
            let drained = self
                .nodes
                .iter()
                .all(|node| node.is_drained() && !node.closing);
            quiet = if drained { quiet + 1 } else { 0 };
            if quiet == 20 {
                return self.verdict();
            }
        }
        panic!("the bus did not drain");
    }

    fn boot(&mut self, index: usize) -> Node {
        self.incarnations += 1;
        let config = Config {
            node: index as u64,
            ..self.config.clone()
        };
        let observer = Observer {
            node: index as u64,
            history: Arc::clone(&self.history),
            seen: Mutex::default(),
            expects_markers: !self.faults.small_ring && self.incarnations <= NODES as u64,
        };
        let mut node = Node::boot(config, self.incarnations, observer);
        node.set_peers(&everyone());
        node
    }

    fn restart(&mut self, index: usize) {
        for connection in &mut self.connections {
            connection.dialer_open &= connection.from.0 != index;
            connection.acceptor_open &= connection.to.0 != index;
        }
        self.history.lock().now += self.rng.u64(1..HEARTBEAT);
        self.nodes[index] = self.boot(index);
    }

    fn misbehave(&mut self) {
        let (rng, faults) = (&mut self.rng, self.faults);
        let (index, other) = (rng.usize(..NODES), rng.usize(..NODES));
        let node = &mut self.nodes[index];
        self.history.lock().pausing = rng.u8(..10) == 0;
        if !node.closing && !node.sender.is_congested() && rng.bool() {
            node.publish(rng);
        }
        match rng.u8(..200) {
            0..12 if !self.connections.is_empty() => {
                let chosen = rng.usize(..self.connections.len());
                let connection = &mut self.connections[chosen];
                if rng.bool() {
                    connection.close_dialer(&mut self.nodes[connection.from.0]);
                    connection.truncate(rng.usize(..2000));
                } else if connection.acceptor_open {
                    connection.close_acceptor(&mut self.nodes[connection.to.0]);
                    connection.truncate(0);
                }
            }
            12..18 if faults.partitions => drop(self.cut.insert((index, other))),
            18..20 if faults.partitions => self.cut.clear(),
            20..24 if faults.renames => {
                let mut peers: Vec<_> = (0..NODES).map(|peer| (peer, rng.u8(..3))).collect();
                peers.push((other, rng.u8(..3)));
                node.set_peers(&peers);
            }
            24 if faults.removals => node.set_peers(&[(index, 0), (other, 0)]),
            25 if faults.restarts => self.restart(index),
            26 if faults.restarts => {
                node.closing = true;
                node.sender.close();
            }
            _ => {}
        }
    }

    fn step(&mut self) {
        let mut history = self.history.lock();
        let beats = history.now / HEARTBEAT;
        history.now += self.rng.u64(1..HEARTBEAT / 4);
        let ticks = history.now / HEARTBEAT > beats;
        drop(history);
        for index in 0..NODES {
            if ticks {
                self.nodes[index].tick();
            }
            self.check_node(index);
            if self.nodes[index].closing && self.nodes[index].sender.is_closed() {
                self.restart(index);
            }
            self.dial(index);
        }
        self.rng.shuffle(&mut self.connections);
        for position in 0..self.connections.len() {
            let connection = &mut self.connections[position];
            let (from, to) = (connection.from.0, connection.to.0);
            let read = if self.rng.bool() {
                self.rng.usize(1..200)
            } else {
                usize::MAX
            };
            let passing = |route| if self.cut.contains(&route) { 0 } else { read };
            if self.rng.u8(..4) > 0 {
                connection.run_dialer(&mut self.nodes[from], passing((to, from)));
            }
            // An abandoned connection is read late.
            if self.rng.u8(..8) < if connection.dialer_open { 6 } else { 1 } {
                connection.run_acceptor(&mut self.nodes[to], passing((from, to)));
            }
            self.check_acks(from);
            self.check_acks(to);
        }
        self.connections
            .retain(|connection| connection.dialer_open || connection.acceptor_open);
    }

    fn dial(&mut self, index: usize) {
        let node = &self.nodes[index];
        for &(key, to) in &node.routes {
            let is_open = |c: &Connection| c.dialer_open && c.from.0 == index && c.key == key;
            let rarity = if matches!(node.sender.is_alias(key), Ok(true)) {
                50
            } else {
                2
            };
            if self.rng.u8(..rarity) == 0 && !self.connections.iter().any(is_open) {
                self.connections
                    .push(Connection::dial(key, node, &self.nodes[to]));
            }
        }
    }

    fn check_node(&mut self, index: usize) {
        self.check_acks(index);
        let status = self.nodes[index].sender.status();
        let ceiling = 4 * (self.config.ring_bytes + MAX_PAYLOAD) as u64;
        // The open frame, at most a block, is dropped only at the next tick.
        assert!(status.ring_bytes <= ceiling + (64 << 10), "{status:?}");
    }

    /// A cluster ack counts each live peer that delivered the message, and no node twice.
    fn check_acks(&mut self, index: usize) {
        for (publish, count) in self.nodes[index].take_acks() {
            assert_eq!(count & !0x01_01_01, 0, "a delivery was counted twice");
            let peers = self.nodes[index].sender.status().peers;
            for peer in peers.iter().filter(|peer| peer.live && peer.sent.linked) {
                let receiver = &self.nodes[peer.node.unwrap() as usize];
                let seen = receiver.observer.seen.lock();
                let history = self.history.lock();
                let counted = count & receiver.observer.weight() > 0;
                let excused = history.publishes[publish].time < receiver.booted
                    || seen.has_gap_for(&history.publishes[publish]);
                assert!(counted || excused, "the ack of {publish} left out {peer:?}");
                assert!(
                    seen.delivered.contains(&publish) || excused,
                    "{publish} was acked early"
                );
            }
        }
    }

    fn verdict(&self) -> Outcome {
        let mut outcome = Outcome::default();
        let history = self.history.lock();
        for node in &self.nodes {
            let seen = node.observer.seen.lock();
            for (index, publish) in history.publishes.iter().enumerate() {
                let owed = publish.node != node.config.node && publish.time >= node.booted;
                let sender_gone =
                    self.nodes[publish.node as usize].incarnation != publish.incarnation;
                let went_with_sender =
                    sender_gone && !seen.trusted_incarnations.contains(&publish.incarnation);
                assert!(
                    !owed
                        || seen.delivered.contains(&index)
                        || seen.has_gap_for(publish)
                        || went_with_sender,
                    "node {} never heard of publish {index} from node {}",
                    node.config.node,
                    publish.node,
                );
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
            outcome.replays += node
                .sender
                .status()
                .peers
                .iter()
                .map(|peer| peer.sent.replays)
                .sum::<u64>();
        }
        outcome
    }
}

fn everyone() -> Vec<(usize, u8)> {
    (0..NODES).map(|node| (node, 0)).collect()
}
