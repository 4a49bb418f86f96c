//! Cuts a server's output into whole replies and pushes, looking at each byte once.

use belfry_resp::{MalformedReply, parse_integer};

const READ_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct Frames {
    input: Vec<u8>,
    /// Where the unfinished frame starts, how far it has been scanned, and the values that it lacks.
    start: usize,
    scanned: usize,
    missing: usize,
}

impl Frames {
    /// The buffer to append input to, with room for a read.
    pub(crate) fn buffer(&mut self) -> &mut Vec<u8> {
        self.input.drain(..self.start);
        self.scanned -= self.start;
        if self.start > 0 {
            self.input.shrink_to(self.input.len() + 4 * READ_BYTES);
        }
        self.start = 0;
        self.input.reserve(READ_BYTES);
        &mut self.input
    }

    pub(crate) fn next(&mut self) -> Result<Option<&[u8]>, MalformedReply> {
        self.missing = self.missing.max(1);
        while self.missing > 0 {
            let Some((length, children)) = value_at(&self.input[self.scanned..])? else {
                return Ok(None);
            };
            self.scanned += length;
            self.missing = self.missing.saturating_add(children) - 1;
        }
        let start = std::mem::replace(&mut self.start, self.scanned);
        Ok(Some(&self.input[start..self.scanned]))
    }
}

/// The length of a scalar or of an aggregate's header, and how many values belong to it.
fn value_at(input: &[u8]) -> Result<Option<(usize, usize)>, MalformedReply> {
    let Some(kind) = input.first() else {
        return Ok(None);
    };
    if !b"+-:_$=*~>%".contains(kind) {
        return Err(MalformedReply);
    }
    let Some(end) = memchr::memchr(b'\n', input) else {
        return Ok(None);
    };
    let line = input[1..end].strip_suffix(b"\r").ok_or(MalformedReply)?;
    let count = || {
        let count = parse_integer(line).and_then(|count| u32::try_from(count).ok());
        count.map(|count| count as usize).ok_or(MalformedReply)
    };
    let (length, children) = match (kind, line) {
        (b'$' | b'*', b"-1") | (b'+' | b'-' | b':' | b'_', _) => (end + 1, 0),
        (b'$' | b'=', _) => (end + 1 + count()? + 2, 0),
        (b'%', _) => (end + 1, count()? * 2),
        _ => (end + 1, count()?),
    };
    Ok((length <= input.len()).then_some((length, children)))
}

/// Takes a bulk string off the front of a frame's elements.
pub(crate) fn take_bulk<'a>(elements: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, _) = value_at(elements).ok()??;
    let value = elements.split_off(..length)?.strip_prefix(b"$")?;
    value[memchr::memchr(b'\n', value)? + 1..].strip_suffix(b"\r\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAMES: [&[u8]; 7] = [
        b"+OK\r\n",
        b"$4\r\n\r\n\r\n\r\n",
        b"*0\r\n",
        b"*-1\r\n",
        b"%1\r\n$1\r\na\r\n*2\r\n:1\r\n$-1\r\n",
        b">3\r\n$7\r\nmessage\r\n$0\r\n\r\n_\r\n",
        b"-ERR no\r\n",
    ];

    #[test]
    fn frames_are_the_same_however_the_input_is_cut() {
        let input = FRAMES.concat();
        for size in 1..=input.len() {
            let (mut frames, mut found) = (Frames::default(), Vec::new());
            for part in input.chunks(size) {
                frames.buffer().extend_from_slice(part);
                while let Some(frame) = frames.next().unwrap() {
                    found.push(frame.to_vec());
                }
            }
            assert_eq!(found, FRAMES);
        }
    }

    #[test]
    fn damaged_input_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let mut frames = Frames::default();
            let input = frames.buffer();
            input.extend(FRAMES.concat());
            let at = random.usize(..input.len());
            input[at] = *random.choice(b"$*%>-0123456789\r\n\xff").unwrap();
            while let Ok(Some(mut frame)) = frames.next() {
                assert!(!frame.is_empty());
                take_bulk(&mut frame);
            }
        }
    }
}
