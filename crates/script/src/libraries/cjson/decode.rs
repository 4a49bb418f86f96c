//! `cjson.decode`.

use super::{MAX_DEPTH, Settings, mark_as_array, settings_for_one_argument};
use crate::meter::{self, Buffer};
use crate::number::parse_prefix;
use crate::stack::{Lua, Raise, Returns};

/// A value that is a token by itself has been pushed by the time that it is returned.
#[derive(Clone, Copy, PartialEq)]
enum Token {
    ObjectBegin,
    ObjectEnd,
    ArrayBegin,
    ArrayEnd,
    String,
    Number,
    Boolean,
    Null,
    Colon,
    Comma,
    End,
    Invalid(&'static str),
}

impl Token {
    fn name(self) -> &'static str {
        match self {
            Self::ObjectBegin => "T_OBJ_BEGIN",
            Self::ObjectEnd => "T_OBJ_END",
            Self::ArrayBegin => "T_ARR_BEGIN",
            Self::ArrayEnd => "T_ARR_END",
            Self::String => "T_STRING",
            Self::Number => "T_NUMBER",
            Self::Boolean => "T_BOOLEAN",
            Self::Null => "T_NULL",
            Self::Colon => "T_COLON",
            Self::Comma => "T_COMMA",
            Self::End => "T_END",
            Self::Invalid(what) => what,
        }
    }
}

struct Decoder<'a> {
    lua: &'a Lua,
    settings: Settings,
    text: &'a [u8],
    at: usize,
    /// Where the last token starts, or goes wrong.
    token_at: usize,
}

pub(super) fn decode(lua: &Lua) -> Returns {
    let settings = settings_for_one_argument(lua)?;
    let text = lua.bytes_argument(1)?;
    if matches!(text, [0, _, ..] | [_, 0, ..]) {
        return Err("JSON parser does not support UTF-16 or UTF-32".into());
    }
    meter::spend(4 * text.len());
    let mut decoder = Decoder {
        lua,
        settings,
        text,
        at: 0,
        token_at: 0,
    };
    let first = decoder.token();
    decoder.value(first, 0)?;
    decoder.expect(Token::End, "the end")?;
    Ok(1)
}

impl<'a> Decoder<'a> {
    fn unexpected(&self, token: Token, wanted: &str) -> Raise {
        let (found, position) = (token.name(), self.token_at + 1);
        format!("Expected {wanted} but found {found} at character {position}").into()
    }

    fn expect(&mut self, wanted: Token, description: &str) -> Returns<()> {
        match self.token() {
            token if token == wanted => Ok(()),
            token => Err(self.unexpected(token, description)),
        }
    }

    /// Leaves on the stack the value that starts with `token`.
    fn value(&mut self, token: Token, depth: i32) -> Returns<()> {
        match token {
            Token::String | Token::Number | Token::Boolean | Token::Null => return Ok(()),
            Token::ObjectBegin | Token::ArrayBegin => {}
            _ => return Err(self.unexpected(token, "value")),
        }
        let (lua, depth) = (self.lua, depth + 1);
        if depth > self.settings.decode_depth.min(MAX_DEPTH) || !lua.reserve(6) {
            let place = format!("({depth}) at character {}", self.at);
            return Err(format!("Found too many nested data structures {place}").into());
        }
        lua.push_table(0, 0);
        let (end, separator) = match token {
            Token::ArrayBegin => (Token::ArrayEnd, "comma or array end"),
            _ => (Token::ObjectEnd, "comma or object end"),
        };
        if end == Token::ArrayEnd && self.settings.marks_arrays == 1 {
            mark_as_array(lua);
        }
        let (mut token, mut position) = (self.token(), 0);
        if token == end {
            return Ok(());
        }
        loop {
            position += 1;
            if end == Token::ArrayEnd {
                self.value(token, depth)?;
                lua.set_element(-2, position);
            } else {
                self.member(token, depth)?;
            }
            token = match self.token() {
                Token::Comma => self.token(),
                token if token == end => return Ok(()),
                token => return Err(self.unexpected(token, separator)),
            };
        }
    }

    fn member(&mut self, key: Token, depth: i32) -> Returns<()> {
        if key != Token::String {
            return Err(self.unexpected(key, "object key string"));
        }
        self.expect(Token::Colon, "colon")?;
        let token = self.token();
        self.value(token, depth)?;
        self.lua.set_pair(-3);
        Ok(())
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    fn token(&mut self) -> Token {
        let is_blank = |byte: &&u8| b" \t\n\r".contains(byte);
        self.at += self.rest().iter().take_while(is_blank).count();
        self.token_at = self.at;
        let (lua, rest) = (self.lua, self.rest());
        let (token, length) = match rest {
            [] | [0, ..] => (Token::End, 0),
            [b'{', ..] => (Token::ObjectBegin, 1),
            [b'}', ..] => (Token::ObjectEnd, 1),
            [b'[', ..] => (Token::ArrayBegin, 1),
            [b']', ..] => (Token::ArrayEnd, 1),
            [b':', ..] => (Token::Colon, 1),
            [b',', ..] => (Token::Comma, 1),
            [b'"', ..] => return self.string(),
            [b't', b'r', b'u', b'e', ..] | [b'f', b'a', b'l', b's', b'e', ..] => {
                lua.push_bool(rest[0] == b't');
                (Token::Boolean, if rest[0] == b't' { 4 } else { 5 })
            }
            [b'n', b'u', b'l', b'l', ..] => {
                lua.push_null();
                (Token::Null, 4)
            }
            _ => self.number(),
        };
        self.at += length;
        token
    }

    fn number(&self) -> (Token, usize) {
        let rest = self.rest();
        let is_refused = self.settings.decodes_invalid == 0 && is_beyond_json(rest);
        let is_numeric = matches!(rest[0], b'-' | b'0'..=b'9');
        if !is_numeric && (is_refused || !is_beyond_json(rest)) {
            return (Token::Invalid("invalid token"), 0);
        }
        match parse_prefix(rest).filter(|_| !is_refused) {
            Some((number, length)) => {
                self.lua.push_number(number);
                (Token::Number, length)
            }
            None => (Token::Invalid("invalid number"), 0),
        }
    }

    fn string(&mut self) -> Token {
        let mut unescaped = Buffer::default();
        self.at += 1;
        loop {
            let rest = self.rest();
            let plain = &rest[..memchr::memchr3(b'"', b'\\', 0, rest).unwrap_or(rest.len())];
            self.at += plain.len();
            let failure = match self.rest() {
                [b'"', ..] => {
                    if unescaped.is_empty() {
                        self.lua.push_bytes(plain);
                    } else {
                        unescaped.append(plain);
                        self.lua.push_bytes(unescaped);
                    }
                    self.at += 1;
                    return Token::String;
                }
                escape @ [b'\\', ..] => match unescape(escape) {
                    Some((character, length)) => {
                        unescaped.append(plain);
                        unescaped.append(character.encode_utf8(&mut [0; 4]).as_bytes());
                        self.at += length;
                        continue;
                    }
                    None if escape.starts_with(br"\u") => "invalid unicode escape code",
                    None => "invalid escape code",
                },
                _ => "unexpected end of string",
            };
            self.token_at = self.at;
            return Token::Invalid(failure);
        }
    }
}

/// Whether it starts like a number that C reads and JSON forbids.
fn is_beyond_json(text: &[u8]) -> bool {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let is_word = |word: &[u8]| (unsigned.get(..3)).is_some_and(|it| it.eq_ignore_ascii_case(word));
    text.starts_with(b"+")
        || matches!(unsigned, [b'0', b'x' | b'X' | b'0'..=b'9', ..])
        || is_word(b"inf")
        || is_word(b"nan")
}

/// The character that an escape stands for, and the escape's length.
fn unescape(escape: &[u8]) -> Option<(char, usize)> {
    let character = match *escape.get(1)? {
        same @ (b'"' | b'\\' | b'/') => same.into(),
        b'b' => '\x08',
        b't' => '\t',
        b'n' => '\n',
        b'f' => '\x0c',
        b'r' => '\r',
        b'u' => {
            let units = escape.chunks_exact(6).map_while(code_unit);
            let character = char::decode_utf16(units).next()?.ok()?;
            return Some((character, 6 * character.len_utf16()));
        }
        _ => return None,
    };
    Some((character, 2))
}

fn code_unit(escape: &[u8]) -> Option<u16> {
    let mut digits = escape.strip_prefix(br"\u")?.iter();
    digits.try_fold(0, |unit, &digit| {
        Some(unit << 4 | char::from(digit).to_digit(16)? as u16)
    })
}
