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

/// Copies are made this much at a time, however many patterns an entry matches.
const PIECE_BYTES: usize = 64 << 10;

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
    /// Whole messages, perhaps none.
    Messages(Bytes),
}

/// What is left of an entry that has to be encoded again for each of its subscriptions.
#[derive(Default)]
struct Copies {
    messages: Bytes,
    /// `None` for the channel's own subscription.
    patterns: SmallVec<[Option<Bytes>; 2]>,
    /// How many of them have had the first message.
    served: usize,
}

impl Copies {
    fn next_piece(&mut self) -> Bytes {
        let mut piece = Vec::new();
        while piece.len() < PIECE_BYTES {
            let Some(message) = wire::messages(&self.messages).next() else {
                break;
            };
            if let Some(pattern) = self.patterns.get(self.served) {
                put_grpc_message(
                    &mut piece,
                    &message.read().0,
                    pattern.as_deref(),
                    Some(message.position),
                );
                self.served += 1;
            } else {
                let length = message.length;
                (self.messages, self.served) = (self.messages.slice(length..), 0);
            }
        }
        piece.into()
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
    copies: Copies,
}

impl Replay {
    /// The stream must have subscribed already, so that it gets all that is appended from now on.
    /// `silent` has the peers that are not linked.
    pub fn new(
        history: &mut History,
        cursor: &Cursor,
        silent: &[Source],
        topics: Topics,
        key_filter: Option<KeyFilter>,
        now: Millis,
    ) -> Self {
        let is_whole = history.sources.follow(cursor, now)
            && topics
                .0
                .keys()
                .all(|key| history.has_kept(*key, cursor, silent));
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
            copies: Copies::default(),
            ends: history.sources.appended_ends(),
        }
    }

    /// Whether it starts with a gap.
    pub fn has_gap(&self) -> bool {
        self.has_gap
    }

    pub fn start_with_gap(&mut self) {
        self.has_gap = true;
    }

    /// What the whole replay covers.
    pub fn ends(&self) -> &Cursor {
        &self.ends
    }

    pub fn next(&mut self, history: &History) -> Option<Replayed> {
        if std::mem::take(&mut self.has_gap) {
            return Some(Replayed::Gap);
        }
        if !self.copies.messages.is_empty() {
            return Some(Replayed::Messages(self.copies.next_piece()));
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
        let nothing = Some(Replayed::Messages(Bytes::new()));
        // Even if another lane has given this one, those after it in this lane may be gone too.
        let Some(entry) = history.entry(index) else {
            return Some(Replayed::Gap);
        };
        // An entry is in the lane of each key that it matches.
        if std::mem::replace(&mut self.next_index, index + 1) > index {
            return nothing;
        }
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
        let (messages, patterns) = (entry.encoded.clone(), SmallVec::from_iter(matching));
        if let [None] = patterns[..] {
            return Some(Replayed::Messages(messages));
        }
        self.copies = Copies {
            messages,
            patterns,
            served: 0,
        };
        Some(Replayed::Messages(self.copies.next_piece()))
    }
}

#[cfg(test)]
mod tests {
    use belfry_broker::{Message, Position};

    use super::*;
    use crate::{Limits, Run};

    /// A history of 4 MB that keeps `patterns`, and a cursor at its start.
    fn keeping(patterns: &[Vec<u8>]) -> (History, Cursor, Topics) {
        let (mut history, mut topics) = (
            History::new(Limits {
                bytes: 4_000_000,
                age: 1000,
            }),
            Topics::default(),
        );
        let mut cursor = Cursor::default();
        cursor.advance(3, 0);
        history.sources.set_own(3);
        patterns
            .iter()
            .for_each(|pattern| topics.add(Namespace::Pattern, pattern));
        history.retain(&Vec::from_iter(topics.0.keys().copied()), cursor.clone(), 0);
        (history, cursor, topics)
    }

    fn append(history: &mut History, sequence: u64, channel: &[u8], bytes: usize) {
        let messages = [Message {
            shard: false,
            channel,
            payload: &vec![0; bytes],
        }];
        history.append(
            Run {
                messages: &messages,
                first: Position::new(3, sequence),
                keys: &[],
                producer: None,
            },
            0,
        );
    }

    #[test]
    fn a_message_that_matches_many_patterns_is_copied_a_piece_at_a_time() {
        let patterns = Vec::from_iter((1..=50).map(|stars| vec![b'*'; stars]));
        let (mut history, cursor, topics) = keeping(&patterns);
        append(&mut history, 0, b"news", 1_000_000);
        let mut replay = Replay::new(&mut history, &cursor, &[], topics, None, 0);
        let mut copies = 0;
        while let Some(Replayed::Messages(piece)) = replay.next(&history) {
            assert!(piece.len() < 1_100_000);
            copies += wire::messages(&piece).count();
        }
        assert_eq!(copies, 50);
    }

    #[test]
    fn what_is_dropped_during_a_replay_is_a_gap_in_whichever_lane() {
        for later in [b"a-", b"-z"] {
            let (mut history, cursor, topics) = keeping(&[b"a*".to_vec(), b"*z".to_vec()]);
            append(&mut history, 0, b"az", 1);
            append(&mut history, 1, later, 1);
            let mut replay = Replay::new(&mut history, &cursor, &[], topics, None, 0);
            assert!(matches!(replay.next(&history), Some(Replayed::Messages(_))));
            append(&mut history, 2, b"az", 4_000_000);
            assert!(
                std::iter::from_fn(|| replay.next(&history))
                    .any(|next| matches!(next, Replayed::Gap))
            );
        }
    }
}
