//! The data directory, and openraft's storage traits over it.

mod adapter;
mod applied;
mod binding;
mod directory;
mod log_store;
mod open;
mod replica;
mod snapshot;
#[cfg(test)]
mod tests;

pub use self::adapter::{Core, MachineAdapter};
pub use self::binding::Binding;
pub use self::directory::Directory;
pub use self::log_store::LogStore;
pub use self::open::Store;
pub use self::replica::Replica;
pub use self::snapshot::{SnapshotFile, Snapshots};
