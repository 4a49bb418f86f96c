//! `cjson.encode`.

use super::{MAX_DEPTH, Settings, is_marked_as_array, settings_for_one_argument};
use crate::meter::{self, Buffer};
use crate::number::{LUA_PRECISION, print, short_integer, whole};
use crate::stack::{Index, Lua, Raise, Returns, TOP, Type};

struct Encoder<'a> {
    lua: &'a Lua,
    settings: Settings,
    out: Buffer,
}

pub(super) fn encode(lua: &Lua) -> Returns {
    let mut encoder = Encoder {
        lua,
        settings: settings_for_one_argument(lua)?,
        out: Buffer::default(),
    };
    encoder.value(1, 0)?;
    lua.push_bytes(encoder.out);
    Ok(1)
}

impl Encoder<'_> {
    fn refuse(&self, at: Index, reason: &str) -> Raise {
        format!("Cannot serialise {}: {reason}", self.lua.type_name(at)).into()
    }

    fn value(&mut self, at: Index, depth: i32) -> Returns<()> {
        let lua = self.lua;
        match lua.type_of(at) {
            Type::Nil | Type::Null => self.out.append(b"null"),
            Type::Boolean if lua.is_true(at) => self.out.append(b"true"),
            Type::Boolean => self.out.append(b"false"),
            Type::Number => self.number(at)?,
            Type::String => self.string(lua.bytes_argument(at)?),
            Type::Table => self.table(at, depth + 1)?,
            _ => return Err(self.refuse(at, "type not supported")),
        }
        Ok(())
    }

    fn number(&mut self, at: Index) -> Returns<()> {
        let (number, precision) = (self.lua.number_argument(at)?, self.settings.precision);
        match (number.is_finite(), self.settings.encodes_invalid) {
            (false, 0) => return Err(self.refuse(at, "must not be NaN or Inf")),
            (false, 2) => self.out.append(b"null"),
            _ if number.is_nan() => self.out.append(b"nan"),
            _ if precision == LUA_PRECISION.into()
                && let Some(whole) = short_integer(number) =>
            {
                (self.out).append(itoa::Buffer::new().format(whole).as_bytes());
            }
            _ => print(
                &mut self.out,
                format!(".{precision}").as_bytes(),
                b'g',
                number,
            ),
        }
        Ok(())
    }

    fn string(&mut self, mut text: &[u8]) {
        meter::spend(2 * text.len());
        let needs_escape = |byte: &u8| matches!(byte, ..0x20 | b'"' | b'/' | b'\\' | 0x7f);
        self.out.push(b'"');
        while let Some(at) = text.iter().position(needs_escape) {
            self.out.append(&text[..at]);
            let hex = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
            let byte = text[at];
            let numeric = [b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 0xf)];
            self.out.append(match byte {
                0x08 => br"\b",
                b'\t' => br"\t",
                b'\n' => br"\n",
                0x0c => br"\f",
                b'\r' => br"\r",
                b'"' => br#"\""#,
                b'/' => br"\/",
                b'\\' => br"\\",
                _ => &numeric,
            });
            text = &text[at + 1..];
        }
        self.out.append(text);
        self.out.push(b'"');
    }

    fn table(&mut self, table: Index, depth: i32) -> Returns<()> {
        if depth > self.settings.encode_depth.min(MAX_DEPTH) || !self.lua.reserve(3) {
            return Err(format!("Cannot serialise, excessive nesting ({depth})").into());
        }
        match self.array_length(table)? {
            Some(length) => self.array(table, length, depth),
            None => self.object(table, depth),
        }
    }

    /// `None` if it is to be an object.
    fn array_length(&self, table: Index) -> Returns<Option<i64>> {
        let (lua, settings) = (self.lua, &self.settings);
        if is_marked_as_array(lua, table) {
            return Ok(Some(lua.length(table) as i64));
        }
        let (mut count, mut highest) = (0, 0);
        lua.push_nil();
        while lua.next(table) {
            let key = (lua.type_of(-2) == Type::Number).then(|| lua.number(-2));
            let Some(position @ 1..) = key.flatten().and_then(whole) else {
                lua.pop(2);
                return Ok(None);
            };
            (count, highest) = (count + 1, highest.max(position));
            lua.pop(1);
        }
        let is_sparse = settings.sparse_ratio > 0
            && highest > count * i64::from(settings.sparse_ratio)
            && highest > settings.sparse_safe.into();
        if is_sparse && settings.converts_sparse == 0 {
            return Err(self.refuse(table, "excessively sparse array"));
        }
        Ok((highest > 0 && !is_sparse).then_some(highest))
    }

    fn array(&mut self, table: Index, length: i64, depth: i32) -> Returns<()> {
        self.out.push(b'[');
        for position in 1..=length {
            if position > 1 {
                self.out.push(b',');
            }
            self.lua.push_element(table, position as i32);
            self.value(self.lua.height(), depth)?;
            self.lua.pop(1);
        }
        self.out.push(b']');
        Ok(())
    }

    fn object(&mut self, table: Index, depth: i32) -> Returns<()> {
        let (lua, mut is_first) = (self.lua, true);
        self.out.push(b'{');
        lua.push_nil();
        while lua.next(table) {
            if !std::mem::take(&mut is_first) {
                self.out.push(b',');
            }
            match lua.type_of(TOP - 1) {
                Type::String => self.string(lua.bytes_argument(TOP - 1)?),
                Type::Number => {
                    self.out.push(b'"');
                    self.number(TOP - 1)?;
                    self.out.push(b'"');
                }
                _ => return Err(self.refuse(TOP - 1, "table key must be a number or string")),
            }
            self.out.push(b':');
            self.value(lua.height(), depth)?;
            lua.pop(1);
        }
        self.out.push(b'}');
        Ok(())
    }
}
