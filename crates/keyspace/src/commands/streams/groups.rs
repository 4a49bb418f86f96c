//! `XGROUP`.

use super::args::{bound, id, subcommand_syntax};
use super::no_group;
use crate::commands::args::{Keyword, integer};
use crate::error::Result;
use crate::stream::{Group, Stream};
use crate::writer::{StreamEffects, Writer};
use crate::{Answer, Args, Error, StreamId};

const KEY_REQUIRED: Error = Error::Refused(
    "The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the MKSTREAM option to create an empty stream automatically.",
);

/// Whether to make the stream, and how many entries the group has read.
fn parse_options(args: Args, may_make_stream: bool) -> Result<(bool, Option<u64>)> {
    let (mut makes_stream, mut entries_read) = (false, None);
    let mut words = args[5..].iter();
    while let Some(word) = words.next() {
        match Keyword::new(word).get() {
            b"MKSTREAM" if may_make_stream => makes_stream = true,
            b"ENTRIESREAD" if let Some(value) = words.next() => {
                let value = integer(value)?;
                if value < -1 {
                    let complaint = "value for ENTRIESREAD must be positive or -1";
                    return Err(Error::Refused(complaint));
                }
                entries_read = u64::try_from(value).ok();
            }
            _ => return Err(subcommand_syntax(args)),
        }
    }
    Ok((makes_stream, entries_read))
}

pub fn create(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (key, name) = (args[2], args[3]);
    let (makes_stream, entries_read) = parse_options(args, true)?;
    db.call.limits.check_names([name].into_iter())?;
    let last_id = db.stream(key)?.map(Stream::last_id);
    if last_id.is_none() && !makes_stream {
        return Err(KEY_REQUIRED);
    }
    if args.len() > 8 {
        return Err(subcommand_syntax(args));
    }
    let start = match args[4] {
        b"$" => last_id.unwrap_or_default(),
        start => id(start)?,
    };
    if last_id.is_none() {
        db.create_stream(key);
    }
    db.edit_stream(key, |stream, effects| {
        if stream.group(name).is_some() {
            return Err(Error::BusyGroup);
        }
        let entries_read = entries_read.map(|read| read.min(stream.entries_added));
        stream.add_group(Group::new(name, start, entries_read));
        match last_id {
            Some(_) => effects.notify("xgroup-create"),
            None => effects.changed("xgroup-create"),
        }
        Ok(())
    })?;
    out.ok();
    Ok(())
}

/// Runs `edit` on the group that `args` name. It also gets the stream's last id and its count of
/// entries ever added.
fn edit_group<R>(
    db: &mut Writer,
    args: Args,
    edit: impl FnOnce(&mut Group, &mut StreamEffects, (StreamId, u64)) -> Result<R>,
) -> Result<R> {
    let (key, name) = (args[2], args[3]);
    let edited = db.edit_stream(key, |stream, effects| {
        let end = (stream.last_id, stream.entries_added);
        let edited = stream.edit_group(name, |_, group| edit(group, effects, end));
        edited.ok_or_else(|| no_group(key, name))?
    })?;
    edited.ok_or(KEY_REQUIRED)
}

pub fn setid(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (_, entries_read) = parse_options(args, false)?;
    edit_group(db, args, |group, effects, (last_id, entries_added)| {
        if args.len() > 7 {
            return Err(subcommand_syntax(args));
        }
        group.last_delivered = match args[4] {
            b"$" => last_id,
            start => bound(start, 0)?,
        };
        group.entries_read = entries_read.map(|read| read.min(entries_added));
        effects.notify("xgroup-setid");
        effects.wake_readers();
        out.ok();
        Ok(())
    })
}

pub fn destroy(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let destroyed = db.edit_stream(args[2], |stream, effects| {
        let Some(group) = stream.remove_group(args[3]) else {
            return Ok(false);
        };
        effects.garbage().push(Box::new(group));
        effects.notify("xgroup-destroy");
        effects.wake_readers();
        Ok(true)
    })?;
    out.flag(destroyed.ok_or(KEY_REQUIRED)?);
    Ok(())
}

pub fn create_consumer(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (name, now) = (args[4], db.call.now);
    db.call.limits.check_names([name].into_iter())?;
    edit_group(db, args, |group, effects, _| {
        let is_new = !group.has_consumer(name);
        if is_new {
            see_consumer(group, effects, name, now);
        }
        out.flag(is_new);
        Ok(())
    })
}

pub fn delete_consumer(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    edit_group(db, args, |group, effects, _| {
        let pending = group.remove_consumer(args[4]);
        if pending.is_some() {
            effects.notify("xgroup-delconsumer");
        }
        out.count(pending.unwrap_or(0));
        Ok(())
    })
}

/// A consumer comes into being when it is first named.
pub(super) fn see_consumer(group: &mut Group, effects: &mut StreamEffects, name: &[u8], now: u64) {
    if group.see_consumer(name, now) {
        effects.notify("xgroup-createconsumer");
    }
}
