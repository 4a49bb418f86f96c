//! Reads back the `messages` fields that the broker writes for resumable streams.

use belfry_broker::{Message, Position};
use belfry_proto::fields::{Field, read_fields};
use belfry_proto::numbers::message::{CHANNEL, PATTERN, PAYLOAD};
use prost::encoding::decode_varint;

pub(crate) struct Encoded<'a> {
    /// With its key and length.
    pub length: usize,
    pub position: Position,
    body: &'a [u8],
}

#[inline]
pub(crate) fn messages(mut piece: &[u8]) -> impl Iterator<Item = Encoded<'_>> {
    std::iter::from_fn(move || {
        let before = piece.len();
        piece.split_off_first()?;
        let length = decode_varint(&mut piece).ok()?;
        let body = piece.split_off(..length as usize)?;
        Some(Encoded {
            length: before - piece.len(),
            position: Position::from_bytes(*body.last_chunk()?),
            body,
        })
    })
}

impl<'a> Encoded<'a> {
    /// The message, and the pattern that it matched.
    pub fn read(&self) -> (Message<'a>, Option<&'a [u8]>) {
        let (mut message, mut pattern) = (
            Message {
                shard: false,
                channel: &[],
                payload: &[],
            },
            None,
        );
        read_fields(self.body, |number, field| {
            match (number, field) {
                (CHANNEL, Field::Bytes(bytes)) => message.channel = bytes,
                (PATTERN, Field::Bytes(bytes)) => pattern = Some(bytes),
                (PAYLOAD, Field::Bytes(bytes)) => message.payload = bytes,
                _ => {}
            }
            Some(())
        });
        (message, pattern)
    }
}
