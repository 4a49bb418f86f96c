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
    std::iter::from_fn(move || Encoded::take(&mut piece))
}

impl<'a> Encoded<'a> {
    /// Takes the first message off `piece`.
    #[inline]
    pub fn take(piece: &mut &'a [u8]) -> Option<Self> {
        let before = piece.len();
        piece.split_off_first()?;
        let length = decode_varint(piece).ok()?;
        let body = piece.split_off(..length as usize)?;
        Some(Encoded {
            length: before - piece.len(),
            position: Position::from_bytes(*body.last_chunk()?),
            body,
        })
    }

    /// If it starts a run, takes what `piece` has of the rest, and then stands for all of that: with
    /// their length, and the last one's position.
    #[inline]
    pub fn take_run(&mut self, piece: &mut &[u8]) -> Option<()> {
        let (before, [.., last]) = self.body.split_last_chunk::<{ Position::BYTES }>()?;
        let length = (before.last_chunk()).filter(|_| last & Position::STARTS_RUN != 0)?;
        let run = piece.split_off(..piece.len().min(u32::from_le_bytes(*length) as usize))?;
        self.length += run.len();
        self.position = Position::from_bytes(*run.last_chunk()?);
        Some(())
    }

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
