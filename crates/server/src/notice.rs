//! Notices to gRPC subscribers, as they go into an outbox.

use belfry_proto::v1::{Notice, NoticeKind, SubscribeResponse};
use prost::Message;

pub(crate) fn encode_notice(notice: Notice) -> Vec<u8> {
    SubscribeResponse {
        notice: Some(notice),
        ..Default::default()
    }
    .encode_to_vec()
}

pub(crate) fn notice(kind: NoticeKind, detail: impl Into<String>) -> Vec<u8> {
    encode_notice(Notice {
        kind: kind.into(),
        detail: detail.into(),
        ..Default::default()
    })
}
