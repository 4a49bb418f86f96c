//! A block's name, and the handle that the state holds.

use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use bytes::Bytes;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use crate::Lease;

/// The same on every node. The revision keeps a client from making its block collide with another's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BlockId {
    revision: u64,
    size: u32,
    checksum: u64,
}

impl BlockId {
    pub const BYTES: usize = 20;

    pub fn size(self) -> usize {
        self.size as usize
    }

    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..8].copy_from_slice(&self.revision.to_le_bytes());
        bytes[8..12].copy_from_slice(&self.size.to_le_bytes());
        bytes[12..].copy_from_slice(&self.checksum.to_le_bytes());
        bytes
    }

    pub fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        Self {
            revision: u64::from_le_bytes(std::array::from_fn(|at| bytes[at])),
            size: u32::from_le_bytes(std::array::from_fn(|at| bytes[8 + at])),
            checksum: u64::from_le_bytes(std::array::from_fn(|at| bytes[12 + at])),
        }
    }

    /// Succeeds if `bytes` are this block's.
    pub fn check(self, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() == self.size() && xxh3_64(bytes) == self.checksum {
            return Ok(());
        }
        Err(io::Error::new(io::ErrorKind::InvalidData, "wrong checksum"))
    }

    /// Reads this block's bytes, and checks them.
    pub fn read_from(self, input: impl io::Read) -> io::Result<Bytes> {
        let mut bytes = Vec::with_capacity(self.size());
        io::Read::read_to_end(&mut input.take(self.size.into()), &mut bytes)?;
        self.check(&bytes).map(|()| bytes.into())
    }

    /// Reads what `Display` wrote.
    pub(crate) fn parse(name: &str) -> Option<Self> {
        let mut parts = name.splitn(3, '-');
        Some(Self {
            revision: parts.next()?.parse().ok()?,
            size: parts.next()?.parse().ok()?,
            checksum: u64::from_str_radix(parts.next()?, 16).ok()?,
        })
    }
}

/// Its file's name.
impl fmt::Display for BlockId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(
            out,
            "{}-{}-{:016x}",
            self.revision, self.size, self.checksum
        )
    }
}

/// A clone shares it.
#[derive(Clone)]
pub struct Block(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    id: BlockId,
    /// Until a store takes them.
    pub bytes: Mutex<Option<Bytes>>,
    pub lease: OnceLock<Lease>,
}

impl Block {
    /// `bytes` are less than 4 GiB.
    pub fn seal(revision: u64, bytes: Bytes) -> Self {
        let id = BlockId {
            revision,
            size: bytes.len() as u32,
            checksum: xxh3_64(&bytes),
        };
        Self::new(id, Some(bytes))
    }

    /// One that a snapshot names.
    pub fn stored(id: BlockId) -> Self {
        Self::new(id, None)
    }

    fn new(id: BlockId, bytes: Option<Bytes>) -> Self {
        let (bytes, lease) = (Mutex::new(bytes), OnceLock::new());
        Self(Arc::new(Shared { id, bytes, lease }))
    }

    pub fn id(&self) -> BlockId {
        self.0.id
    }

    pub fn size(&self) -> usize {
        self.id().size()
    }

    /// Its bytes, from this node alone. It may wait for the disk.
    pub fn read(&self) -> io::Result<Bytes> {
        match (self.unstored(), self.0.lease.get()) {
            (Some(bytes), _) => Ok(bytes),
            (None, Some(lease)) => lease.store.read(self.id()),
            (None, None) => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// Its bytes, if no store has taken them yet.
    pub fn unstored(&self) -> Option<Bytes> {
        self.0.bytes.lock().clone()
    }
}

impl fmt::Debug for Block {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "Block({})", self.id())
    }
}
