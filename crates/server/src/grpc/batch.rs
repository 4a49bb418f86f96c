//! Reads a `PublishStreamRequest` in place.

use belfry_broker::Message;
use belfry_proto::encoded::{MAX_ELEMENTS, Undecoded};
use belfry_proto::fields::{Field, read_fields};
use belfry_proto::numbers::publication::{CHANNEL, PAYLOAD};
use belfry_proto::numbers::publish_stream_request::{
    ACK, MESSAGES, NUMBER, PRODUCER, SKIP_REFUSED,
};
use tonic::Status;

#[derive(Debug, Default, PartialEq)]
pub(super) struct PublishBatch<'a> {
    pub messages: Vec<Message<'a>>,
    pub ack: i32,
    pub skip_refused: bool,
    pub producer: u64,
    pub number: u64,
}

impl<'a> PublishBatch<'a> {
    pub(super) fn read(request: &'a Undecoded) -> Result<Self, Status> {
        let mut batch = Self::default();
        let read = request.read_fields(|number, field| {
            match (number, field) {
                (MESSAGES, Field::Bytes(fields)) if batch.messages.len() < MAX_ELEMENTS => {
                    let mut message = message(fields)?;
                    // Later steps know a repeated channel by its address.
                    if let Some(last) = batch.messages.last()
                        && last.channel == message.channel
                    {
                        message.channel = last.channel;
                    }
                    batch.messages.push(message);
                }
                (ACK, Field::Number(ack)) => batch.ack = ack as i32,
                (SKIP_REFUSED, Field::Number(skip)) => batch.skip_refused = skip != 0,
                (PRODUCER, Field::Number(producer)) => batch.producer = producer,
                (NUMBER, Field::Number(number)) => batch.number = number,
                (MESSAGES | ACK | SKIP_REFUSED | PRODUCER | NUMBER, _) => return None,
                _ => {}
            }
            Some(())
        });
        match read {
            Some(()) => Ok(batch),
            None if batch.messages.len() == MAX_ELEMENTS => Err(super::status::too_many_elements()),
            None => Err(Status::invalid_argument(
                "the request is not a valid PublishStreamRequest",
            )),
        }
    }
}

#[inline]
fn message(fields: &[u8]) -> Option<Message<'_>> {
    let mut message = Message {
        shard: false,
        channel: &[],
        payload: &[],
    };
    read_fields(fields, |number, field| {
        match (number, field) {
            (CHANNEL, Field::Bytes(channel)) => message.channel = channel,
            (PAYLOAD, Field::Bytes(payload)) => message.payload = payload,
            (CHANNEL | PAYLOAD, _) => return None,
            _ => {}
        }
        Some(())
    })?;
    Some(message)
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
                producer: random.u64(..),
                number: random.u64(..300),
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
            let expected = expected.as_ref().map(|request| PublishBatch {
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
                producer: request.producer,
                number: request.number,
            });
            let undecoded = Undecoded::decode(&wire[..]).ok();
            assert_eq!(
                undecoded
                    .as_ref()
                    .and_then(|request| PublishBatch::read(request).ok()),
                expected
            );
        }
    }
}
