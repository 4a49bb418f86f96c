//! Reading the arguments that collection commands share.

use std::ops::Range;

use belfry_resp::parse_integer;

use crate::Error;
use crate::commands::args::integer;
use crate::error::Result;

pub const MUST_BE_POSITIVE: &str = "value is out of range, must be positive";

/// A count from 0 up.
pub fn count(text: &[u8], complaint: &'static str) -> Result<usize> {
    let count = parse_integer(text).and_then(|count| usize::try_from(count).ok());
    count.ok_or(Error::Refused(complaint))
}

/// A limit, where 0 stands for none.
pub fn limit(text: &[u8], complaint: &'static str) -> Result<usize> {
    count(text, complaint).map(|limit| if limit == 0 { usize::MAX } else { limit })
}

/// An integer that can be negated.
pub fn signed_count(text: &[u8]) -> Result<i64> {
    match integer(text)? {
        i64::MIN => Err(Error::OutOfRange(-i64::MAX, i64::MAX)),
        count => Ok(count),
    }
}

/// The first and the last index of a range. A negative one counts from the end.
#[derive(Clone, Copy)]
pub struct Indexes(pub i64, pub i64);

impl Indexes {
    pub fn parse(first: &[u8], last: &[u8]) -> Result<Self> {
        Ok(Self(integer(first)?, integer(last)?))
    }

    /// Those of them that are below `len`.
    pub fn within(self, len: usize) -> Range<usize> {
        let len = len as i64;
        let [first, last] = [self.0, self.1].map(|at| if at < 0 { at + len } else { at });
        let start = first.clamp(0, len);
        start as usize..last.saturating_add(1).clamp(start, len) as usize
    }
}

/// A score or a weight. Unlike the end of a range, it may not be empty, padded or out of range.
pub fn score(text: &[u8]) -> Option<f64> {
    let number = float(text)?;
    let digits = || (text.iter()).take_while(|byte| !matches!(byte, b'e' | b'E' | b'p' | b'P'));
    let overflowed = number.is_infinite() && digits().any(u8::is_ascii_digit);
    let underflowed = number == 0.0 && digits().any(|byte| matches!(byte, b'1'..=b'9'));
    (!overflowed && !underflowed).then_some(number)
}

/// What C's `strtod` reads, but for NaN and spaces.
pub fn float(text: &[u8]) -> Option<f64> {
    if let Some(number) = parse_integer(text) {
        return Some(number as f64);
    }
    let text = str::from_utf8(text).ok()?;
    let number = text.parse().ok().or_else(|| hexadecimal(text))?;
    (!number.is_nan()).then_some(number)
}

fn hexadecimal(text: &str) -> Option<f64> {
    let text = text.to_ascii_lowercase();
    let (sign, text) = text.split_once("0x")?;
    let sign = match sign {
        "" | "+" => 1.0,
        "-" => -1.0,
        _ => return None,
    };
    let (number, exponent) = text.split_once('p').unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = [whole, fraction].concat();
    let significand = u128::from_str_radix(&digits, 16).ok();
    let significand = significand.filter(|_| !digits.starts_with('+'))?;
    let exponent =
        i32::from(exponent.parse::<i16>().ok()?) - 4 * fraction.len().min(1 << 16) as i32;
    // Doubling and halving round alike on every processor, which `powi` does not promise.
    let factor = if exponent < 0 { 0.5 } else { 2.0 };
    Some((0..exponent.abs()).fold(sign * significand as f64, |number, _| number * factor))
}
