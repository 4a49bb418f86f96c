//! The keys that tracking connections have read, bounded in number and in bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use belfry_keyspace::Blob;
use foldhash::HashMap;

use super::TrackerId;

/// What the names and readers may take, for each key of the limit.
const BYTES_PER_KEY: usize = 256;

pub(super) struct TrackedKeys {
    by_name: HashMap<Blob, Readers>,
    by_age: BTreeMap<u64, Blob>,
    last_number: u64,
    bytes: usize,
    max_keys: usize,
}

struct Readers {
    /// The key's place in `by_age`.
    number: u64,
    /// Sorted.
    ids: Vec<TrackerId>,
}

impl TrackedKeys {
    pub(super) fn new(max_keys: usize) -> Self {
        Self {
            by_name: HashMap::default(),
            by_age: BTreeMap::new(),
            last_number: 0,
            bytes: 0,
            max_keys,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.by_name.len()
    }

    /// Whether so many more fit without a move of the table.
    pub(super) fn has_room(&self, keys: usize) -> bool {
        self.len() + keys <= self.by_name.capacity()
    }

    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self::new(self.max_keys))
    }

    /// Past the limit, the oldest keys go, and `invalidate` gets their readers.
    pub(super) fn add(
        &mut self,
        key: &Blob,
        id: TrackerId,
        mut invalidate: impl FnMut(TrackerId, &Blob),
    ) {
        let readers = self.by_name.entry(Arc::clone(key)).or_insert_with(|| {
            self.last_number += 1;
            self.bytes += key.len();
            self.by_age.insert(self.last_number, Arc::clone(key));
            Readers {
                number: self.last_number,
                ids: Vec::with_capacity(1),
            }
        });
        if let Err(at) = readers.ids.binary_search(&id) {
            readers.ids.insert(at, id);
            self.bytes += size_of::<TrackerId>();
        }
        while (self.len() > self.max_keys
            || self.bytes > self.max_keys.saturating_mul(BYTES_PER_KEY))
            && let Some(oldest) = self.by_age.values().next().cloned()
        {
            self.remove(&oldest, None, &mut invalidate);
        }
    }

    /// Gives `invalidate` the key's readers. The `spared` one stays, as it keeps what it has cached.
    #[inline]
    pub(super) fn remove(
        &mut self,
        key: &[u8],
        spared: Option<TrackerId>,
        mut invalidate: impl FnMut(TrackerId, &Blob),
    ) {
        let Some((key, mut readers)) = self.by_name.remove_entry(key) else {
            return;
        };
        for id in readers.ids.extract_if(.., |id| Some(*id) != spared) {
            self.bytes -= size_of::<TrackerId>();
            invalidate(id, &key);
        }
        if readers.ids.is_empty() {
            self.bytes -= key.len();
            self.by_age.remove(&readers.number);
        } else {
            readers.ids.shrink_to_fit();
            self.by_name.insert(key, readers);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_reader_is_told_once_and_the_table_stays_within_its_limits() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut table, mut cached) = (TrackedKeys::new(8), BTreeSet::new());
            for _ in 0..500 {
                let key = Blob::from(vec![b'k'; random.usize(..20) * 30]);
                let id = TrackerId(random.u64(..4));
                let is_read = random.u8(..4) > 0;
                if is_read {
                    cached.insert((Arc::clone(&key), id));
                }
                let tell = |id, key: &Blob| assert!(cached.remove(&(Arc::clone(key), id)));
                if is_read {
                    table.add(&key, id, tell);
                } else {
                    table.remove(&key, Some(id), tell);
                    assert!(cached.iter().all(|held| held.0 != key || held.1 == id));
                }
                let names = BTreeSet::from_iter(cached.iter().map(|(key, _)| key));
                let bytes = names.iter().map(|key| key.len()).sum::<usize>() + 8 * cached.len();
                assert_eq!((table.len(), table.bytes), (names.len(), bytes));
                assert!(names.len() <= 8 && bytes <= 8 * BYTES_PER_KEY);
            }
        }
    }
}
