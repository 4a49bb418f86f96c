//! Reads what a consumer sends, in place.

use belfry_proto::encoded::{MAX_ELEMENTS, Undecoded};
use belfry_proto::fields::Field;
use belfry_proto::numbers::consume_request;
use tonic::Status;

use super::calls::malformed;
use crate::grpc::status::too_many_elements;

/// `ConsumeRequest`s, borrowed from their wire form.
#[derive(Default)]
pub(super) struct Requests<'a> {
    pub settings: Option<&'a [u8]>,
    pub acks: Vec<&'a [u8]>,
    pub releases: Vec<&'a [u8]>,
}

impl<'a> Requests<'a> {
    pub(super) fn read(requests: &'a [Undecoded]) -> Result<Self, Status> {
        let (mut all, mut ids) = (Self::default(), 0);
        for request in requests {
            let read = request.read_fields(|number, value| {
                ids += 1;
                match (number, value) {
                    _ if ids > MAX_ELEMENTS => {}
                    (consume_request::SETTINGS, Field::Bytes(bytes)) => all.settings = Some(bytes),
                    (consume_request::ACKS, Field::Bytes(id)) => all.acks.push(id),
                    (consume_request::RELEASES, Field::Bytes(id)) => all.releases.push(id),
                    _ => {}
                }
                Some(())
            });
            read.ok_or_else(malformed)?;
        }
        (ids <= MAX_ELEMENTS)
            .then_some(all)
            .ok_or_else(too_many_elements)
    }
}
