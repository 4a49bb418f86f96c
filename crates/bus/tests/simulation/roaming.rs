//! Resumable subscribers that move from node to node.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Weak};

use belfry_broker::{Message, Namespace, Position, put_grpc_message};
use belfry_bus::{Acks, InterestKey};
use belfry_proto::v1::SubscribeResponse;
use belfry_resume::{Cursor, Limits, Millis, Replay, Replayed, Run, Topics, Tracker, source};
use bytes::Bytes;
use parking_lot::Mutex;
use prost::Message as _;

use crate::history::{CHANNELS, History, PATTERNS};

/// It subscribes to this channel, and to a pattern that matches it and one more.
const CHANNEL: &[u8] = CHANNELS[1];
const PATTERN: &[u8] = PATTERNS[0].0;
const TOPICS: [(Namespace, &[u8]); 2] =
    [(Namespace::Channel, CHANNEL), (Namespace::Pattern, PATTERN)];

pub fn keys() -> [InterestKey; 2] {
    TOPICS.map(|(namespace, name)| InterestKey::of_subscription(namespace, name))
}

/// The pattern, if any, of each subscription that `message` is for.
fn copies(message: &Message<'_>) -> Vec<Option<&'static [u8]>> {
    let is_matched = PATTERNS[0]
        .1
        .iter()
        .any(|&index| CHANNELS[index] == message.channel);
    let copies = [
        (message.channel == CHANNEL, None),
        (is_matched, Some(PATTERN)),
    ];
    Vec::from_iter(
        copies
            .into_iter()
            .filter_map(|(wants, pattern)| (wants && !message.shard).then_some(pattern)),
    )
}

#[derive(Clone)]
pub enum Item {
    Message(Bytes),
    Gap,
    Snapshot(Cursor),
}

type Outbox = Mutex<VecDeque<Item>>;

/// One node's history, and the outboxes of the subscribers on it.
pub struct Host {
    pub history: belfry_resume::History,
    outboxes: Vec<Weak<Outbox>>,
}

impl Host {
    pub fn new(limits: Limits, node: u64, incarnation: u64) -> Self {
        let mut history = belfry_resume::History::new(limits);
        history
            .sources
            .set_own(source::of_incarnation(node, incarnation));
        Self {
            history,
            outboxes: Vec::new(),
        }
    }

    pub fn deliver(&mut self, messages: &[Message<'_>], first: Position, now: Millis) {
        self.history.append(
            Run {
                messages,
                first,
                keys: &[],
                producer: None,
            },
            now,
        );
        for (offset, message) in messages.iter().enumerate() {
            for pattern in copies(message) {
                let mut encoded = Vec::new();
                put_grpc_message(&mut encoded, message, pattern, Some(first.after(offset)));
                self.tell(&Item::Message(encoded.into()));
            }
        }
    }

    pub fn deliver_logged(&mut self, node: u64, index: u64, messages: &[Message<'_>], now: Millis) {
        let first = Position::new(source::of_logged(node), source::logged_sequence(index, 0));
        self.deliver(messages, first, now);
        self.history
            .sources
            .delivered(first.source, first.sequence + 1);
    }

    pub fn tell(&mut self, item: &Item) {
        self.outboxes.retain(|outbox| {
            outbox
                .upgrade()
                .inspect(|outbox| outbox.lock().push_back(item.clone()))
                .is_some()
        });
    }
}

pub struct Stream {
    pub node: usize,
    pub incarnation: u64,
    outbox: Arc<Outbox>,
    /// The round trips before its confirmation: how many are left, and the one under way.
    pub rounds: (u8, Option<Acks>),
    tracker: Option<Tracker>,
    replay: Option<Replay>,
    replayed: VecDeque<Item>,
}

#[derive(Default)]
pub struct Roamer {
    pub stream: Option<Stream>,
    cursor: Option<Vec<u8>>,
    /// Publishes before this are not owed: they came before its first confirmation, or before a gap.
    owed_from: usize,
    received: BTreeSet<(usize, bool)>,
    /// The latest publish from each incarnation.
    latest: BTreeMap<u64, usize>,
    pub resumptions: usize,
    /// By the node that told of them.
    pub gaps: [usize; 3],
}

impl Roamer {
    pub fn is_new(&self) -> bool {
        self.cursor.is_none()
    }

    pub fn subscribe(
        &mut self,
        (node, incarnation): (usize, u64),
        host: &mut Host,
        acks: Option<Acks>,
    ) {
        let outbox = Arc::default();
        host.outboxes.push(Arc::downgrade(&outbox));
        self.stream = Some(Stream {
            node,
            incarnation,
            outbox,
            rounds: (2, acks),
            tracker: None,
            replay: None,
            replayed: VecDeque::new(),
        });
    }

    pub fn confirm(
        &mut self,
        host: &mut Host,
        (snapshot, silent): (Cursor, Vec<source::Source>),
        limits: Limits,
        history: &History,
    ) {
        let stream = self.stream.as_mut().unwrap();
        let cursor = self
            .cursor
            .as_ref()
            .map(|cursor| Cursor::decode(cursor, 0).unwrap());
        match &cursor {
            None => self.owed_from = history.publishes.len(),
            Some(cursor) => {
                let mut topics = Topics::default();
                TOPICS
                    .iter()
                    .for_each(|(namespace, name)| topics.add(*namespace, name));
                stream.replay = Some(Replay::new(
                    &mut host.history,
                    cursor,
                    &silent,
                    topics,
                    None,
                    history.millis(),
                ));
                self.resumptions += 1;
            }
        }
        let tracker = stream
            .tracker
            .insert(Tracker::new(cursor.unwrap_or(snapshot), limits));
        tracker.may_overlap = true;
        self.cursor = Some(tracker.cursor().encode());
    }

    /// Reads one response. False if there is none.
    pub fn read(&mut self, host: &Host, history: &History) -> bool {
        let stream = self.stream.as_mut().unwrap();
        let Some(tracker) = &mut stream.tracker else {
            return false;
        };
        while stream.replayed.is_empty()
            && let Some(replay) = &mut stream.replay
        {
            match replay.next(&host.history) {
                None => tracker.end_replay(stream.replay.take().unwrap().ends()),
                Some(Replayed::Gap) => stream.replayed.push_back(Item::Gap),
                Some(Replayed::Messages(piece)) => {
                    let alone = |message| SubscribeResponse {
                        messages: vec![message],
                        ..Default::default()
                    };
                    let messages = SubscribeResponse::decode(piece)
                        .unwrap()
                        .messages
                        .into_iter();
                    (stream.replayed).extend(
                        messages
                            .map(|message| Item::Message(alone(message).encode_to_vec().into())),
                    );
                }
            }
        }
        let mut taken = Vec::new();
        match stream
            .replayed
            .pop_front()
            .or_else(|| stream.outbox.lock().pop_front())
        {
            None => return false,
            Some(Item::Snapshot(snapshot)) => tracker.catch_up(&snapshot),
            Some(Item::Message(piece)) => drop(tracker.take(&piece, source::UNNAMED, &mut taken)),
            Some(Item::Gap) => {
                self.gaps[stream.node] += 1;
                self.owed_from = history.publishes.len();
            }
        }
        self.cursor = Some(tracker.cursor().encode());
        for message in taken
            .into_iter()
            .flat_map(|piece| SubscribeResponse::decode(piece).unwrap().messages)
        {
            let index = usize::from_le_bytes(*message.payload.first_chunk().unwrap());
            let incarnation = history.publishes[index].incarnation;
            assert!(
                self.received.insert((index, message.pattern.is_some())),
                "{index} was repeated"
            );
            let latest = self.latest.entry(incarnation).or_default();
            assert!(
                index >= *latest || index < self.owed_from,
                "{index} came after {latest}"
            );
            let since = std::mem::replace(latest, index.max(*latest));
            self.check_complete(history, since..index, Some(incarnation));
        }
        true
    }

    /// Checks that it has each answered publish in `range` that it is owed.
    pub fn check_complete(
        &self,
        history: &History,
        range: std::ops::Range<usize>,
        incarnation: Option<u64>,
    ) {
        for index in range.filter(|index| self.cursor.is_some() && *index >= self.owed_from) {
            let publish = &history.publishes[index];
            let has = |pattern: &Option<_>| self.received.contains(&(index, pattern.is_some()));
            let is_owed =
                publish.is_answered && incarnation.is_none_or(|it| it == publish.incarnation);
            assert!(
                !is_owed || copies(&publish.message()).iter().all(has),
                "a moving subscriber lacks {index}, and was not told"
            );
        }
    }
}
