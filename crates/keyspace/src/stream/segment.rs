//! The entries of one block: their ids and which are deleted, which stay in memory, and their
//! fields, which do so only until the block is sealed.
//!
//! An entry's fields are its number of words and then each word after its length, all varints. A
//! sealed block is its entries end to end, where each ends, and how many there are, as 32-bit
//! little-endian numbers.

use std::ops::Range;

use prost::encoding::encode_varint;

use super::StreamId;
use super::id_list::IdList;
use super::sorted::Keyed;
use crate::Block;

/// Redis keeps entries in nodes of this many, and a trim with `~` takes only whole ones.
pub(super) const NODE_ENTRIES: u32 = 100;
/// What a segment counts towards the keyspace's limit besides its lists.
const SEGMENT_OVERHEAD: usize = 256;
const END_BYTES: usize = size_of::<u32>();

#[derive(Debug, Clone, Default)]
pub(super) struct Segment {
    pub ids: IdList,
    /// No smaller than any of `ids`, and smaller than all of the next segment's.
    pub last_id: StreamId,
    /// The position of the first entry that is left.
    pub start: u32,
    /// How many entries are left.
    pub live: u32,
    /// A bit for each position from `start` on whose entry is deleted.
    pub deleted: Vec<u64>,
    /// How many entries of the first node came before position 0.
    pub node_offset: u32,
    pub fields: Fields,
}

#[derive(Debug, Clone)]
pub(super) enum Fields {
    Open { bytes: Vec<u8>, ends: Vec<u32> },
    Sealed { block: Block, average_bytes: u32 },
}

impl Default for Fields {
    fn default() -> Self {
        Self::Open {
            bytes: Vec::new(),
            ends: Vec::new(),
        }
    }
}

impl Keyed for Segment {
    type Key = StreamId;

    fn key(&self) -> &StreamId {
        &self.last_id
    }
}

/// Where the entry at `position` lies, given where each ends.
#[inline]
pub(super) fn span(position: u32, end_of: impl Fn(usize) -> u32) -> Range<usize> {
    let start = (position as usize).checked_sub(1).map_or(0, &end_of);
    start as usize..end_of(position as usize) as usize
}

/// The fields of the entry at `position` in a sealed block.
pub(super) fn sealed_entry(block: &[u8], position: u32) -> &[u8] {
    let (_, numbers) = block.as_rchunks::<END_BYTES>();
    let number = |at: usize| u32::from_le_bytes(numbers[at]);
    let first_end = numbers.len() - 1 - number(numbers.len() - 1) as usize;
    &block[span(position, |at| number(first_end + at))]
}

impl Segment {
    /// What it counts towards the keyspace's limit.
    #[inline]
    pub fn size(&self) -> usize {
        // A growing buffer is half empty at worst.
        let fields = self.open_bytes() * 3 / 2;
        SEGMENT_OVERHEAD + self.ids.size() + size_of_val(&self.deleted[..]) + fields
    }

    /// The size of the block that it would be sealed as.
    #[inline]
    pub fn open_bytes(&self) -> usize {
        match &self.fields {
            Fields::Open { bytes, ends } => bytes.len() + (ends.len() + 1) * END_BYTES,
            Fields::Sealed { .. } => 0,
        }
    }

    pub fn block(&self) -> Option<&Block> {
        match &self.fields {
            Fields::Open { .. } => None,
            Fields::Sealed { block, .. } => Some(block),
        }
    }

    /// For a sealed block, an estimate that is the same on all nodes.
    #[inline]
    pub fn entry_bytes(&self, position: u32) -> usize {
        match &self.fields {
            Fields::Open { ends, .. } => span(position, |at| ends[at]).len(),
            Fields::Sealed { average_bytes, .. } => *average_bytes as usize,
        }
    }

    #[inline]
    pub fn push(&mut self, id: StreamId, words: &[&[u8]]) {
        let Fields::Open { bytes, ends } = &mut self.fields else {
            unreachable!("only the newest segment grows");
        };
        encode_varint(words.len() as u64, bytes);
        for word in words {
            encode_varint(word.len() as u64, bytes);
            bytes.extend_from_slice(word);
        }
        ends.push(bytes.len() as u32);
        self.ids.push(id);
        (self.last_id, self.live) = (id, self.live + 1);
    }

    pub fn seal(&mut self, store: impl FnOnce(Vec<u8>) -> Block) {
        let Fields::Open { bytes, ends } = &mut self.fields else {
            return;
        };
        let (mut bytes, count) = (std::mem::take(bytes), ends.len() as u32);
        let average_bytes = bytes.len() as u32 / count;
        bytes.reserve_exact((ends.len() + 1) * END_BYTES);
        for number in ends.iter().chain([&count]) {
            bytes.extend_from_slice(&number.to_le_bytes());
        }
        self.fields = Fields::Sealed {
            block: store(bytes),
            average_bytes,
        };
        self.ids.packed.shrink_to_fit();
        self.ids.marks.shrink_to_fit();
    }

    #[inline]
    pub fn is_live(&self, position: u32) -> bool {
        let word = self.deleted.get(position as usize / 64);
        position >= self.start && word.is_none_or(|word| word >> (position % 64) & 1 == 0)
    }

    pub fn count_live(&self, positions: Range<u32>) -> u32 {
        match self.deleted.is_empty() {
            true => (positions.end).saturating_sub(positions.start.max(self.start)),
            false => positions.filter(|&at| self.is_live(at)).count() as u32,
        }
    }

    /// The position of `id`, if that entry is left.
    pub fn find(&self, id: StreamId) -> Option<u32> {
        let (position, is_there) = self.ids.seek(id);
        (is_there && self.is_live(position)).then_some(position)
    }

    /// The entries that are left from `position` on.
    pub fn iter_from(&self, position: u32) -> impl Iterator<Item = (u32, StreamId)> {
        (self.ids.iter_from(position.max(self.start))).filter(|&(at, _)| self.is_live(at))
    }

    /// The positions of the node that `position` is in.
    pub fn node(&self, position: u32) -> Range<u32> {
        let end = position + NODE_ENTRIES - (position + self.node_offset) % NODE_ENTRIES;
        end.saturating_sub(NODE_ENTRIES)..end.min(self.ids.len())
    }

    pub fn delete(&mut self, position: u32) {
        if position == self.start {
            return self.delete_before(position + 1);
        }
        let word = position as usize / 64;
        self.deleted.resize(self.deleted.len().max(word + 1), 0);
        self.deleted[word] |= 1 << (position % 64);
        self.live -= 1;
    }

    pub fn delete_before(&mut self, end: u32) {
        self.live -= self.count_live(self.start..end);
        let next = (end..self.ids.len()).find(|&at| self.is_live(at));
        self.start = next.unwrap_or(self.ids.len());
    }

    /// Gives back the memory of an open segment's deleted entries, where that is worth a copy.
    pub fn compact(&mut self) {
        let Fields::Open { bytes, ends } = &self.fields else {
            return;
        };
        let last_node = self.node(self.ids.len() - 1);
        if self.count_live(last_node.clone()) == 0 {
            // Redis frees such a node, and so starts another with the next entry.
            self.keep(self.start..last_node.start);
        } else if span(self.start, |at| ends[at]).start > bytes.len() / 2 + 256 {
            self.keep(self.start..self.ids.len());
        }
    }

    /// Forgets the deleted entries at the end, so that their ids can be used again.
    pub fn forget_deleted_end(&mut self) {
        let last = (self.start..self.ids.len()).rfind(|&at| self.is_live(at));
        self.keep(0..last.map_or(0, |last| last + 1));
    }

    /// Forgets all but `kept`, which has every live entry, and starts at 0 if the block is sealed.
    fn keep(&mut self, kept: Range<u32>) {
        let mut deleted = Vec::new();
        for at in (self.start..kept.end).filter(|&at| !self.is_live(at)) {
            let at = (at - kept.start) as usize;
            deleted.resize(at / 64 + 1, 0);
            deleted[at / 64] |= 1 << (at % 64);
        }
        if let Fields::Open { bytes, ends } = &mut self.fields {
            let first = span(kept.start, |at| ends[at]).start;
            *bytes = bytes[first..ends[kept.end as usize - 1] as usize].to_vec();
            let kept_ends = &ends[kept.start as usize..kept.end as usize];
            *ends = kept_ends.iter().map(|end| end - first as u32).collect();
        }
        self.last_id = self.ids.get(kept.end - 1);
        self.node_offset = (self.node_offset + kept.start) % NODE_ENTRIES;
        (self.start, self.deleted) = (self.start - kept.start, deleted);
        self.ids = self.ids.slice(kept);
    }
}
