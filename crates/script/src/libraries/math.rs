//! The functions of `math` and `os` whose results would otherwise depend on the machine.

use super::set_functions;
use crate::meter::{self, INSTRUCTION};
use crate::stack::{Lua, Raise, Returns, function};

/// `os.clock` counts a second for so many instructions.
const INSTRUCTIONS_PER_SECOND: f64 = 1e8;
const FUNCTION_WORK: usize = 8 * INSTRUCTION;

pub(super) fn install(lua: &Lua) {
    set_functions(
        lua,
        &[
            ("acos", function!(|lua| unary(lua, libm::acos))),
            ("asin", function!(|lua| unary(lua, libm::asin))),
            ("atan", function!(|lua| unary(lua, libm::atan))),
            ("atan2", function!(atan2)),
            ("cos", function!(|lua| unary(lua, libm::cos))),
            ("cosh", function!(|lua| unary(lua, libm::cosh))),
            ("exp", function!(|lua| unary(lua, libm::exp))),
            ("log", function!(|lua| unary(lua, libm::log))),
            ("log10", function!(|lua| unary(lua, libm::log10))),
            ("random", function!(random)),
            ("randomseed", function!(randomseed)),
            ("sin", function!(|lua| unary(lua, libm::sin))),
            ("sinh", function!(|lua| unary(lua, libm::sinh))),
            ("tan", function!(|lua| unary(lua, libm::tan))),
            ("tanh", function!(|lua| unary(lua, libm::tanh))),
        ],
    );
}

pub(super) fn install_clock(lua: &Lua) {
    fn clock(lua: &Lua) -> Returns {
        let limit = lua.with_run(|run| run.instruction_limit);
        lua.push_number((limit - meter::instructions_left()) as f64 / INSTRUCTIONS_PER_SECOND);
        Ok(1)
    }
    set_functions(lua, &[("clock", function!(clock))]);
}

fn unary(lua: &Lua, function: impl FnOnce(f64) -> f64) -> Returns {
    meter::spend(FUNCTION_WORK);
    lua.push_number(function(lua.number_argument(1)?));
    Ok(1)
}

fn atan2(lua: &Lua) -> Returns {
    let x = lua.number_argument(2)?;
    unary(lua, |y| libm::atan2(y, x))
}

/// POSIX's `lrand48`, as in Redis, so that a script which sets a seed gets Redis's numbers.
fn random(lua: &Lua) -> Returns {
    let state = lua.with_run(|run| {
        (run.random).update(|state| state.wrapping_mul(0x5_deec_e66d).wrapping_add(0xb));
        run.random.get()
    });
    let fraction = f64::from((state >> 17) as i32 & i32::MAX).rem_euclid(i32::MAX.into())
        / f64::from(i32::MAX);
    let bound = |at| {
        lua.integer_argument(at)
            .map(|bound| f64::from(bound as i32))
    };
    let (low, high) = match lua.height() {
        0 => {
            lua.push_number(fraction);
            return Ok(1);
        }
        1 => (1.0, bound(1)?),
        2 => (bound(1)?, bound(2)?),
        _ => return Err("wrong number of arguments".into()),
    };
    if low > high {
        return Err(Raise::Argument(lua.height(), "interval is empty".into()));
    }
    lua.push_number((fraction * (high - low + 1.0)).floor() + low);
    Ok(1)
}

fn randomseed(lua: &Lua) -> Returns {
    let seed = u64::from(lua.integer_argument(1)? as u32);
    lua.with_run(|run| run.random.set(seed << 16 | 0x330e));
    Ok(0)
}
