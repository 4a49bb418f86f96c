//! Redis's data types and TTLs, without I/O or a clock: a command and the time go
//! in, and a reply and [`Effects`] come out. Nodes that apply the same calls hold the same data.

mod answer;
mod capacity;
mod changes;
mod collection;
mod commands;
mod database;
mod descriptor;
mod effects;
mod entry;
mod error;
mod float;
mod fork;
mod hash;
mod keyspace;
mod notify;
mod reader;
mod ready;
mod snapshot;
mod stream;
mod table;
mod text;
mod value;
mod watch;
mod writer;

pub use answer::{Answer, Cursor, Reply};
pub use belfry_blocks::{Block, BlockId};
pub use changes::{Change, Changed, Changes, ChangesMark, FieldsChanged};
pub use collection::{CollectionKind, List, Set, SortedSet};
pub use commands::{
    BlockingPop, COLLECTION_LEVEL, COMMANDS, Command, KeyHandler, STREAM_LEVEL, StreamRead,
    parse_database, parse_timeout_ms,
};
pub use descriptor::{
    Args, Descriptor, FIRST_LEVEL, KeyExtent, KeySpec, KeyStart, NameIndex, OptionNeeds, flags,
};
pub use effects::Effects;
pub use entry::{Entries, Entry};
pub use error::Error;
pub use fork::Fork;
pub use hash::{Field, Hash};
pub use keyspace::{Call, DatabaseStats, Keyspace, Limits};
pub use notify::{BadFlag, Notification, Notifications, NotifyFlags};
pub use reader::{Reader, RunLong, View};
pub use ready::ReadyKeys;
pub use snapshot::{Format, Snapshot};
pub use stream::{Delivery, Group, Stream, StreamEntry, StreamId};
pub use table::Table;
pub use text::{Text, TextRef};
pub use value::{Value, ValueRef};
pub use watch::Watched;

/// Shared bytes.
pub type Blob = std::sync::Arc<[u8]>;

/// A stream seals its newest entries once they reach this size. Each block is a file.
pub const BLOCK_BYTES: usize = 256 << 10;

pub const DATABASES: usize = 16;

/// The deadline of what does not expire. All others are Unix times in milliseconds, and the last
/// millisecond in which the key or field is alive.
pub const NEVER: u64 = u64::MAX;

/// How many keys are worth passing to [`Keyspace::warm`] at once.
pub const WARM_GROUP: usize = 16;
