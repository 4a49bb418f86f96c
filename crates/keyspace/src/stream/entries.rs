//! A stream's entries. Nothing here reads a sealed block, so all of it can run while the log is
//! applied.

use triomphe::Arc;

use super::segment::Segment;
use super::sorted::SortedList;
use super::{Found, StreamId};
use crate::{BLOCK_BYTES, Block};

/// Every segment has an entry left, unless it is the newest and as good as new.
#[derive(Debug, Clone, Default)]
pub(crate) struct StreamEntries {
    pub(super) sealed: SortedList<Arc<Segment>>,
    pub(super) newest: Segment,
    len: u64,
    sealed_size: usize,
    sealed_bytes: u64,
}

impl StreamEntries {
    pub(super) fn starting_with(newest: Segment) -> Self {
        Self {
            len: newest.live.into(),
            newest,
            ..Self::default()
        }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// What they count towards the keyspace's limit.
    #[inline]
    pub fn size(&self) -> usize {
        self.sealed_size + self.newest.size()
    }

    pub fn sealed_bytes(&self) -> u64 {
        self.sealed_bytes
    }

    pub fn segment_count(&self) -> usize {
        self.sealed.len() + usize::from(self.newest.live > 0)
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.sealed.iter().filter_map(|segment| segment.block())
    }

    pub fn first(&self) -> Option<Found<'_>> {
        let segment = self.segments_from(StreamId::MIN).next()?;
        let id = segment.ids.get(segment.start);
        Some(Found::new(segment, segment.start, id))
    }

    pub fn last(&self) -> Option<Found<'_>> {
        self.iter_back_from(StreamId::MAX).next()
    }

    pub fn get(&self, id: StreamId) -> Option<Found<'_>> {
        let segment = self.segments_from(id).next()?;
        Some(Found::new(segment, segment.find(id)?, id))
    }

    /// The entries whose ids are `start` or greater.
    pub fn iter_from(&self, start: StreamId) -> impl Iterator<Item = Found<'_>> {
        self.segments_from(start).flat_map(move |segment| {
            let entries = segment.iter_from(segment.ids.seek(start).0);
            entries.map(move |(position, id)| Found::new(segment, position, id))
        })
    }

    pub fn iter_after(&self, id: StreamId) -> impl Iterator<Item = Found<'_>> {
        id.next().into_iter().flat_map(|next| self.iter_from(next))
    }

    /// The entries whose ids are `end` or smaller, newest first.
    pub fn iter_back_from(&self, end: StreamId) -> impl Iterator<Item = Found<'_>> {
        let sealed = self.sealed.iter_back_from(&end).map(|segment| &**segment);
        (std::iter::once(&self.newest).chain(sealed)).flat_map(move |segment| {
            let (position, is_there) = segment.ids.seek(end);
            (segment.start..position + u32::from(is_there))
                .rev()
                .filter(|&at| segment.is_live(at))
                .map(move |at| Found::new(segment, at, segment.ids.get(at)))
        })
    }

    /// The segments that may have `start` or a greater id.
    pub(super) fn segments_from(&self, start: StreamId) -> impl Iterator<Item = &Segment> {
        let newest = Some(&self.newest).filter(|newest| newest.live > 0 && newest.last_id >= start);
        let sealed = self.sealed.iter_from(&start).map(|segment| &**segment);
        sealed.chain(newest)
    }

    /// `id` must be greater than all others. `store` takes each block that fills up.
    #[inline]
    pub fn push(&mut self, id: StreamId, words: &[&[u8]], mut store: impl FnMut(Vec<u8>) -> Block) {
        // A large entry gets a block of its own, which keeps the estimates of its neighbours fair.
        let bytes: usize = words.iter().map(|word| word.len() + 4).sum();
        if self.newest.live > 0 && self.newest.open_bytes() + bytes > BLOCK_BYTES {
            self.seal(&mut store);
        }
        self.newest.push(id, words);
        self.len += 1;
        if self.newest.open_bytes() >= BLOCK_BYTES {
            self.seal(&mut store);
        }
    }

    fn seal(&mut self, store: impl FnOnce(Vec<u8>) -> Block) {
        let mut segment = std::mem::take(&mut self.newest);
        self.len -= u64::from(segment.live);
        segment.seal(store);
        self.add_sealed(segment);
    }

    pub(super) fn add_sealed(&mut self, segment: Segment) {
        self.len += u64::from(segment.live);
        self.sealed_size += segment.size();
        self.sealed_bytes += segment.block().map_or(0, Block::size) as u64;
        self.sealed.insert(Arc::new(segment));
    }

    /// Removes the sealed segment that ends with `last_id`, if there is one.
    pub(super) fn remove_sealed(&mut self, last_id: StreamId) -> Option<Arc<Segment>> {
        let segment = self.sealed.remove(&last_id)?;
        self.len -= u64::from(segment.live);
        self.sealed_size -= segment.size();
        self.sealed_bytes -= segment.block().map_or(0, Block::size) as u64;
        Some(segment)
    }

    /// Returns whether the entry was there.
    pub(super) fn delete(&mut self, id: StreamId) -> bool {
        let Some(found) = self.get(id) else {
            return false;
        };
        let position = found.position;
        self.delete_in(found.segment.last_id, |segment| segment.delete(position));
        true
    }

    /// Lets `edit` delete entries of the segment that ends with `last_id`.
    pub(super) fn delete_in(&mut self, last_id: StreamId, edit: impl FnOnce(&mut Segment)) {
        let Some(segment) = self.sealed.get_mut(&last_id).map(Arc::make_mut) else {
            let live = self.newest.live;
            edit(&mut self.newest);
            self.len -= u64::from(live - self.newest.live);
            match self.newest.live {
                0 => self.newest = Segment::default(),
                _ => self.newest.compact(),
            }
            return;
        };
        let (live, size) = (segment.live, segment.size());
        edit(segment);
        self.len -= u64::from(live - segment.live);
        self.sealed_size = self.sealed_size + segment.size() - size;
        if segment.live == 0 {
            self.remove_sealed(last_id);
        }
    }

    /// Makes room for new ids from just after `id`, above which no entry may be left.
    pub(super) fn rewind(&mut self, id: StreamId) {
        let last = self.segments_from(id).next().map(|last| last.last_id);
        if let Some(last_id) = last.filter(|&last_id| last_id > id) {
            self.delete_in(last_id, Segment::forget_deleted_end);
        }
    }
}
