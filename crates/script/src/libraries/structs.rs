//! The `struct` library: packing values as C would lay them out, on a little-endian 64-bit machine.

use super::set_functions;
use crate::meter::{self, Buffer, STEP};
use crate::number::{canonical, truncate_unsigned};
use crate::stack::{Lua, Raise, Returns, function};

const MAX_INTEGER_BYTES: usize = 32;
const MAX_ALIGNMENT: usize = 8;

pub(super) fn install(lua: &Lua) {
    set_functions(
        lua,
        &[
            ("pack", function!(pack)),
            ("unpack", function!(unpack)),
            ("size", function!(size)),
        ],
    );
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// Of the item's size, or if that is 0 of any.
    Chars,
    /// Up to a NUL.
    Text,
}

struct Format<'a> {
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
    /// As `struct.size` does in Redis.
    skips_unknown_letters: bool,
}

impl<'a> Format<'a> {
    fn of(lua: &'a Lua) -> Returns<Self> {
        let rest = lua.bytes_argument(1)?;
        meter::spend(rest.len() * STEP);
        Ok(Self {
            rest,
            is_big_endian: false,
            alignment: 1,
            skips_unknown_letters: false,
        })
    }

    fn number(&mut self, default: usize) -> Returns<usize> {
        let digits = self.rest.iter().take_while(|byte| byte.is_ascii_digit());
        let digits = self.rest.split_off(..digits.count()).unwrap_or_default();
        let number = str::from_utf8(digits).unwrap_or_default().parse::<i32>();
        match digits {
            [] => Ok(default),
            _ => Ok(number.map_err(|_| "integral size overflow")? as usize),
        }
    }

    /// The next item's kind and size.
    fn next(&mut self) -> Returns<Option<(Kind, usize)>> {
        while let Some(&option @ 1..) = self.rest.split_off_first() {
            let integer = match option.is_ascii_lowercase() {
                true => Kind::Signed,
                false => Kind::Unsigned,
            };
            return Ok(Some(match option {
                b'b' | b'B' => (integer, 1),
                b'h' | b'H' => (integer, 2),
                b'l' | b'L' | b'T' => (integer, 8),
                b'i' | b'I' => match self.number(4)? {
                    size @ ..=MAX_INTEGER_BYTES => (integer, size),
                    size => {
                        let limit = format!("larger than limit of {MAX_INTEGER_BYTES}");
                        return Err(format!("integral size {size} is {limit}").into());
                    }
                },
                b'f' => (Kind::Float, 4),
                b'd' => (Kind::Float, 8),
                b'x' => (Kind::Padding, 1),
                b'c' => (Kind::Chars, self.number(1)?),
                b's' => (Kind::Text, 0),
                _ => {
                    self.configure(option)?;
                    continue;
                }
            }));
        }
        Ok(None)
    }

    fn configure(&mut self, option: u8) -> Returns<()> {
        match option {
            b' ' => {}
            _ if self.skips_unknown_letters && option.is_ascii_alphanumeric() => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => match self.number(MAX_ALIGNMENT)? {
                alignment if alignment.is_power_of_two() => self.alignment = alignment,
                other => return Err(format!("alignment {other} is not a power of 2").into()),
            },
            _ => {
                let complaint = format!("invalid format option '{}'", char::from(option));
                return Err(Raise::Argument(1, complaint));
            }
        }
        Ok(())
    }

    /// The bytes to skip at `offset` before an item.
    fn padding(&self, offset: usize, kind: Kind, size: usize) -> usize {
        if size == 0 || kind == Kind::Chars {
            return 0;
        }
        let mask = size.min(self.alignment) - 1;
        (mask + 1 - (offset & mask)) & mask
    }

    /// Converts between little-endian and this format's order.
    fn reorder<'b>(&self, bytes: &'b mut [u8]) -> &'b [u8] {
        if self.is_big_endian {
            bytes.reverse();
        }
        bytes
    }
}

fn pack(lua: &Lua) -> Returns {
    let (mut format, mut out) = (Format::of(lua)?, Buffer::default());
    // As in Redis, the first missing argument reads as nil.
    lua.push_nil();
    let mut at = 1;
    while let Some((kind, size)) = format.next()? {
        let mut bytes = [0; MAX_INTEGER_BYTES];
        out.append(&bytes[..format.padding(out.len(), kind, size)]);
        at += i32::from(kind != Kind::Padding);
        let bits = match kind {
            Kind::Padding => 0,
            Kind::Signed | Kind::Unsigned => truncate_unsigned(lua.number_argument(at)?),
            Kind::Float => match canonical(lua.number_argument(at)?) {
                number if size == 4 => (number as f32).to_bits().into(),
                number => number.to_bits(),
            },
            Kind::Chars | Kind::Text => {
                let text = lua.bytes_argument(at)?;
                let text = text.get(..if size == 0 { text.len() } else { size });
                out.append(text.ok_or(Raise::Argument(at + 1, "string too short".into()))?);
                out.append(&bytes[..usize::from(kind == Kind::Text)]);
                continue;
            }
        };
        bytes[..8].copy_from_slice(&bits.to_le_bytes());
        out.append(format.reorder(&mut bytes[..size]));
    }
    lua.push_bytes(out);
    Ok(1)
}

fn unpack(lua: &Lua) -> Returns {
    let (mut format, data) = (Format::of(lua)?, lua.bytes_argument(2)?);
    let mut offset = match lua.optional_integer(3, 1)? {
        ..=0 => return Err(Raise::Argument(3, "offset must be 1 or greater".into())),
        position => position as usize - 1,
    };
    let too_short = || Raise::Argument(2, "data string too short".into());
    let mut results = 0;
    while let Some((kind, mut size)) = format.next()? {
        offset += format.padding(offset, kind, size);
        let rest = data.get(offset..).ok_or_else(too_short)?;
        if !lua.reserve(2) {
            return Err("stack overflow (too many results)".into());
        }
        if kind == Kind::Chars && size == 0 {
            let length = lua.number(-1).filter(|_| results > 0);
            size = truncate_unsigned(length.ok_or("format 'c0' needs a previous size")?) as usize;
            lua.pop(1);
            results -= 1;
        }
        let item = rest.get(..size).ok_or_else(too_short)?;
        match kind {
            Kind::Padding => {}
            Kind::Chars => lua.push_bytes(item),
            Kind::Text => {
                size = 1 + memchr::memchr(0, rest).ok_or_else(|| {
                    meter::spend(rest.len());
                    "unfinished string in data"
                })?;
                lua.push_bytes(&rest[..size - 1]);
            }
            _ => lua.push_number(read_number(&format, kind, item)),
        }
        results += i32::from(kind != Kind::Padding);
        offset += size;
    }
    lua.push_number((offset + 1) as f64);
    Ok(results + 1)
}

fn read_number(format: &Format, kind: Kind, item: &[u8]) -> f64 {
    let (mut bytes, size) = ([0; MAX_INTEGER_BYTES], item.len());
    bytes[..size].copy_from_slice(item);
    format.reorder(&mut bytes[..size]);
    let bits = u64::from_le_bytes(std::array::from_fn(|at| bytes[at]));
    let unused = 64 - 8 * size.clamp(1, 8);
    match kind {
        Kind::Float if size == 4 => f32::from_bits(bits as u32).into(),
        Kind::Float => f64::from_bits(bits),
        Kind::Signed => ((bits << unused) as i64 >> unused) as f64,
        _ => bits as f64,
    }
}

fn size(lua: &Lua) -> Returns {
    let (mut format, mut total) = (Format::of(lua)?, 0);
    format.skips_unknown_letters = true;
    while let Some((kind, size)) = format.next()? {
        let complaint = match (kind, size) {
            (Kind::Text, _) => "option 's' has no fixed size",
            (Kind::Chars, 0) => "option 'c0' has no fixed size",
            _ => {
                total += format.padding(total, kind, size) + size;
                continue;
            }
        };
        return Err(Raise::Argument(1, complaint.into()));
    }
    lua.push_number(total as f64);
    Ok(1)
}
