//! Client-side caching: which of this node's connections may have cached a key, and telling them
//! when it changes. Every node applies every write, so no invalidation crosses between nodes.

mod cache;
mod keys;
mod prefixes;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use belfry_broker::{Outbox, run_long};
use belfry_keyspace::{Blob, Changed, Changes};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use self::cache::Cache;
use self::keys::TrackedKeys;
use self::prefixes::Prefixes;
use crate::{Keys, Store};

const LAG_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Growing or freeing a table of this many keys takes milliseconds.
const MANY_KEYS: usize = 50_000;

/// Never reused, so a key that outlives its tracker's interest tells nobody.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TrackerId(u64);

pub struct Tracking {
    /// How many there are, so that writes pay nothing while there is none.
    trackers: AtomicUsize,
    state: Mutex<State>,
}

struct State {
    last_id: u64,
    caches: Caches,
    keys: TrackedKeys,
    prefixes: Prefixes,
}

#[derive(Default)]
struct Caches {
    by_id: HashMap<TrackerId, Cache>,
    /// Those with invalidations to send.
    unsent: Vec<TrackerId>,
}

impl Caches {
    fn invalidate(&mut self, id: TrackerId, key: &Blob) {
        if let Some(cache) = self.by_id.get_mut(&id) {
            if !cache.has_unsent() {
                self.unsent.push(id);
            }
            cache.invalidate(key);
        }
    }

    fn send(&mut self) {
        for id in self.unsent.drain(..) {
            self.by_id.get_mut(&id).into_iter().for_each(Cache::send);
        }
    }

    fn flush(&mut self) {
        self.by_id.values_mut().for_each(Cache::flush);
    }
}

impl Tracking {
    pub(crate) fn new(max_keys: usize) -> Self {
        Self {
            trackers: AtomicUsize::new(0),
            state: Mutex::new(State {
                last_id: 0,
                caches: Caches::default(),
                keys: TrackedKeys::new(max_keys),
                prefixes: Prefixes::default(),
            }),
        }
    }

    /// How many connections have tracking on.
    pub fn clients(&self) -> usize {
        self.trackers.load(Relaxed)
    }

    pub fn keys(&self) -> usize {
        self.state.lock().keys.len()
    }

    /// Call it before any view can show the changes. `writer` made them, and wants no word of that.
    pub(crate) fn invalidate(&self, changes: &Changes, writer: Option<TrackerId>) {
        if self.clients() == 0 {
            return;
        }
        let mut state = self.state.lock();
        let State {
            caches,
            keys,
            prefixes,
            ..
        } = &mut *state;
        let mut is_flushed = false;
        for change in changes.iter() {
            if matches!(change.what, Changed::Flushed | Changed::Swapped) {
                is_flushed = true;
                break;
            }
            let spared = writer.filter(|_| !change.is_expiry());
            keys.remove(change.key, spared, |id, key| caches.invalidate(id, key));
            let mut key = None;
            for id in prefixes.of(change.key).filter(|&id| Some(id) != spared) {
                caches.invalidate(id, key.get_or_insert_with(|| change.key.into()));
            }
        }
        caches.send();
        drop(state);
        if is_flushed {
            self.flush();
        }
    }

    /// Tells every client to drop all that it has cached.
    pub(crate) fn flush(&self) {
        let mut state = self.state.lock();
        state.caches.flush();
        let forgotten = state.keys.take();
        drop(state);
        free(forgotten);
    }
}

fn free(keys: TrackedKeys) {
    if keys.len() > MANY_KEYS {
        tokio::task::spawn_blocking(move || drop(keys));
    }
}

/// One connection's tracking, which ends when this is dropped.
pub struct Tracker {
    store: Arc<Store>,
    id: TrackerId,
}

impl Tracker {
    pub fn new(store: Arc<Store>, outbox: Arc<Outbox>) -> Self {
        let mut state = store.tracking.state.lock();
        state.last_id += 1;
        let id = TrackerId(state.last_id);
        state.caches.by_id.insert(id, Cache::new(outbox));
        store.tracking.trackers.fetch_add(1, Relaxed);
        drop(state);
        Self { store, id }
    }

    pub fn id(&self) -> TrackerId {
        self.id
    }

    /// Has the invalidations go to another connection, or with `None` to its own.
    pub fn redirect(&self, target: Option<&Arc<Outbox>>) {
        self.with_cache(|cache| cache.redirect(target));
    }

    /// It is told of every key that starts with `prefix`, read or not.
    pub fn add_prefix(&self, prefix: Blob) {
        let mut state = self.store.tracking.state.lock();
        state.prefixes.add(Arc::clone(&prefix), self.id);
        let cache = state.caches.by_id.get_mut(&self.id);
        cache.expect("it lives as long").prefixes.push(prefix);
    }

    pub fn prefixes(&self) -> Vec<Blob> {
        self.with_cache(|cache| cache.prefixes.clone())
    }

    /// Call it before the keys are read. Until [`Self::end_reads`] their invalidations are held
    /// back: one that overtook the reply would leave the old value cached for good.
    pub fn begin_reads(&self, read: &[Blob]) {
        let mut state = self.store.tracking.state.lock();
        let State { caches, keys, .. } = &mut *state;
        let cache = caches.by_id.get_mut(&self.id).expect("it lives as long");
        cache.hold(read, false);
        if cache.prefixes.is_empty() {
            let is_long = keys.len() + read.len() > MANY_KEYS && !keys.has_room(read.len());
            run_long(is_long, || {
                for key in read {
                    keys.add(key, self.id, |id, key| caches.invalidate(id, key));
                }
            });
            caches.send();
        }
    }

    /// Has [`Self::end_reads`] invalidate the keys, changed or not.
    pub fn begin_outdated_reads(&self, read: &[Blob]) {
        self.with_cache(|cache| cache.hold(read, true));
    }

    /// Call it once the replies are in the outbox.
    pub fn end_reads(&self) {
        self.with_cache(Cache::release);
    }

    fn with_cache<T>(&self, work: impl FnOnce(&mut Cache) -> T) -> T {
        let mut state = self.store.tracking.state.lock();
        let cache = state.caches.by_id.get_mut(&self.id);
        work(cache.expect("it lives as long"))
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        let tracking = &self.store.tracking;
        let mut state = tracking.state.lock();
        let cache = state.caches.by_id.remove(&self.id);
        for prefix in cache.iter().flat_map(|cache| &cache.prefixes) {
            state.prefixes.remove(prefix, self.id);
        }
        if tracking.trackers.fetch_sub(1, Relaxed) == 1 {
            free(state.keys.take());
        }
    }
}

impl Keys {
    /// Flushes the clients' caches whenever this node cannot catch up with the leader within
    /// `patience`, since it may then be missing writes.
    pub async fn check_caches(&self, patience: Duration) {
        loop {
            sleep(LAG_CHECK_INTERVAL).await;
            if self.store.tracking.clients() > 0
                && !matches!(
                    timeout(patience, self.raft.read_barrier()).await,
                    Ok(Ok(()))
                )
            {
                self.store.tracking.flush();
            }
        }
    }
}
