//! Doubles as Redis spells them.

use std::io::Write;

/// Redis writes a whole number up to this without an exponent.
const MAX_PLAIN: f64 = (i64::MAX / 2) as f64;
const MAX_TEXT: usize = 32;

/// The fewest digits that read back as the same double, laid out as Redis does.
pub struct DoubleText {
    bytes: [u8; MAX_TEXT],
    len: usize,
}

impl DoubleText {
    pub fn new(value: f64) -> Self {
        let mut text = Self::empty();
        if value.is_nan() {
            text.push(b"nan");
            return text;
        }
        if value.is_sign_negative() {
            text.push(b"-");
        }
        match value.abs() {
            f64::INFINITY => text.push(b"inf"),
            whole if whole <= MAX_PLAIN && whole as u64 as f64 == whole => {
                text.push(itoa::Buffer::new().format(whole as u64).as_bytes());
            }
            other => text.push_digits(other),
        }
        text
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    fn empty() -> Self {
        Self {
            bytes: [0; MAX_TEXT],
            len: 0,
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.len..self.len + bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    fn push_zeros(&mut self, count: i64) {
        (0..count).for_each(|_| self.push(b"0"));
    }

    fn push_digits(&mut self, value: f64) {
        let mut buffer = [0; MAX_TEXT];
        write!(&mut buffer[..], "{value:e}").expect("17 digits and an exponent fit");
        let mut parts = buffer.split(|&byte| byte == b'e' || byte == 0);
        let significand = parts.next().unwrap_or_default();
        let exponent = parts.next().and_then(crate::parse_integer).unwrap_or(0);
        let (first, rest) = (&significand[..1], significand.get(2..).unwrap_or_default());
        match rest.len() as i64 - exponent {
            decimals @ -7..=0 => {
                self.push(first);
                self.push(rest);
                self.push_zeros(-decimals);
            }
            decimals @ 1.. if decimals < 7 || exponent.abs() < 4 => {
                if let Ok(whole) = usize::try_from(exponent) {
                    let parts = [first, &rest[..whole], b".", &rest[whole..]];
                    parts.into_iter().for_each(|part| self.push(part));
                } else {
                    self.push(b"0.");
                    self.push_zeros(-exponent - 1);
                    self.push(first);
                    self.push(rest);
                }
            }
            _ => {
                self.push(significand);
                self.push(if exponent < 0 { b"e" } else { b"e+" });
                self.push(itoa::Buffer::new().format(exponent).as_bytes());
            }
        }
    }
}
