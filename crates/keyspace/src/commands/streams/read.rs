//! Reading entries, alone or in a group.

use super::args::{id, integer_or, not_negative, range_end, range_start};
use super::groups::see_consumer;
use super::{check_room, no_key_or_group};
use crate::commands::args::{Keyword, integer};
use crate::error::Result;
use crate::stream::{
    ByteBudget, Extent, Found, Group, Stream, StreamEntries, claimable, write_elements,
    write_entries,
};
use crate::writer::Writer;
use crate::{Answer, Args, Error, Reader, StreamId};

/// Redis refuses a timeout whose deadline would overflow. This leaves room for any clock.
const LONGEST_BLOCK_MS: u64 = i64::MAX as u64 - (1 << 42);

/// The arguments of `XREAD` or `XREADGROUP`.
#[derive(Debug, Clone, Copy)]
pub struct StreamRead<'a> {
    /// 0 means for ever. The keyspace never waits: that is for whoever runs the command.
    pub block_ms: Option<u64>,
    /// For each stream.
    pub count: usize,
    /// The group and the consumer.
    pub group: Option<(&'a [u8], &'a [u8])>,
    pub claim_idle_ms: Option<u64>,
    pub no_ack: bool,
    pub keys: Args<'a>,
    pub ids: Args<'a>,
}

/// Where the keys start. A group or a consumer may itself be called `streams`.
pub fn first_key(args: Args) -> usize {
    let mut at = 1;
    while let Some(word) = args.get(at) {
        at += match Keyword::new(word).get() {
            b"STREAMS" => return at + 1,
            b"GROUP" => 3,
            b"COUNT" | b"BLOCK" | b"CLAIM" => 2,
            _ => 1,
        };
    }
    args.len()
}

impl<'a> StreamRead<'a> {
    pub fn parse(args: Args<'a>) -> Result<Self> {
        let (name, mut rest) = args.split_first().ok_or(Error::Syntax)?;
        let in_group = name.eq_ignore_ascii_case(b"xreadgroup");
        let only_in_group = |option| match in_group {
            true => Ok(()),
            false => Err(Error::Explained(format!(
                "The {option} option is only supported by XREADGROUP. You called XREAD instead."
            ))),
        };
        let mut read = Self {
            block_ms: None,
            count: usize::MAX,
            group: None,
            claim_idle_ms: None,
            no_ack: false,
            keys: &[],
            ids: &[],
        };
        let streams = loop {
            let (word, after) = rest.split_first().ok_or(Error::Syntax)?;
            rest = match (Keyword::new(word).get(), after) {
                (b"STREAMS", [_, ..]) => break after,
                (b"BLOCK", [ms, after @ ..]) => {
                    read.block_ms = Some(parse_timeout_ms(ms)?);
                    after
                }
                (b"COUNT", [count, after @ ..]) => {
                    let count = usize::try_from(integer(count)?).ok();
                    read.count = count.filter(|&count| count > 0).unwrap_or(usize::MAX);
                    after
                }
                (b"CLAIM", [ms, after @ ..]) => {
                    only_in_group("CLAIM")?;
                    let ms = integer_or(ms, "min-idle-time is not an integer or out of range")?;
                    let complaint = "min-idle-time must be a positive integer";
                    read.claim_idle_ms = Some(not_negative(ms, complaint)?);
                    after
                }
                (b"GROUP", [group, consumer, after @ ..]) => {
                    only_in_group("GROUP")?;
                    read.group = Some((group, consumer));
                    after
                }
                (b"NOACK", _) => {
                    only_in_group("NOACK")?;
                    read.no_ack = true;
                    after
                }
                _ => return Err(Error::Syntax),
            };
        };
        (read.keys, read.ids) = streams.split_at(streams.len() / 2);
        Err(Error::Refused(match (streams.len() % 2, in_group) {
            (1, true) => {
                "Unbalanced 'xreadgroup' list of streams: for each stream key an ID or '>' must be specified."
            }
            (1, false) => {
                "Unbalanced 'xread' list of streams: for each stream key an ID, '+', or '$' must be specified."
            }
            (_, true) if read.group.is_none() => "Missing GROUP option for XREADGROUP",
            _ => return Ok(read),
        }))
    }
}

pub fn parse_timeout_ms(text: &[u8]) -> Result<u64> {
    let ms = integer_or(text, "timeout is not an integer or out of range")?;
    let ms = Some(not_negative(ms, "timeout is negative")?);
    (ms.filter(|&ms| ms <= LONGEST_BLOCK_MS)).ok_or(Error::Refused("timeout is out of range"))
}

pub fn xlen(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.integer(db.stream(args[1])?.map_or(0, Stream::len) as i64);
    Ok(())
}

pub fn xrange(db: &mut Reader, out: &mut Answer, args: Args, is_reversed: bool) -> Result {
    let start = range_start(args[2 + usize::from(is_reversed)])?;
    let end = range_end(args[3 - usize::from(is_reversed)])?;
    let mut count = usize::MAX;
    for option in args[4..].chunks(2) {
        count = match (Keyword::new(option[0]).get(), option) {
            (b"COUNT", [_, count]) => integer(count)?.max(0) as usize,
            _ => return Err(Error::Syntax),
        };
    }
    let is_within = |found: &Found| (start..=end).contains(&found.id);
    match db.stream(args[1])?.map(|stream| &stream.entries) {
        None => out.array(0),
        Some(_) if count == 0 => out.null_array(),
        Some(entries) if is_reversed => {
            write_all(
                entries
                    .iter_back_from(end)
                    .take_while(is_within)
                    .take(count),
                out,
            )?;
        }
        Some(entries) => write_all(
            entries.iter_from(start).take_while(is_within).take(count),
            out,
        )?,
    }
    Ok(())
}

/// Writes all of `entries`, or fails before it has gone through more than a reply can hold.
pub(super) fn write_all<'a>(entries: impl Iterator<Item = Found<'a>>, out: &mut Answer) -> Result {
    let (mut budget, mut found) = (ByteBudget::REPLY, Vec::new());
    budget.take(entries, &mut found);
    if budget.is_spent() {
        return Err(Error::ReplyTooLarge(Answer::MAX));
    }
    write_entries(&found, out);
    Ok(())
}

pub fn xread(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let read = StreamRead::parse(args)?;
    let mut positions = Vec::with_capacity(read.keys.len());
    for (key, &word) in read.keys.iter().zip(read.ids) {
        let stream = db.stream(key)?;
        positions.push(match word {
            b"$" => stream.map(Stream::last_id).unwrap_or_default(),
            b"+" => (stream.and_then(|stream| stream.entries.last()?.id.previous())).unwrap_or_default(),
            b">" => return Err(Error::Refused(
                "The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
            )),
            _ => id(word)?,
        });
    }
    let (mut budget, start, mut served) = (ByteBudget::READ, out.start_streams(), 0);
    for (key, position) in read.keys.iter().zip(positions) {
        let mut found = Vec::new();
        if let Some(stream) = db.stream(key)? {
            let entries = stream.entries.iter_after(position);
            budget.take(entries.take(read.count), &mut found);
        }
        served += write_stream(key, &found, out);
    }
    out.finish_streams(start, served);
    Ok(())
}

/// Returns how many streams it wrote: none, if there are no entries.
fn write_stream(key: &[u8], found: &[Found], out: &mut Answer) -> usize {
    if !found.is_empty() {
        out.bulk(key);
        write_entries(found, out);
    }
    found.len().min(1)
}

pub fn xreadgroup(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let read = StreamRead::parse(args)?;
    let (name, consumer) = read.group.ok_or(Error::Syntax)?;
    let mut histories = Vec::with_capacity(read.keys.len());
    for (key, &word) in read.keys.iter().zip(read.ids) {
        db.note_miss(key);
        let group = db.stream(key)?.and_then(|stream| stream.group(name));
        let context = " in XREADGROUP with GROUP option";
        let group = group.ok_or_else(|| no_key_or_group(key, name, context))?;
        let history_start = match word {
            b">" => None,
            [sign @ (b'$' | b'+')] => return Err(meaningless_id(char::from(*sign))),
            _ => id(word)?.next(),
        };
        check_room(
            db,
            group,
            Some(consumer),
            history_start.is_none() && !read.no_ack,
        )?;
        histories.push(history_start);
    }
    let mut reading = GroupRead {
        read,
        consumer,
        now: db.call.now,
        budget: ByteBudget::READ,
    };
    let (start, mut served) = (out.start_streams(), 0);
    for (key, history_start) in read.keys.iter().zip(histories) {
        db.edit_stream(key, |stream, effects| {
            let extent = stream.extent();
            Ok(stream.edit_group(name, |entries, group| {
                see_consumer(group, effects, consumer, reading.now);
                if let Some(start) = history_start {
                    out.bulk(key);
                    reading.redeliver(entries, group, start, out);
                    served += 1;
                } else {
                    served += write_stream(key, &reading.deliver(entries, group, extent), out);
                }
            }))
        })?;
    }
    out.finish_streams(start, served);
    Ok(())
}

fn meaningless_id(sign: char) -> Error {
    Error::Explained(format!(
        "The {sign} ID is meaningless in the context of XREADGROUP: you want to read the history of this consumer by specifying a proper ID, or use the > ID to get new messages. The {sign} ID would just return an empty result set."
    ))
}

struct GroupRead<'a> {
    read: StreamRead<'a>,
    consumer: &'a [u8],
    now: u64,
    budget: ByteBudget,
}

impl GroupRead<'_> {
    /// Takes what has been idle for too long, if asked to, and then what is new.
    fn deliver<'e>(
        &mut self,
        entries: &'e StreamEntries,
        group: &mut Group,
        extent: Extent,
    ) -> Vec<Found<'e>> {
        let (read, now, mut found) = (self.read, self.now, Vec::new());
        let idle = read.claim_idle_ms.into_iter().flat_map(|least_ms| {
            claimable(entries, group)
                .take_while(move |(pending, _)| pending.idle_ms(now) >= least_ms)
                .map(|(pending, mut found)| {
                    found.delivery = Some((pending.idle_ms(now), pending.deliveries));
                    found
                })
        });
        self.budget.take(idle.take(read.count), &mut found);
        let claimed = found.len();
        if claimed == 0 || !self.budget.is_spent() {
            let new = entries.iter_after(group.last_delivered);
            self.budget.take(new.take(read.count - claimed), &mut found);
        }
        for entry in &found[..claimed] {
            let deliveries = entry.delivery.map_or(0, |(_, deliveries)| deliveries);
            group.assign(entry.id, Some(self.consumer), now, deliveries + 1);
        }
        for entry in &mut found[claimed..] {
            entry.delivery = read.claim_idle_ms.map(|_| (0, 0));
            extent.advance(group, entry.id);
            if !read.no_ack {
                group.assign(entry.id, Some(self.consumer), now, 1);
            }
        }
        if claimed > 0 || !found.is_empty() && !read.no_ack {
            group.set_active(self.consumer, now);
        }
        found
    }

    /// Writes the consumer's own pending entries from `start` on.
    fn redeliver(
        &mut self,
        entries: &StreamEntries,
        group: &mut Group,
        start: StreamId,
        out: &mut Answer,
    ) {
        let mut history = Vec::new();
        let own = group.consumer(self.consumer).into_iter();
        for pending in (own.flat_map(|own| group.pending_of(own, start))).take(self.read.count) {
            let found = entries.get(pending.id);
            history.push((pending.id, pending.deliveries, found));
            if !self.budget.spend(found.as_ref()) {
                break;
            }
        }
        out.array(history.len());
        let mut unwritten = Vec::new();
        for (id, deliveries, found) in history {
            if let Some(found) = found {
                group.assign(id, Some(self.consumer), self.now, deliveries + 1);
                unwritten.push(found);
            } else {
                write_elements(&std::mem::take(&mut unwritten), out);
                out.array(2);
                out.stored_id(id);
                out.null_array();
            }
        }
        write_elements(&unwritten, out);
    }
}
