//! Buffers that count towards the node-wide backlog for as long as they live.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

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

/// Whole messages or replies, never part of one.
#[derive(Debug)]
pub(crate) struct Chunk {
    bytes: Vec<u8>,
    memory: Arc<Memory>,
}

/// The chunk itself and its reference counts.
const OVERHEAD: usize = size_of::<Chunk>() + 2 * size_of::<usize>();

impl Chunk {
    pub(crate) fn new(bytes: Vec<u8>, memory: &Arc<Memory>) -> Self {
        memory.charge(bytes.capacity() + OVERHEAD);
        Self {
            bytes,
            memory: Arc::clone(memory),
        }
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
        &self.bytes
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.memory.refund(self.bytes.capacity() + OVERHEAD);
    }
}
