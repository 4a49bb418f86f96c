//! A subscription's outbox as a stream of responses.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use belfry_broker::{CloseReason, Outbox};
use belfry_proto::encoded::Encoded;
use belfry_resume::Cursor;
use bytes::Bytes;
use futures_util::Stream;
use parking_lot::Mutex;
use tonic::Status;

use super::cursors::Cursors;
use super::pieces::cut_response;

/// What gRPC clients accept unless told otherwise.
pub(super) const USUAL_RESPONSE_BYTES: usize = 4 * 1024 * 1024;
/// Room for any notice.
pub(super) const MIN_RESPONSE_BYTES: usize = 16 * 1024;
/// What the stream shares with the task that holds its subscriptions.
pub(super) struct Control {
    /// Taken from the outbox. Each is whole messages, or one confirmation or notice.
    pub pieces: Mutex<VecDeque<Bytes>>,
    pub max_response_bytes: AtomicUsize,
    pub failure: OnceLock<Status>,
    /// Of a resumable stream, from before its first confirmation is queued.
    pub cursors: Mutex<Option<Box<Cursors>>>,
}

impl Default for Control {
    fn default() -> Self {
        Self {
            pieces: Mutex::default(),
            max_response_bytes: USUAL_RESPONSE_BYTES.into(),
            failure: OnceLock::new(),
            cursors: Mutex::default(),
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
        loop {
            let mut cursors = self.control.cursors.lock();
            // A resumable stream's responses leave room for the cursor.
            let limit = self.control.max_response_bytes.load(Relaxed)
                - cursors.as_ref().map_or(0, |_| Cursor::MAX_BYTES);
            if let Some(cursors) = &mut *cursors
                && let Some(response) = ready!(cursors.poll_earlier(context, limit))
            {
                return Poll::Ready(Some(Ok(response)));
            }
            if pieces.is_empty() {
                match ready!(self.outbox.poll_take(context)) {
                    Ok(taken) => *pieces = taken.into_pieces().collect(),
                    Err(reason) => return Poll::Ready(Some(Err(self.ending(reason)))),
                }
            }
            let response = cut_response(&mut pieces, limit, |length| self.outbox.written(length));
            match &mut *cursors {
                Some(cursors) => cursors.take(response),
                None => return Poll::Ready(Some(Ok(response))),
            }
        }
    }
}

impl Drop for Responses {
    fn drop(&mut self) {
        self.outbox.close(CloseReason::Gone);
    }
}
