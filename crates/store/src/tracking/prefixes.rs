//! The prefixes that connections in broadcast mode have named.

use std::collections::BTreeMap;

use belfry_keyspace::Blob;
use foldhash::HashMap;

use super::TrackerId;

/// By length, so that a key costs one look-up for each length in use.
#[derive(Default)]
pub(super) struct Prefixes(BTreeMap<usize, HashMap<Blob, Vec<TrackerId>>>);

impl Prefixes {
    pub(super) fn add(&mut self, prefix: Blob, id: TrackerId) {
        let of_length = self.0.entry(prefix.len()).or_default();
        of_length.entry(prefix).or_default().push(id);
    }

    pub(super) fn remove(&mut self, prefix: &[u8], id: TrackerId) {
        let Some(of_length) = self.0.get_mut(&prefix.len()) else {
            return;
        };
        if let Some(ids) = of_length.get_mut(prefix) {
            ids.retain(|other| *other != id);
            if ids.is_empty() {
                of_length.remove(prefix);
            }
        }
        if of_length.is_empty() {
            self.0.remove(&prefix.len());
        }
    }

    /// Those who have named a prefix of `key`.
    #[inline]
    pub(super) fn of(&self, key: &[u8]) -> impl Iterator<Item = TrackerId> {
        (self.0.range(..=key.len()))
            .filter_map(|(&length, of_length)| of_length.get(&key[..length]))
            .flatten()
            .copied()
    }
}
