//! The servers as a node runs them. Subscription responses are already encoded, so that a
//! message is encoded once however many streams carry it, and requests are decoded within bounds.

use bytes::{Buf, BufMut, Bytes};
use prost::DecodeError;
use prost::encoding::{DecodeContext, WireType, skip_field};

include!(concat!(env!("OUT_DIR"), "/encoded/belfry.v1.rs"));

/// The wire form of a `SubscribeResponse` or `ListenResponse`, in pieces. It is only ever sent.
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
