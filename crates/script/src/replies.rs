//! A command's typed reply, as the Lua value that Redis would give.

use belfry_keyspace::{Answer, Cursor, Reply, StreamEntry, StreamId};
use belfry_resp::{DoubleText, Protocol};

use crate::stack::Lua;

pub(crate) struct Pusher<'a> {
    lua: &'a Lua,
    answer: &'a Answer,
    cursor: Cursor,
    is_resp3: bool,
}

/// Pushes `{name = text}`.
pub(crate) fn push_tagged(lua: &Lua, name: &str, text: impl AsRef<[u8]>) {
    lua.push_table(0, 1);
    lua.push_bytes(name);
    lua.push_bytes(text);
    lua.set_pair(-3);
}

impl<'a> Pusher<'a> {
    pub(crate) fn new(lua: &'a Lua, answer: &'a Answer, protocol: Protocol) -> Self {
        Self {
            lua,
            answer,
            cursor: Cursor::default(),
            is_resp3: protocol == Protocol::Resp3,
        }
    }

    /// Pushes the next reply. None is nested deeply enough to need more than a function's own stack.
    pub(crate) fn push(&mut self) {
        let lua = self.lua;
        match self.answer.read(&mut self.cursor).unwrap_or(Reply::Null) {
            Reply::Ok => push_tagged(lua, "ok", "OK"),
            Reply::Status(word) => push_tagged(lua, "ok", word),
            Reply::Error(error) => push_tagged(lua, "err", format!("{} {error}", error.code())),
            Reply::Integer(value) => lua.push_number(value as f64),
            Reply::Data(data) => lua.push_bytes(data),
            Reply::Null | Reply::NullArray if self.is_resp3 => lua.push_nil(),
            Reply::Null | Reply::NullArray => lua.push_bool(false),
            Reply::Double(value) if self.is_resp3 => {
                lua.push_table(0, 1);
                lua.push_number(value);
                lua.set_field("double");
            }
            Reply::Double(value) => lua.push_bytes(DoubleText::new(value).as_bytes()),
            Reply::Id(id) => self.id(id),
            Reply::Entry(entry) => self.entry(entry),
            Reply::Set(count) if self.is_resp3 => {
                self.keyed("set", count, |this| this.lua.push_bool(true));
            }
            Reply::Array(count) | Reply::Set(count) => self.array(count, Self::push),
            Reply::Map(pairs) | Reply::Streams(pairs) if self.is_resp3 => {
                self.keyed("map", pairs, Self::push);
            }
            Reply::Pairs(pairs) if self.is_resp3 => self.nested_pairs(pairs),
            Reply::Streams(pairs) => self.nested_pairs(pairs),
            Reply::Map(pairs) | Reply::Pairs(pairs) => self.array(pairs * 2, Self::push),
        }
    }

    fn array(&mut self, count: usize, mut element: impl FnMut(&mut Self)) {
        self.lua.push_table(count, 0);
        for position in 1..=count {
            element(self);
            self.lua.set_element(-2, position);
        }
    }

    fn nested_pairs(&mut self, pairs: usize) {
        self.array(pairs, |this| this.array(2, Self::push));
    }

    /// Pushes `{name = {key = value, ...}}`.
    fn keyed(&mut self, name: &str, count: usize, value: fn(&mut Self)) {
        self.lua.push_table(0, 1);
        // Grown as in Redis, for `pairs` to give the same order.
        self.lua.push_table(0, 0);
        for _ in 0..count {
            self.push();
            value(self);
            self.lua.set_pair(-3);
        }
        self.lua.set_field(name);
    }

    fn id(&self, id: StreamId) {
        self.lua.push_bytes(id.text(&mut [0; StreamId::TEXT_BYTES]));
    }

    fn entry(&mut self, entry: StreamEntry) {
        let (lua, mut fields) = (self.lua, entry.fields());
        lua.push_table(2, 0);
        self.id(entry.id);
        lua.set_element(-2, 1);
        self.array(fields.len(), |_| {
            lua.push_bytes(fields.next().unwrap_or_default());
        });
        lua.set_element(-2, 2);
        if let Some((idle_ms, deliveries)) = entry.delivery {
            for (position, number) in [(3, idle_ms), (4, deliveries)] {
                lua.push_number(number as f64);
                lua.set_element(-2, position);
            }
        }
    }
}
