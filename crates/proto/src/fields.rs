//! Reads protobuf fields in place, for batches of messages. prost would split a buffer and count a
//! reference for each field, which costs more than the rest of a message's handling.

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};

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
