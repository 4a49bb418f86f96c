//! What a resumable stream adds to its responses: the replay, and a cursor on each.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use belfry_broker::{Format, KeyFilter};
use belfry_bus::Wait;
use belfry_proto::encoded::Encoded;
use belfry_proto::fields::{key, put_field};
use belfry_proto::numbers::subscribe_response::{CONFIRMATION, CURSOR};
use belfry_proto::v1::NoticeKind;
use belfry_raft::unix_time_ms;
use belfry_resume::{Cursor, Replay, Replayed, Topics, Tracker};
use bytes::Bytes;
use tokio::time::{Instant, interval, sleep_until};

use super::pieces::{BATCH_BYTES, contents, cut_response, is_message};
use crate::node::Node;
use crate::notice::notice;
use crate::resumption::silent_sources;

/// How many history entries a stream looks at before other tasks have their turn.
const REPLAY_STEPS: usize = 512;
/// After a peer links, it takes a moment to hear of the subscriptions and for all to hear of it.
const REFRESH_DELAYS: [Duration; 3] = [
    Duration::from_millis(20),
    Duration::from_millis(200),
    Duration::from_secs(2),
];
const MIN_UPKEEP_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct Cursors {
    node: Arc<Node>,
    pub tracker: Tracker,
    /// It follows the first confirmation.
    replay: Option<Replay>,
    is_confirmed: bool,
    replayed: VecDeque<Bytes>,
    /// The next response, and what it waits for.
    next: Option<(Encoded, Option<Wait>)>,
}

impl Cursors {
    /// For a stream that has subscribed: from now on, or after a cursor. The flag says that this
    /// node had not been keeping the topics.
    pub(super) fn new(
        node: &Arc<Node>,
        resumed: Option<(Cursor, Topics, bool)>,
        key_filter: Option<KeyFilter>,
    ) -> Box<Self> {
        let resumption = &node.resumption;
        let (cursor, replay) = match resumed {
            None => (snapshot(node), None),
            Some((cursor, topics, was_unkept)) => {
                let silent = silent_sources(&node.bus);
                let mut replay = Replay::new(
                    &mut resumption.history.lock(),
                    &cursor,
                    &silent,
                    topics,
                    key_filter,
                    unix_time_ms(),
                );
                if was_unkept {
                    replay.start_with_gap();
                }
                resumption.resumptions[usize::from(replay.has_gap())].fetch_add(1, Relaxed);
                (cursor, Some(replay))
            }
        };
        Box::new(Self {
            node: Arc::clone(node),
            tracker: Tracker::new(cursor, resumption.limits),
            replay,
            is_confirmed: false,
            replayed: VecDeque::new(),
            next: None,
        })
    }

    /// The next response that comes before the rest of the outbox, if any.
    pub(super) fn poll_earlier(
        &mut self,
        context: &mut Context<'_>,
        limit: usize,
    ) -> Poll<Option<Encoded>> {
        loop {
            if let Some((_, wait)) = &mut self.next {
                if let Some(wait) = wait {
                    ready!(wait.as_mut().poll(context));
                }
                return Poll::Ready(self.next.take().map(|(response, _)| response));
            }
            if self.replayed.is_empty() && !(self.is_confirmed && self.read_history()) {
                return Poll::Ready(None);
            }
            if self.replayed.is_empty() {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            let response = cut_response(&mut self.replayed, limit, |_| ());
            self.take(response);
        }
    }

    /// Goes on with the replay. False once that is over.
    fn read_history(&mut self) -> bool {
        let Some(replay) = &mut self.replay else {
            return false;
        };
        let mut bytes = 0;
        for step in 0..REPLAY_STEPS {
            let next = replay.next(&self.node.resumption.history.lock());
            let Some(next) = next else {
                // Only once all of it has passed the tracker.
                if step == 0 {
                    self.tracker.end_replay(replay.ends());
                    self.replay = None;
                }
                return step > 0;
            };
            let gap = || {
                notice(
                    NoticeKind::Gap,
                    "this node's history does not reach back to the cursor",
                )
                .into()
            };
            let piece = match next {
                Replayed::Gap => gap(),
                Replayed::Messages(piece) => piece,
            };
            bytes += piece.len();
            if !piece.is_empty() && (is_message(&piece) || self.replayed.back() != Some(&piece)) {
                self.replayed.push_back(piece);
            }
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        true
    }

    /// Makes the next response of this one, unless the client has had all of it.
    pub(super) fn take(&mut self, Encoded(pieces): Encoded) {
        let (mut response, mut wait) = (Vec::with_capacity(pieces.len() + 1), None);
        let first = pieces.first().map_or(&[][..], |piece| piece);
        if is_message(first) {
            let own = self.node.resumption.own_source();
            let ends = pieces
                .iter()
                .map(|piece| self.tracker.take(piece, own, &mut response));
            // If this node ended with the only copy, the publisher's repeat would be a second delivery.
            if let Some(end) = ends.max().filter(|end| !self.node.bus.is_stable(*end)) {
                let bus = self.node.bus.clone();
                wait = Some(Box::pin(async move { bus.stable(end).await }) as Wait);
            }
            if response.is_empty() {
                return;
            }
        } else if first.starts_with(&[key::<CURSOR>()]) {
            if let Ok(snapshot) = Cursor::decode(contents(first), 0) {
                self.tracker.catch_up(&snapshot);
            }
        } else if first.starts_with(&[key::<CONFIRMATION>()]) {
            (self.is_confirmed, response) = (true, pieces);
        } else {
            self.next = Some((Encoded(pieces), None));
            return;
        }
        response.push(cursor_field(self.tracker.cursor()).into());
        self.next = Some((Encoded(response), wait));
    }
}

fn snapshot(node: &Node) -> Cursor {
    node.resumption
        .snapshot(&node.bus, node.raft.progress().applied_index)
}

fn cursor_field(cursor: &Cursor) -> Vec<u8> {
    let mut field = Vec::new();
    put_field::<CURSOR>(&mut field, &cursor.encode());
    field
}

/// For an outbox, behind all that this node has delivered: it moves the stream's cursor past that.
pub(super) fn refresher(node: &Node) -> Vec<u8> {
    cursor_field(&snapshot(node))
}

pub(crate) fn refresh_cursors(node: &Node) {
    if node.resumption.is_active() {
        node.broker
            .notify_streams(Format::Resumable, &refresher(node));
    }
}

/// Trims the history, and keeps the cursors of quiet streams within its reach.
pub(crate) async fn keep_cursors_fresh(node: Arc<Node>) {
    let mut quarters = interval((node.settings.resume_age / 4).max(MIN_UPKEEP_INTERVAL));
    let (mut is_half, mut due) = (false, Vec::<Instant>::new());
    loop {
        let first = due.first().copied();
        tokio::select! {
            _ = quarters.tick() => {
                node.resumption.expire(&node.bus);
                is_half = !is_half;
                if is_half {
                    refresh_cursors(&node);
                }
            }
            () = node.resumption.cursors_are_stale.notified() => {
                due = REFRESH_DELAYS.map(|delay| Instant::now() + delay).into();
                due[0] = first.map_or(due[0], |first| first.min(due[0]));
            }
            () = sleep_until(first.unwrap_or_else(Instant::now)), if first.is_some() => {
                due.remove(0);
                refresh_cursors(&node);
            }
        }
    }
}
