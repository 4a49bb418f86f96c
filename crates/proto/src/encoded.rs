//! The `PubSub` server with subscription responses that are already encoded, so that a node encodes
//! a message once however many streams carry it.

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
