//! JSON, as Redis's Lua CJSON 2.1 reads and writes it. A JSON crate would not do: its strings are any
//! bytes, and its numbers any that C can read.

mod decode;
mod encode;

use std::ops::RangeInclusive;

use super::set_text;
use crate::number::LUA_PRECISION;
use crate::stack::{Function, Index, Lua, Raise, Returns, TOP, Type, function, upvalue};

/// More levels would overflow the stack, whatever a script configures.
const MAX_DEPTH: i32 = 1000;
const SWITCH: &[&str] = &["off", "on"];
/// The field of a metatable that marks an array, even an empty one.
const ARRAY_MARK: &std::ffi::CStr = c"__is_cjson_array";

/// Each is a number, or a place among its option's words. It lasts until the script ends.
#[derive(Clone, Copy)]
struct Settings {
    converts_sparse: i32,
    sparse_ratio: i32,
    sparse_safe: i32,
    encode_depth: i32,
    decode_depth: i32,
    precision: i32,
    keeps_buffer: i32,
    encodes_invalid: i32,
    decodes_invalid: i32,
    marks_arrays: i32,
}

const DEFAULTS: Settings = Settings {
    converts_sparse: 0,
    sparse_ratio: 2,
    sparse_safe: 10,
    encode_depth: MAX_DEPTH,
    decode_depth: MAX_DEPTH,
    precision: LUA_PRECISION as i32,
    keeps_buffer: 1,
    encodes_invalid: 0,
    decodes_invalid: 1,
    marks_arrays: 0,
};

enum Choice {
    Words(&'static [&'static str]),
    Numbers(RangeInclusive<i32>),
}

type Setting = (fn(&mut Settings) -> &mut i32, Choice);

#[rustfmt::skip]
pub(super) fn install(lua: &Lua) {
    use Choice::{Numbers, Words};
    let functions: [(&str, Function); _] = [
        ("encode", function!(encode::encode)),
        ("decode", function!(decode::decode)),
        ("new", function!(new)),
        ("encode_sparse_array", function!(|lua| configure(lua, &[
            (|all| &mut all.converts_sparse, Words(SWITCH)),
            (|all| &mut all.sparse_ratio, Numbers(0..=i32::MAX)),
            (|all| &mut all.sparse_safe, Numbers(0..=i32::MAX)),
        ]))),
        ("encode_max_depth", function!(|lua| configure(lua, &[(|all| &mut all.encode_depth, Numbers(1..=i32::MAX))]))),
        ("decode_max_depth", function!(|lua| configure(lua, &[(|all| &mut all.decode_depth, Numbers(1..=i32::MAX))]))),
        ("encode_number_precision", function!(|lua| configure(lua, &[(|all| &mut all.precision, Numbers(1..=14))]))),
        ("encode_keep_buffer", function!(|lua| configure(lua, &[(|all| &mut all.keeps_buffer, Words(SWITCH))]))),
        ("encode_invalid_numbers", function!(|lua| configure(lua, &[(|all| &mut all.encodes_invalid, Words(&["off", "on", "null"]))]))),
        ("decode_invalid_numbers", function!(|lua| configure(lua, &[(|all| &mut all.decodes_invalid, Words(SWITCH))]))),
        ("decode_array_with_array_mt", function!(|lua| configure(lua, &[(|all| &mut all.marks_arrays, Words(SWITCH))]))),
    ];
    lua.push_state(DEFAULTS);
    lua.insert(-2);
    for (name, function) in functions {
        lua.push_copy(-2);
        lua.push_function(function, 1);
        lua.set_field(name);
    }
    lua.replace(-2);
    lua.push_null();
    lua.set_field("null");
    set_text(lua, "_NAME", "cjson");
    set_text(lua, "_VERSION", "2.1.0");
}

fn new(lua: &Lua) -> Returns {
    lua.push_table(0, 0);
    install(lua);
    Ok(1)
}

/// The settings, for a function that takes one argument.
fn settings_for_one_argument(lua: &Lua) -> Returns<Settings> {
    match lua.height() {
        1 => Ok(lua.state(upvalue(1)).get()),
        _ => Err(Raise::Argument(1, "expected 1 argument".into())),
    }
}

/// Sets those that have an argument, and returns them all.
fn configure(lua: &Lua, settings: &[Setting]) -> Returns {
    let count = settings.len() as i32;
    if lua.height() > count {
        let complaint = "found too many arguments".into();
        return Err(Raise::Argument(count + 1, complaint));
    }
    lua.truncate(count);
    let state = lua.state::<Settings>(upvalue(1));
    for (at, (field, choice)) in (1..).zip(settings) {
        let mut all = state.get();
        let value = field(&mut all);
        if !lua.is_absent(at) {
            *value = choice.read(lua, at)?;
        }
        match (choice, *value) {
            (Choice::Words(_), 0 | 1) => lua.push_bool(*value == 1),
            (Choice::Words(words), place) => lua.push_bytes(words[place as usize]),
            (Choice::Numbers(_), number) => lua.push_number(number.into()),
        }
        state.set(all);
    }
    Ok(count)
}

impl Choice {
    fn read(&self, lua: &Lua, at: Index) -> Returns<i32> {
        match self {
            Self::Words(_) if lua.type_of(at) == Type::Boolean => Ok(lua.is_true(at).into()),
            Self::Words(words) => {
                let word = String::from_utf8_lossy(lua.bytes_argument(at)?);
                let place = (0..).zip(*words).find(|(_, known)| word == **known);
                let unknown = || Raise::Argument(at, format!("invalid option '{word}'"));
                Ok(place.ok_or_else(unknown)?.0)
            }
            Self::Numbers(range) => match lua.integer_argument(at)? as i32 {
                number if range.contains(&number) => Ok(number),
                _ => {
                    let (low, high) = range.clone().into_inner();
                    let complaint = format!("expected integer between {low} and {high}");
                    Err(Raise::Argument(1, complaint))
                }
            },
        }
    }
}

fn is_marked_as_array(lua: &Lua, table: Index) -> bool {
    lua.push_metafield(table, ARRAY_MARK) && {
        let is_marked = lua.is_true(TOP);
        lua.pop(1);
        is_marked
    }
}

/// Marks the table on top.
fn mark_as_array(lua: &Lua) {
    lua.push_table(0, 1);
    lua.push_bytes(ARRAY_MARK.to_bytes());
    lua.push_bool(true);
    lua.set_pair(-3);
    lua.set_metatable(-2);
}
