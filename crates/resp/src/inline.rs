//! Inline commands: words on a line, as typed into telnet.

use crate::{Limits, ProtocolError, put_command};

/// Rewrites a line as an array of bulk strings, so that the rest of the node knows one form.
pub(crate) fn to_command(mut line: &[u8], limits: &Limits) -> Result<Vec<u8>, ProtocolError> {
    let (mut text, mut words) = (Vec::with_capacity(line.len()), Vec::new());
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            break;
        }
        if words.len() == limits.arguments {
            return Err(ProtocolError::TooManyArguments(limits.arguments));
        }
        let start = text.len();
        line = read_word(line, &mut text).ok_or(ProtocolError::UnbalancedQuotes)?;
        if text.len() - start > limits.argument_bytes {
            return Err(ProtocolError::ArgumentTooLarge(limits.argument_bytes));
        }
        words.push(start..text.len());
    }
    let mut command = Vec::with_capacity(text.len() + 8 * (words.len() + 1));
    let words: Vec<_> = words.into_iter().map(|word| &text[word]).collect();
    put_command(&mut command, &words);
    Ok(command)
}

/// Returns what follows the word, or `None` if its quotes do not balance.
fn read_word<'a>(mut line: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    while let [byte, rest @ ..] = line {
        match byte {
            b'"' | b'\'' => {
                let rest = read_quoted(rest, *byte, word)?;
                return rest
                    .first()
                    .is_none_or(u8::is_ascii_whitespace)
                    .then_some(rest);
            }
            _ if byte.is_ascii_whitespace() => break,
            _ => word.push(*byte),
        }
        line = rest;
    }
    Some(line)
}

fn read_quoted<'a>(mut line: &'a [u8], quote: u8, word: &mut Vec<u8>) -> Option<&'a [u8]> {
    loop {
        let (byte, rest) = match (quote, line) {
            (_, []) => return None,
            (b'"', [b'\\', b'x', high, low, rest @ ..]) if let Some(byte) = hex(*high, *low) => {
                (byte, rest)
            }
            (b'"', [b'\\', letter, rest @ ..]) => (unescape(*letter), rest),
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) if *byte == quote => return Some(rest),
            (_, [byte, rest @ ..]) => (*byte, rest),
        };
        word.push(byte);
        line = rest;
    }
}

fn hex(high: u8, low: u8) -> Option<u8> {
    let digit = |byte| char::from(byte).to_digit(16);
    Some((digit(high)? * 16 + digit(low)?) as u8)
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'a' => 0x07,
        b'b' => 0x08,
        other => other,
    }
}
