//! A key on its way, whatever the source.

use belfry_keyspace::StreamId;

/// What an element is counted as besides its bytes: its place in memory and in a command.
const ELEMENT_OVERHEAD: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    String,
    List,
    Set,
    SortedSet,
    Hash,
    Stream,
}

impl Kind {
    /// As `TYPE` gives it.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::List => "list",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Hash => "hash",
            Self::Stream => "stream",
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        let all = [
            Self::String,
            Self::List,
            Self::Set,
            Self::SortedSet,
            Self::Hash,
            Self::Stream,
        ];
        all.into_iter().find(|kind| kind.name() == name)
    }
}

/// All times are in Unix milliseconds.
#[derive(Debug, Clone)]
pub(super) struct Key {
    pub db: u32,
    pub name: Vec<u8>,
    pub kind: Kind,
    pub expires_at: Option<i64>,
}

/// A stream is its pending ids, if it has any, then its entries, and then its state.
#[derive(Debug)]
pub(super) enum Element {
    /// A string, a list's element or a set's member.
    Plain(Vec<u8>),
    Scored {
        member: Vec<u8>,
        score: f64,
    },
    Field {
        name: Vec<u8>,
        value: Vec<u8>,
        expires_at: Option<i64>,
    },
    /// Those of all groups, in any order.
    PendingIds(Vec<StreamId>),
    /// With names and values in turn.
    Entry {
        id: StreamId,
        fields: Vec<Vec<u8>>,
    },
    StreamState(Box<StreamState>),
}

impl Element {
    /// What `max-payload` limits.
    pub(super) fn payload(&self) -> usize {
        match self {
            Self::Plain(bytes) | Self::Scored { member: bytes, .. } => bytes.len(),
            Self::Field { value, .. } => value.len(),
            Self::Entry { fields, .. } => fields.iter().map(Vec::len).sum(),
            Self::PendingIds(_) | Self::StreamState(_) => 0,
        }
    }

    /// About the bytes that it takes in commands.
    pub(super) fn weight(&self) -> usize {
        let more = match self {
            Self::Field { name, .. } => name.len(),
            Self::Entry { fields, .. } => fields.len() * ELEMENT_OVERHEAD,
            Self::StreamState(state) => {
                let records = |group: &Group| 1 + group.consumers.len() + group.pending.len();
                (state.groups.iter().map(records).sum::<usize>() + state.idempotent_ids.len())
                    * 4
                    * ELEMENT_OVERHEAD
            }
            _ => 0,
        };
        ELEMENT_OVERHEAD + self.payload() + more
    }
}

#[derive(Debug, Default)]
pub(super) struct StreamState {
    pub last_id: StreamId,
    pub entries_added: u64,
    pub max_deleted_id: StreamId,
    pub groups: Vec<Group>,
    /// `IDMP-DURATION` and `IDMP-MAXSIZE`.
    pub idempotence: Option<(u64, u64)>,
    /// A producer, its name for an entry, and that entry.
    pub idempotent_ids: Vec<(Vec<u8>, Vec<u8>, StreamId)>,
}

impl StreamState {
    pub(super) fn pending_ids(&self) -> Vec<StreamId> {
        let pending = self.groups.iter().flat_map(|group| &group.pending);
        pending.map(|pending| pending.id).collect()
    }
}

#[derive(Debug)]
pub(super) struct Group {
    pub name: Vec<u8>,
    pub last_delivered_id: StreamId,
    pub entries_read: Option<u64>,
    pub consumers: Vec<Vec<u8>>,
    /// In the order of their ids.
    pub pending: Vec<Pending>,
}

#[derive(Debug)]
pub(super) struct Pending {
    pub id: StreamId,
    /// None after `XNACK`.
    pub consumer: Option<Vec<u8>>,
    pub delivered_at: i64,
    pub deliveries: u64,
}

/// Takes keys one at a time. A key that is begun and not ended is dropped.
pub(super) trait Sink {
    fn begin(&mut self, key: Key);
    async fn push(&mut self, element: Element);
    async fn end(&mut self);
    /// For a key that cannot be read.
    fn skip(&mut self, db: u32, name: &[u8], type_name: &str, reason: super::Reason);
}
