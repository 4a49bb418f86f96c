//! `belfry watch`.

use std::ffi::OsString;
use std::io;
use std::pin::pin;

use anyhow::Result;
use belfry_client::{Ack, Change, ChangeKind, Error, FieldChange, Position, Update, Watch};
use futures_util::{StreamExt, stream};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::json;

use crate::connect::{Connection, with_advice};
use crate::output::{Output, bytes_entry, notice};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  belfry watch leader
  belfry watch user: --prefix --snapshot --json")]
pub struct Args {
    /// The key, or with --prefix the start of the keys
    key: OsString,
    /// Watch every key that starts with KEY; '' is the whole database
    #[arg(short, long)]
    prefix: bool,
    /// First print what the keys hold now
    #[arg(short, long, conflicts_with = "after")]
    snapshot: bool,
    /// Resume after this position, such as 42@9f3c0b5e71d2a846, or after a revision
    #[arg(long, value_name = "POSITION")]
    after: Option<Position>,
    /// The database
    #[arg(long, value_name = "N", default_value_t = 0)]
    db: u32,
    /// Print each change and each notice as a line of JSON
    #[arg(long)]
    json: bool,
    /// Exit after this many changes
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    fn watch(&self) -> Watch {
        let watch = match self.prefix {
            true => Watch::prefix(self.key.as_encoded_bytes()),
            false => Watch::key(self.key.as_encoded_bytes()),
        };
        match self.after {
            Some(position) => watch.after(position),
            None if self.snapshot => watch.with_snapshot(),
            None => watch,
        }
    }
}

/// What the command has to tell.
enum Record {
    Update(Update, Option<Position>),
    Failed(Error),
    Reconnecting(Error),
    Reconnected(String),
}

pub async fn run(args: Args) -> Result<()> {
    crate::hint::watched_key(&args.key);
    let client = args.connection.connect_silently(Ack::Unspecified).await?;
    let mut output = Output::new();
    let watcher = match client.db(args.db).watch(args.watch()).await {
        Ok(watcher) => watcher,
        Err(error) => return report(&mut output, args.json, Record::Failed(error)),
    };
    notice("watching");
    if let Some(position) = watcher.position().filter(|_| !args.json) {
        notice(format_args!("the changes follow position {position}"));
    }

    let updates = stream::unfold(watcher, async |mut watcher| {
        let record = match watcher.next().await? {
            Ok(update) => Record::Update(update, watcher.position()),
            Err(error) => Record::Failed(error),
        };
        Some((record, watcher))
    });
    let node_changes = (client.node_changes())
        .map(|change| change.map_or_else(Record::Reconnecting, Record::Reconnected));
    let node_first = |(): &mut ()| stream::PollNext::Left;
    let mut records = pin!(stream::select_with_strategy(
        node_changes,
        updates,
        node_first
    ));
    let mut left = args.count.unwrap_or(u64::MAX);
    while left > 0
        && let Some(record) = output.next(&mut records).await?
    {
        left -= u64::from(matches!(record, Record::Update(Update::Change(_), _)));
        report(&mut output, args.json, record)?;
    }
    Ok(output.flush()?)
}

/// Fails if the record ends the watch.
fn report(output: &mut Output, json: bool, record: Record) -> Result<()> {
    let (text, fields) = match record {
        Record::Update(Update::Change(change), position) => {
            return Ok(match json {
                true => output.json_line(&Json(&change, position)),
                false => print(output, &change),
            }?);
        }
        Record::Update(Update::SnapshotStarted, _) => (
            "a snapshot follows".to_owned(),
            json!({"event": "snapshot_start"}),
        ),
        Record::Update(Update::SnapshotEnded { revision }, position) => {
            let position = position.unwrap_or(revision.into()).to_string();
            (
                format!("the snapshot ends at {position}"),
                json!({"event": "snapshot_end", "revision": revision, "position": position}),
            )
        }
        Record::Reconnecting(reason) => (
            format!("{reason}; reconnecting"),
            json!({"event": "reconnecting", "reason": reason.to_string()}),
        ),
        Record::Reconnected(node) => (
            format!("connected to {node}"),
            json!({"event": "reconnected", "node": node}),
        ),
        Record::Failed(error) => {
            if let (true, Error::HistoryLost(reason)) = (json, &error) {
                output.json_line(&json!({"event": "gap", "reason": reason}))?;
            }
            output.flush()?;
            return Err(with_advice(error));
        }
    };
    if json {
        return Ok(output.json_line(&fields)?);
    }
    output.flush()?;
    notice(text);
    Ok(())
}

/// Redis's name for the event.
fn name(change: &Change) -> &str {
    match change.name.as_str() {
        "" => "snapshot",
        name => name,
    }
}

fn has_field_values(change: &Change) -> bool {
    matches!(
        change.kind(),
        ChangeKind::FieldsSet | ChangeKind::HashReplaced
    )
}

/// `REVISION EVENT KEY [VALUE | FIELD[=VALUE]...]`. A key of a snapshot has revision 0.
fn print(output: &mut Output, change: &Change) -> io::Result<()> {
    let start = format!("{} {} ", change.revision, name(change));
    let mut parts = vec![start.as_bytes(), &change.key];
    if change.kind() == ChangeKind::Set {
        parts.extend([&b" "[..], &change.value]);
    }
    for field in &change.fields {
        parts.extend([&b" "[..], &field.name]);
        if has_field_values(change) {
            parts.extend([&b"="[..], &field.value]);
        }
    }
    output.line(parts)
}

struct Json<'a>(&'a Change, Option<Position>);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(change, position) = *self;
        let kind = change.kind().as_str_name();
        let mut map = serializer.serialize_map(None)?;
        if let Some(position) = position {
            map.serialize_entry("revision", &change.revision)?;
            map.serialize_entry("position", &format_args!("{position}"))?;
        }
        map.serialize_entry("event", name(change))?;
        map.serialize_entry("kind", &kind.replace("EVENT_KIND_", "").to_lowercase())?;
        bytes_entry(&mut map, "key", &change.key)?;
        if change.kind() == ChangeKind::Set {
            bytes_entry(&mut map, "value", &change.value)?;
        }
        if !change.fields.is_empty() {
            let fields = change.fields.iter().map(|field| JsonField(change, field));
            map.serialize_entry("fields", &fields.collect::<Vec<_>>())?;
        }
        end_with_expiry(map, change.expires_at_ms)
    }
}

struct JsonField<'a>(&'a Change, &'a FieldChange);

impl Serialize for JsonField<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(change, field) = *self;
        let mut map = serializer.serialize_map(None)?;
        bytes_entry(&mut map, "name", &field.name)?;
        if has_field_values(change) {
            bytes_entry(&mut map, "value", &field.value)?;
        }
        end_with_expiry(map, field.expires_at_ms)
    }
}

fn end_with_expiry<M: SerializeMap>(mut map: M, expiry: Option<u64>) -> Result<M::Ok, M::Error> {
    if let Some(time) = expiry {
        map.serialize_entry("expires_at_ms", &time)?;
    }
    map.end()
}
