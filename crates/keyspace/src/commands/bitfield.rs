//! `BITFIELD`: small integers packed into a string. Sidekiq keeps its histograms in them.

use std::ops::Range;

use belfry_resp::parse_integer;

use super::Args;
use super::args::{Keyword, integer};
use super::strings::{REDIS_MAX_STRING, check_length, write_at};
use crate::error::Result;
use crate::writer::Writer;
use crate::{Answer, Error, NotifyFlags, Reader, TextRef};

pub const BITFIELD_LEVEL: u32 = 2;

const BAD_TYPE: Error = Error::Refused(
    "Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
);
const BAD_OFFSET: Error = Error::Refused("bit offset is not an integer or out of range");

#[derive(Clone, Copy)]
struct Field {
    is_signed: bool,
    bits: usize,
    offset: usize,
}

#[derive(Clone, Copy)]
enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

#[derive(Clone, Copy)]
enum Change {
    Set(i64),
    Increment(i64),
}

struct Operation {
    field: Field,
    change: Option<Change>,
    overflow: Overflow,
}

impl Field {
    fn parse(kind: &[u8], offset: &[u8]) -> Result<Self> {
        let (is_signed, bits) = match kind.split_first() {
            Some((b'i', bits)) => (true, parse_integer(bits).filter(|&bits| bits <= 64)),
            Some((b'u', bits)) => (false, parse_integer(bits).filter(|&bits| bits <= 63)),
            _ => return Err(BAD_TYPE),
        };
        let bits = bits.filter(|&bits| bits > 0).ok_or(BAD_TYPE)?;
        let offset = match offset {
            [b'#', index @ ..] => parse_integer(index).and_then(|index| index.checked_mul(bits)),
            _ => parse_integer(offset),
        };
        let offset = offset.and_then(|offset| usize::try_from(offset).ok());
        let offset = offset.filter(|offset| offset / 8 < REDIS_MAX_STRING);
        Ok(Self {
            is_signed,
            bits: bits as usize,
            offset: offset.ok_or(BAD_OFFSET)?,
        })
    }

    fn bytes(self) -> Range<usize> {
        self.offset / 8..(self.offset + self.bits).div_ceil(8)
    }

    fn values(self) -> Range<i128> {
        match self.is_signed {
            true => -(1 << (self.bits - 1))..1 << (self.bits - 1),
            false => 0..1 << self.bits,
        }
    }

    fn wrap(self, value: i128) -> i128 {
        let least = self.values().start;
        (value - least).rem_euclid(1 << self.bits) + least
    }

    fn fit(self, value: i128, overflow: Overflow) -> Option<i128> {
        let values = self.values();
        match overflow {
            Overflow::Wrap => Some(self.wrap(value)),
            Overflow::Saturate => Some(value.clamp(values.start, values.end - 1)),
            Overflow::Fail => values.contains(&value).then_some(value),
        }
    }
}

/// A copy of a string's bytes from `start` on. Past its end there are zeros.
struct Window {
    start: usize,
    bytes: Vec<u8>,
}

impl Window {
    fn of(text: Option<TextRef>, range: Range<usize>) -> Self {
        let text = text.unwrap_or(TextRef::Whole(&[]));
        let bytes = text.slice(range.start.min(text.len())..range.end.min(text.len()));
        Self {
            start: range.start,
            bytes: bytes.into_owned(),
        }
    }

    /// The index and the mask of each of a field's bits, the most significant first.
    fn places(&self, field: Field) -> impl DoubleEndedIterator<Item = (usize, u8)> + use<> {
        let first = field.offset - 8 * self.start;
        (first..first + field.bits).map(|bit| (bit / 8, 0x80 >> (bit % 8)))
    }

    fn get(&self, field: Field) -> i128 {
        let is_set = |(index, mask)| {
            self.bytes
                .get(index)
                .is_some_and(|byte: &u8| byte & mask > 0)
        };
        let bits = self.places(field).map(is_set);
        field.wrap(bits.fold(0, |value, bit| value << 1 | i128::from(bit)))
    }

    fn set(&mut self, field: Field, value: i128) {
        for (shift, (index, mask)) in self.places(field).rev().enumerate() {
            match value >> shift & 1 {
                0 => self.bytes[index] &= !mask,
                _ => self.bytes[index] |= mask,
            }
        }
    }
}

fn parse(mut words: Args) -> Result<Vec<Operation>> {
    let (mut operations, mut overflow) = (Vec::new(), Overflow::Wrap);
    while let [name, rest @ ..] = words {
        let (field, change, rest) = match (Keyword::new(name).get(), rest) {
            (b"OVERFLOW", [kind, rest @ ..]) => {
                overflow = match Keyword::new(kind).get() {
                    b"WRAP" => Overflow::Wrap,
                    b"SAT" => Overflow::Saturate,
                    b"FAIL" => Overflow::Fail,
                    _ => return Err(Error::Refused("Invalid OVERFLOW type specified")),
                };
                words = rest;
                continue;
            }
            (b"GET", [kind, offset, rest @ ..]) => (Field::parse(kind, offset)?, None, rest),
            (name @ (b"SET" | b"INCRBY"), [kind, offset, value, rest @ ..]) => {
                let field = Field::parse(kind, offset)?;
                let change = match name {
                    b"SET" => Change::Set(integer(value)?),
                    _ => Change::Increment(integer(value)?),
                };
                (field, Some(change), rest)
            }
            _ => return Err(Error::Syntax),
        };
        operations.push(Operation {
            field,
            change,
            overflow,
        });
        words = rest;
    }
    Ok(operations)
}

fn get_all(text: Option<TextRef>, out: &mut Answer, operations: &[Operation]) {
    out.array(operations.len());
    for &Operation { field, .. } in operations {
        out.integer(Window::of(text, field.bytes()).get(field) as i64);
    }
}

pub fn bitfield_ro(db: &mut Reader, out: &mut Answer, args: Args) -> Result {
    let operations = parse(&args[2..])?;
    if operations.iter().any(|each| each.change.is_some()) {
        return Err(Error::Refused(
            "BITFIELD_RO only supports the GET subcommand",
        ));
    }
    get_all(db.text(args[1])?, out, &operations);
    Ok(())
}

pub fn bitfield(db: &mut Writer, out: &mut Answer, args: Args) -> Result {
    let (key, operations) = (args[1], parse(&args[2..])?);
    let text = db.text(key)?;
    let writes = operations.iter().filter(|each| each.change.is_some());
    let Some(written_end) = writes.map(|each| each.field.bytes().end).max() else {
        get_all(text, out, &operations);
        if text.is_none() {
            db.missed(key);
        }
        return Ok(());
    };
    check_length(db, written_end)?;
    let grows = written_end > text.map_or(0, TextRef::len);
    let touched = operations.iter().map(|each| each.field.bytes());
    let touched = touched.fold(written_end..written_end, |all, each| {
        all.start.min(each.start)..all.end.max(each.end)
    });
    let mut window = Window::of(text, touched);
    let length = window.bytes.len().max(written_end - window.start);
    window.bytes.resize(length, 0);

    let mut has_changed = false;
    out.array(operations.len());
    for operation in operations {
        let (field, old) = (operation.field, window.get(operation.field));
        let wanted = match operation.change {
            None => {
                out.integer(old as i64);
                continue;
            }
            Some(Change::Set(value)) if field.is_signed => value.into(),
            Some(Change::Set(value)) => value.cast_unsigned().into(),
            Some(Change::Increment(increment)) => old + i128::from(increment),
        };
        let Some(new) = field.fit(wanted, operation.overflow) else {
            out.null();
            continue;
        };
        window.set(field, new);
        has_changed |= grows || new != old;
        let is_set = matches!(operation.change, Some(Change::Set(_)));
        out.integer(if is_set { old } else { new } as i64);
    }
    // As in Redis, the string grows even if every write fails, and then with no event.
    if grows || has_changed {
        write_at(db, key, window.start, &window.bytes, "setbit")?;
    }
    if has_changed {
        db.notify(NotifyFlags::STRING, "setbit", key);
    }
    Ok(())
}
