//! A consumer group: how far it has read, its consumers, and the entries that are pending.

use super::StreamId;
use super::sorted::{Keyed, SortedList};
use crate::Blob;

/// What each counts towards the keyspace's limit besides its name.
const GROUP_OVERHEAD: usize = 512;
const CONSUMER_OVERHEAD: usize = 192;
const PENDING_SIZE: usize = 128;

/// The count of deliveries stops here. `XNACK` with `FATAL` sets it.
pub(crate) const MOST_DELIVERIES: u64 = i64::MAX as u64;

#[derive(Debug, Clone)]
pub struct Group {
    pub(crate) name: Blob,
    pub(crate) last_delivered: StreamId,
    /// How many entries were ever added up to `last_delivered`, if that is known.
    pub(crate) entries_read: Option<u64>,
    pending: SortedList<Pending>,
    /// The pending entries again, in the order in which they can be claimed.
    queue: SortedList<Queued>,
    consumers: SortedList<Consumer>,
    consumers_size: usize,
    /// Orders the deliveries of one millisecond.
    next_turn: u64,
}

#[derive(Debug, Clone)]
pub(crate) struct Consumer {
    pub name: Blob,
    /// When it last asked for entries.
    pub seen_ms: u64,
    /// When it last got any.
    pub active_ms: Option<u64>,
    pending: SortedList<StreamId>,
}

/// An entry that has been delivered and not acknowledged.
#[derive(Debug, Clone)]
pub(crate) struct Pending {
    pub id: StreamId,
    /// `None` once `XNACK` has released it.
    pub owner: Option<Blob>,
    /// 0 if it has no owner.
    pub delivered_ms: u64,
    pub deliveries: u64,
    turn: u64,
}

#[derive(Debug, Clone)]
struct Queued {
    place: (u64, u64),
    id: StreamId,
}

macro_rules! keyed {
    ($item:ty, $key:ty, |$this:ident| $get:expr) => {
        impl Keyed for $item {
            type Key = $key;

            #[inline]
            fn key(&self) -> &$key {
                let $this = self;
                $get
            }
        }
    };
}
pub(super) use keyed;

keyed!(Group, [u8], |group| &group.name);
keyed!(Consumer, [u8], |consumer| &consumer.name);
keyed!(Pending, StreamId, |pending| &pending.id);
keyed!(Queued, (u64, u64), |queued| &queued.place);
keyed!(StreamId, StreamId, |id| id);

impl Pending {
    /// A released entry counts as idle for any time.
    pub fn is_idle_for(&self, least_ms: u64, now: u64) -> bool {
        self.owner.is_none() || self.idle_ms(now) >= least_ms
    }

    pub fn idle_ms(&self, now: u64) -> u64 {
        now.saturating_sub(self.delivered_ms)
    }

    /// Released entries come first.
    fn place(&self) -> (u64, u64) {
        let time = self.delivered_ms + u64::from(self.owner.is_some());
        (time, self.turn)
    }
}

impl Consumer {
    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }
}

impl Group {
    pub(crate) fn new(name: &[u8], last_delivered: StreamId, entries_read: Option<u64>) -> Self {
        Self {
            name: name.into(),
            last_delivered,
            entries_read,
            pending: SortedList::default(),
            queue: SortedList::default(),
            consumers: SortedList::default(),
            consumers_size: 0,
            next_turn: 0,
        }
    }

    pub fn name(&self) -> &[u8] {
        &self.name
    }

    pub fn last_delivered(&self) -> StreamId {
        self.last_delivered
    }

    pub fn pending_count(&self) -> usize {
        self.pending.len()
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers.len()
    }

    pub fn has_consumer(&self, name: &[u8]) -> bool {
        self.consumer(name).is_some()
    }

    /// When the entry that has been pending longest was last delivered; 0 if any is released.
    pub fn oldest_delivery_ms(&self) -> Option<u64> {
        Some(self.queue.first()?.place.0.saturating_sub(1))
    }

    /// The longest that any consumer has held an entry since it was last delivered.
    pub fn longest_held_ms(&self, now: u64) -> Option<u64> {
        let oldest = self.queue.iter_from(&(1, 0)).next()?;
        Some(now.saturating_sub(oldest.place.0 - 1))
    }

    /// How often a pending entry has been delivered.
    pub fn deliveries(&self, id: StreamId) -> Option<u64> {
        Some(self.pending(id)?.deliveries)
    }

    /// What it counts towards the keyspace's limit.
    pub(super) fn size(&self) -> usize {
        GROUP_OVERHEAD + self.name.len() + self.consumers_size + self.pending.len() * PENDING_SIZE
    }

    pub(crate) fn consumer(&self, name: &[u8]) -> Option<&Consumer> {
        self.consumers.get(name)
    }

    pub(crate) fn consumers(&self) -> impl Iterator<Item = &Consumer> + Clone {
        self.consumers.iter()
    }

    pub(crate) fn pending(&self, id: StreamId) -> Option<&Pending> {
        self.pending.get(&id)
    }

    pub(crate) fn pending_from(&self, start: StreamId) -> impl Iterator<Item = &Pending> {
        self.pending.iter_from(&start)
    }

    pub(crate) fn pending_of<'a>(
        &'a self,
        consumer: &'a Consumer,
        start: StreamId,
    ) -> impl Iterator<Item = &'a Pending> {
        (consumer.pending.iter_from(&start)).filter_map(|&id| self.pending(id))
    }

    pub(crate) fn pending_ends(&self) -> Option<[StreamId; 2]> {
        Some([self.pending.first()?.id, self.pending.last()?.id])
    }

    /// The ids of the pending entries: the released ones, and then those idle for longest.
    pub(crate) fn claim_order(&self) -> impl Iterator<Item = StreamId> {
        self.queue.iter().map(|queued| queued.id)
    }

    pub(crate) fn released_count(&self) -> usize {
        let owned: usize = self.consumers().map(Consumer::pending_count).sum();
        self.pending.len() - owned
    }

    /// Notes that a consumer has asked for entries. Returns whether it is new.
    pub(crate) fn see_consumer(&mut self, name: &[u8], now: u64) -> bool {
        if let Some(consumer) = self.consumers.get_mut(name) {
            consumer.seen_ms = now;
            return false;
        }
        self.consumers_size += CONSUMER_OVERHEAD + name.len();
        self.consumers.insert(Consumer {
            name: name.into(),
            seen_ms: now,
            active_ms: None,
            pending: SortedList::default(),
        });
        true
    }

    pub(crate) fn set_active(&mut self, name: &[u8], now: u64) {
        if let Some(consumer) = self.consumers.get_mut(name) {
            consumer.active_ms = Some(now);
        }
    }

    /// Removes a consumer and what is pending for it. Returns how much that was.
    pub(crate) fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(name)?;
        self.consumers_size -= CONSUMER_OVERHEAD + name.len();
        for &id in consumer.pending.iter() {
            self.acknowledge(id);
        }
        Some(consumer.pending_count())
    }

    /// Makes an entry pending for `owner`, whoever had it before, or else releases it.
    #[inline]
    pub(crate) fn assign(
        &mut self,
        id: StreamId,
        owner: Option<&[u8]>,
        at_ms: u64,
        deliveries: u64,
    ) {
        self.acknowledge(id);
        let owner = owner.and_then(|name| self.consumers.get_mut(name));
        let pending = Pending {
            id,
            delivered_ms: if owner.is_some() { at_ms } else { 0 },
            owner: owner.map(|consumer| {
                consumer.pending.insert(id);
                consumer.name.clone()
            }),
            deliveries: deliveries.min(MOST_DELIVERIES),
            turn: self.next_turn,
        };
        self.next_turn += 1;
        let place = pending.place();
        self.queue.insert(Queued { place, id });
        self.pending.insert(pending);
    }

    /// Returns whether the entry was pending.
    #[inline]
    pub(crate) fn acknowledge(&mut self, id: StreamId) -> bool {
        let Some(pending) = self.pending.remove(&id) else {
            return false;
        };
        self.queue.remove(&pending.place());
        if let Some(consumer) = pending.owner.and_then(|name| self.consumers.get_mut(&name)) {
            consumer.pending.remove(&id);
        }
        true
    }
}
