//! Reading replies.

use crate::parse_integer;

const MAX_DEPTH: usize = 16;

/// A reply of one of the types that [`Replies`](crate::Replies) writes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Simple(String),
    Error(String),
    Integer(i64),
    /// As it was spelled.
    Double(String),
    /// A bulk string, or a verbatim string with its `txt:` prefix.
    Bulk(Vec<u8>),
    Null,
    /// An array or a set.
    Array(Vec<Value>),
    /// Keys and values in turn.
    Map(Vec<Value>),
    Push(Vec<Value>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("malformed RESP reply")]
pub struct MalformedReply;

enum Stop {
    Incomplete,
    Malformed,
}

impl Value {
    /// The reply at the start of `input` and its length, or `None` if it goes on past the input.
    pub fn parse(input: &[u8]) -> Result<Option<(Self, usize)>, MalformedReply> {
        let mut rest = input;
        match Self::read(&mut rest, MAX_DEPTH) {
            Ok(value) => Ok(Some((value, input.len() - rest.len()))),
            Err(Stop::Incomplete) => Ok(None),
            Err(Stop::Malformed) => Err(MalformedReply),
        }
    }

    fn read(input: &mut &[u8], depth: usize) -> Result<Self, Stop> {
        let end = memchr::memchr(b'\n', input).ok_or(Stop::Incomplete)?;
        let [kind, line @ .., b'\r'] = &input[..end] else {
            return Err(Stop::Malformed);
        };
        *input = &input[end + 1..];
        let text = || String::from_utf8_lossy(line).into_owned();
        let number = || parse_integer(line).ok_or(Stop::Malformed);
        let length = || {
            u32::try_from(number()?)
                .map(|n| n as usize)
                .map_err(|_| Stop::Malformed)
        };
        let mut elements = |count: usize| {
            let depth = depth.checked_sub(1).ok_or(Stop::Malformed)?;
            (0..count)
                .map(|_| Self::read(input, depth))
                .collect::<Result<Vec<_>, _>>()
        };
        Ok(match (kind, line) {
            (b'_', b"") | (b'$' | b'*', b"-1") => Self::Null,
            (b'+', _) => Self::Simple(text()),
            (b'-', _) => Self::Error(text()),
            (b':', _) => Self::Integer(number()?),
            (b',', _) => Self::Double(text()),
            (b'*' | b'~', _) => Self::Array(elements(length()?)?),
            (b'%', _) => Self::Map(elements(length()? * 2)?),
            (b'>', _) => Self::Push(elements(length()?)?),
            (b'$' | b'=', _) => {
                let data = input.split_off(..length()? + 2).ok_or(Stop::Incomplete)?;
                Self::Bulk(data.strip_suffix(b"\r\n").ok_or(Stop::Malformed)?.to_vec())
            }
            _ => return Err(Stop::Malformed),
        })
    }
}
