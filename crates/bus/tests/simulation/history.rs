//! What really happened, across all nodes.

use belfry_broker::Namespace;
use belfry_bus::protocol::Nanos;
use belfry_bus::{LogPosition, LogSource, Message};

pub const CHANNELS: [&[u8]; 4] = [b"", b"news", b"newt", b"a/much/longer/name"];
/// Each pattern, and which of the channels it matches.
pub const PATTERNS: [(&[u8], &[usize]); 3] =
    [(b"new?", &[1, 2]), (b"*name", &[3]), (b"*ew*", &[1, 2])];

pub struct Publish {
    pub node: u64,
    pub incarnation: u64,
    pub time: Nanos,
    pub shard: bool,
    pub channel: &'static [u8],
    /// Starts with the index of this publish in the history.
    pub payload: Vec<u8>,
    /// The latest marker before it.
    pub marker: Option<u64>,
    /// Its publisher asked for acks, and has had the answer.
    pub is_answered: bool,
}

impl Publish {
    pub fn message(&self) -> Message<'_> {
        Message {
            shard: self.shard,
            channel: self.channel,
            payload: &self.payload,
        }
    }
}

pub struct Subscription {
    pub namespace: Namespace,
    pub name: &'static [u8],
    pub since: Nanos,
    /// The first publish after its confirmation.
    pub confirmed: Option<usize>,
}

impl Subscription {
    pub fn is_owed(&self, index: usize, publish: &Publish) -> bool {
        let matches = match self.namespace {
            Namespace::Pattern => PATTERNS.iter().any(|(pattern, channels)| {
                *pattern == self.name
                    && channels
                        .iter()
                        .any(|&channel| CHANNELS[channel] == publish.channel)
            }),
            _ => self.name == publish.channel,
        };
        matches
            && publish.shard == (self.namespace == Namespace::Shard)
            && self.confirmed.is_some_and(|first| first <= index)
    }
}

#[derive(Default)]
pub struct History {
    pub now: Nanos,
    pub publishes: Vec<Publish>,
    /// The publishes that the Raft log carries. Each one's log index is its index above.
    pub log: Vec<(LogSource, LogPosition)>,
    /// Each incarnation that for a while did not count a node among its peers, and that node.
    pub removals: Vec<(u64, u64)>,
    /// The incarnations that speak version 1, and so leave no record of their debts.
    pub unrecorded: Vec<u64>,
    /// The marker that a sink has just been asked about.
    pub asked_marker: Option<u64>,
    /// Whether sinks ask for a pause.
    pub pausing: bool,
}

impl History {
    pub fn millis(&self) -> u64 {
        self.now / 1_000_000
    }
}
