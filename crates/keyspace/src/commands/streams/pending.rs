//! Listing, acknowledging and releasing a group's pending entries.

use super::args::{ids, not_negative, range_end, range_start, unrecognized_option};
use super::{check_room, no_key_or_group};
use crate::commands::args::{Keyword, integer, positive};
use crate::error::Result;
use crate::stream::{Group, MOST_DELIVERIES, Pending};
use crate::writer::Writer;
use crate::{Answer, Args, Error, Reader, StreamId};

pub fn xack(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let acknowledged = db.edit_stream(args[1], |stream, _| {
        let acknowledged = stream.edit_group(args[2], |_, group| {
            let ids = ids(&args[3..])?.into_iter();
            Ok(ids.filter(|&id| group.acknowledge(id)).count())
        });
        acknowledged.unwrap_or(Ok(0))
    })?;
    if acknowledged.is_none() {
        db.missed(args[1]);
    }
    out.count(acknowledged.unwrap_or(0));
    Ok(())
}

pub fn xnack(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (key, name) = (args[1], args[2]);
    let group = db.stream(key)?.and_then(|stream| stream.group(name));
    let group = group.ok_or_else(|| no_key_or_group(key, name, ""))?;
    let recount: fn(u64) -> u64 = match Keyword::new(args[3]).get() {
        b"SILENT" => |deliveries| deliveries.saturating_sub(1),
        b"FAIL" => |deliveries| deliveries,
        b"FATAL" => |_| MOST_DELIVERIES,
        _ => return Err(Error::Refused("mode must be SILENT, FAIL, or FATAL")),
    };
    let (mut rest, mut words, mut deliveries, mut is_forced) = (&args[4..], None, None, false);
    while let [word, after @ ..] = rest {
        rest = match (Keyword::new(word).get(), after) {
            (b"IDS", [count, after @ ..]) => {
                let count = positive(count, "numids must be a positive integer")?;
                let (listed, after) = (after.split_at_checked(count))
                    .ok_or(Error::Refused("number of IDs doesn't match numids"))?;
                words = Some(listed);
                after
            }
            (b"RETRYCOUNT", [count, after @ ..]) => {
                let complaint = "Invalid RETRYCOUNT value, must be >= 0";
                deliveries = Some(not_negative(integer(count)?, complaint)?);
                after
            }
            (b"FORCE", _) => {
                is_forced = true;
                after
            }
            _ => return Err(unrecognized_option("XNACK", word)),
        };
    }
    let ids = ids(words.ok_or(Error::Refused("syntax error, expected IDS keyword"))?)?;
    check_room(db, group, None, is_forced)?;
    let mut released = 0;
    db.edit_stream(key, |stream, effects| {
        effects.wake_readers();
        Ok(stream.edit_group(name, |entries, group| {
            for id in ids {
                let before = match group.pending(id) {
                    Some(pending) => pending.deliveries,
                    None if is_forced && entries.get(id).is_some() => 0,
                    None => continue,
                };
                group.assign(id, None, 0, deliveries.unwrap_or(recount(before)));
                released += 1;
            }
        }))
    })?;
    out.count(released);
    Ok(())
}

/// Which entries the long form of `XPENDING` lists.
struct Filter<'a> {
    idle_ms: u64,
    count: usize,
    start: StreamId,
    end: StreamId,
    consumer: Option<&'a [u8]>,
}

impl<'a> Filter<'a> {
    fn parse(words: Args<'a>) -> Result<Option<Self>> {
        let (idle_ms, words) = match words {
            [] => return Ok(None),
            _ if !(3..=6).contains(&words.len()) => return Err(Error::Syntax),
            [idle, ms, rest @ ..] if idle.eq_ignore_ascii_case(b"idle") => (integer(ms)?, rest),
            _ => (0, words),
        };
        let [start, end, count, rest @ ..] = words else {
            return Err(Error::Syntax);
        };
        Ok(Some(Self {
            idle_ms: idle_ms.max(0) as u64,
            count: integer(count)?.max(0) as usize,
            start: range_start(start)?,
            end: range_end(end)?,
            consumer: rest.first().copied(),
        }))
    }

    fn write<'p>(&self, pending: impl Iterator<Item = &'p Pending>, now: u64, out: &mut Answer) {
        let listed: Vec<_> = (pending.take_while(|pending| pending.id <= self.end))
            .filter(|pending| pending.is_idle_for(self.idle_ms, now))
            .take(self.count)
            .collect();
        out.array(listed.len());
        for pending in listed {
            out.array(4);
            out.stored_id(pending.id);
            out.data(pending.owner.as_deref().unwrap_or_default());
            out.integer((pending.owner.as_ref()).map_or(-1, |_| pending.idle_ms(now) as i64));
            out.integer(pending.deliveries as i64);
        }
    }
}

pub fn xpending(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let (key, name, filter) = (args[1], args[2], Filter::parse(&args[3..])?);
    let group = db.stream(key)?.and_then(|stream| stream.group(name));
    let group = group.ok_or_else(|| no_key_or_group(key, name, ""))?;
    let Some(filter) = filter else {
        write_summary(group, out);
        return Ok(());
    };
    match filter.consumer.map(|name| group.consumer(name)) {
        None => filter.write(group.pending_from(filter.start), db.now, out),
        Some(Some(own)) => filter.write(group.pending_of(own, filter.start), db.now, out),
        Some(None) => out.array(0),
    }
    Ok(())
}

fn write_summary(group: &Group, out: &mut Answer) {
    out.array(4);
    out.count(group.pending_count());
    let Some(ends) = group.pending_ends() else {
        out.null();
        out.null();
        return out.null_array();
    };
    ends.into_iter().for_each(|id| out.stream_id(id));
    let owners = group.consumers().filter(|owner| owner.pending_count() > 0);
    out.array(owners.clone().count());
    for owner in owners {
        out.array(2);
        out.data(&owner.name);
        out.bulk(itoa::Buffer::new().format(owner.pending_count()));
    }
}
