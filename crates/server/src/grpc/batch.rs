//! Reads a `PublishStreamRequest` in place. prost would count a reference for each channel and each
//! payload, which took more than half of the time of a pipelined publish.

use belfry_broker::Message;
use belfry_proto::encoded::{MAX_ELEMENTS, Undecoded};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use tonic::Status;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Batch<'a> {
    pub messages: Vec<Message<'a>>,
    pub ack: i32,
    pub skip_refused: bool,
}

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Other,
}

impl<'a> Batch<'a> {
    pub(super) fn read(request: &'a Undecoded) -> Result<Self, Status> {
        let mut batch = Self::default();
        let mut rest = request.rest.as_ref();
        let mut key = request.first_key;
        while let Some((number, wire_type)) = key {
            match (
                number,
                field(number, wire_type, &mut rest).ok_or_else(malformed)?,
            ) {
                (1, _) if batch.messages.len() == MAX_ELEMENTS => {
                    return Err(super::too_many_elements());
                }
                (1, Field::Bytes(fields)) => {
                    batch.messages.push(message(fields).ok_or_else(malformed)?)
                }
                (2, Field::Number(ack)) => batch.ack = ack as i32,
                (3, Field::Number(skip)) => batch.skip_refused = skip != 0,
                (1..=3, _) => return Err(malformed()),
                _ => {}
            }
            key = (!rest.is_empty())
                .then(|| decode_key(&mut rest))
                .transpose()
                .map_err(|_| malformed())?;
        }
        Ok(batch)
    }
}

#[inline]
fn message(mut fields: &[u8]) -> Option<Message<'_>> {
    let mut message = Message {
        shard: false,
        channel: &[],
        payload: &[],
    };
    while !fields.is_empty() {
        let (number, wire_type) = decode_key(&mut fields).ok()?;
        match (number, field(number, wire_type, &mut fields)?) {
            (1, Field::Bytes(channel)) => message.channel = channel,
            (2, Field::Bytes(payload)) => message.payload = payload,
            (1 | 2, _) => return None,
            _ => {}
        }
    }
    Some(message)
}

#[inline(always)]
fn field<'a>(number: u32, wire_type: WireType, input: &mut &'a [u8]) -> Option<Field<'a>> {
    Some(match wire_type {
        WireType::Varint => Field::Number(decode_varint(input).ok()?),
        WireType::LengthDelimited => {
            let length = usize::try_from(decode_varint(input).ok()?).ok()?;
            Field::Bytes(input.split_off(..length)?)
        }
        _ => skip_field(wire_type, number, input, DecodeContext::default())
            .map(|()| Field::Other)
            .ok()?,
    })
}

fn malformed() -> Status {
    Status::invalid_argument("the request is not a valid PublishStreamRequest")
}

#[cfg(test)]
mod tests {
    use belfry_proto::v1::{Publication, PublishStreamRequest};
    use prost::Message as _;

    use super::*;

    #[test]
    fn agrees_with_prost_on_whole_and_damaged_requests() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut bytes = || (0..random.usize(..150)).map(|_| random.u8(..)).collect();
            let messages = (0..3)
                .map(|_| Publication {
                    channel: bytes(),
                    payload: bytes(),
                })
                .collect();
            let mut wire = PublishStreamRequest {
                messages,
                ack: random.i32(0..3),
                skip_refused: random.bool(),
            }
            .encode_to_vec();
            for _ in 0..random.usize(..3) {
                let at = if random.bool() {
                    random.usize(..6)
                } else {
                    random.usize(..wire.len())
                };
                wire[at] = random.u8(..32);
            }
            let expected = PublishStreamRequest::decode(&wire[..]).ok();
            let expected = expected.as_ref().map(|request| Batch {
                messages: request
                    .messages
                    .iter()
                    .map(|Publication { channel, payload }| Message {
                        shard: false,
                        channel,
                        payload,
                    })
                    .collect(),
                ack: request.ack,
                skip_refused: request.skip_refused,
            });
            let undecoded = Undecoded::decode(&wire[..]).ok();
            assert_eq!(
                undecoded
                    .as_ref()
                    .and_then(|request| Batch::read(request).ok()),
                expected
            );
        }
    }
}
