//! Writing replies and commands.

use crate::DoubleText;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// Encoded replies. An aggregate is its header followed by its elements.
#[derive(Debug, Default)]
pub struct Replies {
    pub bytes: Vec<u8>,
    pub protocol: Protocol,
}

impl Replies {
    pub fn new(protocol: Protocol) -> Self {
        Self {
            bytes: Vec::new(),
            protocol,
        }
    }

    #[inline]
    pub fn ok(&mut self) {
        self.bytes.extend_from_slice(b"+OK\r\n");
    }

    pub fn simple(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'+', text.as_ref());
    }

    /// `text` starts with the error's code, such as `ERR`.
    pub fn error(&mut self, text: impl AsRef<[u8]>) {
        self.line(b'-', text.as_ref());
    }

    #[inline]
    pub fn integer(&mut self, value: i64) {
        put_number(&mut self.bytes, b':', value);
    }

    /// An integer that is a length or a count.
    #[inline]
    pub fn count(&mut self, value: usize) {
        self.integer(value as i64);
    }

    #[inline]
    pub fn bulk(&mut self, data: impl AsRef<[u8]>) {
        put_bulk(&mut self.bytes, data.as_ref());
    }

    pub fn double(&mut self, value: f64) {
        let text = DoubleText::new(value);
        match self.protocol {
            Protocol::Resp2 => self.bulk(text.as_bytes()),
            Protocol::Resp3 => self.line(b',', text.as_bytes()),
        }
    }

    pub fn bulk_or_null(&mut self, data: Option<impl AsRef<[u8]>>) {
        match data {
            Some(data) => self.bulk(data),
            None => self.null(),
        }
    }

    /// Text for people, such as the reply of `INFO`.
    pub fn verbatim(&mut self, text: &str) {
        self.formatted(*b"txt", text.as_bytes());
    }

    /// Text in a format such as `txt` or `mkd`.
    pub fn formatted(&mut self, format: [u8; 3], text: &[u8]) {
        match self.protocol {
            Protocol::Resp2 => self.bulk(text),
            Protocol::Resp3 => {
                put_number(&mut self.bytes, b'=', text.len() as i64 + 4);
                for part in [&format[..], b":", text, b"\r\n"] {
                    self.bytes.extend_from_slice(part);
                }
            }
        }
    }

    pub fn boolean(&mut self, value: bool) {
        match self.protocol {
            Protocol::Resp2 => self.integer(value.into()),
            Protocol::Resp3 => self.line(b'#', if value { b"t" } else { b"f" }),
        }
    }

    pub fn big_number(&mut self, digits: &[u8]) {
        match self.protocol {
            Protocol::Resp2 => self.bulk(digits),
            Protocol::Resp3 => self.line(b'(', digits),
        }
    }

    pub fn null(&mut self) {
        self.bytes
            .extend_from_slice(self.choose::<&[u8]>(b"$-1\r\n", b"_\r\n"));
    }

    pub fn null_array(&mut self) {
        self.bytes
            .extend_from_slice(self.choose::<&[u8]>(b"*-1\r\n", b"_\r\n"));
    }

    pub fn array(&mut self, elements: usize) {
        put_number(&mut self.bytes, b'*', elements as i64);
    }

    pub fn bulk_array<T: AsRef<[u8]>>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    ) {
        let items = items.into_iter();
        self.array(items.len());
        items.for_each(|item| self.bulk(item));
    }

    pub fn map(&mut self, pairs: usize) {
        let (kind, count) = self.choose((b'*', pairs * 2), (b'%', pairs));
        put_number(&mut self.bytes, kind, count as i64);
    }

    pub fn set(&mut self, elements: usize) {
        let kind = self.choose(b'*', b'~');
        put_number(&mut self.bytes, kind, elements as i64);
    }

    pub fn push(&mut self, elements: usize) {
        let kind = self.choose(b'*', b'>');
        put_number(&mut self.bytes, kind, elements as i64);
    }

    fn choose<T>(&self, resp2: T, resp3: T) -> T {
        match self.protocol {
            Protocol::Resp2 => resp2,
            Protocol::Resp3 => resp3,
        }
    }

    /// Line breaks become spaces, so that text from a client cannot forge a reply.
    fn line(&mut self, kind: u8, text: &[u8]) {
        let flatten = |&byte| {
            if matches!(byte, b'\r' | b'\n') {
                b' '
            } else {
                byte
            }
        };
        self.bytes.push(kind);
        self.bytes.extend(text.iter().map(flatten));
        self.bytes.extend_from_slice(b"\r\n");
    }
}

pub fn put_command(out: &mut Vec<u8>, arguments: &[impl AsRef<[u8]>]) {
    put_number(out, b'*', arguments.len() as i64);
    for argument in arguments {
        put_bulk(out, argument.as_ref());
    }
}

#[inline(always)]
pub fn put_bulk(out: &mut Vec<u8>, data: &[u8]) {
    put_bulk_length(out, data.len());
    // Reserved together, or the line end could double a buffer that the data has just filled.
    out.reserve(data.len() + 2);
    out.extend_from_slice(data);
    out.extend_from_slice(b"\r\n");
}

/// The line that starts a bulk string.
#[inline(always)]
pub fn put_bulk_length(out: &mut Vec<u8>, length: usize) {
    put_number(out, b'$', length as i64);
}

#[inline(always)]
fn put_number(out: &mut Vec<u8>, kind: u8, value: i64) {
    let digit = |place: i64| b'0' + (value / place % 10) as u8;
    match value {
        0..10 => out.extend_from_slice(&[kind, digit(1), b'\r', b'\n']),
        10..100 => out.extend_from_slice(&[kind, digit(10), digit(1), b'\r', b'\n']),
        100..1000 => out.extend_from_slice(&[kind, digit(100), digit(10), digit(1), b'\r', b'\n']),
        _ => put_long_number(out, kind, value),
    }
}

fn put_long_number(out: &mut Vec<u8>, kind: u8, value: i64) {
    out.push(kind);
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    out.extend_from_slice(b"\r\n");
}
