//! Buffers that count towards the node-wide backlog for as long as they live.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

/// The memory of all backlogs. A buffer that many outboxes share counts once.
#[derive(Debug, Default)]
pub(crate) struct Memory(AtomicUsize);

impl Memory {
    /// Includes what the allocator keeps resident beside the buffers, which measures about a quarter.
    pub(crate) fn used(&self) -> usize {
        let buffers = self.0.load(Relaxed);
        buffers + buffers / 4
    }

    pub(crate) fn charge(&self, bytes: usize) {
        self.0.fetch_add(bytes, Relaxed);
    }

    pub(crate) fn refund(&self, bytes: usize) {
        self.0.fetch_sub(bytes, Relaxed);
    }
}

/// Bytes for one or more outboxes. In gRPC's format they are whole fields, never part of one.
#[derive(Debug)]
pub(crate) struct Chunk {
    bytes: Vec<u8>,
    /// In place of `bytes`: a payload still in its publisher's buffer, and the size of that buffer.
    borrowed: Option<Box<(Bytes, usize)>>,
    memory: Arc<Memory>,
}

/// The chunk itself and its reference counts.
const OVERHEAD: usize = size_of::<Chunk>() + 2 * size_of::<usize>();

impl Chunk {
    pub(crate) fn new(bytes: Vec<u8>, memory: &Arc<Memory>) -> Self {
        memory.charge(bytes.capacity() + OVERHEAD);
        Self {
            bytes,
            borrowed: None,
            memory: Arc::clone(memory),
        }
    }

    /// `payload` must be a slice of `buffer`, if there is one. It stays there if it is most of it.
    pub(crate) fn of_payload(payload: &[u8], buffer: Option<&Bytes>, memory: &Arc<Memory>) -> Self {
        let Some(buffer) = buffer.filter(|buffer| payload.len() >= buffer.len() / 2) else {
            return Self::new(payload.to_vec(), memory);
        };
        memory.charge(buffer.len());
        let mut chunk = Self::new(Vec::new(), memory);
        chunk.borrowed = Some(Box::new((buffer.slice_ref(payload), buffer.len())));
        chunk
    }

    /// Lets `write` append, and returns how much it did.
    #[inline]
    pub(crate) fn append(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        let (length, capacity) = (self.bytes.len(), self.bytes.capacity());
        write(&mut self.bytes);
        if self.bytes.capacity() > capacity {
            self.memory.charge(self.bytes.capacity() - capacity);
        }
        self.bytes.len() - length
    }
}

impl std::ops::Deref for Chunk {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.borrowed
            .as_ref()
            .map_or(&self.bytes, |borrowed| &borrowed.0)
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        let borrowed = self.borrowed.as_ref().map_or(0, |borrowed| borrowed.1);
        self.memory
            .refund(self.bytes.capacity() + borrowed + OVERHEAD);
    }
}
