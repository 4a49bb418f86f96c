//! A subscription's place in every source, and the bytes that a client holds of it.
//!
//! ```text
//! cursor    = version:u8 flags:u8 cluster:u64 issued:varint component* checksum:u32
//! component = source:u32 end:varint count:u8 copy:u32*
//! ```

use bytes::{Buf, BufMut};
use prost::encoding::{decode_varint, encode_varint};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use crate::Millis;
use crate::source::Source;

const VERSION: u8 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BadCursor {
    #[error(
        "the cursor is longer than {} bytes, so no node made it",
        Cursor::MAX_BYTES
    )]
    Oversized,
    #[error("the cursor is malformed: pass it on byte for byte")]
    Malformed,
    #[error("the cursor is from another cluster, or from before a restore; subscribe without it")]
    OtherCluster,
}

/// How far one source's messages have been delivered.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Component {
    pub source: Source,
    pub end: u64,
    /// If the last message may match more subscriptions than have had it: those that have.
    pub copies: SmallVec<[u32; 2]>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cursor {
    /// 0 if its node did not know yet.
    pub cluster: u64,
    /// When it last took in all that its node had delivered.
    pub issued: Millis,
    /// That node was linked with all its peers then.
    pub is_complete: bool,
    /// One of them had gone silent, and may have owed it messages.
    pub is_in_doubt: bool,
    pub(crate) components: Vec<Component>,
}

impl Cursor {
    pub const MAX_BYTES: usize = 4096;

    pub fn new(cluster: u64, issued: Millis, is_complete: bool) -> Self {
        Self {
            cluster,
            issued,
            is_complete,
            is_in_doubt: false,
            components: Vec::new(),
        }
    }

    pub(crate) fn get(&self, source: Source) -> Option<&Component> {
        self.components.iter().find(|it| it.source == source)
    }

    /// Where `source` is among the components, to which it is added if need be.
    #[inline]
    pub(crate) fn index_of(&mut self, source: Source) -> usize {
        let known = self.components.iter().position(|it| it.source == source);
        known.unwrap_or_else(|| {
            self.components.push(Component {
                source,
                ..Component::default()
            });
            self.components.len() - 1
        })
    }

    /// Covers all of `source` before `end`, unless it is further already.
    pub fn advance(&mut self, source: Source, end: u64) {
        let index = self.index_of(source);
        let component = &mut self.components[index];
        if end >= component.end {
            component.end = end;
            component.copies.clear();
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(24 + 12 * self.components.len());
        out.extend([
            VERSION,
            u8::from(self.is_complete) | u8::from(self.is_in_doubt) << 1,
        ]);
        out.put_u64_le(self.cluster);
        encode_varint(self.issued, &mut out);
        for component in &self.components {
            out.put_u32_le(component.source);
            encode_varint(component.end, &mut out);
            out.push(component.copies.len() as u8);
            component
                .copies
                .iter()
                .for_each(|copy| out.put_u32_le(*copy));
        }
        out.put_u32_le(xxh3_64(&out) as u32);
        out
    }

    /// `cluster` is this node's, or 0.
    pub fn decode(bytes: &[u8], cluster: u64) -> Result<Self, BadCursor> {
        if bytes.len() > Self::MAX_BYTES {
            return Err(BadCursor::Oversized);
        }
        let cursor = Self::read(bytes).ok_or(BadCursor::Malformed)?;
        if cursor.cluster != cluster && cursor.cluster != 0 && cluster != 0 {
            return Err(BadCursor::OtherCluster);
        }
        Ok(cursor)
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let (body, checksum) = bytes.split_last_chunk()?;
        let is_intact = xxh3_64(body) as u32 == u32::from_le_bytes(*checksum);
        let mut body = body.strip_prefix(&[VERSION]).filter(|_| is_intact)?;
        let flags = body.try_get_u8().ok()?;
        let is_complete = flags & 1 != 0;
        let mut cursor = Self::new(
            body.try_get_u64_le().ok()?,
            decode_varint(&mut body).ok()?,
            is_complete,
        );
        cursor.is_in_doubt = flags & 2 != 0;
        while !body.is_empty() {
            let index = cursor.index_of(body.try_get_u32_le().ok()?);
            cursor.components[index].end = decode_varint(&mut body).ok()?;
            let copies = (0..body.try_get_u8().ok()?).map(|_| body.try_get_u32_le().ok());
            cursor.components[index].copies = copies.collect::<Option<_>>()?;
        }
        Some(cursor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_intact_cursor_of_this_cluster_is_read() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut cursor = Cursor::new(7, random.u64(..), random.bool());
            cursor.is_in_doubt = random.bool();
            for _ in 0..random.usize(..6) {
                cursor.components.push(Component {
                    source: random.u32(..),
                    end: random.u64(..) >> random.u32(..64),
                    copies: (0..random.usize(..3)).map(|_| random.u32(..)).collect(),
                });
            }
            let mut bytes = cursor.encode();
            assert_eq!(Cursor::decode(&bytes, 7).as_ref(), Ok(&cursor));
            assert_eq!(Cursor::decode(&bytes, 8), Err(BadCursor::OtherCluster));
            let at = random.usize(..bytes.len());
            assert_eq!(Cursor::decode(&bytes[..at], 7), Err(BadCursor::Malformed));
            bytes[at] ^= random.u8(1..);
            assert_eq!(Cursor::decode(&bytes, 7), Err(BadCursor::Malformed));
        }
        assert_eq!(
            Cursor::decode(&[0; Cursor::MAX_BYTES + 1], 7),
            Err(BadCursor::Oversized)
        );
    }
}
