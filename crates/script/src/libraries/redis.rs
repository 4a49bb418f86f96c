//! The `redis` table.

use belfry_keyspace::Reply;
use belfry_resp::{DoubleText, Protocol};
use smallvec::SmallVec;

use super::{set_functions, set_text};
use crate::meter::{self, Abort, INSTRUCTION, STEP};
use crate::number::whole;
use crate::replies::{Pusher, push_tagged};
use crate::stack::{Lua, Raise, Returns, Type, function};
use crate::{Sha, Stop};

/// What any command counts as. A million of them take about as long as the default limit's
/// instructions.
const COMMAND_WORK: usize = 100 * INSTRUCTION;
/// A line costs a system call, and fills a disk.
const LOG_WORK: usize = 10_000 * INSTRUCTION;
const REPL_ALL: u8 = 3;

pub(super) fn install(lua: &Lua) {
    set_functions(
        lua,
        &[
            ("call", function!(|lua| call(lua, Err(Raise::Pushed)))),
            ("pcall", function!(|lua| call(lua, Ok(1)))),
            ("acl_check_cmd", function!(acl_check_cmd)),
            ("error_reply", function!(error_reply)),
            ("status_reply", function!(status_reply)),
            ("sha1hex", function!(sha1hex)),
            ("setresp", function!(setresp)),
            ("log", function!(log)),
            ("set_repl", function!(set_repl)),
            ("replicate_commands", function!(|lua| give(lua, true))),
            // What they do in Redis outside its debugger.
            ("breakpoint", function!(|lua| give(lua, false))),
            ("debug", function!(|_| Ok(0))),
        ],
    );
    for (name, number) in [
        ("LOG_DEBUG", 0),
        ("LOG_VERBOSE", 1),
        ("LOG_NOTICE", 2),
        ("LOG_WARNING", 3),
        ("REPL_NONE", 0),
        ("REPL_AOF", 1),
        ("REPL_SLAVE", 2),
        ("REPL_REPLICA", 2),
        ("REPL_ALL", REPL_ALL.into()),
        ("REDIS_VERSION_NUM", 0x08_08_00),
    ] {
        lua.push_number(f64::from(number));
        lua.set_field(name);
    }
    set_text(lua, "REDIS_VERSION", "8.8.0");
}

fn give(lua: &Lua, value: bool) -> Returns {
    lua.push_bool(value);
    Ok(1)
}

/// Pushes the error as a table.
fn fail(lua: &Lua, text: &str) -> Raise {
    push_tagged(lua, "err", format!("ERR {text}"));
    Raise::Pushed
}

/// The arguments as a command's words.
fn command(lua: &Lua) -> Returns<SmallVec<[&[u8]; 16]>> {
    let (mut words, mut bytes) = (SmallVec::new(), 0);
    for at in 1..=lua.height() {
        if lua.type_of(at) == Type::Number {
            push_exact(lua, lua.number_argument(at)?);
            lua.replace(at);
        }
        let complaint = "Lua redis lib command arguments must be strings or integers";
        let word = lua.bytes(at).ok_or_else(|| fail(lua, complaint))?;
        bytes += word.len() + 4 * INSTRUCTION;
        words.push(word);
    }
    meter::spend(COMMAND_WORK + bytes);
    match words.is_empty() {
        true => Err(fail(
            lua,
            "Please specify at least one argument for this redis lib call",
        )),
        false => Ok(words),
    }
}

/// Lua's own conversion keeps only 14 digits.
fn push_exact(lua: &Lua, number: f64) {
    if whole(number).is_none() {
        meter::spend(16 * INSTRUCTION);
    }
    // Adding zero drops the sign of a negative one.
    lua.push_bytes(DoubleText::new(number + 0.0).as_bytes());
}

/// `on_error` is the result once an error has been pushed.
fn call(lua: &Lua, on_error: Returns) -> Returns {
    let Ok(words) = command(lua) else {
        return on_error;
    };
    lua.with_run(|run| {
        let mut answer = run.answer.borrow_mut();
        answer.room = meter::bytes_left();
        let called = run.host.borrow_mut().call(&words, &mut answer);
        let cost = called.unwrap_or_else(|Stop| meter::abort(Abort::Host));
        meter::hold(cost.held_bytes);
        meter::spend(cost.scanned_bytes + cost.held_bytes + answer.returned());
        meter::require_room(answer.returned());
        Pusher::new(lua, &answer, run.protocol.get()).push();
        match answer.replies().next() {
            Some(Reply::Error(_)) => on_error,
            _ => Ok(1),
        }
    })
}

fn acl_check_cmd(lua: &Lua) -> Returns {
    let words = command(lua)?;
    let permitted = lua.with_run(|run| run.host.borrow().permits(&words));
    give(lua, permitted.map_err(|text| fail(lua, text))?)
}

/// The one string that a reply is made of. Without it, this pushes an error to return.
fn reply_text(lua: &Lua) -> Option<&[u8]> {
    if lua.height() == 1 && lua.type_of(1) == Type::String {
        return lua.bytes(1);
    }
    fail(lua, "wrong number or type of arguments");
    None
}

fn error_reply(lua: &Lua) -> Returns {
    if let Some(text) = reply_text(lua) {
        meter::spend(text.len());
        let text = text.strip_prefix(b"-").unwrap_or(text);
        let (code, mut message) = match memchr::memchr(b' ', text) {
            Some(space) => (&text[..space], &text[space + 1..]),
            None => (&b"ERR"[..], text),
        };
        while let [b'\r' | b'\n', rest @ ..] | [rest @ .., b'\r' | b'\n'] = message {
            message = rest;
        }
        push_tagged(lua, "err", [code, b" ", message].concat());
    }
    Ok(1)
}

fn status_reply(lua: &Lua) -> Returns {
    if let Some(text) = reply_text(lua) {
        push_tagged(lua, "ok", text);
    }
    Ok(1)
}

fn sha1hex(lua: &Lua) -> Returns {
    if lua.height() != 1 {
        return Err(fail(lua, "wrong number of arguments"));
    }
    let text = lua.bytes(1).unwrap_or_default();
    meter::spend((text.len() + 64) * STEP);
    lua.push_bytes(Sha::of(text).as_bytes());
    Ok(1)
}

fn only_integer(lua: &Lua, function: &str) -> Returns<i64> {
    match lua.height() {
        1 => Ok(lua.integer_argument(1).unwrap_or(0)),
        _ => Err(fail(
            lua,
            &format!("redis.{function}() requires one argument."),
        )),
    }
}

fn setresp(lua: &Lua) -> Returns {
    let protocol = match only_integer(lua, "setresp")? {
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => return Err(fail(lua, "RESP version must be 2 or 3.")),
    };
    lua.with_run(|run| run.protocol.set(protocol));
    Ok(0)
}

/// Every write reaches every node, so asking for anything less is an error.
fn set_repl(lua: &Lua) -> Returns {
    let complaint = match only_integer(lua, "set_repl")? {
        flags if flags == REPL_ALL.into() => return Ok(0),
        0..3 => "belfry replicates every write, so redis.set_repl() takes only REPL_ALL.",
        _ => "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.",
    };
    Err(fail(lua, complaint))
}

fn log(lua: &Lua) -> Returns {
    if lua.height() < 2 {
        return Err(fail(lua, "redis.log() requires two arguments or more."));
    }
    let level = match lua.integer_argument(1) {
        Ok(level @ 0..=3) => level as u8,
        Ok(_) => return Err(fail(lua, "Invalid log level.")),
        Err(_) => return Err(fail(lua, "First argument must be a number (log level).")),
    };
    meter::spend(LOG_WORK);
    let mut message = meter::Buffer::default();
    for word in (2..=lua.height()).filter_map(|at| lua.bytes(at)) {
        message.append(word);
        message.push(b' ');
    }
    lua.with_run(|run| run.host.borrow_mut().log(level, message.trim_ascii_end()));
    Ok(0)
}
