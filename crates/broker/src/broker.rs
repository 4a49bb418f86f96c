//! The registry: who is connected, and who listens to what.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use foldhash::fast::RandomState;
use parking_lot::{Mutex, RwLock};

use crate::counters::Counters;
use crate::namespace::Name;
use crate::outbox::Common;
use crate::patterns::PatternIndex;
use crate::subscriber_set::SubscriberSet;
use crate::{CloseReason, Limits, Namespace, Outbox, Refused, run_long};

type Channels = DashMap<Name, SubscriberSet, RandomState>;

/// Walking or changing this many subscriptions takes milliseconds.
pub const MANY_NAMES: usize = 2_000;

/// Hears of each name's first subscriber and of the end of its last. The name is locked meanwhile,
/// so the calls for it are in order.
pub trait RegistryObserver: Send + Sync {
    fn added(&self, namespace: Namespace, name: &[u8]);
    fn removed(&self, namespace: Namespace, name: &[u8]);
}

pub struct Broker {
    pub(crate) common: Arc<Common>,
    channels: Channels,
    shard_channels: Channels,
    pub(crate) patterns: RwLock<PatternIndex>,
    /// In each namespace.
    subscriptions: [AtomicUsize; 3],
    subscription_bytes: AtomicUsize,
    pub(crate) last_id: AtomicU64,
    shedding: Mutex<()>,
    observer: OnceLock<Arc<dyn RegistryObserver>>,
}

impl Broker {
    pub fn new(limits: Limits) -> Arc<Self> {
        Arc::new(Self {
            common: Arc::new(Common {
                limits,
                memory: Arc::default(),
                counters: Counters::default(),
                outboxes: DashMap::default(),
            }),
            channels: DashMap::default(),
            shard_channels: DashMap::default(),
            patterns: RwLock::default(),
            subscriptions: Default::default(),
            subscription_bytes: AtomicUsize::new(0),
            last_id: AtomicU64::new(random_first_id()),
            shedding: Mutex::new(()),
            observer: OnceLock::new(),
        })
    }

    /// To be called once, before the first subscription.
    pub fn observe(&self, observer: Arc<dyn RegistryObserver>) {
        assert!(self.observer.set(observer).is_ok() && self.subscriptions() == 0);
    }

    #[inline]
    pub fn limits(&self) -> &Limits {
        &self.common.limits
    }

    pub fn outboxes(&self) -> Vec<Arc<Outbox>> {
        let registered = self.common.outboxes.iter();
        registered.filter_map(|outbox| outbox.upgrade()).collect()
    }

    /// Subscriptions of every kind. Cheap, so that a source of events can skip building them.
    pub fn subscriptions(&self) -> usize {
        Namespace::ALL
            .into_iter()
            .map(|namespace| self.subscriptions_in(namespace))
            .sum()
    }

    /// Spares publishers the locks of a namespace that nobody uses.
    #[inline]
    pub(crate) fn subscriptions_in(&self, namespace: Namespace) -> usize {
        self.subscriptions[namespace as usize].load(Ordering::Acquire)
    }

    /// The names that have a subscriber here and that `keep` accepts.
    pub fn names(&self, namespace: Namespace, keep: impl Fn(&[u8]) -> bool) -> Vec<Arc<[u8]>> {
        run_long(self.subscriptions() > MANY_NAMES, || {
            let mut names: Vec<Name> = match namespace {
                Namespace::Pattern => self
                    .patterns
                    .read()
                    .all()
                    .map(|pattern| Arc::clone(&pattern.name))
                    .collect(),
                _ => self
                    .channels(namespace == Namespace::Shard)
                    .iter()
                    .map(|entry| Arc::clone(entry.key()))
                    .collect(),
            };
            names.retain(|name| keep(name));
            names
        })
    }

    pub fn subscribers(&self, namespace: Namespace, name: &[u8]) -> usize {
        match namespace {
            Namespace::Pattern => self
                .patterns
                .read()
                .get(name)
                .map_or(0, |pattern| pattern.subscribers.read().len()),
            _ => self
                .channels(namespace == Namespace::Shard)
                .get(name)
                .map_or(0, |subscribers| subscribers.len()),
        }
    }

    /// Closes the connections that are furthest behind until all backlogs fit the node's limit.
    /// Publishing does this itself; call it after queueing a large reply.
    #[inline]
    pub fn enforce_total_backlog(&self) {
        if self.common.memory.used() > self.limits().total_backlog {
            self.shed();
        }
    }

    /// Whether all backlogs together are far from the node's limit.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.common.has_room()
    }

    #[cold]
    fn shed(&self) {
        let Some(_alone) = self.shedding.try_lock() else {
            return;
        };
        // Some headroom, so that the next publish does not have to sort every outbox again.
        let target = self.limits().total_backlog / 8 * 7;
        let mut behind: Vec<_> = self
            .outboxes()
            .into_iter()
            .map(|outbox| (outbox.backlog(), outbox))
            .collect();
        behind.sort_unstable_by_key(|(backlog, _)| std::cmp::Reverse(*backlog));
        // What closed connections were writing is freed only when their tasks next run. Sparing the
        // short backlogs keeps that delay from costing healthy readers their connections.
        let spared = behind.first().map_or(0, |(longest, _)| longest / 4);
        for (backlog, outbox) in behind {
            if backlog <= spared || self.common.memory.used() <= target {
                break;
            }
            outbox.close(CloseReason::TotalBacklog);
        }
    }

    #[inline]
    pub(crate) fn channels(&self, shard: bool) -> &Channels {
        if shard {
            &self.shard_channels
        } else {
            &self.channels
        }
    }

    pub(crate) fn check_room(&self, cost: usize) -> Result<(), Refused> {
        let most = self.limits().total_subscriptions;
        if cost > 0 && self.subscription_bytes.load(Ordering::Relaxed) + cost > most {
            return Err(Refused::NoRoomForSubscriptions(most));
        }
        Ok(())
    }

    /// The outbox must not have this subscription yet. Returns the registry's copy of the name.
    pub(crate) fn add(
        &self,
        namespace: Namespace,
        name: &[u8],
        outbox: &Arc<Outbox>,
    ) -> Result<Name, Refused> {
        let report = |is_first: bool| {
            if let Some(observer) = self.observer.get().filter(|_| is_first) {
                observer.added(namespace, name);
            }
        };
        let name = if namespace == Namespace::Pattern {
            let glob = self.limits().compile(name)?;
            let mut patterns = self.patterns.write();
            let before = patterns.len();
            let name = patterns.subscribe(name, glob, outbox);
            report(patterns.len() > before);
            name
        } else {
            self.limits().check_channel(name)?;
            let mut subscribers = self
                .channels(namespace == Namespace::Shard)
                .entry(name.into())
                .or_default();
            subscribers.add(outbox);
            report(subscribers.len() == 1);
            Arc::clone(subscribers.key())
        };
        self.subscriptions[namespace as usize].fetch_add(1, Ordering::AcqRel);
        (self.subscription_bytes).fetch_add(namespace.cost(&name), Ordering::Relaxed);
        Ok(name)
    }

    /// The outbox must have this subscription. Nothing is delivered for it once this returns.
    pub(crate) fn remove(&self, namespace: Namespace, name: &[u8], id: u64) {
        let report = |was_last: bool| {
            if let Some(observer) = self.observer.get().filter(|_| was_last) {
                observer.removed(namespace, name);
            }
            was_last
        };
        if namespace == Namespace::Pattern {
            let mut patterns = self.patterns.write();
            let before = patterns.len();
            patterns.unsubscribe(name, id);
            report(patterns.len() < before);
        } else {
            self.channels(namespace == Namespace::Shard)
                .remove_if_mut(name, |_, subscribers| report(subscribers.remove(id)));
        }
        self.subscriptions[namespace as usize].fetch_sub(1, Ordering::AcqRel);
        (self.subscription_bytes).fetch_sub(namespace.cost(name), Ordering::Relaxed);
    }
}

/// An id that a client has from one node must not name a stranger on another. Ids stay below 2^53,
/// which every client's numbers hold exactly.
fn random_first_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) >> 12
}
