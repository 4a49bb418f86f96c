//! The wire format. Integers are little-endian.
//!
//! ```text
//! frame    = length:u32 kind:u8 body          (length is that of the body)
//! control  = BusControl
//! marker   = sequence:u64 index:u64 [ordinal:u32 record+]
//! messages = sequence:u64 time:u64 [producer] record+    (the first one's sequence, the last one's time)
//! producer = tag:u8 id:u64 number:u64         (the frame is one whole request of it)
//! record   = tag:u8 length:u32 payload [length:u32 channel]    (no channel if it is repeated)
//!          | tag:u8 count:u32                                 (messages not for this peer)
//! ```

use belfry_proto::peer::BusControl;
pub use belfry_proto::peer::bus_control::Kind as Control;
use bytes::{BufMut, Bytes, BytesMut};
use prost::Message as _;

use super::{LinkError, LogPosition, Nanos};
use crate::{Message, Producer};

/// The longest body that is read before the handshake is done.
pub const MAX_HELLO: usize = 1 << 10;
/// The longest body after it. It is not the payload limit, which may differ between nodes.
pub const MAX_BODY: usize = 2 << 30;

const PREFIX: usize = 5;
pub(super) const MESSAGES_HEADER: usize = PREFIX + 16;
pub(super) const MARKER_HEADER: usize = PREFIX + 20;

const CONTROL: u8 = 0;
const MESSAGES: u8 = 1;
const COUNTED_MESSAGES: u8 = 2;
const MARKER: u8 = 3;

const SAME_CHANNEL: u8 = 0;
const PLAIN_CHANNEL: u8 = 1;
const SHARD_CHANNEL: u8 = 2;
const SKIPPED: u8 = 3;
const PRODUCER: u8 = 4;
pub(super) const PRODUCER_LENGTH: usize = 17;

const TRUNCATED: LinkError = LinkError::Malformed("a frame is shorter than its contents");

#[derive(Debug)]
pub enum Frame<'a> {
    Control(Control),
    Messages {
        sequence: u64,
        time: Nanos,
        /// The sender wants delivery counts.
        counted: bool,
        producer: Option<Producer>,
        records: Records<'a>,
    },
    Marker {
        sequence: u64,
        position: LogPosition,
        /// A copy of publishes that the log carries there.
        records: Records<'a>,
    },
}

/// Decodes the frame that `input` starts with, if it is all there, and gives its length.
pub fn decode(input: &[u8], max_body: usize) -> Result<Option<(Frame<'_>, usize)>, LinkError> {
    let Some((&[length @ .., kind], rest)) = input.split_first_chunk::<PREFIX>() else {
        return Ok(None);
    };
    let length = u32::from_le_bytes(length) as usize;
    if length > max_body {
        return Err(LinkError::Malformed("a frame is too long"));
    }
    let Some(mut body) = rest.get(..length) else {
        return Ok(None);
    };
    let frame = match kind {
        CONTROL => BusControl::decode(body)
            .ok()
            .and_then(|control| control.kind)
            .map(Frame::Control)
            .ok_or(LinkError::Malformed("a control frame is unreadable"))?,
        MESSAGES | COUNTED_MESSAGES => Frame::Messages {
            sequence: take_u64(&mut body)?,
            time: take_u64(&mut body)?,
            counted: kind == COUNTED_MESSAGES,
            producer: take_producer(&mut body)?,
            records: Records(body),
        },
        MARKER => Frame::Marker {
            sequence: take_u64(&mut body)?,
            position: LogPosition {
                index: take_u64(&mut body)?,
                ordinal: take_u32(&mut body).unwrap_or_default(),
            },
            records: Records(body),
        },
        _ => return Err(LinkError::Malformed("a frame is of an unknown kind")),
    };
    Ok(Some((frame, PREFIX + length)))
}

/// The packed messages of one frame.
#[derive(Debug)]
pub struct Records<'a>(&'a [u8]);

pub enum Record<'a> {
    Message(Message<'a>),
    /// This many sequence numbers belong to messages for other peers.
    Skipped(u32),
}

impl<'a> Records<'a> {
    pub fn for_each_message(self, mut visit: impl FnMut(Message<'a>)) -> Result<(), LinkError> {
        self.for_each(|record| {
            if let Record::Message(message) = record {
                visit(message);
            }
        })
    }

    #[inline]
    pub fn for_each(self, mut visit: impl FnMut(Record<'a>)) -> Result<(), LinkError> {
        let mut rest = self.0;
        let mut current = None;
        while let Some(&tag) = rest.split_off_first() {
            if tag == SKIPPED {
                visit(Record::Skipped(take_u32(&mut rest).ok_or(TRUNCATED)?));
                continue;
            }
            let Some(payload) = take_bytes(&mut rest) else {
                return Err(TRUNCATED);
            };
            current = match tag {
                SAME_CHANNEL => current,
                PLAIN_CHANNEL | SHARD_CHANNEL => {
                    take_bytes(&mut rest).map(|channel| (tag == SHARD_CHANNEL, channel))
                }
                _ => None,
            };
            let Some((shard, channel)) = current else {
                return Err(LinkError::Malformed("a message has no channel"));
            };
            visit(Record::Message(Message {
                shard,
                channel,
                payload,
            }));
        }
        Ok(())
    }
}

fn take_producer(input: &mut &[u8]) -> Result<Option<Producer>, LinkError> {
    let Some(rest) = input.strip_prefix(&[PRODUCER]) else {
        return Ok(None);
    };
    *input = rest;
    Ok(Some(Producer {
        id: take_u64(input)?,
        number: take_u64(input)?,
    }))
}

pub(super) fn put_producer(out: &mut BytesMut, producer: Producer) {
    out.put_u8(PRODUCER);
    out.put_u64_le(producer.id);
    out.put_u64_le(producer.number);
}

/// A frame as version 1 has it.
pub(super) fn without_producer(frame: Bytes) -> Bytes {
    if !matches!(frame[PREFIX - 1], MESSAGES | COUNTED_MESSAGES)
        || frame[MESSAGES_HEADER] != PRODUCER
    {
        return frame;
    }
    let mut out = [
        &frame[..MESSAGES_HEADER],
        &frame[MESSAGES_HEADER + PRODUCER_LENGTH..],
    ]
    .concat();
    let length = (out.len() - PREFIX) as u32;
    (&mut out[..]).put_u32_le(length);
    out.into()
}

fn take_u64(input: &mut &[u8]) -> Result<u64, LinkError> {
    let (number, rest) = input.split_first_chunk().ok_or(TRUNCATED)?;
    *input = rest;
    Ok(u64::from_le_bytes(*number))
}

#[inline]
fn take_u32(input: &mut &[u8]) -> Option<u32> {
    let (number, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(u32::from_le_bytes(*number))
}

#[inline]
fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_u32(input)?;
    input.split_off(..length as usize)
}

pub fn encode_control(control: Control) -> Bytes {
    let control = BusControl {
        kind: Some(control),
    };
    let length = control.encoded_len();
    let mut frame = Vec::with_capacity(PREFIX + length);
    frame.put_u32_le(length as u32);
    frame.put_u8(CONTROL);
    control.encode(&mut frame).expect("a Vec grows");
    frame.into()
}

pub(super) fn marker_length(messages: &[Message<'_>]) -> usize {
    MARKER_HEADER + messages.iter().map(record_length).sum::<usize>()
}

pub(super) fn put_marker(
    out: &mut BytesMut,
    sequence: u64,
    position: LogPosition,
    messages: &[Message<'_>],
) {
    out.put_u32_le((marker_length(messages) - PREFIX) as u32);
    out.put_u8(MARKER);
    out.put_u64_le(sequence);
    out.put_u64_le(position.index);
    out.put_u32_le(position.ordinal);
    messages
        .iter()
        .for_each(|message| put_record(out, message, false));
}

/// A copy of a frame of messages without some of them. `runs` covers them all, and gives for each
/// stretch its length and whether it stays.
pub(super) fn filter(frame: &[u8], runs: impl Iterator<Item = (u32, bool)> + Clone) -> Bytes {
    let put_skipped = |out: &mut BytesMut, count: u32| {
        if count > 0 {
            out.put_u8(SKIPPED);
            out.put_u32_le(count);
        }
    };
    let (header, records) = frame.split_at(MESSAGES_HEADER);
    let mut out = BytesMut::from(header);
    let mut skipped = 0;
    if runs.clone().any(|(_, stays)| stays) {
        let mut staying =
            runs.flat_map(|(count, stays)| std::iter::repeat_n(stays, count as usize));
        let mut previous = None;
        Records(records)
            .for_each_message(|message| {
                if staying.next() == Some(false) {
                    skipped += 1;
                    return;
                }
                put_skipped(&mut out, std::mem::take(&mut skipped));
                let repeated = previous
                    .replace(message)
                    .is_some_and(|previous| message.has_channel_of(&previous));
                put_record(&mut out, &message, repeated);
            })
            .expect("the ring holds well-formed frames");
    } else {
        skipped = runs.map(|(count, _)| count).sum();
    }
    put_skipped(&mut out, skipped);
    let length = (out.len() - PREFIX) as u32;
    (&mut out[..]).put_u32_le(length);
    out.freeze()
}

/// Fills in the header for which room was left at the start of `frame`.
pub(super) fn finish_messages(mut frame: &mut [u8], sequence: u64, time: Nanos, counted: bool) {
    frame.put_u32_le((frame.len() - PREFIX) as u32);
    frame.put_u8(if counted { COUNTED_MESSAGES } else { MESSAGES });
    frame.put_u64_le(sequence);
    frame.put_u64_le(time);
}

/// The length of a record that names its channel.
#[inline]
pub(super) fn record_length(message: &Message<'_>) -> usize {
    9 + message.payload.len() + message.channel.len()
}

/// A channel that is not `repeated` ends up as the last bytes of `out`.
#[inline]
pub(super) fn put_record(out: &mut BytesMut, message: &Message<'_>, repeated: bool) {
    let tag = match (repeated, message.shard) {
        (true, _) => SAME_CHANNEL,
        (false, false) => PLAIN_CHANNEL,
        (false, true) => SHARD_CHANNEL,
    };
    let mut head = [tag; 5];
    head[1..].copy_from_slice(&(message.payload.len() as u32).to_le_bytes());
    out.extend_from_slice(&head);
    out.extend_from_slice(message.payload);
    if !repeated {
        out.extend_from_slice(&(message.channel.len() as u32).to_le_bytes());
        out.extend_from_slice(message.channel);
    }
}
