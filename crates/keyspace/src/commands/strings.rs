//! Commands that read a string or change it in place.

use super::Args;
use super::args::{add, integer};
use crate::error::Result;
use crate::float::Float;
use crate::writer::{Put, Writer};
use crate::{Answer, Error, NotifyFlags, Reader, TextRef, Value};

/// Past this, Redis itself refuses a string, and we answer in its exact words.
pub const REDIS_MAX_STRING: usize = 512 << 20;

pub const NOT_A_FLOAT: Error = Error::Refused("value is not a valid float");
pub const NOT_FINITE: Error = Error::Refused("increment would produce NaN or Infinity");

pub fn get(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.text_or_null(db.text(args[1])?);
    Ok(())
}

pub fn mget(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.array(args.len() - 1);
    for key in &args[1..] {
        out.text_or_null(db.text(key).unwrap_or(None));
    }
    Ok(())
}

pub fn strlen(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.count(db.text(args[1])?.map_or(0, TextRef::len));
    Ok(())
}

pub fn digest(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    match db.text(args[1])? {
        Some(text) => out.bulk(digest_of(&text.bytes())),
        None => out.null(),
    }
    Ok(())
}

pub fn digest_of(value: &[u8]) -> String {
    format!("{:016x}", xxhash_rust::xxh3::xxh3_64(value))
}

pub fn getrange(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let (first, last) = (integer(args[2])?, integer(args[3])?);
    let backwards = last < first && first < 0;
    let Some(text) = db.text(args[1])?.filter(|_| !backwards) else {
        out.data(b"");
        return Ok(());
    };
    let place = |at: i64| (at + if at < 0 { text.len() as i64 } else { 0 }).max(0) as usize;
    let end = text.len().min(place(last) + 1);
    out.data(&text.slice(place(first).min(end)..end));
    Ok(())
}

pub fn append(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let length = db.text(args[1])?.map_or(0, TextRef::len);
    out.count(patch(db, args[1], length, args[2], "append")?);
    Ok(())
}

pub fn setrange(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let offset = usize::try_from(integer(args[2])?);
    let offset = offset.map_err(|_| Error::Refused("offset is out of range"))?;
    out.count(match args[3] {
        [] => db.text(args[1])?.map_or(0, TextRef::len),
        data => patch(db, args[1], offset, data, "setrange")?,
    });
    Ok(())
}

/// Returns the new length.
fn patch(
    db: &mut Writer,
    key: &[u8],
    offset: usize,
    data: &[u8],
    event: &'static str,
) -> Result<usize> {
    let length = write_at(db, key, offset, data, event)?;
    db.notify(NotifyFlags::STRING, event, key);
    Ok(length)
}

/// Refuses a write that would end at `end`, if that is past the limit.
pub fn check_length(db: &Writer, end: usize) -> Result {
    match end {
        _ if end <= db.call.limits.value_bytes as usize => Ok(()),
        ..=REDIS_MAX_STRING => Err(Error::ValueTooLong(db.call.limits.value_bytes)),
        _ => Err(Error::Refused(
            "string exceeds maximum allowed size (proto-max-bulk-len)",
        )),
    }
}

/// [`patch`] without its notification.
pub fn write_at(
    db: &mut Writer,
    key: &[u8],
    offset: usize,
    data: &[u8],
    event: &'static str,
) -> Result<usize> {
    let old = db.text(key)?;
    check_length(db, offset + data.len())?;
    let (text, unshared) = old.unwrap_or(TextRef::Whole(&[])).patched(offset, data);
    let length = text.borrowed().len();
    let text = Value::Text(text);
    let put = Put {
        value: (&text).into(),
        deadline: None,
        unshared: Some(unshared),
    };
    db.put(key, put, event);
    Ok(length)
}

pub fn incrby(db: &mut Writer, out: &mut Answer, key: &[u8], increment: i64) -> Result {
    let old = db.text(key)?.map_or(Ok(0), |old| integer(&old.bytes()))?;
    let sum = add(old, increment)?;
    let mut digits = itoa::Buffer::new();
    let put = Put::text(digits.format(sum).as_bytes(), None);
    update(db, key, put, "incrby");
    out.integer(sum);
    Ok(())
}

pub fn decrby(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let increment = integer(args[2])?.checked_neg();
    let increment = increment.ok_or(Error::Refused("decrement would overflow"))?;
    incrby(db, out, args[1], increment)
}

pub fn incrbyfloat(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let old = (db.text(args[1])?).map_or(Some(Float::ZERO), |old| Float::parse(&old.bytes()));
    let (old, increment) = old.zip(Float::parse(args[2])).ok_or(NOT_A_FLOAT)?;
    let sum = old.sum_as_text(&increment).ok_or(NOT_FINITE)?;
    update(db, args[1], Put::text(sum.as_bytes(), None), "incrbyfloat");
    out.bulk(sum);
    Ok(())
}

fn update(db: &mut Writer, key: &[u8], put: Put, event: &'static str) {
    db.put(key, put, event);
    db.notify(NotifyFlags::STRING, event, key);
}
