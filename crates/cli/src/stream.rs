//! `belfry stream`.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use belfry_client::{Appender, Consume, Entry, EntryId, Read, StreamInfo};
use belfry_config::units;
use bytesize::ByteSize;
use futures_util::FutureExt;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::connect::{Connection, with_advice};
use crate::output::{Output, bytes_entry, notice};
use crate::publish::BYTE_ORDER_MARK;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Append an entry, or one for each line of standard input
    Add(AddArgs),
    /// Print a stream's entries
    Read(ReadArgs),
    /// Take entries as a member of a group, and acknowledge each once it is printed
    Consume(ConsumeArgs),
    /// Show a stream's length, and how far each group has got
    Info(Common),
}

#[derive(clap::Args)]
pub struct Common {
    /// The stream's key
    key: OsString,
    /// The database, 0 to 15
    #[arg(long, default_value = "0")]
    db: u32,
    /// Print lines of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
#[command(after_help = "Prints the last entry's id.

Examples:
  belfry stream add orders item bell count 2
  tail -f app.log | belfry stream add logs --max-length 1000000")]
pub struct AddArgs {
    #[command(flatten)]
    common: Common,
    /// Without any, each line of standard input is an entry with the one field `data`
    #[arg(value_name = "FIELD VALUE", allow_negative_numbers = true, help_heading = None)]
    fields: Vec<OsString>,
    /// Trim the stream to about this many entries
    #[arg(long, value_name = "N", help_heading = None)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    max_length: Option<u64>,
    /// The longest line to read from standard input
    #[arg(long, value_name = "SIZE", default_value = "16MiB", help_heading = None)]
    #[arg(value_parser = units::size)]
    max_payload: ByteSize,
}

#[derive(clap::Args)]
pub struct ReadArgs {
    /// Start after this entry [default: at the first]
    #[arg(long, value_name = "ID")]
    after: Option<EntryId>,
    /// Go on with new entries as they come
    #[arg(short, long)]
    follow: bool,
    /// Print only the entries that come from now on
    #[arg(long, conflicts_with = "after")]
    new: bool,
    /// Exit after this many entries
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct ConsumeArgs {
    /// If the group has to be created, start it with new entries and not with the first
    #[arg(long)]
    new: bool,
    /// Exit after this many entries
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    /// Take over what a consumer has left unacknowledged for this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = units::duration)]
    redeliver_after: Duration,
    /// The most entries to hold unacknowledged
    #[arg(long, value_name = "N", default_value = "1000")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_unacked: u32,
    #[command(flatten)]
    common: Common,
    /// The group; each entry goes to one of its consumers
    #[arg(help_heading = None)]
    group: OsString,
    /// A name that no other running member of the group has
    #[arg(help_heading = None)]
    consumer: OsString,
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Add(args) => add(args).await,
        Command::Read(args) => read(args).await,
        Command::Consume(args) => consume(args).await,
        Command::Info(common) => info(common).await,
    }
}

impl Common {
    async fn client(&self) -> Result<belfry_client::Client> {
        Ok(self.connection.connect().await?.db(self.db))
    }

    fn key(&self) -> &[u8] {
        self.key.as_encoded_bytes()
    }

    fn print(&self, output: &mut Output, entry: &Entry) -> io::Result<()> {
        if self.json {
            return output.json_line(&Json(entry));
        }
        let id = entry.id.to_string();
        let fields = entry.fields.iter();
        let parts = fields.flat_map(|field| [&b" "[..], &field.name, b"=", &field.value]);
        output.line([id.as_bytes()].into_iter().chain(parts))
    }
}

async fn add(args: AddArgs) -> Result<()> {
    let (pairs, []) = args.fields.as_chunks() else {
        bail!("the last field has no value");
    };
    let common = &args.common;
    let client = common.client().await?;
    let mut appender = client.appender(common.key(), args.max_length);
    let queued = if pairs.is_empty() {
        append_lines(&mut appender, args.max_payload).await
    } else {
        let fields = pairs.iter();
        let fields =
            fields.map(|[name, value]| (name.as_encoded_bytes(), value.as_encoded_bytes()));
        appender.append(fields).await.map_err(with_advice)
    };
    // Even after an error, the lines before it must arrive.
    let flushed = appender.flush().await.map_err(with_advice);
    let added = appender.appended();
    let last = match queued.and(flushed) {
        Err(error) if pairs.is_empty() => {
            Err(error.context(format!("stopped after {added} lines")))
        }
        outcome => outcome,
    };
    let (id, mut output) = (last?.map(|id| id.to_string()), Output::new());
    match id {
        _ if common.json => output.json_line(&json!({"id": id, "added": added}))?,
        Some(id) => output.line([id.as_bytes()])?,
        None => {}
    }
    Ok(output.flush()?)
}

async fn append_lines(appender: &mut Appender, limit: ByteSize) -> Result<()> {
    if io::stdin().is_terminal() {
        notice("each line is an entry; end with Ctrl-D");
    }
    let mut input = BufReader::with_capacity(256 << 10, tokio::io::stdin());
    let (mut line, mut mark) = (Vec::new(), BYTE_ORDER_MARK);
    loop {
        line.clear();
        let mut bounded = (&mut input).take(limit.0.saturating_add((mark.len() + 2) as u64));
        let read = tokio::select! {
            biased;
            read = bounded.read_until(b'\n', &mut line) => read,
            // A failure is reported at once, however long the next line takes to come.
            Err(error) = appender.flush() => return Err(with_advice(error)),
        };
        if read.context("cannot read standard input")? == 0 {
            return Ok(());
        }
        let data = line
            .strip_prefix(std::mem::take(&mut mark))
            .unwrap_or(&line);
        let data = data.strip_suffix(b"\n").unwrap_or(data);
        let data = data.strip_suffix(b"\r").unwrap_or(data);
        ensure!(
            data.len() as u64 <= limit.0,
            "the next is longer than --max-payload ({limit})"
        );
        let queued = appender.append([("data", data)]).await;
        queued.map_err(with_advice)?;
    }
}

async fn read(args: ReadArgs) -> Result<()> {
    let common = &args.common;
    let mut read = Read::stream(common.key()).after(args.after.unwrap_or_default());
    if args.new {
        read = read.only_new();
    } else if args.follow {
        read = read.follow();
    }
    let client = common.client().await?;
    let mut reader = client.read(read).await.map_err(with_advice)?;
    if args.new || args.follow {
        notice("following");
    }
    let mut output = Output::new();
    for _ in 0..args.count.unwrap_or(u64::MAX) {
        let Some(entry) = output.next(&mut reader).await? else {
            break;
        };
        common.print(&mut output, &entry.map_err(with_advice)?)?;
    }
    Ok(output.flush()?)
}

async fn consume(args: ConsumeArgs) -> Result<()> {
    let (common, mut left) = (&args.common, args.count.unwrap_or(u64::MAX));
    let (group, name) = (&args.group, &args.consumer);
    let mut consume = Consume::new(
        common.key(),
        group.as_encoded_bytes(),
        name.as_encoded_bytes(),
    )
    .max_unacked(left.min(args.max_unacked.into()) as u32)
    .redeliver_after(args.redeliver_after);
    if args.new {
        consume = consume.only_new();
    }
    let client = common.client().await?;
    let mut consumer = client.consume(consume).await.map_err(with_advice)?;
    notice("consuming");

    let (mut output, mut printed) = (Output::new(), Vec::new());
    let mut interrupted = std::pin::pin!(tokio::signal::ctrl_c());
    let print_all = async {
        while left > 0 {
            let mut next = tokio::select! {
                biased;
                _ = &mut interrupted => break,
                next = consumer.next() => Some(next.context("the consumer has ended")?),
            };
            while let Some(entry) = next {
                let entry = entry.map_err(with_advice)?;
                common.print(&mut output, &entry)?;
                printed.push(entry.id);
                left -= 1;
                next = (left > 0)
                    .then(|| consumer.next().now_or_never()?)
                    .flatten();
            }
            output.flush()?;
            printed.drain(..).for_each(|id| consumer.ack(id));
        }
        Ok(())
    };
    let outcome: Result<()> = print_all.await;
    outcome.and(consumer.close().await.map_err(with_advice))
}

async fn info(common: Common) -> Result<()> {
    let client = common.client().await?;
    let info = client.stream_info(common.key()).await;
    let (info, mut output) = (info.map_err(with_advice)?, Output::new());
    if common.json {
        output.json_line(&Json(&info))?;
        return Ok(output.flush()?);
    }
    let (length, disk) = (info.length, ByteSize(info.disk_bytes));
    let ids = match info.first_id.as_str() {
        "" => format!("last id {}", info.last_id),
        first => format!("from {first} to {}", info.last_id),
    };
    output.line([format!("length {length}, {ids}, {disk} on disk").as_bytes()])?;
    for group in &info.groups {
        let lag = group.lag.map_or("unknown".into(), |lag| lag.to_string());
        let oldest = group.oldest_pending_ms.map(|ms| ms as f64 / 1000.0);
        let oldest = oldest.map_or(String::new(), |age| format!(" (the oldest {age:.1} s)"));
        let (pending, consumers) = (group.pending, group.consumers);
        let figures = format!(": lag {lag}, pending {pending}{oldest}, consumers {consumers}");
        output.line([&b"group "[..], &group.name, figures.as_bytes()])?;
    }
    Ok(output.flush()?)
}

struct Json<'a, T>(&'a T);

impl Serialize for Json<'_, Entry> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.0.id.to_string())?;
        map.serialize_entry("fields", &Vec::from_iter(self.0.fields.iter().map(Json)))?;
        if self.0.earlier_deliveries > 0 {
            map.serialize_entry("earlier_deliveries", &self.0.earlier_deliveries)?;
        }
        map.end()
    }
}

impl Serialize for Json<'_, belfry_client::Field> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        bytes_entry(&mut map, "name", &self.0.name)?;
        bytes_entry(&mut map, "value", &self.0.value)?;
        map.end()
    }
}

impl Serialize for Json<'_, StreamInfo> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (info, mut map) = (self.0, serializer.serialize_map(None)?);
        map.serialize_entry("length", &info.length)?;
        map.serialize_entry(
            "first_id",
            &Some(&info.first_id).filter(|id| !id.is_empty()),
        )?;
        map.serialize_entry("last_id", &info.last_id)?;
        map.serialize_entry("entries_added", &info.entries_added)?;
        map.serialize_entry("disk_bytes", &info.disk_bytes)?;
        map.serialize_entry("groups", &Vec::from_iter(info.groups.iter().map(Json)))?;
        map.end()
    }
}

impl Serialize for Json<'_, belfry_client::GroupInfo> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (group, mut map) = (self.0, serializer.serialize_map(None)?);
        bytes_entry(&mut map, "name", &group.name)?;
        map.serialize_entry("consumers", &group.consumers)?;
        map.serialize_entry("pending", &group.pending)?;
        map.serialize_entry("last_delivered_id", &group.last_delivered_id)?;
        map.serialize_entry("lag", &group.lag)?;
        map.serialize_entry("oldest_pending_ms", &group.oldest_pending_ms)?;
        map.end()
    }
}
