//! Reading the arguments that stream commands share.

use belfry_resp::parse_integer;

use crate::error::{Result, shown};
use crate::stream::References;
use crate::{Args, Error, StreamId};

#[inline]
pub fn id(text: &[u8]) -> Result<StreamId> {
    StreamId::parse(text).ok_or(Error::BadStreamId)
}

/// All of them, so that a command with a bad one changes nothing.
pub fn ids(words: Args) -> Result<Vec<StreamId>> {
    let mut ids = Vec::with_capacity(words.len());
    for word in words {
        ids.push(id(word)?);
    }
    Ok(ids)
}

/// An id, or `-` or `+` for the least and the greatest.
pub fn bound(text: &[u8], missing_seq: u64) -> Result<StreamId> {
    match text {
        b"-" => Ok(StreamId::MIN),
        b"+" => Ok(StreamId::MAX),
        _ => StreamId::parse_or(text, missing_seq).ok_or(Error::BadStreamId),
    }
}

/// The first id of a range. A `(` before it leaves it out.
pub fn range_start(text: &[u8]) -> Result<StreamId> {
    match text.strip_prefix(b"(") {
        Some(text) => (id(text)?.next()).ok_or(Error::Refused("invalid start ID for the interval")),
        None => bound(text, 0),
    }
}

pub fn range_end(text: &[u8]) -> Result<StreamId> {
    let Some(text) = text.strip_prefix(b"(") else {
        return bound(text, u64::MAX);
    };
    let end = StreamId::parse_or(text, u64::MAX).ok_or(Error::BadStreamId)?;
    (end.previous()).ok_or(Error::Refused("invalid end ID for the interval"))
}

pub fn integer_or(text: &[u8], complaint: &'static str) -> Result<i64> {
    parse_integer(text).ok_or(Error::Refused(complaint))
}

pub fn not_negative(number: i64, complaint: &'static str) -> Result<u64> {
    u64::try_from(number).map_err(|_| Error::Refused(complaint))
}

pub fn references(keyword: &[u8]) -> Option<References> {
    match keyword {
        b"KEEPREF" => Some(References::Keep),
        b"DELREF" => Some(References::Delete),
        b"ACKED" => Some(References::Acked),
        _ => None,
    }
}

pub fn unrecognized_option(command: &str, word: &[u8]) -> Error {
    Error::Explained(format!("Unrecognized {command} option '{}'", shown(word)))
}

pub fn subcommand_syntax(args: Args) -> Error {
    let (group, name) = (shown(args[0]).to_uppercase(), shown(args[1]));
    Error::Explained(format!(
        "unknown subcommand or wrong number of arguments for '{name}'. Try {group} HELP."
    ))
}
