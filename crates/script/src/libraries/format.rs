//! `string.format`. Lua's own casts numbers in ways that differ between processors.

use crate::meter::Buffer;
use crate::number::{print, short_integer};
use crate::stack::{Lua, Raise, Returns};

/// What stands between a `%` and its conversion.
struct Modifiers<'a> {
    text: &'a [u8],
    is_left_aligned: bool,
    width: usize,
    precision: Option<usize>,
}

impl<'a> Modifiers<'a> {
    fn take(template: &mut &'a [u8]) -> Returns<Self> {
        let all = *template;
        let flags = all.iter().take(6);
        let flags = flags.take_while(|byte| b"-+ #0".contains(byte)).count();
        if flags > 5 {
            return Err("invalid format (repeated flags)".into());
        }
        *template = &all[flags..];
        let width = take_number(template)?;
        let precision = (template.strip_prefix(b".")).map(|rest| {
            *template = rest;
            take_number(template)
        });
        Ok(Self {
            text: &all[..all.len() - template.len()],
            is_left_aligned: all[..flags].contains(&b'-'),
            width,
            precision: precision.transpose()?,
        })
    }

    fn pad(&self, text: &[u8], out: &mut Buffer) {
        // Lua hands only short strings to C, which stops at a NUL.
        let text = match (self.precision, text.len()) {
            (None, 100..) => text,
            (precision, _) => {
                let shown = text.iter().take(precision.unwrap_or(usize::MAX));
                &text[..shown.take_while(|&&byte| byte != 0).count()]
            }
        };
        let spaces = &[b' '; 99][..self.width.saturating_sub(text.len())];
        let parts = match self.is_left_aligned {
            true => [text, spaces],
            false => [spaces, text],
        };
        parts.into_iter().for_each(|part| out.append(part));
    }
}

fn take_number(template: &mut &[u8]) -> Returns<usize> {
    let (number, rest) = match **template {
        [b'0'..=b'9', b'0'..=b'9', b'0'..=b'9', ..] => {
            return Err("invalid format (width or precision too long)".into());
        }
        [tens @ b'0'..=b'9', ones @ b'0'..=b'9', ref rest @ ..] => {
            ((tens - b'0') * 10 + (ones - b'0'), rest)
        }
        [ones @ b'0'..=b'9', ref rest @ ..] => (ones - b'0', rest),
        _ => return Ok(0),
    };
    *template = rest;
    Ok(number.into())
}

pub(super) fn format(lua: &Lua) -> Returns {
    let (mut template, mut out) = (lua.bytes_argument(1)?, Buffer::default());
    let mut at = 1;
    while let Some(escape) = memchr::memchr(b'%', template) {
        out.append(&template[..escape]);
        template = &template[escape + 1..];
        if let Some(rest) = template.strip_prefix(b"%") {
            out.push(b'%');
            template = rest;
            continue;
        }
        at += 1;
        if at > lua.height() {
            return Err(Raise::Argument(at, "no value".into()));
        }
        let modifiers = Modifiers::take(&mut template)?;
        match template.split_off_first().copied().unwrap_or(0) {
            b's' => modifiers.pad(lua.bytes_argument(at)?, &mut out),
            b'q' => quote(lua.bytes_argument(at)?, &mut out),
            b'd' if modifiers.text.is_empty()
                && let Some(whole) = lua.number(at).and_then(short_integer) =>
            {
                out.append(itoa::Buffer::new().format(whole).as_bytes());
            }
            conversion if b"cdiouxXeEfgG".contains(&conversion) => {
                print(
                    &mut out,
                    modifiers.text,
                    conversion,
                    lua.number_argument(at)?,
                );
            }
            other => {
                let shown = String::from_utf8_lossy(&[other]).replace('\0', "");
                return Err(format!("invalid option '%{shown}' to 'format'").into());
            }
        }
    }
    out.append(template);
    lua.push_bytes(out);
    Ok(1)
}

fn quote(text: &[u8], out: &mut Buffer) {
    out.push(b'"');
    for &byte in text {
        match byte {
            b'"' | b'\\' | b'\n' => out.append(&[b'\\', byte]),
            b'\r' => out.append(b"\\r"),
            0 => out.append(b"\\000"),
            _ => out.push(byte),
        }
    }
    out.push(b'"');
}
