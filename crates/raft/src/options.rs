//! What a node is started with.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tonic::transport::Channel;

/// Makes a lazy channel to a peer's address, with a connection of its own.
pub type Connect = Arc<dyn Fn(&str) -> Channel + Send + Sync>;

#[derive(Clone, Debug)]
pub struct Options {
    pub data_dir: PathBuf,
    /// Where other nodes reach this one.
    pub address: String,
    /// Where to look for the cluster. With none, a new node founds a cluster of one.
    pub seeds: Vec<String>,
    /// It is set up to talk to other nodes, so even with no seeds a cluster may be about to call.
    pub expects_peers: bool,
    /// A request that finds no majority fails within this time.
    pub leader_timeout: Duration,
    /// The log bytes that call for a snapshot, or the last snapshot's size if that is more.
    pub snapshot_after: u64,
    /// The percentage of the disk below which this node reports it as low.
    pub min_free_disk: u8,
    /// The highest feature level that the state machine supports, up to [`crate::MAX_LEVEL`].
    pub max_level: u32,
    /// Usually [`crate::unix_time_ms`].
    pub clock: fn() -> u64,
}

impl Options {
    pub(crate) fn other_seeds(&self) -> impl Iterator<Item = &String> {
        self.seeds.iter().filter(|seed| **seed != self.address)
    }

    /// The log is deleted a file at a time, so its files must be small beside a compaction's worth.
    pub(crate) fn log_file_bytes(&self) -> u64 {
        (self.snapshot_after / 4).clamp(64 << 10, 8 << 20)
    }
}
