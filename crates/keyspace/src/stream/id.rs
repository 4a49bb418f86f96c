//! The ids of stream entries.

use std::fmt;

/// A Unix time in milliseconds, and a number among the entries of that millisecond.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId {
    pub ms: u64,
    pub seq: u64,
}

impl StreamId {
    pub const MIN: Self = Self::new(0, 0);
    pub const MAX: Self = Self::new(u64::MAX, u64::MAX);
    /// The longest that an id is as text.
    pub const TEXT_BYTES: usize = 41;

    pub const fn new(ms: u64, seq: u64) -> Self {
        Self { ms, seq }
    }

    /// Reads `ms-seq`, or `ms` for the first id of that millisecond.
    #[inline]
    pub fn parse(text: &[u8]) -> Option<Self> {
        Self::parse_or(text, 0)
    }

    /// The same, with `missing_seq` for an `ms` alone.
    #[inline]
    pub(crate) fn parse_or(text: &[u8], missing_seq: u64) -> Option<Self> {
        match take_number(text)? {
            (ms, []) => Some(Self::new(ms, missing_seq)),
            (ms, [b'-', rest @ ..]) => match take_number(rest)? {
                (seq, []) => Some(Self::new(ms, seq)),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn next(self) -> Option<Self> {
        self.to_number().checked_add(1).map(Self::from_number)
    }

    pub fn previous(self) -> Option<Self> {
        self.to_number().checked_sub(1).map(Self::from_number)
    }

    /// As it is displayed, without an allocation.
    #[inline]
    pub fn text(self, buffer: &mut [u8; Self::TEXT_BYTES]) -> &[u8] {
        let (mut ms, mut seq) = (itoa::Buffer::new(), itoa::Buffer::new());
        let mut length = 0;
        for part in [ms.format(self.ms), "-", seq.format(self.seq)] {
            buffer[length..length + part.len()].copy_from_slice(part.as_bytes());
            length += part.len();
        }
        &buffer[..length]
    }

    #[inline]
    pub(crate) fn to_number(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.seq)
    }

    #[inline]
    pub(crate) fn from_number(number: u128) -> Self {
        Self::new((number >> 64) as u64, number as u64)
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.ms, self.seq)
    }
}

/// The number at the start of `text`, and what follows it. Redis allows a plus and leading zeros.
#[inline]
fn take_number(text: &[u8]) -> Option<(u64, &[u8])> {
    let digits = text.strip_prefix(b"+").unwrap_or(text);
    let (mut number, mut rest) = (0u64, digits);
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        number = (number.checked_mul(10)?).checked_add(u64::from(digit - b'0'))?;
        rest = after;
    }
    (rest.len() < digits.len()).then_some((number, rest))
}
