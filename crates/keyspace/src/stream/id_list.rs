//! The rising ids of one segment, packed as runs of consecutive ones. A busy stream needs a few
//! bytes a millisecond, and a slow one a byte or two an entry.
//!
//! A run is these varints: the milliseconds since the run before with two flags, the rest of that
//! number if it did not fit, the first sequence number unless 0, and the length unless 1.

use prost::encoding::encode_varint;

use super::StreamId;
use crate::entry::take_number;

/// A search unpacks at most this many runs.
const RUNS_PER_MARK: u32 = 64;
const HAS_SEQ: u64 = 1;
const HAS_LENGTH: u64 = 2;
const LONGEST_STEP: u64 = u64::MAX >> 2;

#[derive(Debug, Clone, Default)]
pub(super) struct IdList {
    pub packed: Vec<u8>,
    pub marks: Vec<Mark>,
    pub packed_runs: u32,
    /// That of the last packed run.
    pub packed_ms: u64,
    /// It is still growing, and so not packed.
    pub last_run: Run,
}

/// A run from which unpacking can start.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Mark {
    pub first: StreamId,
    pub position: u32,
    pub offset: u32,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Run {
    pub first: StreamId,
    pub position: u32,
    pub len: u32,
}

impl Run {
    fn end(self) -> u32 {
        self.position + self.len
    }

    fn at(self, position: u32) -> StreamId {
        let seq = self.first.seq + u64::from(position - self.position);
        StreamId::new(self.first.ms, seq)
    }
}

impl IdList {
    pub fn len(&self) -> u32 {
        self.last_run.end()
    }

    pub fn size(&self) -> usize {
        self.packed.len() + self.marks.len() * 24
    }

    #[inline]
    pub fn push(&mut self, id: StreamId) {
        let run = self.last_run;
        if run.len > 0 {
            if id.ms == run.first.ms && id.seq - run.first.seq == u64::from(run.len) {
                self.last_run.len += 1;
                return;
            }
            self.pack(run);
        }
        self.last_run = Run {
            first: id,
            position: run.end(),
            len: 1,
        };
    }

    fn pack(&mut self, run: Run) {
        let Run { first, len, .. } = run;
        if self.packed_runs.is_multiple_of(RUNS_PER_MARK) {
            self.marks.push(Mark {
                first,
                position: run.position,
                offset: self.packed.len() as u32,
            });
            self.packed_ms = first.ms;
        }
        let step = first.ms - self.packed_ms;
        let flags = (u64::from(first.seq > 0) * HAS_SEQ) | (u64::from(len > 1) * HAS_LENGTH);
        let numbers = [
            Some(step.min(LONGEST_STEP) << 2 | flags),
            step.checked_sub(LONGEST_STEP),
            (first.seq > 0).then_some(first.seq),
            (len > 1).then_some(len.into()),
        ];
        for number in numbers.into_iter().flatten() {
            encode_varint(number, &mut self.packed);
        }
        (self.packed_ms, self.packed_runs) = (first.ms, self.packed_runs + 1);
    }

    /// The runs from the last one that is marked, or growing, and that `is_reached` accepts.
    fn runs<F: Fn(StreamId, u32) -> bool>(&self, is_reached: F) -> impl Iterator<Item = Run> {
        let last = self.last_run;
        let (mut bytes, mut mark) = (&[][..], 0);
        if !is_reached(last.first, last.position) && !self.marks.is_empty() {
            let reached =
                (self.marks).partition_point(|mark| is_reached(mark.first, mark.position));
            mark = reached.saturating_sub(1);
            bytes = &self.packed[self.marks[mark].offset as usize..];
        }
        let (mut count, mut run) = (mark as u32 * RUNS_PER_MARK, Run::default());
        let packed = std::iter::from_fn(move || {
            if bytes.is_empty() {
                return None;
            }
            run.position = run.end();
            if count.is_multiple_of(RUNS_PER_MARK) {
                let mark = self.marks[(count / RUNS_PER_MARK) as usize];
                (run.first, run.position) = (mark.first, mark.position);
            }
            count += 1;
            let head = take_number(&mut bytes);
            let mut take_if = |is_there: bool| is_there.then(|| take_number(&mut bytes));
            run.first.ms += (head >> 2) + take_if(head >> 2 == LONGEST_STEP).unwrap_or(0);
            run.first.seq = take_if(head & HAS_SEQ != 0).unwrap_or(0);
            run.len = take_if(head & HAS_LENGTH != 0).unwrap_or(1) as u32;
            Some(run)
        });
        packed.chain((last.len > 0).then_some(last))
    }

    /// The position of the first id that is `id` or greater, and whether it is `id`.
    pub fn seek(&self, id: StreamId) -> (u32, bool) {
        let mut runs = self.runs(|first, _| first <= id);
        match runs.find(|run| run.at(run.end() - 1) >= id) {
            Some(run) if run.first > id => (run.position, false),
            Some(run) => (run.position + (id.seq - run.first.seq) as u32, true),
            None => (self.len(), false),
        }
    }

    /// The ids from `start` on, each after its position.
    pub fn iter_from(&self, start: u32) -> impl Iterator<Item = (u32, StreamId)> {
        (self.runs(move |_, position| position <= start)).flat_map(move |run| {
            (run.position.max(start)..run.end()).map(move |position| (position, run.at(position)))
        })
    }

    pub fn get(&self, position: u32) -> StreamId {
        let (_, id) = self.iter_from(position).next().expect("within the list");
        id
    }

    /// Those in `positions`.
    pub fn slice(&self, positions: std::ops::Range<u32>) -> Self {
        let mut slice = Self::default();
        let ids = self.iter_from(positions.start).take(positions.len());
        ids.for_each(|(_, id)| slice.push(id));
        slice
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_plain_list_finds() {
        let mut random = fastrand::Rng::with_seed(2);
        let (mut list, mut plain) = (IdList::default(), vec![StreamId::new(0, 1)]);
        for step in 0..2000 {
            let StreamId { ms, seq } = plain[step];
            plain.push(match random.u8(..4) {
                _ if step == 1000 => StreamId::new(ms + LONGEST_STEP, 0),
                _ if step == 1500 => StreamId::new(u64::MAX - (1 << 20), u64::MAX - 9999),
                0 => StreamId::new(ms + random.u64(1..500), random.u64(..2)),
                1 => StreamId::new(ms, seq + random.u64(1..4)),
                _ => StreamId::new(ms, seq + 1),
            });
        }
        plain.push(StreamId::MAX);
        plain.iter().for_each(|&id| list.push(id));
        assert!(list.iter_from(0).eq((0..).zip(plain.iter().copied())));
        for (position, &id) in (0..).zip(&plain) {
            assert_eq!(list.get(position), id);
            for near in [id.previous(), Some(id), id.next()].into_iter().flatten() {
                let found = plain.binary_search(&near);
                let (Ok(expected) | Err(expected)) = found;
                assert_eq!(list.seek(near), (expected as u32, found.is_ok()));
            }
        }
    }
}
