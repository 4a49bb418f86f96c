//! Reads a `ListenResponse` in place: each message is a few slices of it.

use belfry_proto::encoded::Undecoded;
use belfry_proto::fields::{Field, read_fields};
use belfry_proto::numbers::listen_response::{CONFIRMATION, CURSOR, MESSAGES, NOTICE};
use belfry_proto::numbers::message::{CHANNEL, PATTERN, PAYLOAD};
use belfry_proto::v1;
use prost::Message as _;

use super::{Message, Notice};
use crate::Bytes;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Response {
    pub(super) deliveries: Vec<Result<Message, Notice>>,
    pub(super) is_confirmation: bool,
    pub(super) notice: Option<v1::Notice>,
    pub(super) cursor: Bytes,
}

impl Response {
    pub(super) fn read(wire: &Undecoded) -> Option<Self> {
        let mut response = Self::default();
        wire.read_fields(|number, field| {
            match (number, field) {
                (MESSAGES, Field::Bytes(fields)) => {
                    response.deliveries.push(Ok(message(fields, &wire.rest)?));
                }
                (CONFIRMATION, Field::Bytes(_)) => response.is_confirmation = true,
                (NOTICE, Field::Bytes(fields)) => {
                    response.notice = Some(v1::Notice::decode(fields).ok()?);
                }
                // Copied, since it outlives the batch.
                (CURSOR, Field::Bytes(cursor)) => response.cursor = Bytes::copy_from_slice(cursor),
                (MESSAGES | CONFIRMATION | NOTICE | CURSOR, _) => return None,
                _ => {}
            }
            Some(())
        })?;
        Some(response)
    }
}

fn message(fields: &[u8], wire: &Bytes) -> Option<Message> {
    let (mut channel, mut pattern, mut payload) = (&[][..], None, &[][..]);
    read_fields(fields, |number, field| {
        match (number, field) {
            (CHANNEL, Field::Bytes(bytes)) => channel = bytes,
            (PATTERN, Field::Bytes(bytes)) => pattern = Some(bytes),
            (PAYLOAD, Field::Bytes(bytes)) => payload = bytes,
            (CHANNEL | PATTERN | PAYLOAD, _) => return None,
            _ => {}
        }
        Some(())
    })?;
    Some(Message {
        channel: wire.slice_ref(channel),
        pattern: pattern.map(|pattern| wire.slice_ref(pattern)),
        payload: wire.slice_ref(payload),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_prost_writes_and_nothing_cut_short() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..200 {
            let mut bytes = || Bytes::from(vec![random.u8(..); random.usize(..3) * 100]);
            let messages = [false, true].map(|by_pattern| Message {
                channel: bytes(),
                pattern: by_pattern.then(&mut bytes),
                payload: bytes(),
            });
            let expected = Response {
                deliveries: messages.clone().map(Ok).into(),
                is_confirmation: round % 2 == 0,
                notice: (round % 3 == 0).then(v1::Notice::default),
                cursor: bytes(),
            };
            let to_wire = |message: Message| v1::Message {
                channel: message.channel,
                pattern: message.pattern,
                payload: message.payload,
                position: Bytes::from_static(b"ignored"),
            };
            let wire = v1::ListenResponse {
                messages: messages.map(to_wire).into(),
                confirmation: expected.is_confirmation.then(Default::default),
                notice: expected.notice.clone(),
                cursor: expected.cursor.clone(),
            };
            let wire = wire.encode_to_vec();
            let read = |wire: &[u8]| Response::read(&Undecoded::decode(wire).unwrap());
            assert_eq!(read(&wire), Some(expected));
            assert_eq!(read(&wire[..wire.len() - 1]), None);
        }
    }
}
