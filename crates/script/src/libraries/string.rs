//! The functions of `string` whose work Lua's own do not count.

use std::ops::Range;

use super::format::format;
use super::pattern::{Capture, Matcher};
use super::set_functions;
use crate::meter::{self, Buffer};
use crate::stack::{Lua, Raise, Returns, TOP, Type, function, upvalue};

pub(super) fn install(lua: &Lua) {
    set_functions(
        lua,
        &[
            ("find", function!(|lua| search(lua, true))),
            ("format", function!(format)),
            ("gfind", function!(gmatch)),
            ("gmatch", function!(gmatch)),
            ("gsub", function!(gsub)),
            ("match", function!(|lua| search(lua, false))),
            ("rep", function!(rep)),
        ],
    );
}

fn rep(lua: &Lua) -> Returns {
    let text = lua.bytes_argument(1)?;
    let times = lua.integer_argument(2)?.max(0) as usize;
    meter::require_room(text.len().saturating_mul(times));
    lua.push_bytes(text.repeat(times));
    Ok(1)
}

/// Lua 5.1 reads a pattern as a C string.
fn until_nul(pattern: &[u8]) -> &[u8] {
    meter::spend(pattern.len());
    &pattern[..memchr::memchr(0, pattern).unwrap_or(pattern.len())]
}

fn strip_anchor(pattern: &[u8]) -> (bool, &[u8]) {
    (pattern.strip_prefix(b"^")).map_or((false, pattern), |rest| (true, rest))
}

/// The first match that begins at one of `starts`.
fn first_match(
    matcher: &mut Matcher,
    pattern: &[u8],
    starts: impl Iterator<Item = usize>,
) -> Returns<Option<Range<usize>>> {
    for start in starts {
        if let Some(end) = matcher.match_at(start, pattern)? {
            return Ok(Some(start..end));
        }
    }
    Ok(None)
}

/// The whole match stands in for the first capture of a pattern that has none.
fn push_capture(lua: &Lua, matcher: &Matcher, number: usize, whole: &Range<usize>) -> Returns<()> {
    match matcher.captures.get(number) {
        Some(&Capture::Closed(start, end)) => lua.push_bytes(&matcher.subject[start..end]),
        Some(&Capture::Position(at)) => lua.push_number((at + 1) as f64),
        Some(Capture::Open(_)) => return Err("unfinished capture".into()),
        None if number == 0 => lua.push_bytes(&matcher.subject[whole.clone()]),
        None => return Err("invalid capture index".into()),
    }
    Ok(())
}

fn push_captures(lua: &Lua, matcher: &Matcher, least: usize, whole: &Range<usize>) -> Returns {
    let count = matcher.captures.len().max(least);
    if !lua.reserve(count) {
        return Err("stack overflow (too many captures)".into());
    }
    (0..count).try_for_each(|number| push_capture(lua, matcher, number, whole))?;
    Ok(count as i32)
}

/// `find` and `match`.
fn search(lua: &Lua, is_find: bool) -> Returns {
    let (subject, text) = (lua.bytes_argument(1)?, lua.bytes_argument(2)?);
    let (length, pattern) = (subject.len() as i64, until_nul(text));
    let start = match lua.optional_integer(3, 1)? {
        from_end @ ..0 => length + from_end,
        position => position - 1,
    };
    let start = start.clamp(0, length) as usize;
    let mut matcher = Matcher::new(subject);
    let is_special = |byte| b"^$*+?.([%-".contains(byte);
    let found = if is_find && (lua.is_true(4) || !pattern.iter().any(is_special)) {
        let offset = memchr::memmem::find(&subject[start..], text);
        meter::spend(offset.unwrap_or(subject.len() - start) + text.len() * meter::STEP);
        offset.map(|offset| start + offset..start + offset + text.len())
    } else {
        let (is_anchored, pattern) = strip_anchor(pattern);
        let last = if is_anchored { start } else { subject.len() };
        first_match(&mut matcher, pattern, start..=last)?
    };
    match found {
        None => {
            lua.push_nil();
            Ok(1)
        }
        Some(found) if is_find => {
            lua.push_number((found.start + 1) as f64);
            lua.push_number(found.end as f64);
            Ok(2 + push_captures(lua, &matcher, 0, &found)?)
        }
        Some(found) => push_captures(lua, &matcher, 1, &found),
    }
}

fn gmatch(lua: &Lua) -> Returns {
    fn next(lua: &Lua) -> Returns {
        let mut matcher = Matcher::new(lua.bytes_argument(upvalue(1))?);
        let pattern = until_nul(lua.bytes_argument(upvalue(2))?);
        let starts = lua.integer_argument(upvalue(3))? as usize..=matcher.subject.len();
        let Some(found) = first_match(&mut matcher, pattern, starts)? else {
            return Ok(0);
        };
        lua.push_number((found.end + usize::from(found.is_empty())) as f64);
        lua.replace(upvalue(3));
        push_captures(lua, &matcher, 1, &found)
    }
    lua.bytes_argument(1)?;
    lua.bytes_argument(2)?;
    lua.truncate(2);
    lua.push_number(0.0);
    lua.push_function(function!(next), 3);
    Ok(1)
}

fn gsub(lua: &Lua) -> Returns {
    let subject = lua.bytes_argument(1)?;
    let (is_anchored, pattern) = strip_anchor(until_nul(lua.bytes_argument(2)?));
    let most = lua.optional_integer(4, i64::MAX)?;
    if !matches!(
        lua.type_of(3),
        Type::Number | Type::String | Type::Function | Type::Table
    ) {
        let complaint = "string/function/table expected".into();
        return Err(Raise::Argument(3, complaint));
    }
    let (most, last) = match is_anchored {
        true => (most.min(1), 0),
        false => (most, subject.len()),
    };
    let (mut matcher, mut out) = (Matcher::new(subject), Buffer::default());
    let (mut copied, mut start, mut count) = (0, 0, 0);
    while count < most
        && let Some(found) = first_match(&mut matcher, pattern, start..=last)?
    {
        out.append(&subject[copied..found.start]);
        substitute(lua, &matcher, &found, &mut out)?;
        (copied, start) = (found.end, found.end + usize::from(found.is_empty()));
        count += 1;
    }
    out.append(&subject[copied..]);
    lua.push_bytes(out);
    lua.push_number(count as f64);
    Ok(2)
}

fn substitute(lua: &Lua, matcher: &Matcher, found: &Range<usize>, out: &mut Buffer) -> Returns<()> {
    match lua.type_of(3) {
        Type::Function => {
            lua.push_copy(3);
            lua.call(push_captures(lua, matcher, 1, found)?, Some(1))?;
        }
        Type::Table => {
            push_capture(lua, matcher, 0, found)?;
            lua.index(3)?;
        }
        _ => return expand(lua, matcher, found, out),
    }
    out.append(match lua.bytes(TOP) {
        Some(text) => text,
        None if !lua.is_true(TOP) => &matcher.subject[found.clone()],
        None => return Err(format!("invalid replacement value (a {})", lua.type_name(TOP)).into()),
    });
    lua.pop(1);
    Ok(())
}

/// Appends the replacement string, with its `%0` to `%9` filled in.
fn expand(lua: &Lua, matcher: &Matcher, found: &Range<usize>, out: &mut Buffer) -> Returns<()> {
    let mut template = lua.bytes_argument(3)?;
    while let Some(escape) = memchr::memchr(b'%', template) {
        out.append(&template[..escape]);
        match template.get(escape + 1).copied().unwrap_or(0) {
            b'0' => out.append(&matcher.subject[found.clone()]),
            digit @ b'1'..=b'9' => {
                push_capture(lua, matcher, (digit - b'1').into(), found)?;
                out.append(lua.bytes_argument(TOP)?);
                lua.pop(1);
            }
            other => out.push(other),
        }
        template = template.get(escape + 2..).unwrap_or_default();
    }
    out.append(template);
    Ok(())
}
