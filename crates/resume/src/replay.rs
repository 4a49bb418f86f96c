//! Walks the history after a cursor, a piece at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use belfry_broker::{KeyFilter, Namespace, put_grpc_message};
use belfry_bus::{InterestKey, Producer};
use belfry_glob::Glob;
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use crate::source::Source;
use crate::{Cursor, History, Millis, wire};

/// A stream's subscriptions, by their keys.
#[derive(Default)]
pub struct Topics(HashMap<InterestKey, HashMap<Bytes, Option<Box<Glob>>>>);

impl Topics {
    /// A pattern that cannot be subscribed to is left out.
    pub fn add(&mut self, namespace: Namespace, name: &[u8]) {
        let Ok(glob) = (namespace == Namespace::Pattern)
            .then(|| Glob::new(name))
            .transpose()
        else {
            return;
        };
        let topics = self
            .0
            .entry(InterestKey::of_subscription(namespace, name))
            .or_default();
        topics.insert(Bytes::copy_from_slice(name), glob.map(Box::new));
    }
}

pub enum Replayed {
    /// The history lacks messages that belong here.
    Gap,
    /// Messages as a channel's subscriber gets them, and the pattern, if any, of each subscription
    /// that they are for.
    Messages(Bytes, SmallVec<[Option<Bytes>; 2]>),
}

impl Replayed {
    /// Whole messages, perhaps none, or `None` for a gap. It may copy, so the history should not be
    /// locked meanwhile.
    pub fn into_messages(self) -> Option<Bytes> {
        let Self::Messages(encoded, patterns) = self else {
            return None;
        };
        if let [None] = patterns[..] {
            return Some(encoded);
        }
        let mut out = Vec::with_capacity(encoded.len() * patterns.len());
        for message in wire::messages(&encoded) {
            for pattern in &patterns {
                put_grpc_message(
                    &mut out,
                    &message.read().0,
                    pattern.as_deref(),
                    Some(message.position),
                );
            }
        }
        Some(out.into())
    }
}

pub struct Replay {
    topics: Topics,
    key_filter: Option<KeyFilter>,
    /// The next entry of each lane.
    lanes: BinaryHeap<Reverse<(u64, InterestKey, Source)>>,
    /// Entries from here on were appended after the stream had subscribed.
    end_index: u64,
    next_index: u64,
    /// Requests that the client has had as their repeat.
    repeated: HashSet<Producer>,
    has_gap: bool,
    ends: Cursor,
}

impl Replay {
    /// The stream must have subscribed already, so that it gets all that is appended from now on.
    pub fn new(
        history: &mut History,
        cursor: &Cursor,
        topics: Topics,
        key_filter: Option<KeyFilter>,
        now: Millis,
    ) -> Self {
        let is_whole = history.sources.follow(cursor, now)
            && topics.0.keys().all(|key| history.has_kept(*key, cursor));
        let mut lanes = BinaryHeap::new();
        for &key in topics.0.keys() {
            for lane in history.lanes(key) {
                let start = history.sources.end_in(cursor, lane.source);
                let is_had = |index: &u64| {
                    history
                        .entry(*index)
                        .is_some_and(|entry| entry.end <= start)
                };
                let first = lane.entries.get(lane.entries.partition_point(is_had));
                lanes.extend(first.map(|index| Reverse((*index, key, lane.source))));
            }
        }
        let had = (history.repeats.iter()).filter(|repeat| {
            history.sources.end_in(cursor, repeat.end.source) >= repeat.end.sequence
        });
        Self {
            topics,
            key_filter,
            lanes,
            end_index: history.end_index(),
            next_index: 0,
            repeated: had.map(|repeat| repeat.producer).collect(),
            has_gap: !is_whole,
            ends: history.sources.appended_ends(),
        }
    }

    /// Whether it starts with a gap.
    pub fn has_gap(&self) -> bool {
        self.has_gap
    }

    /// What the whole replay covers.
    pub fn ends(&self) -> &Cursor {
        &self.ends
    }

    pub fn next(&mut self, history: &History) -> Option<Replayed> {
        if std::mem::take(&mut self.has_gap) {
            return Some(Replayed::Gap);
        }
        let Reverse((index, key, source)) = self.lanes.pop()?;
        for lane in history
            .lanes(key)
            .iter()
            .filter(|lane| lane.source == source)
        {
            let next = lane
                .entries
                .get(lane.entries.partition_point(|later| *later <= index));
            let next = next.filter(|next| **next < self.end_index);
            self.lanes
                .extend(next.map(|next| Reverse((*next, key, source))));
        }
        let nothing = Some(Replayed::Messages(Bytes::new(), SmallVec::new()));
        // An entry is in the lane of each key that it matches.
        if std::mem::replace(&mut self.next_index, index + 1) > index {
            return nothing;
        }
        let Some(entry) = history.entry(index) else {
            return Some(Replayed::Gap);
        };
        let is_hidden = (entry.key.as_ref().zip(self.key_filter.as_ref()))
            .is_some_and(|(key, may_read)| !may_read(key));
        if is_hidden
            || entry
                .producer
                .is_some_and(|producer| self.repeated.contains(&producer))
        {
            return nothing;
        }
        let channel = wire::messages(&entry.encoded).next()?.read().0.channel;
        let topics = entry
            .interests
            .iter()
            .filter_map(|key| self.topics.0.get(key))
            .flatten();
        let matching = topics.filter_map(|(name, glob)| match glob {
            None => (name == channel).then_some(None),
            Some(glob) => glob.matches(channel).then(|| Some(name.clone())),
        });
        Some(Replayed::Messages(
            entry.encoded.clone(),
            matching.collect(),
        ))
    }
}
