//! The bytes that wait for one connection, in order.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use crate::chunk::{Chunk, Memory};

/// A private buffer is not grown past this, so that growing stays cheap and memory returns as the
/// reader catches up.
const TAIL_BYTES: usize = 64 * 1024;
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
    /// While a place is kept for a reply: how many sealed chunks come before it.
    kept_place: Option<usize>,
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
            bytes.reserve(size);
            write(bytes);
        })
    }

    pub(crate) fn share(&mut self, chunk: Arc<Chunk>, memory: &Memory) {
        self.seal(memory);
        self.insert(self.sealed.len(), chunk, memory);
    }

    pub(crate) fn keep_place(&mut self, memory: &Memory) {
        if self.kept_place.is_none() {
            self.seal(memory);
            self.kept_place = Some(self.sealed.len());
        }
    }

    /// Puts `reply` in the kept place, or else at the end.
    pub(crate) fn reply(&mut self, mut reply: Vec<u8>, memory: &Arc<Memory>) {
        // Spare capacity counts as backlog, and a large reply may have as much again.
        reply.shrink_to(reply.len() + TAKE_BYTES);
        let place = self.kept_place.take();
        if reply.is_empty() {
            return;
        }
        match place {
            Some(place) => self.insert(place, Arc::new(Chunk::new(reply, memory)), memory),
            None if self.tail.is_some() && reply.len() < TAIL_BYTES => {
                self.write(reply.len(), memory, |tail| tail.extend_from_slice(&reply));
            }
            None => {
                self.seal(memory);
                self.tail = Some(Chunk::new(reply, memory));
            }
        }
    }

    /// Takes from the front, up to a kept place.
    pub(crate) fn take(&mut self, memory: &Memory) -> Taken {
        let mut taken = Taken::default();
        let available = self
            .kept_place
            .unwrap_or(self.sealed.len())
            .min(TAKE_CHUNKS);
        while taken.sealed.len() < available
            && taken.remaining < TAKE_BYTES
            && let Some(chunk) = self.sealed.pop_front()
        {
            taken.remaining += chunk.len();
            taken.sealed.push_back(chunk);
        }
        if !taken.sealed.is_empty() {
            memory.refund(taken.sealed.len() * SLOT_BYTES);
            if self.sealed.len() <= self.sealed.capacity() / 4 {
                self.sealed.shrink_to(self.sealed.len() * 2);
            }
        }
        if let Some(place) = &mut self.kept_place {
            *place -= taken.sealed.len();
        } else if self.sealed.is_empty() {
            taken.tail = self.tail.take();
            taken.remaining += taken.tail.as_ref().map_or(0, |tail| tail.len());
        }
        taken
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.sealed.is_empty() && self.tail.is_none() && self.kept_place.is_none()
    }

    pub(crate) fn clear(&mut self, memory: &Memory) {
        memory.refund(self.sealed.len() * SLOT_BYTES);
        *self = Self::default();
    }

    fn seal(&mut self, memory: &Memory) {
        if let Some(tail) = self.tail.take() {
            self.insert(self.sealed.len(), Arc::new(tail), memory);
        }
    }

    fn insert(&mut self, at: usize, chunk: Arc<Chunk>, memory: &Memory) {
        memory.charge(SLOT_BYTES);
        self.sealed.insert(at, chunk);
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
