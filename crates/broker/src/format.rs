//! A delivery in each wire format.

use belfry_resp::{Protocol, put_bulk};
use prost::encoding::{encode_varint, encoded_len_varint};

use crate::Message;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Resp2,
    Resp3,
    /// Entries of `belfry.v1.SubscribeResponse.messages`. Any number of them, end to end, is a
    /// valid response.
    Grpc,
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
            Format::Grpc => self.encode_grpc(out),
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
        for message in rest {
            out.extend_from_within(header.clone());
            put_bulk(out, message.payload);
        }
    }

    fn encode_grpc(&self, out: &mut Vec<u8>) {
        const MESSAGES: u8 = 1;
        const CHANNEL: u8 = 1;
        const PATTERN: u8 = 2;
        const PAYLOAD: u8 = 3;
        for message in self.messages {
            let length = field_size(message.channel)
                + self.pattern.map_or(0, field_size)
                + field_size(message.payload);
            put_field_header(out, MESSAGES, length);
            put_field(out, CHANNEL, message.channel);
            if let Some(pattern) = self.pattern {
                put_field(out, PATTERN, pattern);
            }
            put_field(out, PAYLOAD, message.payload);
        }
    }
}

#[inline]
fn field_size(data: &[u8]) -> usize {
    1 + encoded_len_varint(data.len() as u64) + data.len()
}

#[inline(always)]
fn put_field(out: &mut Vec<u8>, number: u8, data: &[u8]) {
    put_field_header(out, number, data.len());
    out.extend_from_slice(data);
}

#[inline(always)]
fn put_field_header(out: &mut Vec<u8>, number: u8, length: usize) {
    const LENGTH_DELIMITED: u8 = 2;
    let key = number << 3 | LENGTH_DELIMITED;
    if length < 0x80 {
        out.extend_from_slice(&[key, length as u8]);
    } else {
        out.push(key);
        encode_varint(length as u64, out);
    }
}
