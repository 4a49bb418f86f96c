//! What a script returns, by Redis's rules for turning Lua values into replies.

use belfry_resp::Protocol;

use crate::meter;
use crate::number::{canonical, truncate};
use crate::stack::{Index, Lua, TOP, Type};

/// Deeper tables would overflow the stack of whoever walks the reply.
const MAX_DEPTH: usize = 1000;
/// What each value counts as in memory.
const VALUE_BYTES: usize = 32;

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Null,
    Integer(i64),
    Data(Vec<u8>),
    Status(Vec<u8>),
    /// Its code comes first.
    Error(Vec<u8>),
    Bool(bool),
    Double(f64),
    BigNumber(Vec<u8>),
    /// Text, after the three letters of its format.
    Verbatim([u8; 3], Vec<u8>),
    Array(Vec<Value>),
    Set(Vec<Value>),
    /// Each key, followed by its value.
    Map(Vec<Value>),
}

impl Value {
    /// The memory that it counts as.
    pub fn size(&self) -> usize {
        VALUE_BYTES
            + match self {
                Self::Null | Self::Integer(_) | Self::Bool(_) | Self::Double(_) => 0,
                Self::Data(bytes)
                | Self::Status(bytes)
                | Self::Error(bytes)
                | Self::BigNumber(bytes)
                | Self::Verbatim(_, bytes) => bytes.len(),
                Self::Array(values) | Self::Set(values) | Self::Map(values) => {
                    values.iter().map(Self::size).sum()
                }
            }
    }

    /// Pops the top value. `protocol` is the one that the script chose.
    pub(crate) fn take(lua: &Lua, protocol: Protocol) -> Self {
        Converter { lua, protocol }.take(0)
    }
}

struct Converter<'a> {
    lua: &'a Lua,
    protocol: Protocol,
}

impl Converter<'_> {
    fn take(&self, depth: usize) -> Value {
        let (lua, at) = (self.lua, self.lua.height());
        meter::hold(VALUE_BYTES);
        let value = match lua.type_of(at) {
            Type::String => Value::Data(self.copy_top()),
            Type::Number => Value::Integer(truncate(lua.number(at).unwrap_or_default())),
            Type::Boolean if self.protocol == Protocol::Resp3 => Value::Bool(lua.is_true(at)),
            Type::Boolean if lua.is_true(at) => Value::Integer(1),
            Type::Table if depth == MAX_DEPTH || !lua.reserve(4) => {
                Value::Error(b"ERR reached lua stack limit".into())
            }
            Type::Table => self.table(at, depth + 1),
            _ => Value::Null,
        };
        lua.truncate(at - 1);
        value
    }

    fn copy_top(&self) -> Vec<u8> {
        let bytes = self.lua.bytes(TOP).unwrap_or_default();
        meter::hold(bytes.len());
        bytes.to_vec()
    }

    /// The top string, as far as C would read it.
    fn copy_top_line(&self) -> Vec<u8> {
        let mut line = self.copy_top();
        line.truncate(memchr::memchr(0, &line).unwrap_or(line.len()));
        line
    }

    fn table(&self, table: Index, depth: usize) -> Value {
        let lua = self.lua;
        let has = |name, wanted| {
            lua.truncate(table);
            lua.push_field(table, name) == wanted
        };
        if has("err", Type::String) {
            Value::Error(self.copy_top_line())
        } else if has("ok", Type::String) {
            Value::Status(self.copy_top_line())
        } else if has("double", Type::Number) {
            Value::Double(canonical(lua.number(TOP).unwrap_or_default()))
        } else if has("big_number", Type::String) {
            let mut digits = self.copy_top();
            let breaks = digits.iter_mut().filter(|byte| b"\r\n".contains(byte));
            breaks.for_each(|byte| *byte = b' ');
            Value::BigNumber(digits)
        } else if has("verbatim_string", Type::Table)
            && let Some(verbatim) = self.verbatim(table + 1)
        {
            verbatim
        } else if has("map", Type::Table) {
            Value::Map(self.entries(table + 1, depth, true))
        } else if has("set", Type::Table) {
            Value::Set(self.entries(table + 1, depth, false))
        } else {
            let elements = (1..).map_while(|position| {
                lua.push_element(table, position);
                (lua.type_of(TOP) != Type::Nil).then(|| self.take(depth))
            });
            Value::Array(elements.collect())
        }
    }

    fn verbatim(&self, table: Index) -> Option<Value> {
        let text =
            |name| (self.lua.push_field(table, name) == Type::String).then(|| self.copy_top());
        let format = text("format")?;
        let format = std::array::from_fn(|at| format.get(at).copied().unwrap_or(b' '));
        Some(Value::Verbatim(format, text("string")?))
    }

    fn entries(&self, table: Index, depth: usize, with_values: bool) -> Vec<Value> {
        let (lua, mut entries) = (self.lua, Vec::new());
        lua.push_nil();
        while lua.next(table) {
            lua.push_copy(-2);
            entries.push(self.take(depth));
            match with_values {
                true => entries.push(self.take(depth)),
                false => lua.pop(1),
            }
        }
        entries
    }
}
