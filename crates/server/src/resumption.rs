//! What stands before the broker, for messages from every source: it drops repeated requests, and
//! keeps the history from which subscriptions resume.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use belfry_broker::{Broker, Message, Origin, Position, Pressure};
use belfry_bus::{Bus, InterestKey, LogPosition, LogSource, PeerStatus, Producer, WeakBus};
use belfry_config::Settings;
use belfry_raft::unix_time_ms;
use belfry_resume::source::{self, Source};
use belfry_resume::{Cursor, History, Limits, Producers, Run};
use belfry_store::PublishSink;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct Resumption {
    broker: Arc<Broker>,
    pub limits: Limits,
    pub history: Mutex<History>,
    /// A resumable subscription exists somewhere, or did lately.
    is_active: AtomicBool,
    producers: Mutex<Producers>,
    /// The bus needs the node's id, so it starts just after Raft.
    bus: OnceLock<(WeakBus, Source)>,
    /// Held from numbering this node's retained messages to delivering them, to keep one order.
    pub own_order: Mutex<()>,
    applied_index: AtomicU64,
    /// Signalled when the streams' cursors should soon take in what this node has.
    pub cursors_are_stale: Notify,
    /// Without a gap, and with one.
    pub resumptions: [AtomicU64; 2],
    pub repeats: AtomicU64,
}

impl Resumption {
    pub(crate) fn new(settings: &Settings, broker: Arc<Broker>) -> Arc<Self> {
        let age = settings
            .resume_age
            .as_millis()
            .try_into()
            .unwrap_or(u64::MAX);
        let limits = Limits {
            bytes: settings.resume_bytes,
            age,
        };
        Arc::new(Self {
            broker,
            limits,
            history: Mutex::new(History::new(limits)),
            is_active: AtomicBool::new(false),
            producers: Mutex::default(),
            bus: OnceLock::new(),
            own_order: Mutex::default(),
            applied_index: AtomicU64::new(0),
            cursors_are_stale: Notify::new(),
            resumptions: Default::default(),
            repeats: AtomicU64::new(0),
        })
    }

    pub(crate) fn attach(&self, bus: &Bus) {
        let own = source::of_incarnation(bus.identity().node, bus.identity().incarnation);
        self.history.lock().sources.set_own(own);
        self.bus.get_or_init(|| (bus.downgrade(), own));
    }

    fn bus(&self) -> Option<Bus> {
        self.bus.get()?.0.upgrade()
    }

    pub(crate) fn own_source(&self) -> Source {
        self.bus.get().map_or(source::UNNAMED, |(_, own)| *own)
    }

    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        self.is_active.load(Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn wants(&self, messages: &[Message<'_>]) -> bool {
        self.is_active() && self.history.lock().wants(messages)
    }

    /// As [`Broker::publish`]. A request that `producer` has sent before reaches nobody.
    #[inline]
    pub(crate) fn deliver(
        &self,
        messages: &[Message<'_>],
        origin: Origin<'_>,
        producer: Option<Producer>,
        mut counted: impl FnMut(u64),
    ) -> Pressure {
        let first = origin.position.filter(|_| self.is_active());
        let run = first.map(|first| Run {
            messages,
            first,
            keys: origin.keys,
            producer,
        });
        let numbers = producer.map(|producer| {
            self.producers
                .lock()
                .numbers_of(producer.id, unix_time_ms())
        });
        let mut numbers = numbers.as_ref().map(|numbers| numbers.lock());
        if let Some((numbers, producer)) = numbers.as_mut().zip(producer)
            && !numbers.insert(producer.number)
        {
            self.note_repeat(run);
            messages.iter().for_each(|_| counted(0));
            return Pressure::default();
        }
        let encoded = run.and_then(|run| self.history.lock().append(run, unix_time_ms()));
        let origin = Origin {
            resumable: encoded.as_ref().map(|encoded| (messages.len(), encoded)),
            ..origin
        };
        self.broker.publish(messages, origin, counted)
    }

    #[cold]
    fn note_repeat(&self, run: Option<Run<'_>>) {
        self.repeats.fetch_add(1, Ordering::Relaxed);
        if run.is_some_and(|run| self.history.lock().note_repeat(run, unix_time_ms())) {
            self.cursors_are_stale.notify_one();
        }
    }

    /// The same for publishes that `source` put in the log.
    pub(crate) fn deliver_logged(
        &self,
        source: Source,
        LogPosition { index, ordinal }: LogPosition,
        messages: &[Message<'_>],
        counted: impl FnMut(u64),
    ) -> Pressure {
        let first = Position::new(source, source::logged_sequence(index, ordinal));
        let origin = Origin {
            position: Some(first),
            ..Origin::default()
        };
        let pressure = self.deliver(messages, origin, None, counted);
        if self.is_active() {
            (self.history.lock().sources).delivered(source, first.after(messages.len()).sequence);
        }
        pressure
    }

    /// How far each source has been delivered here. The log is known to be applied up to
    /// `applied_index`.
    fn positions(&self, bus: &Bus, applied_index: u64) -> Cursor {
        let peers = bus.status().peers;
        let is_complete = peers.iter().all(|peer| peer.received.linked);
        let mut cursor = Cursor::new(
            bus.identity().cluster.unwrap_or(0),
            unix_time_ms(),
            is_complete,
        );
        for peer in &peers {
            cursor.is_in_doubt |= peer.received.is_in_doubt;
            if let Some((source, end)) = position_of(peer) {
                cursor.advance(source, end);
            }
        }
        let applied = applied_index.max(self.applied_index.load(Ordering::Acquire));
        cursor.advance(source::KEY_EVENTS, source::logged_sequence(applied + 1, 0));
        let _all_delivered = self.own_order.lock();
        cursor.advance(self.own_source(), bus.position());
        cursor
    }

    /// A cursor after all that this node has delivered.
    pub(crate) fn snapshot(&self, bus: &Bus, applied_index: u64) -> Cursor {
        let positions = self.positions(bus, applied_index);
        self.history.lock().sources.snapshot(positions)
    }

    /// Keeps the messages of `keys` from now on, and has the peers wait for this node's ack of them.
    /// Returns whether any were not kept until now.
    pub(crate) fn retain(&self, keys: &[InterestKey]) -> bool {
        let Some(bus) = self.bus().filter(|_| !keys.is_empty()) else {
            return false;
        };
        if self.history.lock().is_crowded() {
            self.expire(&bus);
        }
        self.begin_retaining(&bus, keys)
    }

    fn begin_retaining(&self, bus: &Bus, keys: &[InterestKey]) -> bool {
        let positions = self.positions(bus, 0);
        let mut history = self.history.lock();
        let new = history.retain(keys, positions, unix_time_ms());
        bus.change_interests(&new, &[]);
        self.is_active.store(history.is_active(), Ordering::Release);
        !new.is_empty()
    }

    /// Drops what is too old, or that no subscription has wanted for as long.
    pub(crate) fn expire(&self, bus: &Bus) {
        let mut in_use = if self.is_active() {
            bus.resumable_keys()
        } else {
            Vec::new()
        };
        let mut history = self.history.lock();
        bus.change_interests(&[], &history.expire(&in_use, unix_time_ms()));
        // One that came into use meanwhile may just have been dropped.
        let was_active = self.is_active.swap(history.is_active(), Ordering::AcqRel);
        drop(history);
        if was_active {
            in_use = bus.resumable_keys();
            let history = self.history.lock();
            in_use.retain(|key| !history.keeps(*key));
        }
        if !in_use.is_empty() {
            self.begin_retaining(bus, &in_use);
        }
    }
}

/// A peer's latest incarnation, and how far it has been delivered here.
fn position_of(peer: &PeerStatus) -> Option<(Source, u64)> {
    let (incarnation, end) = peer.received.position?;
    Some((source::of_incarnation(peer.node?, incarnation), end))
}

/// The latest incarnations of the peers that are not linked.
pub(crate) fn silent_sources(bus: &Bus) -> Vec<Source> {
    let peers = bus.status().peers;
    let silent = peers.iter().filter(|peer| !peer.received.linked);
    silent
        .filter_map(|peer| Some(position_of(peer)?.0))
        .collect()
}

impl PublishSink for Resumption {
    /// Delivers the publishes that the log carries, unless their copy on the bus does.
    fn publish(
        &self,
        token: &[u8],
        index: u64,
        ordinal: u32,
        messages: &[Message<'_>],
        counted: &mut dyn FnMut(u64),
    ) -> Pressure {
        let (position, sender) = (LogPosition { index, ordinal }, LogSource::decode(token));
        let source = sender.map_or(source::UNNAMED, |sender| source::of_logged(sender.node));
        let deliver = || self.deliver_logged(source, position, messages, counted);
        match sender.zip(self.bus()) {
            Some((sender, bus)) => {
                (bus.apply_logged(sender, position, messages, deliver)).unwrap_or_default()
            }
            None => deliver(),
        }
    }

    fn keeps_events(&self) -> bool {
        self.is_active()
    }

    fn notify(
        &self,
        index: u64,
        ordinal: u32,
        messages: &[Message<'_>],
        origin: Origin<'_>,
    ) -> Pressure {
        let position = Some(Position::new(
            source::KEY_EVENTS,
            source::logged_sequence(index, ordinal),
        ));
        self.deliver(messages, Origin { position, ..origin }, None, |_| ())
    }

    fn applied(&self, index: u64, is_unheard: bool) {
        if is_unheard {
            (self.history.lock().sources)
                .skip(source::KEY_EVENTS, source::logged_sequence(index + 1, 0));
        }
        self.applied_index.store(index, Ordering::Release);
    }
}
