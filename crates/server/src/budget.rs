//! A bound on what all clients hold together. When it is passed, those who hold most lose theirs,
//! so that hoarders cannot lock out ordinary clients.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use parking_lot::Mutex;

type Evict = Box<dyn FnOnce() + Send>;

pub(crate) struct MemoryBudget {
    limit: usize,
    usage: Mutex<Usage>,
    /// A copy of the total, to be read without the lock.
    used: AtomicUsize,
}

#[derive(Default)]
struct Usage {
    total: usize,
    last_id: u64,
    holders: HashMap<u64, (usize, Evict)>,
}

impl MemoryBudget {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            limit,
            usage: Mutex::default(),
            used: AtomicUsize::new(0),
        })
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    /// Opens an account. `evict` must make its holder drop what it holds.
    pub(crate) fn hold(self: &Arc<Self>, evict: impl FnOnce() + Send + 'static) -> Holding {
        let mut usage = self.usage.lock();
        usage.last_id += 1;
        let id = usage.last_id;
        usage.holders.insert(id, (0, Box::new(evict)));
        Holding {
            budget: Arc::clone(self),
            id,
        }
    }
}

impl Usage {
    fn close(&mut self, id: u64) -> Option<Evict> {
        let (bytes, evict) = self.holders.remove(&id)?;
        self.total -= bytes;
        Some(evict)
    }

    fn close_largest(&mut self, target: usize) -> Vec<Evict> {
        let mut holders: Vec<_> = self
            .holders
            .iter()
            .map(|(id, (bytes, _))| (Reverse(*bytes), *id))
            .collect();
        holders.sort_unstable();
        holders
            .into_iter()
            .map_while(|(_, id)| (self.total > target).then(|| self.close(id))?)
            .collect()
    }
}

pub(crate) struct Holding {
    budget: Arc<MemoryBudget>,
    id: u64,
}

impl Holding {
    pub(crate) fn set(&self, bytes: usize) {
        let mut usage = self.budget.usage.lock();
        let Some((held, _)) = usage.holders.get_mut(&self.id) else {
            return;
        };
        let before = std::mem::replace(held, bytes);
        usage.total = usage.total - before + bytes;
        let mut evictions = Vec::new();
        if usage.total > self.budget.limit {
            // Some headroom, so that the next read does not have to sort again.
            evictions = usage.close_largest(self.budget.limit / 8 * 7);
        }
        self.budget.used.store(usage.total, Relaxed);
        drop(usage);
        evictions.into_iter().for_each(|evict| evict());
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        let mut usage = self.budget.usage.lock();
        let _evict = usage.close(self.id);
        self.budget.used.store(usage.total, Relaxed);
        // The callback is dropped outside the lock.
        drop(usage);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_holder_goes_whoever_passes_the_limit() {
        let budget = MemoryBudget::new(100);
        let evicted = Arc::new(Mutex::new(Vec::new()));
        let [large, small] = ["large", "small"].map(|name| {
            let evicted = Arc::clone(&evicted);
            budget.hold(move || evicted.lock().push(name))
        });
        large.set(90);
        small.set(10);
        assert_eq!((budget.used(), evicted.lock().len()), (100, 0));
        small.set(11);
        assert_eq!((budget.used(), evicted.lock().clone()), (11, vec!["large"]));
        drop((large, small));
        assert_eq!(budget.used(), 0);
    }
}
