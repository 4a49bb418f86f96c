//! The latest changes, and who watches for them.
//!
//! A watcher holds no changes of its own, only the range of revisions in which it has some to read.
//! So it costs nothing while other keys change, and cannot fall behind because of them.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use belfry_keyspace::{Blob, Change, Changed};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Store;

/// One read looks at this many changes at most, and takes about this many bytes.
const READ_CHANGES: usize = 4096;
const READ_BYTES: usize = 1 << 20;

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
        change.db == self.db && (is_whole_database(change) || self.covers(&change.key))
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

struct Bookmark {
    scope: Scope,
    unread: Mutex<Option<RangeInclusive<u64>>>,
    news: Notify,
}

impl Bookmark {
    fn extend(&self, revisions: RangeInclusive<u64>) {
        let mut unread = self.unread.lock();
        let first = unread
            .as_ref()
            .map_or(*revisions.start(), |unread| *unread.start());
        if unread.replace(first..=*revisions.end()).is_none() {
            self.news.notify_one();
        }
    }
}

/// Changes that were recorded together, and are dropped together.
pub(crate) struct Block {
    changes: Box<[Change]>,
    first: u64,
    size: usize,
}

pub(crate) struct History {
    blocks: VecDeque<Block>,
    size: usize,
    limit: usize,
    /// The revision of the last change, kept or not.
    latest: u64,
    /// By key or prefix.
    bookmarks: HashMap<Blob, Vec<Arc<Bookmark>>>,
    /// How many bookmarks have a prefix of each length.
    prefix_lengths: BTreeMap<usize, usize>,
}

impl History {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            blocks: VecDeque::new(),
            size: 0,
            limit,
            latest: 0,
            bookmarks: HashMap::default(),
            prefix_lengths: BTreeMap::new(),
        }
    }

    fn oldest(&self) -> u64 {
        self.blocks
            .front()
            .map_or(self.latest + 1, |block| block.first)
    }

    /// `revision` must not be before [`oldest`](Self::oldest).
    fn since(&self, revision: u64) -> impl Iterator<Item = &Change> {
        let after = self.blocks.partition_point(|block| block.first <= revision);
        self.blocks
            .range(after.saturating_sub(1)..)
            .flat_map(move |block| {
                block
                    .changes
                    .iter()
                    .skip(revision.saturating_sub(block.first) as usize)
            })
    }

    /// Room is made first, so that no change is dropped in the call that brings it.
    pub(crate) fn record(&mut self, changes: Box<[Change]>) {
        while let Some(oldest) = self
            .blocks
            .pop_front_if(|block| self.size - block.size >= self.limit)
        {
            self.size -= oldest.size;
            oldest.changes.iter().for_each(Change::warm);
        }
        let (Some(first), Some(last)) = (changes.first(), changes.last()) else {
            return;
        };
        if !self.bookmarks.is_empty() {
            changes.iter().for_each(|change| self.mark(change));
        }
        let size = size_of::<Block>() + changes.iter().map(|change| change.size).sum::<usize>();
        (self.size, self.latest) = (self.size + size, last.revision);
        let first = first.revision;
        self.blocks.push_back(Block {
            changes,
            first,
            size,
        });
    }

    fn mark(&self, change: &Change) {
        let mark = |bookmarks: &Vec<Arc<Bookmark>>| {
            for bookmark in bookmarks
                .iter()
                .filter(|bookmark| bookmark.scope.concerns(change))
            {
                bookmark.extend(change.revision..=change.revision);
            }
        };
        if is_whole_database(change) {
            return self.bookmarks.values().for_each(mark);
        }
        let shorter = self
            .prefix_lengths
            .range(..change.key.len())
            .map(|(length, _)| *length);
        (shorter.chain([change.key.len()]))
            .filter_map(|length| self.bookmarks.get(&change.key[..length]))
            .for_each(mark);
    }

    /// Jumps to a snapshot's revision, and returns the changes that are no longer of use.
    pub(crate) fn skip_to(&mut self, revision: u64) -> VecDeque<Block> {
        if revision == self.latest {
            return VecDeque::new();
        }
        for bookmark in self.bookmarks.values().flatten() {
            bookmark.extend(self.latest + 1..=revision);
        }
        (self.size, self.latest) = (0, revision);
        std::mem::take(&mut self.blocks)
    }
}

/// Follows the changes in a scope until it is dropped.
pub struct Watcher {
    store: Arc<Store>,
    bookmark: Arc<Bookmark>,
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
        let bookmark = Arc::new(Bookmark {
            unread: Mutex::new((wanted <= history.latest).then_some(wanted..=history.latest)),
            news: Notify::new(),
            scope,
        });
        let others = history
            .bookmarks
            .entry(bookmark.scope.key.clone())
            .or_default();
        others.push(Arc::clone(&bookmark));
        Ok(Watcher {
            store: Arc::clone(self),
            bookmark,
        })
    }
}

impl Watcher {
    /// Ready when there may be something to read.
    pub async fn news(&self) {
        if self.bookmark.unread.lock().is_none() {
            self.bookmark.news.notified().await;
        }
    }

    /// The next changes in scope, and the revision up to which there are no others.
    pub fn read(&self) -> Result<(Vec<Change>, u64), TooOld> {
        let history = self.store.history.lock();
        let mut unread = self.bookmark.unread.lock();
        let Some((mut next, last)) = unread.clone().map(RangeInclusive::into_inner) else {
            return Ok((Vec::new(), history.latest));
        };
        let (wanted, oldest) = (next, history.oldest());
        if wanted < oldest {
            return Err(TooOld { wanted, oldest });
        }
        let (mut changes, mut size) = (Vec::new(), 0);
        for change in history.since(wanted).take(READ_CHANGES) {
            if next > last || size > READ_BYTES {
                break;
            }
            if self.bookmark.scope.concerns(change) {
                size += change.size;
                changes.push(change.clone());
            }
            next += 1;
        }
        *unread = (next <= last).then_some(next..=last);
        Ok((
            changes,
            if next <= last {
                next - 1
            } else {
                history.latest
            },
        ))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let (history, scope) = (&mut *self.store.history.lock(), &self.bookmark.scope);
        if let Some(others) = history.bookmarks.get_mut(&scope.key) {
            others.retain(|other| !Arc::ptr_eq(other, &self.bookmark));
            if others.is_empty() {
                history.bookmarks.remove(&scope.key);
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
