//! What a script finds in its globals: Lua's own libraries, less what Redis leaves out, and Redis's.

mod base;
mod bit;
mod cjson;
mod cmsgpack;
mod format;
mod math;
mod pattern;
mod redis;
mod string;
mod structs;

pub(crate) use base::tostring;

use crate::stack::{Function, GLOBALS, Lua, Type};

/// Fills the table on top.
type Installer = fn(&Lua);
type Functions = [(&'static str, Function)];

pub(crate) fn install(lua: &Lua) {
    let libraries: [(&str, Installer); _] = [
        ("_G", base::install),
        ("string", string::install),
        ("math", math::install),
        ("os", math::install_clock),
        ("redis", redis::install),
        ("cjson", cjson::install),
        ("cmsgpack", cmsgpack::install),
        ("struct", structs::install),
        ("bit", bit::install),
        // The run sets them, which then allocates nothing.
        ("KEYS", |_| {}),
        ("ARGV", |_| {}),
    ];
    for (name, install) in libraries {
        lua.push_bytes(name);
        if lua.push_field(GLOBALS, name) == Type::Nil {
            lua.pop(1);
            lua.push_table(0, 0);
        }
        install(lua);
        lua.set_pair(GLOBALS);
    }
    base::forbid_unknown_globals(lua);
}

/// Adds to the table on top.
fn set_functions(lua: &Lua, functions: &Functions) {
    for &(name, function) in functions {
        lua.push_function(function, 0);
        lua.set_field(name);
    }
}

fn set_text(lua: &Lua, name: &str, text: &str) {
    lua.push_bytes(text);
    lua.set_field(name);
}
