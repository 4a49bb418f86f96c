//! Removing a stream's oldest entries.

use std::ops::Range;

use super::segment::{NODE_ENTRIES, Segment};
use super::{Stream, StreamId};

/// Freeing more segments than this takes too long to do in passing.
const MANY_SEGMENTS: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Trim {
    pub threshold: Threshold,
    /// Only whole nodes go.
    pub is_approximate: bool,
    /// The most entries to remove.
    pub limit: u64,
    pub references: References,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Threshold {
    MaxLen(u64),
    MinId(StreamId),
}

/// What becomes of an entry that groups still refer to, when it is to be deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum References {
    /// It goes, and stays pending.
    #[default]
    Keep,
    /// It goes, and is no longer pending.
    Delete,
    /// It stays until every group has acknowledged it.
    Acked,
}

impl Trim {
    pub const DEFAULT_LIMIT: u64 = 100 * NODE_ENTRIES as u64;
}

impl Threshold {
    /// Whether `count` entries, of which `last_id` is the newest, are all too old for a stream of `len`.
    fn excludes(self, len: u64, count: u32, last_id: impl FnOnce() -> StreamId) -> bool {
        match self {
            Self::MaxLen(most) => len - u64::from(count) >= most,
            Self::MinId(least) => last_id() < least,
        }
    }

    /// Where the entries end that are too old, among `node`.
    fn end_in(self, len: u64, segment: &Segment, node: Range<u32>) -> u32 {
        match self {
            Self::MaxLen(most) => (node.clone().filter(|&at| segment.is_live(at)))
                .nth(len.saturating_sub(most) as usize)
                .unwrap_or(node.end),
            Self::MinId(least) => segment.ids.seek(least).0.clamp(node.start, node.end),
        }
    }
}

impl Stream {
    /// Returns how many entries went.
    pub(crate) fn trim(&mut self, trim: Trim, garbage: &mut Vec<Box<dyn Send>>) -> u64 {
        let before = self.len();
        if trim.references == References::Keep {
            self.trim_segments(trim, garbage);
        }
        let mut next = Some(StreamId::MIN);
        while let Some(start) = next {
            next = self.trim_node(trim, start, trim.limit - (before - self.len()));
        }
        before - self.len()
    }

    fn trim_segments(&mut self, trim: Trim, garbage: &mut Vec<Box<dyn Send>>) {
        let (mut removed, mut room) = (Vec::new(), trim.limit);
        while let Some(first) = self.entries.sealed.first()
            && u64::from(first.live) <= room
            && (trim.threshold).excludes(self.len(), first.live, || first.last_id)
        {
            room -= u64::from(first.live);
            removed.extend(self.entries.remove_sealed(first.last_id));
        }
        if removed.len() > MANY_SEGMENTS {
            garbage.push(Box::new(removed));
        }
    }

    /// Trims the first node with an entry from `start` on, unless it has more than `room` entries.
    /// Returns where to go on, if the next node may have to be trimmed too.
    fn trim_node(&mut self, trim: Trim, start: StreamId, room: u64) -> Option<StreamId> {
        let (len, threshold) = (self.len(), trim.threshold);
        if matches!(threshold, Threshold::MaxLen(most) if len <= most) {
            return None;
        }
        let (segment, first) = self.entries.segments_from(start).find_map(|segment| {
            let from = segment.ids.seek(start).0.max(segment.start);
            let first = (from..segment.ids.len()).find(|&at| segment.is_live(at))?;
            Some((segment, first))
        })?;
        let node = first..segment.node(first).end;
        let count = segment.count_live(node.clone());
        if u64::from(count) > room {
            return None;
        }
        let node_last = || segment.ids.get(node.end - 1);
        let is_all_old = threshold.excludes(len, count, node_last);
        let next = is_all_old.then(node_last).and_then(StreamId::next);
        if trim.references == References::Keep {
            let end = match is_all_old {
                true => node.end,
                false if trim.is_approximate => return None,
                false => threshold.end_in(len, segment, node),
            };
            if end > first {
                (self.entries).delete_in(segment.last_id, |segment| segment.delete_before(end));
            }
            return next;
        }
        let ids = segment.iter_from(first).take(count as usize);
        for id in ids.map(|(_, id)| id).collect::<Vec<_>>() {
            let is_waiting = trim.references == References::Acked && self.is_undelivered(id);
            if is_waiting || !threshold.excludes(self.len(), 1, || id) {
                return None;
            }
            if self.release(id, trim.references) {
                self.entries.delete(id);
            }
        }
        next
    }
}
