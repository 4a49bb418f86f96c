//! Replies on their way to the outbox. One that waits for the peers holds back those after it, but
//! not the commands after it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use belfry_broker::Outbox;
use belfry_resp::Replies;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::count_query::CountQuery;

/// What a mark costs, with what it waits for.
const MARK_BYTES: usize = 128;

#[derive(Default)]
pub(super) struct Output {
    /// Absent while nothing waits, so that an idle connection does not pay for it.
    waiting: Option<Box<Waiting>>,
}

#[derive(Default)]
struct Waiting {
    /// Those of the replies that have not been flushed.
    marks: Marks,
    /// The places that have been kept for the reply that is being written.
    open_places: usize,
    /// The question to the peers that the next `PUBSUB NUMSUB` can share.
    count_query: Option<CountQuery>,
    queue: VecDeque<(Vec<u8>, Marks)>,
    queued_bytes: usize,
}

/// Offsets into some encoded replies.
#[derive(Default)]
struct Marks {
    /// The ends of the replies that have a place kept in the outbox.
    places: Vec<usize>,
    gaps: Vec<Gap>,
    /// How many of the gaps have their text.
    filled: usize,
    size: usize,
}

/// Text that is not yet known. It is empty if the replies only have to wait.
struct Gap {
    offset: usize,
    /// How many of the places come before it.
    places_before: usize,
    future: BoxFuture<'static, Vec<u8>>,
    text: Vec<u8>,
}

/// Where a reply starts.
#[derive(Clone, Copy)]
pub(super) struct ReplyStart {
    offset: usize,
    gaps: usize,
}

impl Output {
    /// Notes that the outbox has a place kept for the reply that is being written.
    pub(super) fn add_place(&mut self) {
        self.waiting.get_or_insert_default().open_places += 1;
    }

    /// It lasts until the next flush, after which it may be sent.
    pub(super) fn count_query(&mut self) -> &mut Option<CountQuery> {
        &mut self.waiting.get_or_insert_default().count_query
    }

    pub(super) fn has_open_place(&self) -> bool {
        self.waiting
            .as_ref()
            .is_some_and(|waiting| waiting.open_places > 0)
    }

    pub(super) fn has_unflushed_places(&self) -> bool {
        self.waiting
            .as_ref()
            .is_some_and(|waiting| !waiting.marks.places.is_empty())
    }

    /// Continues `replies` with about `size` bytes that `future` gives.
    pub(super) fn add_later(
        &mut self,
        replies: &Replies,
        size: usize,
        future: impl Future<Output = Vec<u8>> + Send + 'static,
    ) {
        let marks = &mut self.waiting.get_or_insert_default().marks;
        marks.size += MARK_BYTES + size;
        marks.gaps.push(Gap {
            offset: replies.bytes.len(),
            places_before: marks.places.len(),
            future: future.boxed(),
            text: Vec::new(),
        });
    }

    /// Holds the replies that are flushed next until `future` is done.
    pub(super) fn hold(&mut self, replies: &Replies, future: impl Future + Send + 'static) {
        self.add_later(replies, 0, future.map(|_| Vec::new()));
    }

    #[inline]
    pub(super) fn start_reply(&self, replies: &Replies) -> ReplyStart {
        ReplyStart {
            offset: replies.bytes.len(),
            gaps: self
                .waiting
                .as_ref()
                .map_or(0, |waiting| waiting.marks.gaps.len()),
        }
    }

    /// Drops the text of a reply. Later ones still wait for what it would have waited for.
    pub(super) fn silence(&mut self, replies: &mut Replies, start: ReplyStart) {
        replies.bytes.truncate(start.offset);
        let gaps = self
            .waiting
            .as_mut()
            .map(|waiting| waiting.marks.gaps.split_off(start.gaps));
        for gap in gaps.unwrap_or_default() {
            self.hold(replies, gap.future);
        }
    }

    #[inline]
    pub(super) fn end_reply(&mut self, replies: &Replies) {
        if let Some(waiting) = &mut self.waiting {
            let places = &mut waiting.marks.places;
            places.resize(
                places.len() + std::mem::take(&mut waiting.open_places),
                replies.bytes.len(),
            );
        }
    }

    /// The memory of what the next flush would take.
    #[inline]
    pub(super) fn unflushed_bytes(&self, replies: &Replies) -> usize {
        replies.bytes.len()
            + self
                .waiting
                .as_ref()
                .map_or(0, |waiting| waiting.marks.size)
    }

    /// The memory of the flushed replies that have yet to reach the outbox.
    pub(super) fn queued_bytes(&self) -> usize {
        self.waiting
            .as_ref()
            .map_or(0, |waiting| waiting.queued_bytes)
    }

    /// Sends whole replies on their way, so that no push can come in the middle of one.
    pub(super) fn flush(&mut self, replies: &mut Replies, outbox: &Outbox) {
        self.end_reply(replies);
        let bytes = std::mem::take(&mut replies.bytes);
        let Some(waiting) = &mut self.waiting else {
            if !bytes.is_empty() {
                outbox.replies(bytes, &[]);
            }
            return;
        };
        waiting.count_query = None;
        let mut marks = std::mem::take(&mut waiting.marks);
        if waiting.queue.is_empty() && marks.gaps.is_empty() {
            outbox.replies(bytes, &marks.places);
            self.waiting = None;
        } else if !(bytes.is_empty() && marks.gaps.is_empty() && marks.places.is_empty()) {
            marks.size += MARK_BYTES + bytes.capacity();
            waiting.queued_bytes += marks.size;
            waiting.queue.push_back((bytes, marks));
        }
    }

    /// Passes on the replies whose wait is over. Ready once none waits.
    #[inline]
    pub(super) fn poll_release(&mut self, context: &mut Context<'_>, outbox: &Outbox) -> Poll<()> {
        let Some(waiting) = &mut self.waiting else {
            return Poll::Ready(());
        };
        ready!(waiting.poll_release(context, outbox));
        if waiting.open_places + waiting.marks.places.len() + waiting.marks.gaps.len() == 0 {
            self.waiting = None;
        }
        Poll::Ready(())
    }

    /// Waits until every flushed reply is in the outbox.
    pub(super) fn released(&mut self, outbox: &Outbox) -> impl Future<Output = ()> {
        poll_fn(|context| self.poll_release(context, outbox))
    }

    /// Awaits `future`, and meanwhile passes on the replies that came before it.
    pub(super) async fn during<T>(
        &mut self,
        outbox: &Outbox,
        future: impl Future<Output = T>,
    ) -> T {
        let mut future = pin!(future);
        poll_fn(|context| {
            let _ = self.poll_release(context, outbox);
            future.as_mut().poll(context)
        })
        .await
    }
}

impl Waiting {
    fn poll_release(&mut self, context: &mut Context<'_>, outbox: &Outbox) -> Poll<()> {
        while let Some((bytes, marks)) = self.queue.front_mut() {
            while let Some(gap) = marks.gaps.get_mut(marks.filled) {
                gap.text = ready!(gap.future.poll_unpin(context));
                marks.filled += 1;
            }
            let bytes = marks.fill_gaps(std::mem::take(bytes));
            outbox.replies(bytes, &marks.places);
            self.queued_bytes -= marks.size;
            self.queue.pop_front();
        }
        Poll::Ready(())
    }
}

impl Marks {
    /// Puts the gaps' text into `bytes`, and moves the places along.
    fn fill_gaps(&mut self, bytes: Vec<u8>) -> Vec<u8> {
        let added: usize = self.gaps.iter().map(|gap| gap.text.len()).sum();
        if added == 0 {
            return bytes;
        }
        let mut whole = Vec::with_capacity(bytes.len() + added);
        let (mut copied, mut moved) = (0, 0);
        for gap in &self.gaps {
            let places = &mut self.places[moved..gap.places_before];
            places
                .iter_mut()
                .for_each(|end| *end += whole.len() - copied);
            whole.extend_from_slice(&bytes[copied..gap.offset]);
            whole.extend_from_slice(&gap.text);
            (copied, moved) = (gap.offset, gap.places_before);
        }
        self.places[moved..]
            .iter_mut()
            .for_each(|end| *end += added);
        whole.extend_from_slice(&bytes[copied..]);
        whole
    }
}
