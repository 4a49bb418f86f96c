//! The incremental command parser.

use std::ops::Range;

use crate::{inline, parse_integer};

/// Redis's limit on an inline command, and on a line that holds a length.
const MAX_INLINE: usize = 64 * 1024;
/// A sign and the digits of the largest 64-bit number.
const MAX_LENGTH_DIGITS: usize = 20;
/// Past these, Redis itself refuses the length, and we answer in its exact words.
const REDIS_MAX_ARGUMENTS: i64 = i32::MAX as i64;
const REDIS_MAX_BULK: i64 = 512 * 1024 * 1024;

/// What one command may hold. A declared length past a limit is refused before its bytes arrive.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub arguments: usize,
    pub argument_bytes: usize,
    pub command_bytes: usize,
}

impl Limits {
    /// For input that has been checked before.
    pub const NONE: Self = Self {
        arguments: usize::MAX,
        argument_bytes: usize::MAX,
        command_bytes: usize::MAX,
    };
}

/// Input after which the connection cannot go on. The text follows `ERR Protocol error: `.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("invalid multibulk length")]
    InvalidArrayLength,
    #[error("invalid bulk length")]
    InvalidBulkLength,
    #[error("invalid multibulk length (a command may have {0} arguments)")]
    TooManyArguments(usize),
    /// The connection can go on after this one: see [`Parser::skip_refused`].
    #[error("argument is larger than max-payload ({0} bytes)")]
    ArgumentTooLarge(usize),
    #[error("too big request (max-command is {0} bytes)")]
    CommandTooLarge(usize),
    #[error("expected '$', got '{}'", char::from(*.0))]
    ExpectedBulk(u8),
    #[error("expected CRLF after a bulk string")]
    UnterminatedBulk,
    #[error("too big inline request")]
    InlineTooLarge,
    #[error("too big mbulk count string")]
    ArrayLineTooLong,
    #[error("too big bulk count string")]
    BulkLineTooLong,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Parsed {
    /// A command took `length` bytes. It has no arguments if it was an empty array.
    Command { length: usize },
    /// An inline command took `length` bytes; `command` is the same as an array of bulk strings.
    Inline { length: usize, command: Vec<u8> },
    /// The command goes on past the input.
    Incomplete,
}

/// Remembers how far an unfinished command has been checked, so that the work stays linear however
/// the input is split. It holds no memory of its own.
#[derive(Debug, Default)]
pub struct Parser {
    checked: usize,
    arguments_left: u32,
    /// The command has been refused, and `checked` bytes and those arguments are to be dropped.
    is_skipping: bool,
}

impl Parser {
    /// Parses the command at the start of `input` into `arguments`.
    ///
    /// After [`Parsed::Incomplete`], call again with the same bytes and more.
    #[inline]
    pub fn parse<'a>(
        &mut self,
        input: &'a [u8],
        limits: &Limits,
        arguments: &mut Vec<&'a [u8]>,
    ) -> Result<Parsed, ProtocolError> {
        arguments.clear();
        match input.first() {
            None => return Ok(Parsed::Incomplete),
            Some(b'*') => {}
            Some(_) => return self.parse_inline(input, limits),
        }
        if self.checked > 0 {
            // The earlier arguments are collected only once the last has arrived.
            let (from, count) = (self.checked, self.arguments_left as usize);
            if self.parse_bulks(input, from, count, limits, |_| ())? == Parsed::Incomplete {
                return Ok(Parsed::Incomplete);
            }
        }
        let Some((count, from)) = length_line(input, 1, ProtocolError::InvalidArrayLength)
            .or_else(|error| bad_line(input, limits, error, ProtocolError::ArrayLineTooLong))?
        else {
            return Ok(Parsed::Incomplete);
        };
        if count > REDIS_MAX_ARGUMENTS {
            return Err(ProtocolError::InvalidArrayLength);
        }
        let count = count.max(0) as usize;
        if count > limits.arguments {
            return Err(ProtocolError::TooManyArguments(limits.arguments));
        }
        self.parse_bulks(input, from, count, limits, |argument| {
            arguments.push(argument)
        })
    }

    /// After [`ProtocolError::ArgumentTooLarge`], takes the refused command off `input` as it
    /// arrives. Returns whether parsing can go on, as it always can at other times.
    #[inline]
    pub fn skip_refused(&mut self, input: &mut &[u8]) -> Result<bool, ProtocolError> {
        while self.is_skipping {
            let arrived = self.checked.min(input.len());
            (*input, self.checked) = (&input[arrived..], self.checked - arrived);
            if self.checked == 0 && self.arguments_left == 0 {
                self.is_skipping = false;
            } else if let Some((length, start)) = bulk_header(input, 0, &Limits::NONE)? {
                (self.checked, self.arguments_left) = (start + length + 2, self.arguments_left - 1);
            } else {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// After [`Parsed::Incomplete`] on `input`: where the argument that is arriving will lie, with
    /// its line end. It is empty if that is not yet known, and always within the limits.
    #[inline]
    pub fn awaited(&self, input: &[u8]) -> Range<usize> {
        if self.arguments_left == 0 || self.is_skipping || self.checked >= input.len() {
            return 0..0;
        }
        match bulk_header(input, self.checked, &Limits::NONE) {
            Ok(Some((length, start))) => start..start + length + 2,
            _ => 0..0,
        }
    }

    #[inline]
    fn parse_bulks<'a>(
        &mut self,
        input: &'a [u8],
        mut at: usize,
        count: usize,
        limits: &Limits,
        mut found: impl FnMut(&'a [u8]),
    ) -> Result<Parsed, ProtocolError> {
        for left in (1..=count).rev() {
            let (argument, next) = match bulk(input, at, limits) {
                Ok(Some(found)) => found,
                unfinished => {
                    *self = Self {
                        checked: at,
                        arguments_left: left as u32,
                        is_skipping: matches!(unfinished, Err(ProtocolError::ArgumentTooLarge(_))),
                    };
                    return unfinished.map(|_| Parsed::Incomplete);
                }
            };
            found(argument);
            at = next;
        }
        *self = Self::default();
        Ok(Parsed::Command { length: at })
    }

    #[cold]
    fn parse_inline(&mut self, input: &[u8], limits: &Limits) -> Result<Parsed, ProtocolError> {
        let longest = MAX_INLINE.min(limits.command_bytes);
        let window = &input[..input.len().min(longest + 1)];
        let unchecked = window.get(self.checked..).unwrap_or_default();
        let Some(offset) = memchr::memchr(b'\n', unchecked) else {
            self.checked = window.len();
            return if input.len() > longest {
                Err(ProtocolError::InlineTooLarge)
            } else {
                Ok(Parsed::Incomplete)
            };
        };
        let end = std::mem::take(&mut self.checked) + offset;
        let command = inline::to_command(&input[..end], limits)
            .inspect_err(|_| (self.checked, self.is_skipping) = (end + 1, true))?;
        Ok(Parsed::Inline {
            length: end + 1,
            command,
        })
    }
}

/// Splits off the first of several whole commands that a [`Parser`] has accepted or
/// [`put_command`](crate::put_command) has written. Returns the rest, or `None` if there was none.
#[inline]
pub fn split_command<'a>(commands: &'a [u8], arguments: &mut Vec<&'a [u8]>) -> Option<&'a [u8]> {
    match Parser::default().parse(commands, &Limits::NONE, arguments) {
        Ok(Parsed::Command { length }) => Some(&commands[length..]),
        _ => None,
    }
}

/// Reads on through commands that differ from one already parsed only in their last argument, as
/// in a pipeline of publishes to one channel, with a single comparison for all the rest.
pub struct Repeats<'a> {
    /// The encoded command, up to its last argument.
    head: &'a [u8],
    /// The same with that argument's length, and the length.
    sized: (&'a [u8], usize),
    limits: Limits,
}

impl<'a> Repeats<'a> {
    /// `command` is a whole encoded command, and `last` its last argument.
    #[inline]
    pub fn of(command: &'a [u8], last: &[u8], limits: Limits) -> Self {
        let digits = last.len().checked_ilog10().unwrap_or(0) as usize + 1;
        let bulk_length = "$\r\n\r\n".len() + digits + last.len();
        Self {
            head: &command[..command.len() - bulk_length],
            sized: (&command[..command.len() - last.len() - 2], last.len()),
            limits,
        }
    }

    /// Takes the next command off `input` and gives its last argument, if it is a whole, valid
    /// repeat. Anything else is left for the [`Parser`].
    #[inline]
    pub fn take<'b>(&self, input: &mut &'b [u8]) -> Option<&'b [u8]> {
        // With the same length again, where the next one starts need not wait for any parsing.
        let (sized_head, size) = self.sized;
        if let Some(rest) = input.strip_prefix(sized_head)
            && let Some((last, [b'\r', b'\n', rest @ ..])) = rest.split_at_checked(size)
        {
            *input = rest;
            return Some(last);
        }
        if !input.starts_with(self.head) {
            return None;
        }
        let (last, length) = bulk(input, self.head.len(), &self.limits).ok()??;
        *input = &input[length..];
        Some(last)
    }
}

/// The bulk string at `at`, and where the next one starts.
#[inline(always)]
fn bulk<'a>(
    input: &'a [u8],
    at: usize,
    limits: &Limits,
) -> Result<Option<(&'a [u8], usize)>, ProtocolError> {
    let Some((length, start)) = bulk_header(input, at, limits)? else {
        return Ok(None);
    };
    if length > limits.argument_bytes {
        return Err(ProtocolError::ArgumentTooLarge(limits.argument_bytes));
    }
    let end = start + length;
    if end > limits.command_bytes {
        return Err(ProtocolError::CommandTooLarge(limits.command_bytes));
    }
    match input.get(end..end + 2) {
        None => Ok(None),
        Some(b"\r\n") => Ok(Some((&input[start..end], end + 2))),
        Some(_) => Err(ProtocolError::UnterminatedBulk),
    }
}

/// The length of the bulk string at `at`, and where its bytes start.
#[inline(always)]
fn bulk_header(
    input: &[u8],
    at: usize,
    limits: &Limits,
) -> Result<Option<(usize, usize)>, ProtocolError> {
    let invalid = ProtocolError::InvalidBulkLength;
    let error = match input.get(at) {
        None => return Ok(None),
        Some(b'$') => match length_line(input, at + 1, invalid) {
            Ok(Some((length @ 0..=REDIS_MAX_BULK, start))) => {
                return Ok(Some((length as usize, start)));
            }
            Ok(None) => return Ok(None),
            _ => invalid,
        },
        Some(&other) => ProtocolError::ExpectedBulk(other),
    };
    bad_line(&input[at..], limits, error, ProtocolError::BulkLineTooLong)
}

/// As in Redis, a line is judged once it has ended or grown too long.
#[cold]
fn bad_line<T>(
    line: &[u8],
    limits: &Limits,
    invalid: ProtocolError,
    too_long: ProtocolError,
) -> Result<Option<T>, ProtocolError> {
    let longest = MAX_INLINE.min(limits.command_bytes);
    match memchr::memchr(b'\r', &line[..line.len().min(longest + 1)]) {
        Some(_) => Err(invalid),
        None if line.len() > longest => Err(too_long),
        None => Ok(None),
    }
}

/// The number at `at`, and where its line ends.
#[inline(always)]
fn length_line(
    input: &[u8],
    at: usize,
    invalid: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    let digit = |byte: u8| i64::from(byte - b'0');
    Ok(Some(match input[at..] {
        [a @ b'0'..=b'9', b'\r', b'\n', ..] => (digit(a), at + 3),
        [a @ b'1'..=b'9', b @ b'0'..=b'9', b'\r', b'\n', ..] => (digit(a) * 10 + digit(b), at + 4),
        [
            a @ b'1'..=b'9',
            b @ b'0'..=b'9',
            c @ b'0'..=b'9',
            b'\r',
            b'\n',
            ..,
        ] => (digit(a) * 100 + digit(b) * 10 + digit(c), at + 5),
        _ => return long_length_line(input, at, invalid),
    }))
}

fn long_length_line(
    input: &[u8],
    at: usize,
    invalid: ProtocolError,
) -> Result<Option<(i64, usize)>, ProtocolError> {
    let line = &input[at..];
    let digits = line
        .iter()
        .take(MAX_LENGTH_DIGITS)
        .take_while(|byte| matches!(byte, b'0'..=b'9' | b'-'))
        .count();
    match line[digits..] {
        [] | [b'\r'] => Ok(None),
        [b'\r', b'\n', ..] => Ok(Some((
            parse_integer(&line[..digits]).ok_or(invalid)?,
            at + digits + 2,
        ))),
        _ => Err(invalid),
    }
}
