//! A delivery in each wire format.

use belfry_proto::fields::{field_size, put_field, put_field_header};
use belfry_proto::numbers::message::{CHANNEL, PATTERN, PAYLOAD, POSITION};
use belfry_proto::numbers::subscribe_response::MESSAGES;
use belfry_resp::{Protocol, put_bulk};

use crate::{Message, Position};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Resp2,
    Resp3,
    /// Entries of `belfry.v1.SubscribeResponse.messages`. Any number of them, end to end, is a
    /// valid response.
    Grpc,
    /// The same, and each ends with its position.
    Resumable,
}

impl Format {
    pub fn is_grpc(self) -> bool {
        matches!(self, Self::Grpc | Self::Resumable)
    }
}

impl From<Protocol> for Format {
    fn from(protocol: Protocol) -> Self {
        match protocol {
            Protocol::Resp2 => Self::Resp2,
            Protocol::Resp3 => Self::Resp3,
        }
    }
}

/// Consecutive messages of one channel, for the subscribers of that channel or of one pattern.
#[derive(Clone, Copy)]
pub(crate) struct Run<'a> {
    pub messages: &'a [Message<'a>],
    pub pattern: Option<&'a [u8]>,
    pub position: Option<Position>,
    /// A buffer in which the messages stand as RESP commands, end to end.
    pub commands: Option<&'a [u8]>,
}

/// No format adds more than this to a message of a usual size.
const FRAMING_BYTES: usize = 48;

impl Run<'_> {
    pub(crate) fn estimated_size(&self) -> usize {
        let framing = FRAMING_BYTES + self.pattern.map_or(0, <[u8]>::len);
        self.messages
            .iter()
            .map(|message| framing + message.channel.len() + message.payload.len())
            .sum()
    }

    #[inline]
    pub(crate) fn encode(&self, format: Format, out: &mut Vec<u8>) {
        match format {
            Format::Resp2 | Format::Resp3 => self.encode_resp(format, out),
            Format::Resumable if let Some(first) = self.position => {
                put_resumable_run(out, self.messages, self.pattern, first);
            }
            Format::Grpc | Format::Resumable => (self.messages.iter())
                .for_each(|message| put_grpc_message(out, message, self.pattern, None)),
        }
    }

    /// In RESP, what comes before the first payload's length.
    #[inline]
    pub(crate) fn put_resp_header(&self, format: Format, out: &mut Vec<u8>) {
        let first = &self.messages[0];
        out.push(if format == Format::Resp3 { b'>' } else { b'*' });
        match self.pattern {
            Some(pattern) => {
                out.extend_from_slice(b"4\r\n$8\r\npmessage\r\n");
                put_bulk(out, pattern);
            }
            None if first.shard => out.extend_from_slice(b"3\r\n$8\r\nsmessage\r\n"),
            None => out.extend_from_slice(b"3\r\n$7\r\nmessage\r\n"),
        }
        put_bulk(out, first.channel);
    }

    fn encode_resp(&self, format: Format, out: &mut Vec<u8>) {
        let [first, rest @ ..] = self.messages else {
            return;
        };
        let start = out.len();
        self.put_resp_header(format, out);
        let header = start..out.len();
        put_bulk(out, first.payload);
        if let (Some(commands), None, Some(last)) = (self.commands, self.pattern, rest.last()) {
            // A delivery differs from the command that published it only in how it starts, since
            // `message` is as long as `PUBLISH`, and `smessage` as `SPUBLISH`.
            let lead: [u8; 16] = std::array::from_fn(|at| out[start + at]);
            let end_of = |message: &Message<'_>| {
                message.payload.as_ptr_range().end.addr() + 2 - commands.as_ptr().addr()
            };
            let (from, copy_at) = (end_of(first), out.len());
            out.extend_from_slice(&commands[from..end_of(last)]);
            let copy = &mut out[copy_at..];
            for before in &self.messages[..rest.len()] {
                copy[end_of(before) - from..][..lead.len()].copy_from_slice(&lead);
            }
            return;
        }
        for message in rest {
            out.extend_from_within(header.clone());
            put_bulk(out, message.payload);
        }
    }
}

/// Appends consecutive messages of one channel, each with its position. The first says how long the
/// others are, so that the many streams which read the positions need only the last.
pub fn put_resumable_run(
    out: &mut Vec<u8>,
    messages: &[Message<'_>],
    pattern: Option<&[u8]>,
    first: Position,
) {
    const START_BYTES: usize = size_of::<u32>() + Position::BYTES;
    let (head, rest) = match messages {
        [] => return,
        [only] => return put_grpc_message(out, only, pattern, Some(first)),
        [head, rest @ ..] => (head, rest),
    };
    let mut start = [0; START_BYTES];
    start[size_of::<u32>()..].copy_from_slice(&first.to_bytes());
    start[START_BYTES - 1] |= Position::STARTS_RUN;
    put_message_fields(out, head, pattern, Some(&start));
    let head_end = out.len();
    for (message, offset) in rest.iter().zip(1..) {
        put_grpc_message(out, message, pattern, Some(first.after(offset)));
    }
    let length = u32::try_from(out.len() - head_end).unwrap_or(0);
    out[head_end - START_BYTES..head_end - Position::BYTES].copy_from_slice(&length.to_le_bytes());
}

/// Appends one entry of `SubscribeResponse.messages`.
#[inline(always)]
pub fn put_grpc_message(
    out: &mut Vec<u8>,
    message: &Message<'_>,
    pattern: Option<&[u8]>,
    position: Option<Position>,
) {
    let position = position.map(Position::to_bytes);
    put_message_fields(out, message, pattern, position.as_ref());
}

#[inline(always)]
fn put_message_fields<const POSITION_BYTES: usize>(
    out: &mut Vec<u8>,
    message: &Message<'_>,
    pattern: Option<&[u8]>,
    position: Option<&[u8; POSITION_BYTES]>,
) {
    let length = field_size(message.channel.len())
        + pattern.map_or(0, |pattern| field_size(pattern.len()))
        + field_size(message.payload.len())
        + position.map_or(0, |_| field_size(POSITION_BYTES));
    put_field_header::<MESSAGES>(out, length);
    put_field::<CHANNEL>(out, message.channel);
    if let Some(pattern) = pattern {
        put_field::<PATTERN>(out, pattern);
    }
    put_field::<PAYLOAD>(out, message.payload);
    if let Some(position) = position {
        put_field::<POSITION>(out, position);
    }
}
