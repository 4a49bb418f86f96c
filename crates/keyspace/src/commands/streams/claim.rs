//! Taking over the entries that are pending for another consumer.

use super::args::{id, integer_or, range_start, unrecognized_option};
use super::groups::see_consumer;
use super::{check_room, no_key_or_group};
use crate::commands::args::{Keyword, positive};
use crate::error::Result;
use crate::stream::{ByteBudget, Found, Group, StreamEntries, write_entries};
use crate::writer::Writer;
use crate::{Answer, Args, Error, StreamId};

/// `XAUTOCLAIM` looks at this many entries for each that it may claim.
const ATTEMPTS_PER_CLAIM: usize = 10;
const BAD_COUNT: &str = "COUNT must be > 0";

struct Claim<'a> {
    consumer: &'a [u8],
    now: u64,
    idle_ms: u64,
    delivered_ms: u64,
    deliveries: Option<u64>,
    is_forced: bool,
    only_ids: bool,
}

enum Attempt<'e> {
    Claimed(Found<'e>),
    /// The entry is gone, and so no longer pending.
    Deleted,
    Passed,
}

impl<'a> Claim<'a> {
    fn new(args: Args<'a>, now: u64, bad_idle: &'static str) -> Result<Self> {
        Ok(Self {
            consumer: args[3],
            now,
            idle_ms: integer_or(args[4], bad_idle)?.max(0) as u64,
            delivered_ms: now,
            deliveries: None,
            is_forced: false,
            only_ids: false,
        })
    }

    /// Runs `claim` on the group that `args` name.
    fn in_group(
        &self,
        db: &mut Writer,
        args: Args,
        claim: impl FnOnce(&StreamEntries, &mut Group),
    ) -> Result {
        check_room(
            db,
            find_group(db, args)?,
            Some(self.consumer),
            self.is_forced,
        )?;
        db.edit_stream(args[1], |stream, effects| {
            effects.wake_readers();
            Ok(stream.edit_group(args[2], |entries, group| {
                see_consumer(group, effects, self.consumer, self.now);
                claim(entries, group);
            }))
        })?;
        Ok(())
    }

    fn attempt<'e>(
        &self,
        entries: &'e StreamEntries,
        group: &mut Group,
        id: StreamId,
    ) -> Attempt<'e> {
        let Some(found) = entries.get(id) else {
            group.acknowledge(id);
            return Attempt::Deleted;
        };
        let before = match group.pending(id) {
            Some(pending) if pending.is_idle_for(self.idle_ms, self.now) => pending.deliveries,
            None if self.is_forced => 1,
            _ => return Attempt::Passed,
        };
        let deliveries = (self.deliveries).unwrap_or(before + u64::from(!self.only_ids));
        group.assign(id, Some(self.consumer), self.delivered_ms, deliveries);
        group.set_active(self.consumer, self.now);
        Attempt::Claimed(found)
    }

    fn write(&self, claimed: &[Found], out: &mut Answer) {
        if !self.only_ids {
            return write_entries(claimed, out);
        }
        out.array(claimed.len());
        claimed.iter().for_each(|found| out.stored_id(found.id));
    }

    /// A time that cannot be right is taken for now: the client's clock may be ahead.
    fn set_delivered(&mut self, ms: i64) {
        self.delivered_ms = u64::try_from(ms).map_or(self.now, |ms| ms.min(self.now));
    }
}

fn find_group<'w>(db: &'w Writer, args: Args) -> Result<&'w Group> {
    let group = db.stream(args[1])?.and_then(|stream| stream.group(args[2]));
    group.ok_or_else(|| no_key_or_group(args[1], args[2], ""))
}

pub fn xclaim(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    db.note_miss(args[1]);
    find_group(db, args)?;
    let mut claim = Claim::new(
        args,
        db.call.now,
        "Invalid min-idle-time argument for XCLAIM",
    )?;
    let ids: Vec<_> = args[5..]
        .iter()
        .map_while(|word| StreamId::parse(word))
        .collect();
    let (mut words, mut last_id) = (args[5 + ids.len()..].iter(), StreamId::MIN);
    while let Some(word) = words.next() {
        match Keyword::new(word).get() {
            b"FORCE" => claim.is_forced = true,
            b"JUSTID" => claim.only_ids = true,
            b"IDLE" if let Some(ms) = words.next() => {
                let ms = integer_or(ms, "Invalid IDLE option argument for XCLAIM")?;
                claim.set_delivered((claim.now as i64).saturating_sub(ms));
            }
            b"TIME" if let Some(ms) = words.next() => {
                claim.set_delivered(integer_or(ms, "Invalid TIME option argument for XCLAIM")?);
            }
            b"RETRYCOUNT" if let Some(count) = words.next() => {
                let count = integer_or(count, "Invalid RETRYCOUNT option argument for XCLAIM")?;
                claim.deliveries = u64::try_from(count).ok();
            }
            b"LASTID" if let Some(word) = words.next() => last_id = id(word)?,
            _ => return Err(unrecognized_option("XCLAIM", word)),
        }
    }
    claim.in_group(db, args, |entries, group| {
        group.last_delivered = group.last_delivered.max(last_id);
        let mut claimed = Vec::new();
        for id in ids {
            if let Attempt::Claimed(found) = claim.attempt(entries, group, id) {
                claimed.push(found);
            }
        }
        claim.write(&claimed, out);
    })
}

pub fn xautoclaim(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    db.note_miss(args[1]);
    let mut claim = Claim::new(
        args,
        db.call.now,
        "Invalid min-idle-time argument for XAUTOCLAIM",
    )?;
    let (start, mut count, mut words) = (range_start(args[5])?, 100, args[6..].iter());
    while let Some(word) = words.next() {
        match Keyword::new(word).get() {
            b"JUSTID" => claim.only_ids = true,
            b"COUNT" if let Some(word) = words.next() => count = positive(word, BAD_COUNT)?,
            _ => return Err(Error::Syntax),
        }
        if count > i64::MAX as usize / size_of::<StreamId>() {
            return Err(Error::Refused(BAD_COUNT));
        }
    }
    claim.in_group(db, args, |entries, group| {
        let first_from = |group: &Group, id| group.pending_from(id).next().map(|first| first.id);
        let (mut claimed, mut deleted, mut budget) = (Vec::new(), Vec::new(), ByteBudget::READ);
        let (mut next, mut attempts) = (first_from(group, start), count * ATTEMPTS_PER_CLAIM);
        while let Some(id) = next
            && attempts > 0
            && claimed.len() + deleted.len() < count
            && !budget.is_spent()
        {
            let attempt = claim.attempt(entries, group, id);
            budget.spend(match &attempt {
                Attempt::Claimed(found) if !claim.only_ids => Some(found),
                _ => None,
            });
            match attempt {
                Attempt::Claimed(found) => claimed.push(found),
                Attempt::Deleted => deleted.push(id),
                Attempt::Passed => {}
            }
            attempts -= 1;
            next = id.next().and_then(|after| first_from(group, after));
        }
        out.array(3);
        out.stream_id(next.unwrap_or_default());
        claim.write(&claimed, out);
        out.array(deleted.len());
        deleted.into_iter().for_each(|id| out.stored_id(id));
    })
}
