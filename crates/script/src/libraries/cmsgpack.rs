//! MessagePack, as lua-cmsgpack 0.4 reads and writes it.

use rmp::{Marker, encode};

use super::{set_functions, set_text};
use crate::meter::Buffer;
use crate::number::{canonical, whole};
use crate::stack::{Index, Lua, Raise, Returns, TOP, Type, function};

/// A table that is nested deeper is packed as nil.
const MAX_PACKED_DEPTH: usize = 16;
const MAX_UNPACKED_DEPTH: usize = 1000;
const MISSING_BYTES: &str = "Missing bytes in input.";

pub(super) fn install(lua: &Lua) {
    set_functions(
        lua,
        &[
            ("pack", function!(pack)),
            ("unpack", function!(|lua| unpack(lua, 0, 0))),
            ("unpack_one", function!(unpack_one)),
            ("unpack_limit", function!(unpack_limit)),
        ],
    );
    set_text(lua, "_NAME", "cmsgpack");
    set_text(lua, "_VERSION", "lua-cmsgpack 0.4.0");
}

fn pack(lua: &Lua) -> Returns {
    if lua.height() == 0 {
        return Err(Raise::Argument(0, "MessagePack pack needs input.".into()));
    }
    if !lua.reserve(3 * MAX_PACKED_DEPTH + 1) {
        return Err("Too many arguments for MessagePack pack.".into());
    }
    let mut out = Buffer::default();
    (1..=lua.height()).for_each(|at| pack_value(lua, at, 0, &mut out));
    lua.push_bytes(out);
    Ok(1)
}

/// Appends a marker and what belongs to it, which never fails to fit.
fn put<T, E>(out: &mut Buffer, write: impl FnOnce(&mut &mut [u8]) -> Result<T, E>) {
    let mut bytes = [0; 9];
    let mut rest = &mut bytes[..];
    assert!(write(&mut rest).is_ok());
    let length = 9 - rest.len();
    out.append(&bytes[..length]);
}

fn pack_value(lua: &Lua, at: Index, depth: usize, out: &mut Buffer) {
    match lua.type_of(at) {
        Type::Boolean => put(out, |to| encode::write_bool(to, lua.is_true(at))),
        Type::Number => match canonical(lua.number(at).unwrap_or_default()) {
            number if let Some(whole) = whole(number) => {
                put(out, |to| encode::write_sint(to, whole))
            }
            number if f64::from(number as f32) == number => {
                put(out, |to| encode::write_f32(to, number as f32));
            }
            number => put(out, |to| encode::write_f64(to, number)),
        },
        Type::String => {
            let text = lua.bytes(at).unwrap_or_default();
            put(out, |to| encode::write_str_len(to, text.len() as u32));
            out.append(text);
        }
        Type::Table if depth < MAX_PACKED_DEPTH => pack_table(lua, at, depth + 1, out),
        _ => put(out, |to| encode::write_nil(to)),
    }
}

/// A table is an array if its keys are 1 to their count.
fn pack_table(lua: &Lua, table: Index, depth: usize, out: &mut Buffer) {
    let (mut count, mut highest) = (0, 0);
    lua.push_nil();
    while lua.next(table) {
        lua.pop(1);
        let key = (lua.type_of(TOP) == Type::Number).then(|| lua.number(TOP));
        let position = key.flatten().and_then(whole).filter(|&key| key > 0);
        highest = highest.max(position.unwrap_or(i64::MAX));
        count += 1;
    }
    let above = lua.height() + 1;
    if highest == count.into() {
        put(out, |to| encode::write_array_len(to, count));
        for position in 1..=count {
            lua.push_element(table, position as i32);
            pack_value(lua, above, depth, out);
            lua.pop(1);
        }
        return;
    }
    put(out, |to| encode::write_map_len(to, count));
    lua.push_nil();
    while lua.next(table) {
        pack_value(lua, above, depth, out);
        pack_value(lua, above + 1, depth, out);
        lua.pop(1);
    }
}

fn unpack_one(lua: &Lua) -> Returns {
    unpack(lua, 1, lua.optional_integer(2, 0)?)
}

fn unpack_limit(lua: &Lua) -> Returns {
    unpack(lua, lua.integer_argument(2)?, lua.optional_integer(3, 0)?)
}

/// With no limit and no offset it gives all the values. Otherwise the next offset comes first, or
/// -1 at the end.
fn unpack(lua: &Lua, limit: i64, offset: i64) -> Returns {
    let (input, takes_all) = (lua.bytes_argument(1)?, (limit, offset) == (0, 0));
    let length = input.len();
    if offset < 0 || limit < 0 {
        let request = format!("offset of {offset} and limit of {length}");
        return Err(format!("Invalid request to unpack with {request}.").into());
    }
    let rest = (input.get(offset as usize..))
        .ok_or_else(|| format!("Start offset {offset} greater than input length {length}."))?;
    lua.truncate(1);
    let mut unpacker = Unpacker { lua, rest };
    while !unpacker.rest.is_empty() && (takes_all || i64::from(lua.height()) <= limit) {
        unpacker.push(0)?;
    }
    if !takes_all {
        lua.push_number(match unpacker.rest.len() {
            0 => -1.0,
            left => (length - left) as f64,
        });
        lua.insert(2);
    }
    Ok(lua.height() - 1)
}

struct Unpacker<'a> {
    lua: &'a Lua,
    rest: &'a [u8],
}

impl<'a> Unpacker<'a> {
    fn take(&mut self, length: usize) -> Returns<&'a [u8]> {
        Ok(self.rest.split_off(..length).ok_or(MISSING_BYTES)?)
    }

    /// A big-endian number of so many bytes.
    fn unsigned(&mut self, length: usize) -> Returns<u64> {
        let bytes = self.take(length)?.iter();
        Ok(bytes.fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn push(&mut self, depth: usize) -> Returns<()> {
        let lua = self.lua;
        if depth > MAX_UNPACKED_DEPTH || !lua.reserve(3) {
            let advice = "use unpack_one or unpack_limit instead.";
            return Err(
                format!("stack overflow (too many return values at once; {advice})").into(),
            );
        }
        match Marker::from_u8(self.take(1)?[0]) {
            Marker::Null => lua.push_nil(),
            Marker::True => lua.push_bool(true),
            Marker::False => lua.push_bool(false),
            marker @ (Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32) => {
                let length = self.length(marker)?;
                lua.push_bytes(self.take(length)?);
            }
            marker @ (Marker::FixArray(_) | Marker::Array16 | Marker::Array32) => {
                let length = self.length(marker)?;
                // Only a short one is believed before its elements have been seen.
                lua.push_table(length.min(16), 0);
                for position in 1..=length {
                    self.push(depth + 1)?;
                    lua.set_element(-2, position);
                }
            }
            marker @ (Marker::FixMap(_) | Marker::Map16 | Marker::Map32) => {
                lua.push_table(0, 0);
                (0..self.length(marker)?).try_for_each(|_| self.add_pair(depth + 1))?;
            }
            marker => lua.push_number(self.number(marker)?),
        }
        Ok(())
    }

    fn length(&mut self, marker: Marker) -> Returns<usize> {
        Ok(match marker {
            Marker::FixStr(length) | Marker::FixArray(length) | Marker::FixMap(length) => {
                length.into()
            }
            Marker::Str8 => self.unsigned(1)?,
            Marker::Str16 | Marker::Array16 | Marker::Map16 => self.unsigned(2)?,
            _ => self.unsigned(4)?,
        } as usize)
    }

    fn number(&mut self, marker: Marker) -> Returns<f64> {
        Ok(match marker {
            Marker::FixPos(number) => number.into(),
            Marker::FixNeg(number) => number.into(),
            Marker::U8 => self.unsigned(1)? as f64,
            Marker::U16 => self.unsigned(2)? as f64,
            Marker::U32 => self.unsigned(4)? as f64,
            Marker::I8 => (self.unsigned(1)? as i8).into(),
            Marker::I16 => (self.unsigned(2)? as i16).into(),
            Marker::I32 => (self.unsigned(4)? as i32).into(),
            // Redis reads both as signed.
            Marker::U64 | Marker::I64 => self.unsigned(8)? as i64 as f64,
            Marker::F32 => f32::from_bits(self.unsigned(4)? as u32).into(),
            Marker::F64 => f64::from_bits(self.unsigned(8)?),
            _ => return Err("Bad data format in input.".into()),
        })
    }

    fn add_pair(&mut self, depth: usize) -> Returns<()> {
        let lua = self.lua;
        self.push(depth)?;
        self.push(depth)?;
        lua.push_bytes(match lua.type_of(-2) {
            Type::Nil => "table index is nil",
            Type::Number if lua.number(-2).is_some_and(f64::is_nan) => "table index is NaN",
            _ => {
                lua.set_pair(-3);
                return Ok(());
            }
        });
        Err(Raise::Pushed)
    }
}
