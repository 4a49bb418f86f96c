//! What each producer has added lately, so that an `XADD` that is sent again adds nothing.

use super::StreamId;
use super::group::keyed;
use super::sorted::{Keyed, SortedList};
use crate::Blob;

/// What each counts towards the keyspace's limit besides its name.
const PRODUCER_OVERHEAD: usize = 384;
const RECORD_OVERHEAD: usize = 112;
/// How many producers each append checks for records that have expired.
const SWEPT_PER_APPEND: usize = 2;

#[derive(Debug, Clone)]
pub(crate) struct Producers {
    /// How long a record is kept.
    pub duration_s: u64,
    /// How many records are kept for each producer.
    pub max_records: u64,
    pub added: u64,
    pub duplicates: u64,
    pub(super) producers: SortedList<Producer>,
    /// The last producer to be checked.
    pub(super) swept: Blob,
    size: usize,
}

#[derive(Debug, Clone)]
pub(super) struct Producer {
    pub name: Blob,
    records: SortedList<Record>,
    /// The records' names again, oldest first.
    order: SortedList<(u64, Blob)>,
}

#[derive(Debug, Clone)]
pub(super) struct Record {
    /// The producer's own name for the entry.
    pub name: Blob,
    pub id: StreamId,
    pub at_ms: u64,
}

keyed!(Producer, [u8], |producer| &producer.name);
keyed!(Record, [u8], |record| &record.name);
keyed!((u64, Blob), u64, |turn| &turn.0);

impl Producer {
    /// Oldest first.
    pub fn records(&self) -> impl Iterator<Item = &Record> + Clone {
        (self.order.iter()).filter_map(|(_, name)| self.records.get(name))
    }
}

impl Default for Producers {
    fn default() -> Self {
        Self {
            duration_s: 100,
            max_records: 100,
            added: 0,
            duplicates: 0,
            producers: SortedList::default(),
            swept: Blob::default(),
            size: 0,
        }
    }
}

impl Producers {
    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// A change of either forgets all records, as in Redis.
    pub fn configure(&mut self, duration_s: u64, max_records: u64) {
        if (duration_s, max_records) != (self.duration_s, self.max_records) {
            (self.duration_s, self.max_records) = (duration_s, max_records);
            (self.producers, self.size) = (SortedList::default(), 0);
        }
    }

    /// How many producers have records, and how many records there are.
    pub fn counts(&self, now: u64) -> (usize, usize) {
        let counts = self.producers.iter().map(|producer| {
            let expired = producer.records().take_while(|r| self.has_expired(r, now));
            producer.records.len() - expired.count()
        });
        counts.fold((0, 0), |(producers, records), count| {
            (producers + count.min(1), records + count)
        })
    }

    /// The id that this producer's entry was given.
    pub fn find(&mut self, producer: &[u8], name: &[u8], now: u64) -> Option<StreamId> {
        self.prune(producer, now);
        Some(self.producers.get(producer)?.records.get(name)?.id)
    }

    /// Adds a record that [`find`](Self::find) did not find.
    pub fn record(&mut self, producer: &[u8], name: &[u8], id: StreamId, now: u64) {
        if self.producers.get(producer).is_none() {
            self.size += PRODUCER_OVERHEAD + producer.len();
            self.producers.insert(Producer {
                name: producer.into(),
                records: SortedList::default(),
                order: SortedList::default(),
            });
        }
        let known = self.producers.get_mut(producer).expect("just added");
        let turn = known.order.last().map_or(0, |(last, _)| last + 1);
        let (name, at_ms) = (Blob::from(name), now);
        self.size += RECORD_OVERHEAD + name.len();
        known.order.insert((turn, name.clone()));
        known.records.insert(Record { name, id, at_ms });
        self.added += 1;
        self.prune(producer, now);
    }

    /// Checks the next few producers, so that those that have gone are forgotten in time.
    pub fn sweep(&mut self, now: u64) {
        for _ in 0..SWEPT_PER_APPEND {
            let mut later = self.producers.iter_from(&self.swept);
            let next = later.find(|producer| producer.name != self.swept);
            drop(later);
            let Some(next) = next.or(self.producers.first()) else {
                return;
            };
            self.swept = next.name.clone();
            self.prune(&self.swept.clone(), now);
        }
    }

    fn has_expired(&self, record: &Record, now: u64) -> bool {
        now.saturating_sub(record.at_ms) >= self.duration_s * 1000
    }

    /// Removes a producer's records that are too old or too many, and the producer with its last.
    fn prune(&mut self, name: &[u8], now: u64) {
        while let Some(producer) = self.producers.get(name) {
            let Some((turn, oldest)) = producer.order.first().cloned() else {
                self.producers.remove(name);
                self.size -= PRODUCER_OVERHEAD + name.len();
                return;
            };
            let has_expired = producer
                .records
                .get(&oldest)
                .is_some_and(|r| self.has_expired(r, now));
            if !has_expired && producer.order.len() as u64 <= self.max_records {
                return;
            }
            let producer = self.producers.get_mut(name).expect("just found");
            producer.order.remove(&turn);
            producer.records.remove(&oldest);
            self.size -= RECORD_OVERHEAD + oldest.len();
        }
    }
}
