//! `WATCH`, from replicated state alone: the nodes know nothing of each other's connections.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::table::keyed_hash;
use crate::{Blob, Call, DATABASES, Effects, Keyspace, View};

const REMEMBERED_CREATIONS: usize = 1 << 16;

/// What a connection saw when it began to watch a key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Watched {
    pub db: u8,
    pub key: Blob,
    pub revision: u64,
    pub existed: bool,
}

/// A key that is there carries the revision of its last change. This tells of the rest: keys that
/// came and went again, and swapped databases.
#[derive(Debug, Clone, Default)]
pub(crate) struct Traces {
    /// The revision and fingerprint of the latest keys to be created.
    pub created: VecDeque<(u64, u64)>,
    /// The last revision that has dropped out of `created`.
    pub forgotten: u64,
    pub swapped: [u64; DATABASES],
}

impl Traces {
    pub fn record_creation(&mut self, revision: u64, fingerprint: u64) {
        if self.created.len() == REMEMBERED_CREATIONS
            && let Some((oldest, _)) = self.created.pop_front()
        {
            self.forgotten = oldest;
        }
        self.created.push_back((revision, fingerprint));
    }
}

impl View {
    pub fn watch(&self, db: u8, key: &[u8]) -> Watched {
        Watched {
            db,
            key: key.into(),
            revision: self.revision(),
            existed: self.entries(db).get(key).is_some(),
        }
    }
}

impl Keyspace {
    pub(crate) fn fingerprint(&self, db: u8, key: &[u8]) -> u64 {
        keyed_hash(self.seed().wrapping_add(db.into()), key)
    }

    /// Whether none of the keys has changed or expired since. In doubt, it has.
    pub fn unchanged(&mut self, watched: &[Watched], call: Call, effects: &mut Effects) -> bool {
        let mut absent = HashMap::default();
        let mut since = self.revision();
        for watch in watched {
            let db = watch.db;
            self.expire_key(Call { db, ..call }, &watch.key, effects);
            let unchanged = match self.entries(db).get(&watch.key) {
                Some(entry) => entry.revision <= watch.revision,
                None => {
                    absent
                        .entry(self.fingerprint(db, &watch.key))
                        .or_insert(watch.revision);
                    since = since.min(watch.revision);
                    !watch.existed && self.traces.forgotten <= watch.revision
                }
            };
            if !unchanged || self.traces.swapped[usize::from(db)] > watch.revision {
                return false;
            }
        }
        (self.traces.created.iter().rev())
            .take_while(|(revision, _)| *revision > since)
            .all(|(created, key)| absent.get(key).is_none_or(|watched| created <= watched))
    }
}
