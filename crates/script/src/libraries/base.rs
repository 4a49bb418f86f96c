//! The global functions that differ from Lua's own.

use std::ffi::CString;

use super::set_functions;
use crate::meter;
use crate::stack::{GLOBALS, Lua, Raise, Returns, TOP, Type, function};

/// Error messages search a chunk's name, which is by default its whole source.
const CHUNK_NAME_BYTES: usize = 256;

pub(super) fn install(lua: &Lua) {
    for name in [
        "dofile", "loadfile", "print", "getfenv", "setfenv", "newproxy",
    ] {
        lua.push_nil();
        lua.set_field(name);
    }
    set_functions(
        lua,
        &[
            ("collectgarbage", function!(collectgarbage)),
            ("load", function!(load)),
            ("loadstring", function!(loadstring)),
            ("pcall", function!(pcall)),
            ("setmetatable", function!(setmetatable)),
            ("tostring", function!(tostring)),
            ("unpack", function!(unpack)),
        ],
    );
}

pub(super) fn forbid_unknown_globals(lua: &Lua) {
    fn refuse(lua: &Lua) -> Returns {
        let name = String::from_utf8_lossy(lua.bytes_argument(2)?);
        Err(format!("Script attempted to access nonexistent global variable '{name}'").into())
    }
    lua.push_table(0, 1);
    set_functions(lua, &[("__index", function!(refuse))]);
    lua.set_metatable(GLOBALS);
}

/// The collector cannot be tuned, since its work is counted only as a share of each allocation's.
fn collectgarbage(lua: &Lua) -> Returns {
    let option = match lua.is_absent(1) {
        true => b"collect",
        false => lua.bytes_argument(1)?,
    };
    match option {
        b"count" => lua.push_number(lua.heap_bytes() as f64 / 1024.0),
        b"collect" => {
            lua.collect_garbage();
            lua.push_number(0.0);
        }
        b"step" => {
            lua.collect_garbage();
            lua.push_bool(true);
        }
        b"stop" | b"restart" => lua.push_number(0.0),
        b"setpause" | b"setstepmul" => lua.push_number(200.0),
        _ => {
            let complaint = format!("invalid option '{}'", String::from_utf8_lossy(option));
            return Err(Raise::Argument(1, complaint));
        }
    }
    Ok(1)
}

fn loadstring(lua: &Lua) -> Returns {
    let source = lua.bytes_argument(1)?;
    compile(lua, source, source)
}

fn load(lua: &Lua) -> Returns {
    if lua.type_of(1) != Type::Function {
        return Err(lua.expected(1, "function"));
    }
    lua.truncate(2);
    let mut source = meter::Buffer::default();
    loop {
        lua.push_copy(1);
        if lua.call(0, Some(1)).is_err() {
            return Ok(nil_and_error(lua));
        }
        match lua.bytes(TOP) {
            Some(piece @ [_, ..]) => source.append(piece),
            None if !lua.is_absent(TOP) => {
                lua.push_bytes("reader function must return a string");
                return Ok(nil_and_error(lua));
            }
            _ => return compile(lua, &source, b"=(load)"),
        }
        lua.pop(1);
    }
}

fn compile(lua: &Lua, source: &[u8], default_name: &[u8]) -> Returns {
    let name = match lua.is_absent(2) {
        true => default_name,
        false => lua.bytes_argument(2)?,
    };
    let name = (name.iter().copied().take(CHUNK_NAME_BYTES)).take_while(|&byte| byte != 0);
    let name = CString::new(Vec::from_iter(name)).unwrap_or_default();
    Ok(lua
        .load(source, &name)
        .map_or_else(|_| nil_and_error(lua), |()| 1))
}

fn nil_and_error(lua: &Lua) -> i32 {
    lua.push_nil();
    lua.insert(-2);
    2
}

/// As in Redis, it gives the text of an error that is a table.
fn pcall(lua: &Lua) -> Returns {
    if lua.height() == 0 {
        lua.push_nil();
    }
    lua.push_bool(true);
    lua.insert(1);
    if lua.call(lua.height() - 2, None).is_err() {
        lua.push_bool(false);
        lua.replace(1);
        if lua.type_of(2) == Type::Table && lua.push_field(2, "err") == Type::String {
            lua.replace(2);
        }
        lua.truncate(2);
    }
    Ok(lua.height())
}

fn setmetatable(lua: &Lua) -> Returns {
    lua.table_argument(1)?;
    if !matches!(lua.type_of(2), Type::Nil | Type::Table) {
        return Err(Raise::Argument(2, "nil or table expected".into()));
    }
    if lua.push_metafield(1, c"__metatable") {
        return Err("cannot change a protected metatable".into());
    }
    if meter::is_protected(lua.address(1)) {
        lua.push_bytes("Attempt to modify a readonly table");
        return Err(Raise::Pushed);
    }
    lua.truncate(2);
    lua.set_metatable(1);
    Ok(1)
}

/// It shows only the part of an address that is the same on every node.
pub(crate) fn tostring(lua: &Lua) -> Returns {
    if lua.height() == 0 {
        return Err(Raise::Argument(1, "value expected".into()));
    }
    lua.truncate(1);
    if lua.push_metafield(1, c"__tostring") {
        lua.insert(1);
        return lua.call(1, Some(1)).map(|()| 1);
    }
    match lua.type_of(1) {
        Type::String | Type::Number => _ = lua.bytes(1),
        Type::Nil => lua.push_bytes("nil"),
        Type::Boolean => lua.push_bytes(if lua.is_true(1) { "true" } else { "false" }),
        Type::Null => lua.push_bytes("userdata: (nil)"),
        _ => {
            let address = lua.address(1) as u32;
            lua.push_bytes(format!("{}: {address:#014x}", lua.type_name(1)));
        }
    }
    Ok(1)
}

/// Lua 5.1.5's overflows on a wide range.
fn unpack(lua: &Lua) -> Returns {
    lua.table_argument(1)?;
    let first = lua.optional_integer(2, 1)? as i32;
    let last = match lua.is_absent(3) {
        true => lua.length(1) as i32,
        false => lua.integer_argument(3)? as i32,
    };
    let count = (i64::from(last) - i64::from(first) + 1).max(0);
    if !lua.reserve(count as usize) {
        return Err("too many results to unpack".into());
    }
    (first..=last).for_each(|position| lua.push_element(1, position));
    Ok(count as i32)
}
