//! `XINFO`.

use super::args::subcommand_syntax;
use super::read::write_all;
use super::{NO_SUCH_KEY, no_group};
use crate::commands::args::integer;
use crate::error::Result;
use crate::stream::{Consumer, Extent, Group, Producers, Stream, write_elements};
use crate::{Answer, Args, Reader, StreamId};

/// How many entries of each kind `FULL` lists, unless it is told.
const DEFAULT_COUNT: usize = 10;

fn number(out: &mut Answer, name: &str, value: impl TryInto<i64>) {
    optional_number(out, name, Some(value.try_into().unwrap_or(i64::MAX)));
}

fn optional_number(out: &mut Answer, name: &str, value: Option<i64>) {
    out.bulk(name);
    match value {
        Some(value) => out.integer(value),
        None => out.null(),
    }
}

fn id(out: &mut Answer, name: &str, id: StreamId) {
    out.bulk(name);
    out.stream_id(id);
}

/// Starts a map of `pairs`, of which the first is the name.
fn named_map(out: &mut Answer, pairs: usize, name: &[u8]) {
    out.map(pairs);
    out.bulk("name");
    out.data(name);
}

fn write_progress(out: &mut Answer, extent: Extent, group: &Group) {
    id(out, "last-delivered-id", group.last_delivered);
    optional_number(out, "entries-read", group.entries_read.map(|n| n as i64));
    optional_number(out, "lag", extent.lag(group));
}

pub fn groups(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let stream = db.stream(args[2])?.ok_or(NO_SUCH_KEY)?;
    let extent = stream.extent();
    out.array(stream.groups().count());
    for group in stream.groups() {
        named_map(out, 6, &group.name);
        number(out, "consumers", group.consumer_count());
        number(out, "pending", group.pending_count());
        write_progress(out, extent, group);
    }
    Ok(())
}

pub fn consumers(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let stream = db.stream(args[2])?.ok_or(NO_SUCH_KEY)?;
    let group = (stream.group(args[3])).ok_or_else(|| no_group(args[2], args[3]))?;
    let since = |ms| db.now.saturating_sub(ms) as i64;
    out.array(group.consumer_count());
    for consumer in group.consumers() {
        named_map(out, 4, &consumer.name);
        number(out, "pending", consumer.pending_count());
        number(out, "idle", since(consumer.seen_ms));
        number(out, "inactive", consumer.active_ms.map_or(-1, since));
    }
    Ok(())
}

pub fn stream(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let stream = db.stream(args[2])?.ok_or(NO_SUCH_KEY)?;
    let is = |word: &[u8], keyword: &[u8]| word.eq_ignore_ascii_case(keyword);
    let full_count = match args[3..] {
        [] => None,
        [full] if is(full, b"full") => Some(DEFAULT_COUNT),
        [full, option, count] if is(full, b"full") && is(option, b"count") => {
            Some(match integer(count)? {
                ..0 => DEFAULT_COUNT,
                0 => usize::MAX,
                count => count as usize,
            })
        }
        _ => return Err(subcommand_syntax(args)),
    };
    out.map(if full_count.is_some() { 15 } else { 16 });
    write_counters(out, stream, db.now);
    let Some(count) = full_count else {
        number(out, "groups", stream.groups().count());
        let (first, last) = (stream.entries.first(), stream.entries.last());
        for (name, entry) in [("first-entry", first), ("last-entry", last)] {
            out.bulk(name);
            match entry {
                Some(entry) => write_elements(&[entry], out),
                None => out.null(),
            }
        }
        return Ok(());
    };
    out.bulk("entries");
    write_all(stream.entries.iter_from(StreamId::MIN).take(count), out)?;
    out.bulk("groups");
    out.array(stream.groups().count());
    let extent = stream.extent();
    (stream.groups()).for_each(|group| write_group(out, extent, group, count));
    Ok(())
}

fn write_counters(out: &mut Answer, stream: &Stream, now: u64) {
    number(out, "length", stream.len());
    // Clients expect these two. Blocks are the nearest thing to Redis's nodes.
    number(out, "radix-tree-keys", stream.entries.segment_count());
    number(out, "radix-tree-nodes", stream.entries.segment_count() + 1);
    id(out, "last-generated-id", stream.last_id);
    id(out, "max-deleted-entry-id", stream.max_deleted_id);
    number(out, "entries-added", stream.entries_added);
    id(
        out,
        "recorded-first-entry-id",
        stream.first_id().unwrap_or_default(),
    );
    let unused = Producers::default();
    let producers = stream.producers.as_deref().unwrap_or(&unused);
    let (producer_count, record_count) = producers.counts(now);
    number(out, "idmp-duration", producers.duration_s);
    number(out, "idmp-maxsize", producers.max_records);
    number(out, "pids-tracked", producer_count);
    number(out, "iids-tracked", record_count);
    number(out, "iids-added", producers.added);
    number(out, "iids-duplicates", producers.duplicates);
}

fn write_group(out: &mut Answer, extent: Extent, group: &Group, count: usize) {
    named_map(out, 8, &group.name);
    write_progress(out, extent, group);
    number(out, "pel-count", group.pending_count());
    number(out, "nacked-count", group.released_count());
    out.bulk("pending");
    out.array(group.pending_count().min(count));
    for pending in group.pending_from(StreamId::MIN).take(count) {
        out.array(4);
        out.stored_id(pending.id);
        out.data(pending.owner.as_deref().unwrap_or_default());
        out.integer(pending.delivered_ms as i64);
        out.integer(pending.deliveries as i64);
    }
    out.bulk("consumers");
    out.array(group.consumer_count());
    (group.consumers()).for_each(|consumer| write_consumer(out, group, consumer, count));
}

fn write_consumer(out: &mut Answer, group: &Group, consumer: &Consumer, count: usize) {
    named_map(out, 5, &consumer.name);
    number(out, "seen-time", consumer.seen_ms);
    number(
        out,
        "active-time",
        consumer.active_ms.map_or(-1, |ms| ms as i64),
    );
    number(out, "pel-count", consumer.pending_count());
    out.bulk("pending");
    out.array(consumer.pending_count().min(count));
    for pending in group.pending_of(consumer, StreamId::MIN).take(count) {
        out.array(3);
        out.stored_id(pending.id);
        out.integer(pending.delivered_ms as i64);
        out.integer(pending.deliveries as i64);
    }
}
