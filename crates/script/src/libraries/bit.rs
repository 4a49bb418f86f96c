//! Lua BitOp: operations on signed 32-bit integers.

use super::set_functions;
use crate::number::canonical;
use crate::stack::{Index, Lua, Returns, function};

#[rustfmt::skip]
pub(super) fn install(lua: &Lua) {
    set_functions(lua, &[
        ("tobit", function!(|lua| give(lua, bits(lua, 1)?))),
        ("bnot", function!(|lua| give(lua, !bits(lua, 1)?))),
        ("bswap", function!(|lua| give(lua, bits(lua, 1)?.swap_bytes()))),
        ("band", function!(|lua| fold(lua, |a, b| a & b))),
        ("bor", function!(|lua| fold(lua, |a, b| a | b))),
        ("bxor", function!(|lua| fold(lua, |a, b| a ^ b))),
        ("lshift", function!(|lua| shift(lua, u32::wrapping_shl))),
        ("rshift", function!(|lua| shift(lua, u32::wrapping_shr))),
        ("arshift", function!(|lua| shift(lua, |value, by| (value as i32).wrapping_shr(by) as u32))),
        ("rol", function!(|lua| shift(lua, u32::rotate_left))),
        ("ror", function!(|lua| shift(lua, u32::rotate_right))),
        ("tohex", function!(tohex)),
    ]);
}

/// Adding 2^52 + 2^51 rounds a number, and leaves its low bits at the end of the mantissa.
fn bits(lua: &Lua, at: Index) -> Returns<u32> {
    Ok(canonical(lua.number_argument(at)? + (3_u64 << 51) as f64).to_bits() as u32)
}

fn give(lua: &Lua, bits: u32) -> Returns {
    lua.push_number((bits as i32).into());
    Ok(1)
}

fn fold(lua: &Lua, combine: fn(u32, u32) -> u32) -> Returns {
    let step = |all, at| bits(lua, at).map(|bits| combine(all, bits));
    give(lua, (2..=lua.height()).rev().try_fold(bits(lua, 1)?, step)?)
}

fn shift(lua: &Lua, shift: fn(u32, u32) -> u32) -> Returns {
    give(lua, shift(bits(lua, 1)?, bits(lua, 2)?))
}

/// A negative number of digits asks for upper case.
fn tohex(lua: &Lua) -> Returns {
    let value = bits(lua, 1)?;
    let digits = if lua.height() < 2 {
        8
    } else {
        bits(lua, 2)? as i32
    };
    let text = match digits {
        ..0 => format!("{value:08X}"),
        0.. => format!("{value:08x}"),
    };
    lua.push_bytes(&text[8 - digits.unsigned_abs().min(8) as usize..]);
    Ok(1)
}
