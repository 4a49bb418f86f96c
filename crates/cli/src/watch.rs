//! `belfry watch`.

use std::ffi::OsString;
use std::io;

use anyhow::Result;
use belfry_client::{Change, ChangeKind, FieldChange, Update, Watch};
use serde::ser::{Serialize, SerializeMap, Serializer};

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
    /// Resume after this revision
    #[arg(long, value_name = "REVISION")]
    after: Option<u64>,
    /// The database
    #[arg(long, value_name = "N", default_value_t = 0)]
    db: u32,
    /// Print each change as a line of JSON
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
            Some(revision) => watch.after(revision),
            None if self.snapshot => watch.with_snapshot(),
            None => watch,
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let client = args.connection.connect().await?.db(args.db);
    let mut watcher = client.watch(args.watch()).await.map_err(with_advice)?;
    notice("watching");

    let mut output = Output::new();
    let mut left = args.count.unwrap_or(u64::MAX);
    while left > 0
        && let Some(update) = output.next(&mut watcher).await?
    {
        let text = match update.map_err(with_advice)? {
            Update::Change(change) => {
                match args.json {
                    true => output.json_line(&Json(&change))?,
                    false => print(&mut output, &change)?,
                }
                left -= 1;
                continue;
            }
            Update::SnapshotStarted => "a snapshot follows".to_owned(),
            Update::SnapshotEnded { revision } => format!("the snapshot ends at {revision}"),
        };
        output.flush()?;
        notice(text);
    }
    Ok(output.flush()?)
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

/// `REVISION EVENT KEY [VALUE | FIELD[=VALUE]...]`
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

struct Json<'a>(&'a Change);

impl Serialize for Json<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(change) = *self;
        let kind = change.kind().as_str_name();
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("revision", &change.revision)?;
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
