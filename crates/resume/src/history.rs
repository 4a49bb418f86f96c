//! The recent messages that resumable subscriptions want.

use std::collections::VecDeque;
use std::sync::Arc;

use belfry_broker::{Message, Position, put_resumable_run};
use belfry_bus::{InterestKey, InterestSet, Producer};
use bytes::Bytes;
use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use crate::cursor::Component;
use crate::source::Source;
use crate::{Cursor, Limits, Millis, Sources};

/// The most that a message's fields take besides its channel and payload.
const FRAMING_BYTES: usize = 32;
/// An entry's place in a queue that may be half empty, and its allocation.
const ENTRY_OVERHEAD: usize = 2 * size_of::<Entry>() + 64;
/// Its place in one lane.
const LANE_OVERHEAD: usize = 3 * size_of::<u64>();

/// What a key costs that is kept, here and in the interest tables.
const RETENTION_BYTES: usize = 512;

/// Consecutive messages of one source.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub messages: &'a [Message<'a>],
    pub first: Position,
    /// For key events, the key of each message.
    pub keys: &'a [&'a [u8]],
    pub producer: Option<Producer>,
}

/// Consecutive messages of one channel, encoded as its subscribers get them.
pub(crate) struct Entry {
    pub end: u64,
    pub encoded: Bytes,
    pub key: Option<Box<[u8]>>,
    pub producer: Option<Producer>,
    pub interests: SmallVec<[InterestKey; 2]>,
    time: Millis,
    bytes: usize,
}

/// One source's entries under one key.
pub(crate) struct Lane {
    pub source: Source,
    /// The end of those that have been dropped.
    dropped_end: u64,
    pub entries: VecDeque<u64>,
}

struct Retention {
    wanted_at: Millis,
    /// How far the sources were when it began.
    since: Arc<Cursor>,
    lanes: Vec<Lane>,
}

/// A request that was dropped here because it had come before. Another node may have delivered it.
pub(crate) struct Repeat {
    pub producer: Producer,
    pub end: Position,
    time: Millis,
}

pub struct History {
    limits: Limits,
    pub sources: Sources,
    interests: InterestSet,
    retentions: HashMap<InterestKey, Retention>,
    entries: VecDeque<Entry>,
    /// Entries are numbered from the node's start.
    first_index: u64,
    bytes: usize,
    /// How many keys were in use at the last expiry.
    keys_in_use: usize,
    pub(crate) repeats: VecDeque<Repeat>,
}

impl History {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            sources: Sources::new(limits),
            interests: InterestSet::default(),
            retentions: HashMap::default(),
            entries: VecDeque::new(),
            first_index: 0,
            bytes: 0,
            keys_in_use: 0,
            repeats: VecDeque::new(),
        }
    }

    pub fn is_active(&self) -> bool {
        !self.retentions.is_empty()
    }

    /// Whether so many keys have come since the last expiry that the next should drop all unused ones.
    pub fn is_crowded(&self) -> bool {
        self.retentions.len() > 2 * self.keys_in_use + self.limits.bytes / RETENTION_BYTES
    }

    pub fn keeps(&self, key: InterestKey) -> bool {
        self.retentions.contains_key(&key)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// When its oldest message came.
    pub fn oldest(&self) -> Option<Millis> {
        self.entries.front().map(|entry| entry.time)
    }

    pub(crate) fn entry(&self, index: u64) -> Option<&Entry> {
        self.entries
            .get(index.checked_sub(self.first_index)? as usize)
    }

    pub(crate) fn end_index(&self) -> u64 {
        self.first_index + self.entries.len() as u64
    }

    pub(crate) fn lanes(&self, key: InterestKey) -> &[Lane] {
        self.retentions
            .get(&key)
            .map_or(&[], |retention| &retention.lanes)
    }

    /// Keeps the messages of `keys` from now on. `positions` has how far the sources have been
    /// delivered. Returns the keys that are new.
    pub fn retain(
        &mut self,
        keys: &[InterestKey],
        positions: Cursor,
        now: Millis,
    ) -> Vec<InterestKey> {
        let (since, mut new) = (Arc::new(positions), Vec::new());
        for &key in keys {
            let retention = self.retentions.entry(key).or_insert_with(|| {
                new.push(key);
                self.interests.insert(key);
                Retention {
                    wanted_at: now,
                    since: Arc::clone(&since),
                    lanes: Vec::new(),
                }
            });
            retention.wanted_at = now;
        }
        new
    }

    /// To be called every quarter of the age, with the keys that are in use anywhere. Returns those
    /// that are kept no longer.
    pub fn expire(&mut self, in_use: &[InterestKey], now: Millis) -> Vec<InterestKey> {
        let age = self.limits.age.saturating_add(self.limits.age / 4);
        let (is_crowded, in_use) = (self.is_crowded(), HashSet::from_iter(in_use));
        self.keys_in_use = in_use.len();
        let unwanted = self.retentions.extract_if(|key, retention| {
            if in_use.contains(key) {
                retention.wanted_at = now;
            }
            !in_use.contains(key) && (is_crowded || now.saturating_sub(retention.wanted_at) > age)
        });
        let unwanted = Vec::from_iter(unwanted.map(|(key, _)| key));
        unwanted.iter().for_each(|key| self.interests.remove(*key));
        self.trim(now);
        self.entries.shrink_to(2 * self.entries.len());
        self.retentions.shrink_to(2 * self.retentions.len());
        let forgotten = self.sources.expire(now);
        for retention in self.retentions.values_mut() {
            retention
                .lanes
                .retain(|lane| !forgotten.contains(&lane.source));
            (retention.lanes.iter_mut())
                .for_each(|lane| lane.entries.shrink_to(2 * lane.entries.len()));
        }
        unwanted
    }

    pub fn wants(&self, messages: &[Message<'_>]) -> bool {
        (messages.chunk_by(Message::has_channel_of))
            .any(|run| self.interests.any(&run[0], |_| true))
    }

    /// Keeps what is wanted of `run`. It must come before the delivery to subscribers.
    /// If it is of one channel and kept, returns its encoding.
    pub fn append(&mut self, run: Run<'_>, now: Millis) -> Option<Bytes> {
        let mut whole = None;
        let (mut next, mut keys) = (run.first, run.keys.iter());
        for messages in run
            .messages
            .chunk_by(|a, b| run.keys.is_empty() && a.has_channel_of(b))
        {
            let (first, key) = (next, keys.next().copied());
            next = first.after(messages.len());
            let mut interests = SmallVec::<[_; 2]>::new();
            self.interests.any(&messages[0], |key| {
                interests.extend((!interests.contains(&key)).then_some(key));
                false
            });
            if interests.is_empty() {
                continue;
            }
            let size = |message: &Message<'_>| {
                FRAMING_BYTES + message.channel.len() + message.payload.len()
            };
            let mut encoded = Vec::with_capacity(messages.iter().map(size).sum());
            put_resumable_run(&mut encoded, messages, None, first);
            let index = self.end_index();
            for key in &interests {
                (self.retentions.entry(*key))
                    .and_modify(|retention| retention.lane(first.source).entries.push_back(index));
            }
            let bytes = ENTRY_OVERHEAD
                + encoded.capacity()
                + key.map_or(0, <[u8]>::len)
                + LANE_OVERHEAD * interests.len();
            self.bytes += bytes;
            self.sources.appended(first.source, next.sequence);
            let entry = self.entries.push_back_mut(Entry {
                end: next.sequence,
                encoded: encoded.into(),
                key: key.map(Box::from),
                producer: run.producer,
                interests,
                time: now,
                bytes,
            });
            whole = (messages.len() == run.messages.len()).then(|| entry.encoded.clone());
        }
        self.trim(now);
        whole
    }

    /// Notes that `run` was dropped as a repeat. Returns whether cursors need to move past it.
    pub fn note_repeat(&mut self, run: Run<'_>, now: Millis) -> bool {
        let Some(producer) = run.producer.filter(|_| self.wants(run.messages)) else {
            return false;
        };
        self.repeats.push_back(Repeat {
            producer,
            end: run.first.after(run.messages.len()),
            time: now,
        });
        self.bytes += ENTRY_OVERHEAD;
        self.trim(now);
        true
    }

    fn trim(&mut self, now: Millis) {
        let limits = self.limits;
        let is_unwanted =
            |time: Millis, bytes| bytes > limits.bytes || now.saturating_sub(time) > limits.age;
        while let Some(entry) = self
            .entries
            .pop_front_if(|entry| is_unwanted(entry.time, self.bytes))
        {
            for key in &entry.interests {
                let lanes = self
                    .retentions
                    .get_mut(key)
                    .into_iter()
                    .flat_map(|it| &mut it.lanes);
                for lane in lanes.filter(|lane| lane.entries.front() == Some(&self.first_index)) {
                    lane.entries.pop_front();
                    lane.dropped_end = entry.end;
                }
            }
            self.bytes -= entry.bytes;
            self.first_index += 1;
        }
        while self
            .repeats
            .pop_front_if(|repeat| is_unwanted(repeat.time, self.bytes))
            .is_some()
        {
            self.bytes -= ENTRY_OVERHEAD;
        }
    }

    /// Whether nothing of `key` after `cursor` has been left out or dropped.
    pub(crate) fn has_kept(&self, key: InterestKey, cursor: &Cursor, silent: &[Source]) -> bool {
        let reaches = |source, end| self.sources.end_in(cursor, source) >= end;
        let Some(retention) = self.retentions.get(&key) else {
            return false;
        };
        let since = &*retention.since;
        let began_before = |it: &Component| {
            let is_newer = cursor.issued >= since.issued && !cursor.is_in_doubt;
            // Nodes differ in how much they have of what a crashed one never answered.
            let end =
                if is_newer && (silent.contains(&it.source) || self.sources.has_ended(it.source)) {
                    0
                } else {
                    it.end
                };
            // A source that the cursor has never heard of may have had a predecessor.
            reaches(
                it.source,
                end.max(u64::from(cursor.get(it.source).is_none())),
            )
        };
        // What the cursor's node was owed can have come here only from a peer that was heard then.
        (since.is_complete || !cursor.is_in_doubt)
            && since.components.iter().all(began_before)
            && (retention.lanes.iter()).all(|lane| reaches(lane.source, lane.dropped_end))
    }
}

impl Retention {
    fn lane(&mut self, source: Source) -> &mut Lane {
        let known = self.lanes.iter().position(|lane| lane.source == source);
        let position = known.unwrap_or_else(|| {
            self.lanes.push(Lane {
                source,
                dropped_end: 0,
                entries: VecDeque::new(),
            });
            self.lanes.len() - 1
        });
        &mut self.lanes[position]
    }
}

#[cfg(test)]
mod tests {
    use belfry_broker::Namespace;

    use super::*;

    #[test]
    fn too_many_unused_keys_are_dropped_before_their_time() {
        let mut history = History::new(Limits {
            bytes: 10 * RETENTION_BYTES,
            age: 1000,
        });
        let keys = Vec::from_iter(
            (0..11).map(|name| InterestKey::of_subscription(Namespace::Channel, &[name])),
        );
        history.retain(&keys[..10], Cursor::default(), 0);
        assert!(!history.is_crowded() && history.expire(&[], 0).is_empty());
        history.retain(&keys, Cursor::default(), 0);
        assert!(history.is_crowded() && history.expire(&keys[..1], 0).len() == 10);
        assert!(history.keeps(keys[0]) && !history.is_crowded());
    }
}
