//! Reading arguments that several commands share.

use belfry_resp::parse_integer;

use crate::error::Result;
use crate::{DATABASES, Error};

/// A keyword in upper case, to be matched against. Anything too long for one is empty.
pub struct Keyword([u8; Self::MAX], usize);

impl Keyword {
    const MAX: usize = 16;

    pub fn new(word: &[u8]) -> Self {
        let word = if word.len() > Self::MAX { &[] } else { word };
        let mut letters = [0; Self::MAX];
        letters[..word.len()].copy_from_slice(word);
        letters.make_ascii_uppercase();
        Self(letters, word.len())
    }

    pub fn get(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

pub fn integer(text: &[u8]) -> Result<i64> {
    parse_integer(text).ok_or(Error::NotAnInteger)
}

/// A count from 1 up, as Redis reads those of keys and fields.
pub fn positive(text: &[u8], complaint: &'static str) -> Result<usize> {
    let count = parse_integer(text).and_then(|count| usize::try_from(count).ok());
    count.filter(|&n| n > 0).ok_or(Error::Refused(complaint))
}

/// A count of the arguments that follow, which Redis reads into 32 bits.
pub fn argument_count(text: &[u8], complaint: &'static str) -> Result<usize> {
    let count = Some(positive(text, complaint)?).filter(|&count| count <= i32::MAX as usize);
    count.ok_or(Error::Refused(complaint))
}

/// The feature level from which a repeated field, key or condition has the effect that it has in
/// Redis. Below it, every node must do as the first release does.
pub const REPEATS_LEVEL: u32 = 2;

/// The number of a database, as in `SELECT`.
pub fn parse_database(text: &[u8]) -> Result<u8> {
    let number = i32::try_from(integer(text)?)
        .map_err(|_| Error::OutOfRange(i32::MIN.into(), i32::MAX.into()))?;
    let db = u8::try_from(number).ok();
    db.filter(|&db| usize::from(db) < DATABASES)
        .ok_or(Error::Refused("DB index is out of range"))
}

/// The sum of a stored integer and an increment.
pub fn add(value: i64, increment: i64) -> Result<i64> {
    let sum = value.checked_add(increment);
    sum.ok_or(Error::Refused("increment or decrement would overflow"))
}

/// How a command spells a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

impl Unit {
    pub fn of_option(keyword: &[u8]) -> Option<Self> {
        match keyword {
            b"EX" => Some(Self::Seconds),
            b"PX" => Some(Self::Millis),
            b"EXAT" => Some(Self::UnixSeconds),
            b"PXAT" => Some(Self::UnixMillis),
            _ => None,
        }
    }

    pub fn millis(self) -> u64 {
        match self {
            Self::Seconds | Self::UnixSeconds => 1000,
            Self::Millis | Self::UnixMillis => 1,
        }
    }

    /// The Unix time in milliseconds from which this unit counts.
    pub fn origin(self, now: u64) -> u64 {
        match self {
            Self::Seconds | Self::Millis => now,
            Self::UnixSeconds | Self::UnixMillis => 0,
        }
    }

    /// The deadline that `time` stands for, or `None` on overflow.
    pub fn deadline(self, time: i64, now: u64) -> Option<u64> {
        let millis = time.checked_mul(self.millis() as i64)?;
        Some(millis.checked_add(self.origin(now) as i64)?.max(0) as u64)
    }
}
