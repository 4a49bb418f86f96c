//! Immutable blocks of bytes that need not fit in memory.
//!
//! A [`Block`] is a handle that does no I/O. Once a [`BlockStore`] has adopted it, its bytes move
//! to a file, which lasts while there is a handle or a [`Lease`], or a snapshot pins it.

mod block;
mod cache;
mod files;
mod registry;
mod store;
#[cfg(test)]
mod tests;
mod writer;

pub use block::{Block, BlockId};
pub use registry::BlockStats;
pub use store::{BlockStore, Lease};
