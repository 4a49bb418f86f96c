//! Counts each call's half-received message towards `max-total-input`.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use belfry_broker::CloseReason;
use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use tokio::sync::oneshot;
use tonic::Status;

use crate::input::{Holding, InputBudget};

/// A flag byte and a big-endian length.
const HEADER_BYTES: usize = 5;
const RESERVED_PER_COUNTED_BYTE: usize = 64;

pub(super) struct Counted {
    body: Incoming,
    budget: Arc<InputBudget>,
    framing: Framing,
    /// While a message is unfinished: its account, and word of its eviction.
    holding: Option<(Holding, oneshot::Receiver<()>)>,
}

impl Counted {
    pub(super) fn new(body: Incoming, budget: &Arc<InputBudget>) -> Self {
        Self {
            body,
            budget: Arc::clone(budget),
            framing: Framing::default(),
            holding: None,
        }
    }

    fn count(&mut self, data: &[u8]) {
        self.framing.advance(data);
        if self.framing.received == 0 {
            self.holding = None;
            return;
        }
        let (holding, _) = self.holding.get_or_insert_with(|| {
            let (evict, evicted) = oneshot::channel();
            (
                self.budget.hold(move || evict.send(()).unwrap_or_default()),
                evicted,
            )
        });
        // tonic sets the whole declared length aside, which takes addresses but no memory yet.
        let set_aside = self.framing.declared as usize / RESERVED_PER_COUNTED_BYTE;
        holding.set(self.framing.received.max(set_aside));
    }
}

impl Body for Counted {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Some((_, evicted)) = &mut self.holding
            && Pin::new(evicted).poll(context).is_ready()
        {
            self.holding = None;
            return Poll::Ready(Some(Err(Status::resource_exhausted(
                CloseReason::TotalInput.to_string(),
            ))));
        }
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        if let Some(data) = frame
            .as_ref()
            .and_then(|frame| frame.as_ref().ok()?.data_ref())
        {
            self.count(data);
        }
        Poll::Ready(frame.map(|frame| frame.map_err(|error| Status::from_error(error.into()))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

/// Follows the message boundaries in a call's bytes.
#[derive(Default)]
struct Framing {
    /// Of the current message, with its header.
    received: usize,
    declared: u32,
}

impl Framing {
    fn advance(&mut self, mut data: &[u8]) {
        while let Some(&byte) = data.first() {
            let step = if self.received < HEADER_BYTES {
                self.declared = self.declared << 8 | u32::from(byte);
                1
            } else {
                data.len()
                    .min(HEADER_BYTES + self.declared as usize - self.received)
            };
            self.received += step;
            data = &data[step..];
            if self.received == HEADER_BYTES + self.declared as usize {
                *self = Self::default();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_unfinished_message_counts_however_the_bytes_are_split() {
        let bytes = [
            &[1, 0, 0, 0, 2, 7, 7][..],
            &[0, 0, 0, 0, 0],
            &[0, 0, 0, 1, 0, 7],
        ]
        .concat();
        for size in 1..=bytes.len() {
            let mut framing = Framing::default();
            bytes.chunks(size).for_each(|piece| framing.advance(piece));
            assert_eq!((framing.received, framing.declared), (6, 256));
        }
    }
}
