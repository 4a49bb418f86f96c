//! `WATCH`, from replicated state alone: the nodes know nothing of each other's connections.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::table::keyed_hash;
use crate::{Blob, Call, Effects, Keyspace, View};

const REMEMBERED_CREATIONS: usize = 1 << 16;

/// What a connection saw when it began to watch a key.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Watched {
    pub db: u8,
    pub key: Blob,
    pub revision: u64,
    pub existed: bool,
}

/// A key that is there carries the revision of its last change. This tells of keys that came and
/// went again.
#[derive(Debug, Clone, Default)]
pub(crate) struct Creations {
    /// The revision and fingerprint of the latest keys to be created.
    pub latest: VecDeque<(u64, u64)>,
    /// The last revision that has dropped out of `latest`.
    pub forgotten: u64,
}

impl Creations {
    pub fn record(&mut self, revision: u64, fingerprint: u64) {
        if self.latest.len() == REMEMBERED_CREATIONS
            && let Some((oldest, _)) = self.latest.pop_front()
        {
            self.forgotten = oldest;
        }
        self.latest.push_back((revision, fingerprint));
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
                    !watch.existed && self.creations.forgotten <= watch.revision
                }
            };
            if !unchanged || self.swapped[usize::from(db)] > watch.revision {
                return false;
            }
        }
        (self.creations.latest.iter().rev())
            .take_while(|(revision, _)| *revision > since)
            .all(|(created, key)| absent.get(key).is_none_or(|watched| created <= watched))
    }
}
