//! Commands for keys of either type, and for whole databases.

use belfry_resp::parse_integer;

use super::Args;
use super::args::{Keyword, integer, parse_database};
use crate::error::Result;
use crate::writer::{Put, Writer};
use crate::{Answer, Changed, DATABASES, Entry, Error, NotifyFlags, Reader, Value};

const SAME_OBJECT: Error = Error::Refused("source and destination objects are the same");

/// What a key holds, on its way to another name or database.
struct Source {
    value: Value,
    deadline: u64,
    size: usize,
    type_name: &'static str,
}

impl From<Entry<'_>> for Source {
    fn from(entry: Entry) -> Self {
        Self {
            value: entry.value.to_value(),
            deadline: entry.deadline,
            size: entry.size(),
            type_name: entry.value.type_name(),
        }
    }
}

pub fn exists(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.count(args[1..].iter().filter_map(|key| db.entry(key)).count());
    Ok(())
}

pub fn type_of(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.simple((db.entry(args[1])).map_or("none", |entry| entry.value.type_name()));
    Ok(())
}

/// What the key counts towards the keyspace's limit. That is known exactly, so nothing is sampled.
pub fn memory_usage(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    for option in args[3..].chunks(2) {
        match (Keyword::new(option[0]).get(), option.get(1)) {
            (b"SAMPLES", Some(count)) if integer(count)? >= 0 => {}
            _ => return Err(Error::Syntax),
        }
    }
    // Unlike other reads, it sends no `keymiss`.
    match db.entries.get(args[2]).and_then(|_| db.entry(args[2])) {
        Some(entry) => out.count(entry.size()),
        None => out.null(),
    }
    Ok(())
}

pub fn dbsize(db: &mut Reader, out: &mut Answer, _: Args) -> Result {
    out.count(db.entries.len());
    Ok(())
}

pub fn del(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    out.count(args[1..].iter().filter(|key| db.delete(key)).count());
    Ok(())
}

pub fn rename(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    rename_key(db, args[1], args[2], true)?;
    out.ok();
    Ok(())
}

pub fn renamenx(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    out.flag(rename_key(db, args[1], args[2], false)?);
    Ok(())
}

fn rename_key(db: &mut Writer, from: &[u8], to: &[u8], replace: bool) -> Result<bool> {
    let source = Source::from(db.entry(from).ok_or(Error::Refused("no such key"))?);
    if from == to || !replace && db.entry(to).is_some() {
        return Ok(false);
    }
    db.remove(from, "rename_from", Changed::Deleted);
    let old = place(db, &source, to, "rename_to");
    db.notify(NotifyFlags::GENERIC, "rename_from", from);
    db.notify(NotifyFlags::GENERIC, "rename_to", to);
    db.notify_replaced(to, old, source.type_name);
    Ok(true)
}

pub fn copy(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (from, to) = (args[1], args[2]);
    let (mut target, mut replace) = (db.call.db, false);
    let mut words = args[3..].iter();
    while let Some(word) = words.next() {
        match Keyword::new(word).get() {
            b"REPLACE" => replace = true,
            b"DB" => target = parse_database(words.next().ok_or(Error::Syntax)?)?,
            _ => return Err(Error::Syntax),
        }
    }
    if (target, to) == (db.call.db, from) {
        return Err(SAME_OBJECT);
    }
    let Some(source) = db.entry(from).map(Source::from) else {
        db.missed(from);
        out.flag(false);
        return Ok(());
    };
    let db = &mut db.in_database(target, to);
    let goes_ahead = replace || db.entry(to).is_none();
    if goes_ahead {
        // A short command could otherwise double the keyspace.
        if !db.has_room_for(source.size) {
            return Err(Error::OutOfMemory);
        }
        let old = place(db, &source, to, "copy_to");
        db.notify(NotifyFlags::GENERIC, "copy_to", to);
        db.notify_replaced(to, old, source.type_name);
    }
    out.flag(goes_ahead);
    Ok(())
}

pub fn move_key(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (key, target) = (args[1], parse_database(args[2])?);
    if target == db.call.db {
        return Err(SAME_OBJECT);
    }
    let source = db.entry(key).map(Source::from);
    let source = source.filter(|_| db.in_database(target, key).entry(key).is_none());
    if let Some(source) = &source {
        db.remove(key, "move_from", Changed::Deleted);
        place(&mut db.in_database(target, key), source, key, "move_to");
        db.notify(NotifyFlags::GENERIC, "move_from", key);
        (db.in_database(target, key)).notify(NotifyFlags::GENERIC, "move_to", key);
    }
    out.flag(source.is_some());
    Ok(())
}

/// Stores the value and deadline of `source` under `key`, and returns the type that was there.
fn place(
    db: &mut Writer,
    source: &Source,
    key: &[u8],
    event: &'static str,
) -> Option<&'static str> {
    let put = Put {
        value: (&source.value).into(),
        deadline: Some(source.deadline),
        unshared: None,
    };
    // Redis deletes the target first, so that it counts as new.
    let old = db.put(key, put, event);
    old.inspect(|_| db.notify(NotifyFlags::NEW, "new", key))
}

pub fn flushdb(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    flush(db, out, args, [db.call.db])
}

pub fn flushall(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    flush(db, out, args, 0..DATABASES as u8)
}

fn flush(
    db: &mut Writer,
    out: &mut Answer,
    args: Args,
    databases: impl IntoIterator<Item = u8>,
) -> Result {
    match args[1..] {
        [] => {}
        [mode] if matches!(Keyword::new(mode).get(), b"SYNC" | b"ASYNC") => {}
        _ => return Err(Error::Syntax),
    }
    for number in databases {
        db.call.db = number;
        db.flush(db.command);
    }
    out.ok();
    Ok(())
}

pub fn swapdb(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let complaints = ["invalid first DB index", "invalid second DB index"];
    for (text, complaint) in args[1..].iter().zip(complaints) {
        let number = parse_integer(text).and_then(|number| i32::try_from(number).ok());
        number.ok_or(Error::Refused(complaint))?;
    }
    db.swap(parse_database(args[1])?, parse_database(args[2])?);
    out.ok();
    Ok(())
}
