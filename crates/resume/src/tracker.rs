//! Keeps one stream's cursor, and drops what its client has had already.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::source::{self, Source};
use crate::wire::Encoded;
use crate::{Cursor, Limits, Millis};

/// A message that has gone to more of one stream's subscriptions counts as delivered to all.
const MAX_COPIES: usize = 8;
/// A node's earlier incarnations that a cursor names. Older ones count as delivered whole.
const MAX_PREDECESSORS: usize = 2;
/// With [`MAX_COPIES`] each, these fit in [`Cursor::MAX_BYTES`].
const MAX_COMPONENTS: usize = 80;

pub struct Tracker {
    limits: Limits,
    cursor: Cursor,
    /// What the client has from elsewhere, and may still arrive.
    had: Cursor,
    /// The sources that this node's snapshots lack, and since when.
    absent: Vec<(Source, Millis)>,
    /// A message may match more than one of the stream's subscriptions.
    pub may_overlap: bool,
}

impl Tracker {
    pub fn new(cursor: Cursor, limits: Limits) -> Self {
        Self {
            limits,
            had: cursor.clone(),
            cursor,
            absent: Vec::new(),
            may_overlap: false,
        }
    }

    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// From now on, drops the messages that `replayed` covers.
    pub fn end_replay(&mut self, replayed: &Cursor) {
        for component in &replayed.components {
            self.had.advance(component.source, component.end);
        }
    }

    /// Appends to `out` what is new of `piece`, which is whole messages. Returns the end of the
    /// retriable ones from `own_source`.
    pub fn take(&mut self, piece: &Bytes, own_source: Source, out: &mut Vec<Bytes>) -> u64 {
        let (mut start, mut end, mut retriable_end) = (0, 0, 0);
        // The source in hand, how far the client has it from elsewhere, and its place in the cursor.
        let mut current: Option<(Source, u64, usize)> = None;
        let mut rest = &piece[..];
        while let Some(mut message) = Encoded::take(&mut rest) {
            let source = message.position.source;
            current.take_if(|(known, ..)| *known != source);
            let (_, had_end, index) = *current.get_or_insert_with(|| {
                (
                    source,
                    self.had.get(source).map_or(0, |had| had.end),
                    self.cursor.index_of(source),
                )
            });
            if message.position.sequence >= had_end {
                message.take_run(&mut rest);
            }
            let (before, position) = (end, message.position);
            end += message.length;
            if position.sequence < had_end && self.has_had(&message, had_end) {
                out.extend((before > start).then(|| piece.slice(start..before)));
                start = end;
                continue;
            }
            if position.is_retriable && source == own_source {
                retriable_end = position.sequence + 1;
            }
            let component = &mut self.cursor.components[index];
            if position.sequence >= component.end {
                component.end = position.sequence + 1;
                component.copies.clear();
                if self.may_overlap {
                    component.copies.push(copy_of(&message));
                }
            } else if position.sequence + 1 == component.end && !component.copies.is_empty() {
                component.copies.push(copy_of(&message));
                if component.copies.len() > MAX_COPIES {
                    component.copies.clear();
                }
            }
        }
        out.extend((end > start).then(|| piece.slice(start..end)));
        retriable_end
    }

    fn has_had(&self, message: &Encoded<'_>, had_end: u64) -> bool {
        let copies = self
            .had
            .get(message.position.source)
            .map_or(&[][..], |had| &had.copies);
        message.position.sequence + 1 < had_end
            || copies.is_empty()
            || copies.contains(&copy_of(message))
    }

    /// Takes in a snapshot of this node, all of whose messages the stream has been through.
    pub fn catch_up(&mut self, snapshot: &Cursor) {
        let cursor = &mut self.cursor;
        for component in &snapshot.components {
            cursor.advance(component.source, component.end);
        }
        (cursor.cluster, cursor.issued, cursor.is_complete) =
            (snapshot.cluster, snapshot.issued, snapshot.is_complete);
        cursor.is_in_doubt = snapshot.is_in_doubt;

        self.absent
            .retain(|(source, _)| snapshot.get(*source).is_none());
        for source in cursor.components.iter().map(|it| it.source) {
            if snapshot.get(source).is_none()
                && self.absent.iter().all(|(known, _)| *known != source)
            {
                self.absent.push((source, snapshot.issued));
            }
        }
        let mut position = 0;
        while let Some(&(source, since)) = self.absent.get(position) {
            let is_of_its_node = |other: Source| source::are_of_one_node(source, other);
            let newer = self.absent[position + 1..]
                .iter()
                .filter(|(other, _)| is_of_its_node(*other));
            let away = snapshot.issued.saturating_sub(since);
            let is_forgotten = match snapshot
                .components
                .iter()
                .any(|it| is_of_its_node(it.source))
            {
                true => away > self.limits.age / 4 || newer.count() >= MAX_PREDECESSORS,
                false => away > self.limits.source_age() && snapshot.is_complete,
            };
            if is_forgotten || cursor.components.len() > MAX_COMPONENTS {
                self.absent.remove(position);
                cursor.components.retain(|it| it.source != source);
            } else {
                position += 1;
            }
        }
    }
}

/// Stands for the subscription that a delivery is for.
fn copy_of(message: &Encoded<'_>) -> u32 {
    message
        .read()
        .1
        .map_or(0, |pattern| xxh3_64(pattern) as u32 | 1)
}

#[cfg(test)]
mod tests {
    use belfry_broker::{Message, Position, put_grpc_message, put_resumable_run};

    use super::*;
    use crate::wire;

    #[test]
    fn skipping_through_runs_gives_what_reading_each_message_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let message = Message {
            shard: false,
            channel: b"news",
            payload: &[0xff; 130],
        };
        for _ in 0..500 {
            let (mut runs, mut singles, mut ends) = (Vec::new(), Vec::new(), [0; 2]);
            for _ in 0..6 {
                let (source, count) = (random.usize(..2), random.usize(1..5));
                let mut first = Position::new(source as u32, ends[source]);
                first.is_retriable = random.bool();
                ends[source] += count as u64;
                for pattern in [None, Some(&b"n*"[..])].into_iter().skip(random.usize(..2)) {
                    put_resumable_run(&mut runs, &vec![message; count], pattern, first);
                    for position in (0..count).map(|offset| first.after(offset)) {
                        put_grpc_message(&mut singles, &message, pattern, Some(position));
                    }
                }
            }
            let mut had = Cursor::default();
            had.advance(0, random.u64(..8));
            let (may_overlap, seed) = (random.bool(), random.u64(..));
            let follow = |encoded: Vec<u8>| {
                let mut tracker = Tracker::new(had.clone(), Limits { bytes: 0, age: 0 });
                tracker.may_overlap = may_overlap;
                let (mut rest, mut cuts) = (Bytes::from(encoded), fastrand::Rng::with_seed(seed));
                let mut steps = Vec::new();
                while !rest.is_empty() {
                    let some = wire::messages(&rest).take(cuts.usize(1..12));
                    let piece = rest.split_to(some.map(|message| message.length).sum());
                    let mut out = Vec::new();
                    let retriable_end = tracker.take(&piece, 0, &mut out);
                    let out = out.concat();
                    let given = Vec::from_iter(wire::messages(&out).map(|it| it.position));
                    steps.push((given, retriable_end, tracker.cursor().clone()));
                }
                steps
            };
            assert_eq!(follow(runs), follow(singles));
        }
    }

    #[test]
    fn a_cursor_stays_small_over_hundreds_of_restarts() {
        let mut tracker = Tracker::new(
            Cursor::default(),
            Limits {
                bytes: 0,
                age: 30_000,
            },
        );
        let mut incarnations = [0; 3];
        for restart in 1..=900 {
            incarnations[restart % 3] = restart as u64;
            let mut snapshot = Cursor::new(1, 1_800_000_000_000, true);
            for (node, incarnation) in (0..).zip(incarnations) {
                snapshot.advance(source::of_incarnation(node, incarnation), 1 << 32);
            }
            tracker.catch_up(&snapshot);
            assert!(tracker.cursor().encode().len() <= 110);
        }
    }
}
