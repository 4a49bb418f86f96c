//! Cuts a subscription's outbox into responses.
//!
//! The outbox holds encoded fields of `SubscribeResponse`, end to end. A stretch of `messages`
//! fields is a response as it stands; a confirmation or a notice is sent alone.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use belfry_broker::{CloseReason, Outbox};
use belfry_proto::encoded::Encoded;
use belfry_proto::fields::key;
use belfry_proto::numbers::subscribe_response::MESSAGES;
use belfry_proto::v1::{Notice, NoticeKind, SubscribeResponse};
use bytes::Bytes;
use futures_util::Stream;
use parking_lot::Mutex;
use prost::Message;
use tonic::Status;

use crate::notice::encode_notice;

/// What gRPC clients accept unless told otherwise.
pub(super) const USUAL_RESPONSE_BYTES: usize = 4 * 1024 * 1024;
/// Room for any notice.
pub(super) const MIN_RESPONSE_BYTES: usize = 16 * 1024;
/// Larger batches save nothing, and each stream's encoder keeps a buffer of this size.
pub(super) const BATCH_BYTES: usize = 256 * 1024;

/// What the stream shares with the task that holds its subscriptions.
pub(super) struct Control {
    /// Taken from the outbox. Each is whole messages, or one confirmation or notice.
    pub pieces: Mutex<VecDeque<Bytes>>,
    pub max_response_bytes: AtomicUsize,
    pub failure: OnceLock<Status>,
}

impl Default for Control {
    fn default() -> Self {
        Self {
            pieces: Mutex::default(),
            max_response_bytes: USUAL_RESPONSE_BYTES.into(),
            failure: OnceLock::new(),
        }
    }
}

pub(crate) struct Responses {
    outbox: Arc<Outbox>,
    control: Arc<Control>,
}

impl Responses {
    pub(super) fn new(outbox: Arc<Outbox>, control: Arc<Control>) -> Self {
        Self { outbox, control }
    }

    fn next_response(&self, pieces: &mut VecDeque<Bytes>) -> Encoded {
        let limit = self.control.max_response_bytes.load(Relaxed);
        let mut room = limit.min(BATCH_BYTES);
        let mut response = Vec::new();
        while let Some(length @ 1..) = pieces.front().map(|piece| leading_messages(piece, room)) {
            room -= length;
            response.extend(self.cut(pieces, length));
        }
        if response.is_empty() {
            let length = pieces.front().map_or(0, |piece| field_length(piece));
            response.extend(self.cut(pieces, length).map(|field| {
                if length > limit {
                    too_large(field, limit)
                } else {
                    field
                }
            }));
        }
        Encoded(response)
    }

    fn cut(&self, pieces: &mut VecDeque<Bytes>, length: usize) -> Option<Bytes> {
        self.outbox.written(length);
        pieces
            .pop_front_if(|piece| piece.len() <= length)
            .or_else(|| Some(pieces.front_mut()?.split_to(length)))
    }

    fn ending(&self, reason: CloseReason) -> Status {
        match (self.control.failure.get(), reason) {
            (Some(failure), _) => failure.clone(),
            (None, CloseReason::Backlog | CloseReason::TotalBacklog) => {
                Status::resource_exhausted(reason.to_string())
            }
            (None, _) => Status::unavailable(reason.to_string()),
        }
    }
}

impl Stream for Responses {
    type Item = Result<Encoded, Status>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut pieces = self.control.pieces.lock();
        if pieces.is_empty() {
            match ready!(self.outbox.poll_take(context)) {
                Ok(taken) => *pieces = taken.into_pieces().collect(),
                Err(reason) => return Poll::Ready(Some(Err(self.ending(reason)))),
            }
        }
        Poll::Ready(Some(Ok(self.next_response(&mut pieces))))
    }
}

impl Drop for Responses {
    fn drop(&mut self) {
        self.outbox.close(CloseReason::Gone);
    }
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
