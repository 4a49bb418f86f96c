//! The blocks that were last written or read. The system's page cache does the rest.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::BlockId;

const CACHE_BYTES: usize = 16 << 20;

/// A few dozen blocks, the least recently used first.
#[derive(Default)]
pub struct Cache {
    blocks: VecDeque<(BlockId, Bytes)>,
    bytes: usize,
}

impl Cache {
    pub fn get(&mut self, id: BlockId) -> Option<Bytes> {
        let bytes = self.remove(id)?;
        self.insert(id, bytes.clone());
        Some(bytes)
    }

    pub fn insert(&mut self, id: BlockId, bytes: Bytes) {
        self.remove(id);
        self.bytes += bytes.len();
        self.blocks.push_back((id, bytes));
        while self.bytes > CACHE_BYTES
            && let Some((_, oldest)) = self.blocks.pop_front()
        {
            self.bytes -= oldest.len();
        }
    }

    pub fn remove(&mut self, id: BlockId) -> Option<Bytes> {
        let at = self.blocks.iter().rposition(|(cached, _)| *cached == id)?;
        let (_, bytes) = self.blocks.remove(at)?;
        self.bytes -= bytes.len();
        Some(bytes)
    }
}
