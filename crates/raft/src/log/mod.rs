//! The Raft log: checksummed records in a row of files, and a mark of how far they are durable.
//!
//! The records have the layout of raft-log 0.4, which wrote them in the first release. That library
//! keeps every file open and the newest in memory, and cannot tell a torn tail from damage.

mod handle;
mod index;
mod layout;
mod reader;
mod record;
mod scan;

#[cfg(test)]
mod tests;
mod writer;

pub use self::handle::Log;
pub use self::scan::Scan;
