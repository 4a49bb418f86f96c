//! The servers as a node runs them. Subscription responses are already encoded, so that a
//! message is encoded once however many streams carry it, and requests are decoded within bounds.

use bytes::{Buf, BufMut, Bytes};
use prost::DecodeError;
use prost::encoding::{DecodeContext, WireType, encode_key, key_len, skip_field};

include!(concat!(env!("OUT_DIR"), "/encoded/belfry.v1.rs"));

/// The wire form of a response that carries messages or entries, in pieces. It is only ever sent.
#[derive(Debug, Default)]
pub struct Encoded(pub Vec<Bytes>);

impl prost::Message for Encoded {
    fn encode_raw(&self, out: &mut impl BufMut) {
        self.0.iter().for_each(|piece| out.put_slice(piece));
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        skip_field(wire_type, tag, input, context)
    }

    fn encoded_len(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }

    fn clear(&mut self) {
        self.0.clear();
    }
}

/// A request or response as it came, for a reader that borrows from it.
#[derive(Debug, Default)]
pub struct Undecoded {
    /// The first field's number and type, which prost has read by the time it asks us.
    pub first_key: Option<(u32, WireType)>,
    pub rest: Bytes,
}

impl prost::Message for Undecoded {
    fn encode_raw(&self, out: &mut impl BufMut) {
        if let Some((tag, wire_type)) = self.first_key {
            encode_key(tag, wire_type, out);
        }
        out.put_slice(&self.rest);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        input: &mut impl Buf,
        _: DecodeContext,
    ) -> Result<(), DecodeError> {
        self.first_key = Some((tag, wire_type));
        self.rest = input.copy_to_bytes(input.remaining());
        Ok(())
    }

    fn encoded_len(&self) -> usize {
        self.first_key.map_or(0, |(tag, _)| key_len(tag)) + self.rest.len()
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// The most list elements in one request. An empty one takes two bytes on the wire and up to 64 in
/// memory, so a limit on bytes alone would not do.
pub const MAX_ELEMENTS: usize = 1 << 21;

/// A request whose decoding stops keeping fields at [`MAX_ELEMENTS`].
#[derive(Debug, Default)]
pub struct Bounded<T> {
    request: T,
    fields: usize,
}

impl<T> Bounded<T> {
    /// `None` if the request had too many elements.
    pub fn into_inner(self) -> Option<T> {
        (self.fields <= MAX_ELEMENTS).then_some(self.request)
    }
}

impl<T: prost::Message> prost::Message for Bounded<T> {
    fn encode_raw(&self, out: &mut impl BufMut) {
        self.request.encode_raw(out);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        input: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        self.fields += 1;
        if self.fields > MAX_ELEMENTS {
            return skip_field(wire_type, tag, input, context);
        }
        self.request.merge_field(tag, wire_type, input, context)
    }

    fn encoded_len(&self) -> usize {
        self.request.encoded_len()
    }

    fn clear(&mut self) {
        self.request.clear();
        self.fields = 0;
    }
}
