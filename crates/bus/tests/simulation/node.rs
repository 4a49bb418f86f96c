//! One incarnation of a simulated node.

use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use belfry_broker::{Namespace, Position};
use belfry_bus::protocol::{Announcer, InterestKey, Nanos, PeerKey, Receiver, Sender};
use belfry_bus::{Ack, Acks, Config, LogPosition, LogSource, Sending, Status};
use belfry_proto::peer::BusDebt;
use belfry_resume::{Cursor, source};
use fastrand::Rng;

use crate::history::{CHANNELS, PATTERNS, Publish, Subscription};
use crate::observer::Observer;
use crate::roaming::Item;

pub const MAX_PAYLOAD: usize = 20_000;

pub struct Node {
    pub config: Config,
    pub incarnation: u64,
    pub booted: Nanos,
    pub sender: Sender,
    pub receivers: BTreeMap<u64, Receiver>,
    pub announcer: Announcer,
    pub observer: Observer,
    /// Each address in the set of peers, with the node that it leads to.
    pub routes: Vec<(PeerKey, usize)>,
    pub closing: bool,
    /// Its debt file: an incarnation, and a time by the world's clock.
    pub debt_file: Option<(u64, Nanos)>,
    marker: Option<u64>,
    /// The end of its publishes on the bus.
    position: u64,
    /// How much of the log it has applied.
    applied: usize,
    /// The publishes that wait for their answer, and whether they are counted.
    pending: Vec<(Range<usize>, Option<Acks>, bool)>,
    /// Subscriptions made up to each time wait for their confirmation.
    unconfirmed: Vec<(Nanos, Option<Acks>)>,
}

impl Node {
    pub fn boot(
        config: Config,
        incarnation: u64,
        debt_file: Option<(u64, Nanos)>,
        observer: Observer,
    ) -> Self {
        let history = observer.history.lock();
        let (booted, applied) = (history.now, history.log.len());
        drop(history);
        observer.seen.lock().backlog_before = booted;
        (observer.host.lock().history.sources).skip(source::KEY_EVENTS, applied as u64);
        let debt = debt_file.filter(|_| config.newest_version > 1);
        let debt = debt.map(|(incarnation, until)| BusDebt {
            incarnation,
            age: booted.saturating_sub(until),
        });
        Self {
            sender: Sender::new(config.clone(), incarnation, debt),
            announcer: Announcer::new(&config),
            config,
            incarnation,
            booted,
            receivers: BTreeMap::new(),
            observer,
            routes: Vec::new(),
            closing: false,
            debt_file,
            marker: None,
            position: 0,
            applied,
            pending: Vec::new(),
            unconfirmed: Vec::new(),
        }
    }

    /// This node's own clock.
    pub fn now(&self) -> Nanos {
        self.observer.history.lock().now - self.booted
    }

    pub fn status(&self) -> Status {
        self.sender.status(self.now())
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

    /// With `may_log`, some publishes go through the log; without, some follow a bare marker.
    pub fn publish(&mut self, may_log: bool, rng: &mut Rng) {
        let now = self.now();
        let mut history = self.observer.history.lock();
        let (first, time) = (history.publishes.len(), history.now);
        let position = LogPosition {
            index: first as u64,
            ordinal: 0,
        };
        let is_special = rng.u8(..if may_log { 3 } else { 12 }) == 0;
        if is_special && !may_log {
            self.marker = Some(position.index);
            self.sender.send_logged(position, &[], now);
        }
        let is_logged = is_special && may_log && self.sender.flush(self.position, now).is_none();
        let indexes = first..first + if is_logged { 1 } else { rng.usize(1..5) };
        for index in indexes.clone() {
            let mut payload = index.to_le_bytes().to_vec();
            let longest = if rng.u8(..60) == 0 { MAX_PAYLOAD } else { 100 };
            payload.resize(rng.usize(8..longest), index as u8);
            history.publishes.push(Publish {
                node: self.config.node,
                incarnation: self.incarnation,
                time,
                shard: rng.u8(..3) == 0,
                channel: CHANNELS[rng.usize(..CHANNELS.len())],
                payload,
                marker: self.marker,
                is_answered: false,
            });
        }
        let messages = Vec::from_iter(history.publishes[first..].iter().map(Publish::message));
        if is_logged {
            self.sender.send_logged(position, &messages, now);
            (self.observer.host.lock()).deliver_logged(
                self.config.node,
                position.index,
                &messages,
                history.millis(),
            );
            self.pending
                .push((indexes, self.sender.flush_interested(now), false));
            let source = LogSource {
                node: self.config.node,
                incarnation: self.incarnation,
                after: self.position,
            };
            history.log.push((source, position));
            return;
        }
        let ack = [Ack::None, Ack::Queued, Ack::Queued, Ack::Counted][rng.usize(..4)];
        let mut host = self.observer.host.lock();
        let is_retained = host.history.wants(&messages);
        let sent = (self.sender).send(
            &messages,
            Sending {
                is_retained,
                ..ack.into()
            },
            now,
        );
        if is_retained {
            let own = source::of_incarnation(self.config.node, self.incarnation);
            host.deliver(
                &messages,
                Position::new(own, sent.position - messages.len() as u64),
                history.millis(),
            );
        }
        self.position = self.position.max(sent.position);
        if ack != Ack::None {
            self.pending.push((indexes, sent.acks, ack == Ack::Counted));
        }
    }

    /// Makes a subscription, or ends it if it exists.
    pub fn toggle_subscription(&mut self, rng: &mut Rng) {
        let (now, namespace) = (self.now(), Namespace::ALL[rng.usize(..3)]);
        let name = match namespace {
            Namespace::Pattern => PATTERNS[rng.usize(..PATTERNS.len())].0,
            _ => CHANNELS[rng.usize(..CHANNELS.len())],
        };
        let key = InterestKey::of_subscription(namespace, name);
        let subscriptions = &mut self.observer.seen.lock().subscriptions;
        let same = |other: &Subscription| (other.namespace, other.name) == (namespace, name);
        if let Some(position) = subscriptions.iter().position(same) {
            subscriptions.remove(position);
            return self.announcer.remove(key);
        }
        let since = self.booted + now;
        subscriptions.push(Subscription {
            namespace,
            name,
            since,
            confirmed: None,
        });
        self.announcer.add(key);
        self.unconfirmed.push((since, self.announcer.announce(now)));
    }

    pub fn apply_log_entry(&mut self) {
        let history = self.observer.history.lock();
        let Some(&(source, position)) = history.log.get(self.applied) else {
            return;
        };
        self.applied += 1;
        let new = || Receiver::new(source.node, &self.config);
        if source.node != self.config.node
            && (self.receivers.entry(source.node).or_insert_with(new))
                .takes_from_log(source, position)
        {
            let index = position.index as usize;
            let messages = [history.publishes[index].message()];
            (self.observer.host.lock()).deliver_logged(
                source.node,
                position.index,
                &messages,
                history.millis(),
            );
            (self.observer).record(
                index,
                &history.publishes[index],
                &mut self.observer.seen.lock(),
            );
        }
    }

    /// How far the sources have been delivered.
    fn positions(&self) -> Cursor {
        let linked = self.receivers.values().filter(|it| it.traffic().linked);
        let mut cursor = Cursor::new(
            0,
            self.observer.history.lock().millis(),
            linked.count() == 2,
        );
        for (node, receiver) in &self.receivers {
            cursor.is_in_doubt |= receiver.traffic().is_in_doubt;
            let Some((incarnation, end)) = receiver.traffic().position else {
                continue;
            };
            cursor.advance(source::of_incarnation(*node, incarnation), end);
        }
        cursor.advance(
            source::of_incarnation(self.config.node, self.incarnation),
            self.sender.position(),
        );
        cursor.advance(source::KEY_EVENTS, self.applied as u64);
        cursor
    }

    pub fn snapshot(&self) -> Cursor {
        let linked = self.positions();
        self.observer.host.lock().history.sources.snapshot(linked)
    }

    pub fn silent_sources(&self) -> Vec<source::Source> {
        let silent = self.receivers.iter().filter(|(_, it)| !it.traffic().linked);
        silent
            .filter_map(|(node, it)| Some(source::of_incarnation(*node, it.traffic().position?.0)))
            .collect()
    }

    pub fn retain(&mut self, keys: &[InterestKey]) {
        let linked = self.positions();
        let now = linked.issued;
        let new = self.observer.host.lock().history.retain(keys, linked, now);
        new.into_iter().for_each(|key| self.announcer.add(key));
    }

    pub fn tick(&mut self) {
        let now = self.now();
        self.sender.tick(now);
        self.announcer.tick(now);
        let snapshot = Item::Snapshot(self.snapshot());
        self.observer.host.lock().tell(&snapshot);
        for receiver in self.receivers.values_mut() {
            receiver.tick(now, &self.observer);
        }
        let has_dialled = |node| {
            self.receivers
                .get(&node)
                .is_some_and(|receiver| receiver.traffic().linked)
        };
        if self
            .status()
            .peers
            .iter()
            .all(|peer| peer.refused || peer.node.is_some_and(has_dialled))
        {
            self.announcer.end_inherited_lease(now);
        }
    }

    pub fn run_timers(&mut self) {
        let now = self.now();
        if self
            .sender
            .lazy_deadline()
            .is_some_and(|deadline| deadline <= now)
        {
            self.sender.end_lazy_waits(now);
        }
        if let Some(until) = self.sender.debt_to_record(now) {
            self.debt_file = Some((self.incarnation, self.booted + until));
            self.sender.debt_recorded(until, now);
        }
    }

    pub fn note_refusal(&mut self, key: PeerKey) {
        let now = self.now();
        if let Some((node, incarnation)) = self.sender.refused(key, now) {
            self.announcer.forget(node, now);
            if let Some(receiver) = self.receivers.get_mut(&node) {
                receiver.note_refusal(incarnation, now);
            }
        }
    }

    pub fn retire(&mut self, node: u64) {
        let (now, new) = (self.now(), || Receiver::new(node, &self.config));
        (self.receivers.entry(node).or_insert_with(new)).retire(now, &self.observer);
    }

    /// Confirms the subscriptions that may be. Returns each publish that is now answered, with its
    /// count if it wanted one.
    pub fn take_answers(&mut self) -> Vec<(usize, Option<u64>)> {
        let mut history = self.observer.history.lock();
        self.unconfirmed.retain_mut(|(made, acks)| {
            let is_confirmed = poll(acks).is_some();
            let subscriptions = &mut self.observer.seen.lock().subscriptions;
            for subscription in subscriptions
                .iter_mut()
                .filter(|it| is_confirmed && it.since == *made)
            {
                subscription
                    .confirmed
                    .get_or_insert(history.publishes.len());
            }
            !is_confirmed
        });
        let mut answers = Vec::new();
        self.pending.retain_mut(|(indexes, acks, is_counted)| {
            let Some(counts) = poll(acks) else {
                return true;
            };
            for (position, index) in indexes.clone().enumerate() {
                history.publishes[index].is_answered = true;
                let count = || acks.as_ref().map_or(0, |_| counts[position]);
                answers.push((index, is_counted.then(count)));
            }
            false
        });
        answers
    }

    pub fn is_drained(&self) -> bool {
        let status = self.status();
        self.pending.is_empty()
            && self.unconfirmed.is_empty()
            && self.applied == self.observer.history.lock().log.len()
            && status.ring_bytes == 0
            && status.peers.iter().all(|peer| peer.sent.linked)
    }
}

pub fn poll(acks: &mut Option<Acks>) -> Option<Vec<u64>> {
    let Some(acks) = acks else {
        return Some(Vec::new());
    };
    match Pin::new(acks).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(counts) => Some(counts),
        Poll::Pending => None,
    }
}
