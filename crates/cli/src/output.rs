//! Data on standard output and notices on standard error, with users' bytes kept harmless.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::{FutureExt, Stream, StreamExt};
use serde::ser::{Serialize, SerializeMap};

const BUFFER_BYTES: usize = 64 << 10;

/// Writes one line to standard error.
pub fn notice(text: impl Display) {
    let mut line = b"belfry: ".to_vec();
    let written = write_escaped(&mut line, text.to_string().as_bytes());
    line.push(b'\n');
    // With standard error closed, there is nowhere left to complain.
    drop(written.and_then(|()| io::stderr().write_all(&line)));
}

/// Standard output, flushed whenever there is nothing more to print.
pub struct Output {
    out: BufWriter<StdoutLock<'static>>,
    is_terminal: bool,
}

impl Output {
    pub fn new() -> Self {
        Self {
            out: BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock()),
            is_terminal: io::stdout().is_terminal(),
        }
    }

    /// The stream's next item. Flushes first if that means waiting.
    pub async fn next<S: Stream + Unpin>(&mut self, stream: &mut S) -> io::Result<Option<S::Item>> {
        if let Some(ready) = stream.next().now_or_never() {
            return Ok(ready);
        }
        self.flush()?;
        Ok(stream.next().await)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// Writes the parts as one line, escaped so that it stays one.
    pub fn line<'a>(&mut self, parts: impl IntoIterator<Item = &'a [u8]>) -> io::Result<()> {
        for part in parts {
            write_escaped(&mut self.out, part)?;
        }
        self.out.write_all(b"\n")
    }

    /// Writes the bytes and a newline, unchanged unless they go to a terminal.
    pub fn raw_line(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.is_terminal {
            return self.line([bytes]);
        }
        self.out.write_all(bytes)?;
        self.out.write_all(b"\n")
    }

    pub fn json_line(&mut self, value: &impl Serialize) -> io::Result<()> {
        value.serialize(&mut serde_json::Serializer::with_formatter(
            &mut self.out,
            NoControls,
        ))?;
        self.out.write_all(b"\n")
    }
}

/// Writes `name` as a JSON string, or `name_base64` if the bytes are not UTF-8.
pub fn bytes_entry<M: SerializeMap>(map: &mut M, name: &str, bytes: &[u8]) -> Result<(), M::Error> {
    match str::from_utf8(bytes) {
        Ok(text) => map.serialize_entry(name, text),
        Err(_) => map.serialize_entry(&format!("{name}_base64"), &BASE64_STANDARD.encode(bytes)),
    }
}

/// JSON itself escapes only the controls below U+0020, but terminals also obey U+007F to U+009F.
struct NoControls;

impl serde_json::ser::Formatter for NoControls {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        write_text(out, text, |out, control| {
            write!(out, "\\u{:04x}", u32::from(control))
        })
    }
}

/// Writes text as it is, and control characters and invalid UTF-8 as `\n` or `\x1b`.
pub fn write_escaped(out: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    if is_printable_ascii(bytes) {
        return out.write_all(bytes);
    }
    for chunk in bytes.utf8_chunks() {
        write_text(out, chunk.valid(), |out, control| {
            write!(out, "{}", control.to_string().as_bytes().escape_ascii())
        })?;
        write!(out, "{}", chunk.invalid().escape_ascii())?;
    }
    Ok(())
}

fn write_text<W: Write + ?Sized>(
    out: &mut W,
    text: &str,
    write_control: impl Fn(&mut W, char) -> io::Result<()>,
) -> io::Result<()> {
    let mut start = 0;
    if !is_printable_ascii(text.as_bytes()) {
        for (at, control) in text.char_indices().filter(|(_, char)| char.is_control()) {
            out.write_all(&text.as_bytes()[start..at])?;
            write_control(out, control)?;
            start = at + control.len_utf8();
        }
    }
    out.write_all(&text.as_bytes()[start..])
}

/// Has no early exit, so that the compiler can vectorise it.
fn is_printable_ascii(bytes: &[u8]) -> bool {
    let printable = |all, byte: &u8| all & (b' '..=b'~').contains(byte);
    bytes.iter().fold(true, printable)
}
