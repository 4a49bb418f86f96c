//! The schedule of one run.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use belfry_bus::Config;
use belfry_bus::protocol::Nanos;
use belfry_resume::Limits;
use fastrand::Rng;
use parking_lot::Mutex;

use crate::checks::{Outcome, check_answer, verdict};
use crate::connection::Connection;
use crate::history::History;
use crate::node::{MAX_PAYLOAD, Node, poll};
use crate::observer::Observer;
use crate::roaming::{self, Host, Roamer};

const NODES: usize = 3;
const HEARTBEAT: Nanos = 20_000_000;
const FAULTY_STEPS: usize = 300;
const HEALING_STEPS: usize = 2000;

/// What may happen besides delays, resets, and subscriptions that race publishes.
#[derive(Clone, Copy, Default)]
pub struct Faults {
    pub renames: bool,
    /// Cuts, in one direction, and frozen nodes.
    pub partitions: bool,
    /// Crashes and shutdowns, after which a node may stay down.
    pub restarts: bool,
    /// Only one node crashes, and no peer is ever slow enough to be given up on.
    pub healthy_crashes: bool,
    pub small_ring: bool,
    pub small_tables: bool,
    pub removals: bool,
    pub mixed_versions: bool,
    /// Resumable subscribers move between the nodes.
    pub roaming: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    FrozenUntil(Nanos),
    DownUntil(Nanos),
}

pub struct World {
    rng: Rng,
    faults: Faults,
    config: Config,
    history: Arc<Mutex<History>>,
    nodes: Vec<Node>,
    states: [State; NODES],
    incarnations: u64,
    connections: Vec<Connection>,
    /// Bytes do not pass from the first node to the second.
    cut: BTreeSet<(usize, usize)>,
    /// Dialling a node that is down is refused, rather than left unanswered.
    refuses: bool,
    limits: Limits,
    roamers: Vec<Roamer>,
}

impl World {
    pub fn new(seed: u64, faults: Faults) -> Self {
        let mut rng = Rng::with_seed(seed);
        let beats = |count| Duration::from_nanos(count * HEARTBEAT);
        let mut config = Config {
            max_message_bytes: MAX_PAYLOAD,
            heartbeat: beats(1),
            stall: beats(if faults.healthy_crashes { 20 } else { 3 }),
            // Without partitions, no run of bad luck should pass for silence.
            silence: beats(if faults.partitions { 8 } else { 100 }),
            ..Config::new(0)
        };
        if faults.small_ring {
            config.ring_bytes = rng.usize(1_000..30_000);
        }
        // A peer that is silent for this long is taken to have ended.
        if faults.small_ring && faults.restarts {
            config.ring_age = Duration::from_millis(rng.u64(100..1000));
        }
        if faults.small_tables {
            config.interest_bytes = 32 * rng.usize(..8);
        }
        let mut world = Self {
            refuses: rng.bool() || (faults.roaming && faults.healthy_crashes),
            limits: Limits {
                bytes: config.ring_bytes,
                age: 30_000,
            },
            roamers: Vec::from_iter(
                (0..2 * usize::from(faults.roaming)).map(|_| Roamer::default()),
            ),
            rng,
            faults,
            config,
            history: Arc::default(),
            nodes: Vec::new(),
            states: [State::Running; NODES],
            incarnations: 0,
            connections: Vec::new(),
            cut: BTreeSet::new(),
        };
        world.nodes = (0..NODES).map(|index| world.boot(index, None)).collect();
        world
    }

    pub fn run(mut self, outcome: &mut Outcome) {
        for _ in 0..FAULTY_STEPS {
            self.misbehave();
            if let Some(roamer) = self.roamers.get_mut(self.rng.usize(..80)) {
                roamer.stream = None;
            }
            self.step();
        }
        self.heal();
        // A run of quiet steps, so that whoever is going to report a loss has done so.
        let mut quiet = 0;
        for _ in 0..HEALING_STEPS {
            self.step();
            let is_quiet = |index: usize| match self.states[index] {
                State::Running => self.nodes[index].is_drained() && !self.nodes[index].closing,
                state => state == State::DownUntil(Nanos::MAX),
            };
            quiet = if (0..NODES).all(is_quiet) {
                quiet + 1
            } else {
                0
            };
            if quiet == 20 {
                for number in 0..self.roamers.len() {
                    while self.run_roamer(number) {
                        self.step();
                    }
                    let (roamer, history) = (&self.roamers[number], self.history.lock());
                    roamer.check_complete(&history, 0..history.publishes.len(), None);
                    outcome.resumptions += roamer.resumptions;
                    (0..NODES).for_each(|node| outcome.roaming_gaps[node] += roamer.gaps[node]);
                }
                return verdict(&self.running(), &self.history.lock(), outcome);
            }
        }
        panic!("the bus did not drain");
    }

    /// Ends the faults. A node that is down may instead be taken out of the cluster.
    fn heal(&mut self) {
        self.cut.clear();
        self.history.lock().pausing = false;
        let is_down = |state: &State| matches!(state, State::DownUntil(_));
        let may_leave = self.rng.bool() && (self.refuses || !self.faults.healthy_crashes);
        let gone = self.states.iter().position(is_down).filter(|_| may_leave);
        let mut peers = everyone();
        if let Some(gone) = gone {
            self.states[gone] = State::DownUntil(Nanos::MAX);
            peers.remove(gone);
            // Long enough for its links to end, and for the others to be up.
            for _ in 0..HEALING_STEPS / 2 {
                self.step();
            }
        }
        for index in (0..NODES).filter(|index| Some(*index) != gone) {
            self.nodes[index].set_peers(&peers);
            gone.inspect(|gone| self.nodes[index].retire(*gone as u64));
        }
    }

    fn running(&self) -> Vec<&Node> {
        let is_up = |index: &usize| !matches!(self.states[*index], State::DownUntil(_));
        (0..NODES)
            .filter(is_up)
            .map(|index| &self.nodes[index])
            .collect()
    }

    fn boot(&mut self, index: usize, debt_file: Option<(u64, Nanos)>) -> Node {
        self.incarnations += 1;
        let mut config = Config {
            node: index as u64,
            ..self.config.clone()
        };
        // As in a rolling upgrade, no node goes back.
        let was_old = self
            .nodes
            .get(index)
            .is_none_or(|node| node.config.newest_version == 1);
        if self.faults.mixed_versions && was_old && self.rng.bool() {
            config.newest_version = 1;
            self.history.lock().unrecorded.push(self.incarnations);
        }
        let observer = Observer {
            node: index as u64,
            history: Arc::clone(&self.history),
            seen: Mutex::default(),
            host: Mutex::new(Host::new(self.limits, index as u64, self.incarnations)),
            expects_markers: !self.faults.small_ring && self.incarnations <= NODES as u64,
        };
        let mut node = Node::boot(config, self.incarnations, debt_file, observer);
        node.set_peers(&everyone());
        node
    }

    fn stop(&mut self, index: usize) {
        for connection in &mut self.connections {
            if connection.from.0 == index && std::mem::take(&mut connection.dialer_open) {
                connection.truncate(self.rng.usize(..40_000));
            }
            connection.acceptor_open &= connection.to.0 != index;
        }
        let longest = if self.rng.bool() {
            HEARTBEAT
        } else {
            20 * HEARTBEAT
        };
        self.states[index] = State::DownUntil(self.history.lock().now + self.rng.u64(1..longest));
    }

    fn misbehave(&mut self) {
        let (rng, faults) = (&mut self.rng, self.faults);
        let (index, other) = (rng.usize(..NODES), rng.usize(..NODES));
        self.history.lock().pausing = rng.u8(..10) == 0;
        if self.states[index] != State::Running {
            return;
        }
        let node = &mut self.nodes[index];
        if !node.closing && rng.u8(..6) == 0 {
            node.toggle_subscription(rng);
        }
        if !node.closing && !node.sender.is_congested() && rng.bool() {
            // A cursor from a node whose log lags gets a needless gap for a moment.
            let must_be_gapless = faults.roaming && faults.healthy_crashes;
            node.publish(!faults.mixed_versions && !must_be_gapless, rng);
        }
        self.check_answers(index);
        let (rng, node) = (&mut self.rng, &mut self.nodes[index]);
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
            24 if faults.removals => {
                node.set_peers(&[(index, 0), (other, 0)]);
                let removed = (0..NODES).filter(|peer| *peer != other);
                (self.history.lock().removals)
                    .extend(removed.map(|peer| (node.incarnation, peer as u64)));
            }
            25 | 26 if faults.restarts => self.stop(index),
            27 if faults.restarts => {
                // Its peers stop waiting for it, and its subscribers are told by being closed.
                node.observer.seen.lock().subscriptions.clear();
                node.closing = true;
                node.sender.close();
            }
            28 if faults.partitions => {
                self.states[index] =
                    State::FrozenUntil(self.history.lock().now + rng.u64(..10 * HEARTBEAT));
            }
            29..35 if faults.healthy_crashes && index == 0 && node.now() > 5 * HEARTBEAT => {
                self.stop(index)
            }
            _ => {}
        }
    }

    fn step(&mut self) {
        let mut history = self.history.lock();
        let beats = history.now / HEARTBEAT;
        history.now += self.rng.u64(1..HEARTBEAT / 4);
        let (now, ticks) = (history.now, history.now / HEARTBEAT > beats);
        drop(history);
        for index in 0..NODES {
            match self.states[index] {
                State::FrozenUntil(end) | State::DownUntil(end) if now < end => continue,
                State::DownUntil(_) => {
                    self.nodes[index] = self.boot(index, self.nodes[index].debt_file)
                }
                _ => {}
            }
            self.states[index] = State::Running;
            self.run_node(index, ticks);
        }
        for number in 0..self.roamers.len() {
            for _ in 0..self.rng.u8(..3) {
                self.run_roamer(number);
            }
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
            if self.rng.u8(..4) > 0 && self.states[from] == State::Running {
                connection.run_dialer(&mut self.nodes[from], passing((to, from)));
            }
            // An abandoned connection is read late.
            let often = if connection.dialer_open { 6 } else { 1 };
            if self.rng.u8(..8) < often && self.states[to] == State::Running {
                connection.run_acceptor(&mut self.nodes[to], passing((from, to)));
            }
            self.check_answers(from);
            self.check_answers(to);
        }
        self.connections
            .retain(|connection| connection.dialer_open || connection.acceptor_open);
    }

    /// Has a resumable subscriber take one step. False if it has a node and has read everything.
    fn run_roamer(&mut self, number: usize) -> bool {
        let roamer = &mut self.roamers[number];
        roamer.stream.take_if(|stream| {
            matches!(self.states[stream.node], State::DownUntil(_))
                || self.nodes[stream.node].incarnation != stream.incarnation
        });
        let index = (roamer.stream.as_ref()).map_or(self.rng.usize(..NODES), |stream| stream.node);
        let is_starting = self.faults.healthy_crashes && self.nodes[index].now() < 8 * HEARTBEAT;
        if self.states[index] != State::Running || (is_starting && roamer.is_new()) {
            return true;
        }
        let node = &mut self.nodes[index];
        let now = node.now();
        let Some(stream) = &mut roamer.stream else {
            node.retain(&roaming::keys());
            (roaming::keys().into_iter()).for_each(|key| node.announcer.add(key.resumable()));
            let acks = node.announcer.announce(now);
            roamer.subscribe(
                (index, node.incarnation),
                &mut node.observer.host.lock(),
                acks,
            );
            return true;
        };
        let (rounds, acks) = &mut stream.rounds;
        match *rounds {
            0 => return roamer.read(&node.observer.host.lock(), &self.history.lock()),
            _ if poll(acks).is_none() => {}
            1 => {
                *rounds = 0;
                let snapshot = (node.snapshot(), node.silent_sources());
                roamer.confirm(
                    &mut node.observer.host.lock(),
                    snapshot,
                    self.limits,
                    &self.history.lock(),
                );
            }
            _ => {
                node.announcer.bump();
                (*rounds, *acks) = (1, node.announcer.announce(now));
            }
        }
        true
    }

    fn run_node(&mut self, index: usize, ticks: bool) {
        let node = &mut self.nodes[index];
        if ticks {
            node.tick();
        }
        if self.rng.bool() {
            node.run_timers();
        }
        if self.rng.u8(..12) == 0 {
            (0..self.rng.u8(..5)).for_each(|_| node.apply_log_entry());
        }
        let ceiling = 4 * (self.config.ring_bytes + MAX_PAYLOAD) as u64;
        // The open frame, at most a block, is dropped only at the next tick.
        assert!(node.status().ring_bytes <= ceiling + (64 << 10));
        self.check_answers(index);
        if self.nodes[index].closing && self.nodes[index].sender.is_closed() {
            return self.stop(index);
        }
        for (key, to) in self.nodes[index].routes.clone() {
            let is_open = |c: &Connection| c.dialer_open && c.from.0 == index && c.key == key;
            let is_alias = matches!(self.nodes[index].sender.is_alias(key), Ok(true));
            if self.rng.u8(..if is_alias { 50 } else { 2 }) > 0
                || self.connections.iter().any(is_open)
            {
                continue;
            }
            if !matches!(self.states[to], State::DownUntil(_)) {
                (self.connections).push(Connection::dial(key, &self.nodes[index], &self.nodes[to]));
            } else if self.refuses
                && !self.cut.contains(&(index, to))
                && !self.cut.contains(&(to, index))
            {
                self.nodes[index].note_refusal(key);
                self.check_answers(index);
            }
        }
    }

    fn check_answers(&mut self, index: usize) {
        if self.states[index] == State::Running {
            for (publish, count) in self.nodes[index].take_answers() {
                check_answer(&self.nodes[index], &self.running(), publish, count);
            }
        }
    }
}

fn everyone() -> Vec<(usize, u8)> {
    (0..NODES).map(|node| (node, 0)).collect()
}
