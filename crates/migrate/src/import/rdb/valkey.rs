//! Rewrites Valkey 9's format as Redis's, since librdb knows only that.
//!
//! They differ in the header and in hashes with field TTLs. All else is copied, and is read only
//! as far as is needed to find where it ends.

use std::io::{Read, Write};

use super::envelope::{END, HEADER_BYTES};
use crate::RdbError;

/// Valkey's has a field, a value and a time. Redis 7.4's first type of that number has the time first.
const HASH_WITH_EXPIRY: u8 = 22;
const LENGTH_32: u8 = 0x80;
const LENGTH_64: u8 = 0x81;
const STREAM_ID_BYTES: u64 = 16;
const TIME_BYTES: u64 = 8;

type Outcome<T = ()> = Result<T, RdbError>;

pub(super) fn translate(mut input: impl Read, output: &mut impl Write) -> Outcome {
    input.read_exact(&mut [0; HEADER_BYTES])?;
    output.write_all(b"REDIS0012")?;
    let mut copier = Copier { input, output };
    while copier.record()? {}
    // The checksum has been checked, and zero stands for none.
    Ok(copier.output.write_all(&[0; 8])?)
}

struct Copier<R, W> {
    input: R,
    output: W,
}

impl<R: Read, W: Write> Copier<R, W> {
    /// False at the end.
    fn record(&mut self) -> Outcome<bool> {
        match self.array()? {
            [END] => return Ok(false),
            // A database's number, an idle time; a database's sizes; a slot's.
            [0xfe | 0xf8] => self.lengths(1),
            [0xfb] => self.lengths(2),
            [0xf4] => self.lengths(3),
            // Times to live in seconds and in milliseconds, a frequency of use.
            [0xfd] => self.bytes(4),
            [0xfc] => self.bytes(TIME_BYTES),
            [0xf9] => self.bytes(1),
            // A function library; a name and a value that describe the file; a module's own data.
            [0xf5] => self.string(),
            [0xfa] => self.string().and_then(|()| self.string()),
            [0xf7] => self.lengths(3).and_then(|()| self.module_data()),
            [0xf3] => Err(RdbError::SlotsMoving),
            [kind] => self.string().and_then(|()| self.value(kind)),
        }?;
        Ok(true)
    }

    fn value(&mut self, kind: u8) -> Outcome {
        match kind {
            // A string, an intset, and the listpacks of a hash, a sorted set and a set.
            0 | 11 | 16 | 17 | 20 => self.string(),
            // A set, a hash, a sorted set, a module's value, a list, a stream.
            2 => self.each(Self::string),
            4 => self.each(|this| this.string().and_then(|()| this.string())),
            5 => self.each(|this| this.string().and_then(|()| this.bytes(8))),
            7 => self.lengths(1).and_then(|()| self.module_data()),
            18 => self.each(|this| this.lengths(1).and_then(|()| this.string())),
            21 => self.stream(),
            HASH_WITH_EXPIRY => self.each(Self::expiring_field),
            _ => Err(RdbError::Damaged(format!(
                "Valkey 9 has no value of type {kind}"
            ))),
        }
    }

    fn expiring_field(&mut self) -> Outcome {
        let mut pair = Copier {
            input: &mut self.input,
            output: Vec::new(),
        };
        pair.string()?;
        pair.string()?;
        let (pair, mut time) = (pair.output, [0; 8]);
        self.input.read_exact(&mut time)?;
        // No time is -1 for Valkey and 0 for Redis.
        self.output.write_all(&[LENGTH_64])?;
        self.output
            .write_all(&i64::from_le_bytes(time).max(0).to_be_bytes())?;
        Ok(self.output.write_all(&pair)?)
    }

    fn stream(&mut self) -> Outcome {
        self.each(|node| node.string().and_then(|()| node.string()))?;
        // The length, three ids and the count of entries added.
        self.lengths(8)?;
        self.each(|group| {
            group.string()?;
            group.lengths(3)?;
            group.each(|pending| {
                pending
                    .bytes(STREAM_ID_BYTES + TIME_BYTES)
                    .and_then(|()| pending.lengths(1))
            })?;
            group.each(|consumer| {
                consumer.string()?;
                consumer.bytes(2 * TIME_BYTES)?;
                consumer.each(|pending| pending.bytes(STREAM_ID_BYTES))
            })
        })
    }

    fn module_data(&mut self) -> Outcome {
        loop {
            match self.length()? {
                0 => return Ok(()),
                1 | 2 => self.lengths(1),
                3 => self.bytes(4),
                4 => self.bytes(8),
                5 => self.string(),
                tag => Err(RdbError::Damaged(format!(
                    "a module's value has the tag {tag}"
                ))),
            }?;
        }
    }

    fn each(&mut self, mut item: impl FnMut(&mut Self) -> Outcome) -> Outcome {
        (0..self.length()?).try_for_each(|_| item(self))
    }

    fn string(&mut self) -> Outcome {
        let length = match self.array()? {
            // Integers of 8, 16 and 32 bits.
            [first @ 0xc0..=0xc2] => 1 << (first - 0xc0),
            // Compressed, with the length before compression second.
            [0xc3] => [self.length()?, self.length()?][0],
            [first] => self.length_from(first)?,
        };
        self.bytes(length)
    }

    fn lengths(&mut self, count: usize) -> Outcome {
        (0..count).try_for_each(|_| self.length().map(drop))
    }

    fn length(&mut self) -> Outcome<u64> {
        let [first] = self.array()?;
        self.length_from(first)
    }

    fn length_from(&mut self, first: u8) -> Outcome<u64> {
        Ok(match first {
            ..0x40 => first.into(),
            0x40..0x80 => u16::from_be_bytes([first - 0x40, self.array::<1>()?[0]]).into(),
            LENGTH_32 => u32::from_be_bytes(self.array()?).into(),
            LENGTH_64 => u64::from_be_bytes(self.array()?),
            _ => {
                return Err(RdbError::Damaged(format!(
                    "a length starts with {first:#x}"
                )));
            }
        })
    }

    fn array<const N: usize>(&mut self) -> Outcome<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        self.output.write_all(&bytes)?;
        Ok(bytes)
    }

    /// `io::copy` would make system calls for each, to see whether the kernel can do the copying.
    fn bytes(&mut self, mut count: u64) -> Outcome {
        let mut buffer = [0; 256];
        while count > 0 {
            let part = &mut buffer[..count.min(256) as usize];
            self.input.read_exact(part)?;
            self.output.write_all(part)?;
            count -= part.len() as u64;
        }
        Ok(())
    }
}
