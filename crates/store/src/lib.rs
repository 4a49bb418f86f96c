//! The replicated keyspace, for every front-end.
//!
//! A front-end fills a [`Batch`] and gives it to [`Keys`]. One that writes travels through Raft as
//! a `request`; every node's `machine` applies it to its [`Store`] and tells its own subscribers and
//! watchers. One that only reads waits until this node has caught up with the leader, and then looks
//! at a view of the store without holding a lock. Either way the typed replies are in an [`Outcome`].

mod apply;
mod batch;
mod blocking;
mod event_batch;
mod events;
mod expiry;
mod history;
mod keys;
mod machine;
mod pop_wait;
mod read;
mod request;
mod scripts;
mod steps;
mod store;
mod stream_wait;
#[cfg(test)]
mod tests;
mod tracking;
mod turns;
mod waiters;

pub use batch::{Batch, Client, Outcome};
pub use blocking::{Blocking, Readiness, Taking};
pub use events::PublishSink;
pub use history::{Scope, TooOld, Unread, Watcher};
pub use keys::{Keys, Reads, new_history, of_a_read};
pub use pop_wait::PopWait;
pub use scripts::{Note, Prepared, Publish, SCRIPT_LEVEL, ScriptLimits, ScriptResult};
pub use store::Store;
pub use stream_wait::StreamWait;
pub use tracking::{Tracker, TrackerId, Tracking};
