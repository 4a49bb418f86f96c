//! Reads and writes protobuf fields in place, for batches of messages. prost would split a buffer and
//! count a reference for each field, which costs more than the rest of a message's handling.

use prost::encoding::{
    DecodeContext, WireType, decode_key, decode_varint, encode_varint, encoded_len_varint,
    skip_field,
};

use crate::encoded::Undecoded;

pub enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    Other,
}

/// Hands each field and its number to `visit`. `None` if the input is malformed or `visit` says so.
#[inline]
pub fn read_fields<'a>(
    mut input: &'a [u8],
    mut visit: impl FnMut(u32, Field<'a>) -> Option<()>,
) -> Option<()> {
    while !input.is_empty() {
        let (number, wire_type) = decode_key(&mut input).ok()?;
        visit(number, field(number, wire_type, &mut input)?)?;
    }
    Some(())
}

impl Undecoded {
    /// As [`read_fields`].
    #[inline]
    pub fn read_fields<'a>(
        &'a self,
        mut visit: impl FnMut(u32, Field<'a>) -> Option<()>,
    ) -> Option<()> {
        let mut rest = self.rest.as_ref();
        if let Some((number, wire_type)) = self.first_key {
            visit(number, field(number, wire_type, &mut rest)?)?;
        }
        read_fields(rest, visit)
    }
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

/// The byte that starts a bytes or message field.
#[inline(always)]
pub const fn key<const NUMBER: u32>() -> u8 {
    const { assert!(NUMBER < 16, "the key must fit in one byte") };
    (NUMBER as u8) << 3 | WireType::LengthDelimited as u8
}

/// The encoded size of a field that holds `length` bytes.
#[inline]
pub fn field_size(length: usize) -> usize {
    1 + encoded_len_varint(length as u64) + length
}

#[inline(always)]
pub fn put_field<const NUMBER: u32>(out: &mut Vec<u8>, data: &[u8]) {
    put_field_header::<NUMBER>(out, data.len());
    out.extend_from_slice(data);
}

/// Starts a field, whose `length` bytes must follow.
#[inline(always)]
pub fn put_field_header<const NUMBER: u32>(out: &mut Vec<u8>, length: usize) {
    if length < 0x80 {
        out.extend_from_slice(&[key::<NUMBER>(), length as u8]);
    } else {
        out.push(key::<NUMBER>());
        encode_varint(length as u64, out);
    }
}

#[cfg(test)]
mod tests {
    use prost::Message as _;

    use super::*;
    use crate::numbers::message::{CHANNEL, PATTERN, PAYLOAD};
    use crate::v1::Message;

    #[test]
    fn writes_what_the_generated_code_writes() {
        for length in [1, 127, 128, 20_000] {
            let [channel, pattern, payload] = [1, 2, 3].map(|byte| vec![byte; length]);
            let mut written = Vec::new();
            put_field::<CHANNEL>(&mut written, &channel);
            put_field::<PATTERN>(&mut written, &pattern);
            put_field::<PAYLOAD>(&mut written, &payload);
            let message = Message {
                position: Default::default(),
                channel: channel.into(),
                pattern: Some(pattern.into()),
                payload: payload.into(),
            };
            assert_eq!(written, message.encode_to_vec());
            assert_eq!(written.len(), 3 * field_size(length));
        }
    }
}
