//! The latest changes, and who watches for them.
//!
//! A watcher holds no changes of its own, only the range of revisions in which it has some to read.
//! So it costs nothing while other keys change, and cannot fall behind because of them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use belfry_keyspace::{Blob, Change, Changed, Changes};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Store;

/// One read takes blocks of changes until it has this many bytes.
const READ_BYTES: usize = 128 << 10;
/// What a block takes besides its changes: its own allocation, and its place in a queue.
const BLOCK_OVERHEAD: usize = size_of::<Changes>() + 6 * size_of::<usize>();

/// The keys that a watcher follows.
#[derive(Debug, Clone)]
pub struct Scope {
    pub db: u8,
    pub key: Blob,
    pub is_prefix: bool,
}

impl Scope {
    pub fn covers(&self, key: &[u8]) -> bool {
        key == &*self.key || self.is_prefix && key.starts_with(&self.key)
    }

    fn concerns(&self, change: &Change) -> bool {
        change.db == self.db && (is_whole_database(change) || self.covers(change.key))
    }
}

fn is_whole_database(change: &Change) -> bool {
    matches!(change.what, Changed::Flushed | Changed::Swapped)
}

#[derive(Debug, Clone, Copy, thiserror::Error)]
#[error(
    "revision {wanted} is too old: this node's history starts at {oldest}, and is as long as watch-history allows"
)]
pub struct TooOld {
    wanted: u64,
    oldest: u64,
}

struct Subscription {
    scope: Scope,
    unread: Mutex<Option<RangeInclusive<u64>>>,
    changed: Notify,
}

impl Subscription {
    fn extend(&self, revisions: RangeInclusive<u64>) {
        let mut unread = self.unread.lock();
        let first = unread
            .as_ref()
            .map_or(*revisions.start(), |unread| *unread.start());
        if unread.replace(first..=*revisions.end()).is_none() {
            self.changed.notify_one();
        }
    }
}

pub(crate) struct History {
    /// The changes of a block were recorded together, and are dropped together.
    blocks: VecDeque<Arc<Changes>>,
    size: usize,
    limit: usize,
    /// The revision of the last change, kept or not.
    latest: u64,
    /// By key or prefix.
    subscriptions: HashMap<Blob, Vec<Arc<Subscription>>>,
    /// How many subscriptions have a prefix of each length.
    prefix_lengths: BTreeMap<usize, usize>,
}

impl History {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            blocks: VecDeque::new(),
            size: 0,
            limit,
            latest: 0,
            subscriptions: HashMap::default(),
            prefix_lengths: BTreeMap::new(),
        }
    }

    fn oldest(&self) -> u64 {
        self.blocks
            .front()
            .map_or(self.latest + 1, |block| block.first_revision())
    }

    /// Makes room first, so that changes larger than the limit stay until the next ones come.
    pub(crate) fn record(&mut self, changes: Changes) {
        self.size += BLOCK_OVERHEAD + changes.size();
        while let Some(oldest) = self.blocks.pop_front_if(|_| self.size > self.limit) {
            self.size -= BLOCK_OVERHEAD + oldest.size();
        }
        if self.blocks.len() < self.blocks.capacity() / 4 {
            self.blocks.shrink_to(self.blocks.len() * 2);
        }
        if !self.subscriptions.is_empty() {
            changes.iter().for_each(|change| self.mark(&change));
        }
        self.latest = changes.last_revision();
        self.blocks.push_back(Arc::new(changes));
    }

    fn mark(&self, change: &Change) {
        let mark = |subscriptions: &Vec<Arc<Subscription>>| {
            for subscription in subscriptions
                .iter()
                .filter(|subscription| subscription.scope.concerns(change))
            {
                subscription.extend(change.revision..=change.revision);
            }
        };
        if is_whole_database(change) {
            return self.subscriptions.values().for_each(mark);
        }
        let shorter = self
            .prefix_lengths
            .range(..change.key.len())
            .map(|(length, _)| *length);
        (shorter.chain([change.key.len()]))
            .filter_map(|length| self.subscriptions.get(&change.key[..length]))
            .for_each(mark);
    }

    /// Jumps to a snapshot's revision, and returns the changes that are no longer of use.
    pub(crate) fn skip_to(&mut self, revision: u64) -> VecDeque<Arc<Changes>> {
        if revision == self.latest {
            return VecDeque::new();
        }
        for subscription in self.subscriptions.values().flatten() {
            subscription.extend(self.latest + 1..=revision);
        }
        (self.size, self.latest) = (0, revision);
        std::mem::take(&mut self.blocks)
    }
}

/// Follows the changes in a scope until it is dropped.
pub struct Watcher {
    store: Arc<Store>,
    subscription: Arc<Subscription>,
}

impl Store {
    pub fn revision(&self) -> u64 {
        self.history.lock().latest
    }

    /// `after` must not be past [`revision`](Self::revision).
    pub fn watch(self: &Arc<Self>, scope: Scope, after: u64) -> Result<Watcher, TooOld> {
        let mut history = self.history.lock();
        let (wanted, oldest) = (after + 1, history.oldest());
        if wanted < oldest {
            return Err(TooOld { wanted, oldest });
        }
        if scope.is_prefix {
            *history.prefix_lengths.entry(scope.key.len()).or_default() += 1;
        }
        let subscription = Arc::new(Subscription {
            unread: Mutex::new((wanted <= history.latest).then_some(wanted..=history.latest)),
            changed: Notify::new(),
            scope,
        });
        let others = history
            .subscriptions
            .entry(subscription.scope.key.clone())
            .or_default();
        others.push(Arc::clone(&subscription));
        Ok(Watcher {
            store: Arc::clone(self),
            subscription,
        })
    }
}

impl Watcher {
    /// Ready when there may be something to read.
    pub async fn changed(&self) {
        if self.subscription.unread.lock().is_none() {
            self.subscription.changed.notified().await;
        }
    }

    pub fn read(&self) -> Result<Unread<'_>, TooOld> {
        let history = self.store.history.lock();
        let mut unread = self.subscription.unread.lock();
        let mut read = Unread {
            scope: &self.subscription.scope,
            blocks: Vec::new(),
            first: 0,
            revision: history.latest,
        };
        let Some((wanted, last)) = unread.clone().map(RangeInclusive::into_inner) else {
            return Ok(read);
        };
        let oldest = history.oldest();
        if wanted < oldest {
            return Err(TooOld { wanted, oldest });
        }
        (read.first, *unread) = (wanted, None);
        let start = (history.blocks).partition_point(|block| block.last_revision() < wanted);
        let mut size = 0;
        for block in history.blocks.range(start..) {
            let next = block.first_revision();
            if next > last {
                break;
            }
            if size > READ_BYTES {
                (read.revision, *unread) = (next - 1, Some(next..=last));
                break;
            }
            size += block.size();
            read.blocks.push(Arc::clone(block));
        }
        Ok(read)
    }
}

/// A watcher's next changes.
pub struct Unread<'w> {
    scope: &'w Scope,
    blocks: Vec<Arc<Changes>>,
    first: u64,
    /// Up to this revision there are no others.
    pub revision: u64,
}

impl Unread<'_> {
    pub fn changes(&self) -> Vec<Change<'_>> {
        let mut changes = Vec::new();
        for block in &self.blocks {
            let wanted = |c: &Change| c.revision >= self.first && self.scope.concerns(c);
            changes.extend(block.iter().filter(wanted));
        }
        changes
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let (history, scope) = (&mut *self.store.history.lock(), &self.subscription.scope);
        if let Some(others) = history.subscriptions.get_mut(&scope.key) {
            others.retain(|other| !Arc::ptr_eq(other, &self.subscription));
            if others.is_empty() {
                history.subscriptions.remove(&scope.key);
            }
        }
        if scope.is_prefix {
            history
                .prefix_lengths
                .entry(scope.key.len())
                .and_modify(|count| *count -= 1);
            history.prefix_lengths.retain(|_, count| *count > 0);
        }
    }
}
