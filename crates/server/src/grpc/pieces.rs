//! Cuts encoded fields of `SubscribeResponse`, end to end, into responses.
//!
//! A stretch of `messages` fields is a response as it stands; any other field is sent alone.

use std::collections::VecDeque;

use belfry_proto::encoded::Encoded;
use belfry_proto::fields::key;
use belfry_proto::numbers::subscribe_response::MESSAGES;
use belfry_proto::v1::{Notice, NoticeKind, SubscribeResponse};
use bytes::Bytes;
use prost::Message;

use crate::notice::encode_notice;

/// Larger batches save nothing, and a stream that is not read keeps one.
pub(super) const BATCH_BYTES: usize = 256 * 1024;

/// Takes a response of at most `limit` bytes from `pieces`, and tells `taken` each length.
pub(super) fn cut_response(
    pieces: &mut VecDeque<Bytes>,
    limit: usize,
    taken: impl Fn(usize),
) -> Encoded {
    let cut = |pieces: &mut VecDeque<Bytes>, length| {
        taken(length);
        (pieces.pop_front_if(|piece| piece.len() <= length))
            .or_else(|| Some(pieces.front_mut()?.split_to(length)))
    };
    let mut room = limit.min(BATCH_BYTES);
    let mut response = Vec::new();
    while let Some(length @ 1..) = pieces.front().map(|piece| leading_messages(piece, room)) {
        room -= length;
        response.extend(cut(pieces, length));
    }
    if response.is_empty() {
        let length = pieces.front().map_or(0, |piece| field_length(piece));
        let fitted = |field| {
            if length > limit {
                too_large(field, limit)
            } else {
                field
            }
        };
        response.extend(cut(pieces, length).map(fitted));
    }
    Encoded(response)
}

/// The length of the `messages` fields at the start of `piece` that fit in `room`.
fn leading_messages(piece: &[u8], room: usize) -> usize {
    if piece.len() <= room && is_message(piece) {
        return piece.len();
    }
    let mut length = 0;
    while is_message(&piece[length..]) {
        let next = length + field_length(&piece[length..]);
        if next > room {
            break;
        }
        length = next;
    }
    length
}

#[inline]
pub(crate) fn is_message(field: &[u8]) -> bool {
    field.first() == Some(&key::<MESSAGES>())
}

/// Each message, confirmation or notice in a piece of a response. It decodes as a response itself.
pub(crate) fn fields(mut piece: Bytes) -> impl Iterator<Item = Bytes> {
    std::iter::from_fn(move || (!piece.is_empty()).then(|| piece.split_to(field_length(&piece))))
}

/// The length of the field at the start of `piece`: a key byte, a length, and that many bytes.
#[inline]
fn field_length(piece: &[u8]) -> usize {
    let mut rest = &piece[1..];
    let declared = prost::encoding::decode_varint(&mut rest);
    declared.map_or(piece.len(), |declared| {
        piece.len() - rest.len() + declared as usize
    })
}

/// What follows the key and length of one whole field.
pub(super) fn contents(field: &[u8]) -> &[u8] {
    let mut rest = &field[1..];
    prost::encoding::decode_varint(&mut rest).map_or(&[], |_| rest)
}

fn too_large(field: Bytes, limit: usize) -> Bytes {
    let message = SubscribeResponse::decode(field)
        .ok()
        .and_then(|mut response| response.messages.pop())
        .unwrap_or_default();
    let notice = Notice {
        kind: NoticeKind::MessageTooLarge.into(),
        detail: format!("skipped a message that does not fit in max_response_bytes ({limit})"),
        channel: message
            .channel
            .slice(..message.channel.len().min(limit / 2)),
        size: message.payload.len() as u64,
    };
    encode_notice(notice).into()
}
