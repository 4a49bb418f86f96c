//! Commands that read and write the fields of a hash.

use belfry_resp::parse_integer;

use super::Args;
use super::args::{add, integer};
use super::strings::{NOT_A_FLOAT, NOT_FINITE};
use crate::error::Result;
use crate::float::Float;
use crate::writer::Writer;
use crate::{Answer, Error, Field, FieldsChanged, Hash, NEVER, Reader};

pub fn field<'h>(hash: Option<&'h Hash>, name: &[u8]) -> Option<Field<'h>> {
    hash?.get(name)
}

fn value<'h>(hash: Option<&'h Hash>, name: &[u8]) -> Option<&'h [u8]> {
    field(hash, name).map(|field| field.value)
}

pub fn hget(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.data_or_null(value(db.hash(args[1])?.as_deref(), args[2]));
    Ok(())
}

pub fn hmget(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    reply_with_values(out, db.hash(args[1])?.as_deref(), &args[2..]);
    Ok(())
}

pub fn reply_with_values(out: &mut Answer, hash: Option<&Hash>, names: Args) {
    out.array(names.len());
    for name in names {
        out.data_or_null(value(hash, name));
    }
}

pub fn hexists(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.flag(value(db.hash(args[1])?.as_deref(), args[2]).is_some());
    Ok(())
}

pub fn hstrlen(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.count(value(db.hash(args[1])?.as_deref(), args[2]).map_or(0, <[u8]>::len));
    Ok(())
}

pub fn hlen(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    out.count(db.hash(args[1])?.map_or(0, |hash| hash.fields().len()));
    Ok(())
}

/// What a listing shows of each field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parts {
    Names,
    Values,
    Both,
}

impl Parts {
    pub fn reply(self, out: &mut Answer, field: Field) {
        if self != Self::Values {
            out.data(field.name);
        }
        if self != Self::Names {
            out.data(field.value);
        }
    }

    pub fn per_field(self) -> usize {
        if self == Self::Both { 2 } else { 1 }
    }
}

pub fn hgetall(db: &mut Reader, out: &mut Answer, args: Args, parts: Parts) -> Result {
    let hash = db.hash(args[1])?;
    let count = hash.as_ref().map_or(0, |hash| hash.fields().len());
    match parts {
        Parts::Both => out.map(count),
        _ => out.array(count),
    }
    if let Some(hash) = hash {
        db.visit(hash.size(), || {
            hash.iter().for_each(|field| parts.reply(out, field))
        });
    }
    Ok(())
}

pub fn hset(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    out.count(store(db, args[1], &args[2..], Some(NEVER), "hset")?);
    Ok(())
}

pub fn hmset(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    store(db, args[1], &args[2..], Some(NEVER), "hset")?;
    out.ok();
    Ok(())
}

pub fn hsetnx(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    match value(db.hash(args[1])?, args[2]) {
        Some(_) => out.flag(false),
        None => hset(db, out, args)?,
    }
    Ok(())
}

/// Writes names and values, and returns how many fields are new. No `deadline` keeps each one's.
pub fn store(
    db: &mut Writer,
    key: &[u8],
    pairs: Args,
    deadline: Option<u64>,
    event: &'static str,
) -> Result<usize> {
    let (pairs @ [_, ..], []) = pairs.as_chunks() else {
        return Err(Error::Arity(db.command));
    };
    (db.call.limits).check_names(pairs.iter().map(|&[name, _]| name))?;
    db.ensure_hash(key)?;
    let mut added = 0;
    db.edit_hash(key, event, FieldsChanged::Set, |hash| {
        for [name, value] in pairs {
            added += usize::from(hash.set(name, value, deadline));
        }
    });
    Ok(added)
}

pub fn hdel(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    db.hash(args[1])?;
    out.count(delete(db, args[1], args[2..].iter().copied()));
    Ok(())
}

/// Returns how many of the fields there were.
pub fn delete<'a>(db: &mut Writer, key: &[u8], names: impl Iterator<Item = &'a [u8]>) -> usize {
    db.edit_hash(key, "hdel", FieldsChanged::Deleted, |hash| {
        names.for_each(|name| hash.remove(name));
    })
}

pub fn hincrby(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (key, name, increment) = (args[1], args[2], integer(args[3])?);
    let old = value(db.hash(key)?, name).map_or(Some(0), parse_integer);
    let old = old.ok_or(Error::Refused("hash value is not an integer"))?;
    let sum = add(old, increment)?;
    let mut text = itoa::Buffer::new();
    store(
        db,
        key,
        &[name, text.format(sum).as_bytes()],
        None,
        "hincrby",
    )?;
    out.integer(sum);
    Ok(())
}

pub fn hincrbyfloat(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (key, name) = (args[1], args[2]);
    let increment = Float::parse(args[3]).ok_or(NOT_A_FLOAT)?;
    if matches!(increment, Float::Infinite) {
        return Err(Error::Refused("value is NaN or Infinity"));
    }
    let old = value(db.hash(key)?, name).map_or(Some(Float::ZERO), Float::parse);
    let old = old.ok_or(Error::Refused("hash value is not a float"))?;
    let sum = old.sum_as_text(&increment).ok_or(NOT_FINITE)?;
    store(db, key, &[name, sum.as_bytes()], None, "hincrbyfloat")?;
    out.bulk(sum);
    Ok(())
}
