//! The bytes that wait for one connection, in order.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use crate::chunk::{Chunk, Memory};

/// A private buffer is not grown past this, so that growing stays cheap and memory returns as the
/// reader catches up.
const TAIL_BYTES: usize = 64 * 1024;
/// A small one grows fourfold, by at most this much, so that many short runs cause few copies.
const FAST_GROWTH_BYTES: usize = 12 * 1024;
/// What the writer takes at once. It is out of an eviction's reach, so it stays small.
const TAKE_BYTES: usize = 1024 * 1024;
/// The most that one vectored write accepts, less one for the tail.
const TAKE_CHUNKS: usize = 1023;
/// A pointer in a ring that may be half empty.
const SLOT_BYTES: usize = 2 * size_of::<Arc<Chunk>>();

#[derive(Debug, Default)]
pub(crate) struct Queue {
    sealed: VecDeque<Arc<Chunk>>,
    /// The private buffer that small writes are copied to. It follows the sealed chunks.
    tail: Option<Chunk>,
    kept: Option<Box<KeptPlaces>>,
}

/// Places that are kept for replies. Whatever is behind the first one waits.
#[derive(Debug)]
struct KeptPlaces {
    /// The chunks before the first place. The queue's own are all behind it.
    ahead: VecDeque<Arc<Chunk>>,
    /// For each place, how many chunks had been held when it was kept.
    places: VecDeque<usize>,
    /// How many of those are held no more.
    released: usize,
}

impl Queue {
    /// Lets `write` append about `size` bytes, and returns how many it did.
    #[inline]
    pub(crate) fn write(
        &mut self,
        size: usize,
        memory: &Arc<Memory>,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> usize {
        if self
            .tail
            .as_ref()
            .is_some_and(|tail| tail.len() + size > TAIL_BYTES)
        {
            self.seal(memory);
        }
        let tail = self
            .tail
            .get_or_insert_with(|| Chunk::new(Vec::with_capacity(size), memory));
        tail.append(|bytes| {
            if bytes.capacity() - bytes.len() < size {
                bytes.reserve(size.max((3 * bytes.len()).min(FAST_GROWTH_BYTES)));
            }
            write(bytes);
        })
    }

    pub(crate) fn share(&mut self, chunk: Arc<Chunk>, memory: &Memory) {
        self.seal(memory);
        memory.charge(SLOT_BYTES);
        self.sealed.push_back(chunk);
    }

    #[inline]
    pub(crate) fn has_kept_place(&self) -> bool {
        self.kept.is_some()
    }

    pub(crate) fn keep_place(&mut self, memory: &Memory) {
        self.seal(memory);
        let kept = self.kept.get_or_insert_with(|| {
            Box::new(KeptPlaces {
                ahead: std::mem::take(&mut self.sealed),
                places: VecDeque::new(),
                released: 0,
            })
        });
        kept.places.push_back(kept.released + self.sealed.len());
    }

    /// Whether anything stands between the first place and the next, or the end.
    pub(crate) fn first_place_holds_messages(&self) -> bool {
        self.kept
            .as_ref()
            .is_some_and(|kept| match kept.places.get(1) {
                Some(&next) => next > kept.released,
                None => !self.sealed.is_empty() || self.tail.is_some(),
            })
    }

    pub(crate) fn release_first_place(&mut self) {
        let Some(kept) = &mut self.kept else { return };
        kept.places.pop_front();
        match kept.places.front() {
            Some(&next) => {
                kept.ahead.extend(self.sealed.drain(..next - kept.released));
                kept.released = next;
            }
            None => self.release_all_places(),
        }
    }

    /// Gives up the last place if nothing is behind it, and says whether it did.
    pub(crate) fn release_unused_place(&mut self) -> bool {
        let Some(kept) = &mut self.kept else {
            return true;
        };
        let end = kept.released + self.sealed.len();
        let is_unused = self.tail.is_none() && kept.places.pop_back_if(|at| *at == end).is_some();
        if kept.places.is_empty() {
            self.release_all_places();
        }
        is_unused
    }

    pub(crate) fn release_all_places(&mut self) {
        if let Some(mut kept) = self.kept.take() {
            kept.ahead.append(&mut self.sealed);
            self.sealed = kept.ahead;
        }
    }

    /// Puts `reply` before the first kept place, or else at the end.
    pub(crate) fn reply(&mut self, mut reply: Vec<u8>, memory: &Arc<Memory>) {
        if reply.is_empty() {
            return;
        }
        // Spare capacity counts as backlog, and a large reply may have as much again.
        reply.shrink_to(reply.len() + TAKE_BYTES);
        match &mut self.kept {
            Some(kept) => {
                memory.charge(SLOT_BYTES);
                kept.ahead.push_back(Arc::new(Chunk::new(reply, memory)));
            }
            None if self.tail.is_some() && reply.len() < TAIL_BYTES => {
                self.write(reply.len(), memory, |tail| tail.extend_from_slice(&reply));
            }
            None => {
                self.seal(memory);
                self.tail = Some(Chunk::new(reply, memory));
            }
        }
    }

    /// Takes from the front, up to the first kept place.
    pub(crate) fn take(&mut self, memory: &Memory) -> Taken {
        let mut taken = Taken::default();
        let ready = match &mut self.kept {
            Some(kept) => &mut kept.ahead,
            None => &mut self.sealed,
        };
        while taken.sealed.len() < TAKE_CHUNKS
            && taken.remaining < TAKE_BYTES
            && let Some(chunk) = ready.pop_front()
        {
            taken.remaining += chunk.len();
            taken.sealed.push_back(chunk);
        }
        if !taken.sealed.is_empty() {
            memory.refund(taken.sealed.len() * SLOT_BYTES);
            if ready.len() <= ready.capacity() / 4 {
                ready.shrink_to(ready.len() * 2);
            }
        }
        if self.kept.is_none() && self.sealed.is_empty() {
            taken.tail = self.tail.take();
            taken.remaining += taken.tail.as_ref().map_or(0, |tail| tail.len());
        }
        taken
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.sealed.is_empty() && self.tail.is_none() && self.kept.is_none()
    }

    pub(crate) fn clear(&mut self, memory: &Memory) {
        self.release_all_places();
        memory.refund(self.sealed.len() * SLOT_BYTES);
        *self = Self::default();
    }

    fn seal(&mut self, memory: &Memory) {
        if let Some(tail) = self.tail.take() {
            memory.charge(SLOT_BYTES);
            self.sealed.push_back(Arc::new(tail));
        }
    }
}

/// Bytes that have left an outbox and are being written.
#[derive(Debug, Default)]
pub struct Taken {
    sealed: VecDeque<Arc<Chunk>>,
    tail: Option<Chunk>,
    /// How much of the first chunk is done.
    offset: usize,
    remaining: usize,
}

impl Taken {
    pub fn is_empty(&self) -> bool {
        self.remaining == 0
    }

    /// What is left. In gRPC's format, each slice is whole messages, or one notice, or one reply
    /// that had a place kept.
    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let mut offset = self.offset;
        let chunks = self.sealed.iter().map(Arc::as_ref).chain(&self.tail);
        chunks.map(move |chunk| &chunk[std::mem::take(&mut offset)..])
    }

    /// What is left, if it is in one piece.
    pub fn as_one_slice(&self) -> Option<&[u8]> {
        self.slices()
            .next()
            .filter(|first| first.len() == self.remaining)
    }

    /// The same pieces as [`slices`](Self::slices), for a writer that wants to own them.
    pub fn into_pieces(mut self) -> impl Iterator<Item = Bytes> {
        struct Shared(Arc<Chunk>);
        impl AsRef<[u8]> for Shared {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        let chunks = self.sealed.into_iter().chain(self.tail.map(Arc::new));
        chunks.map(move |chunk| {
            Bytes::from_owner(Shared(chunk)).split_off(std::mem::take(&mut self.offset))
        })
    }

    pub fn advance(&mut self, bytes: usize) {
        self.remaining -= bytes;
        if self.remaining == 0 {
            *self = Self::default();
            return;
        }
        self.offset += bytes;
        while let Some(done) = self.sealed.pop_front_if(|chunk| chunk.len() <= self.offset) {
            self.offset -= done.len();
        }
    }
}
