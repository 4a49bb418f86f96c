//! What lets a subscription go on at another node. It knows no socket and no clock.
//!
//! Every node sees every publish, numbered by its source, so a [`Cursor`] is one number for each
//! source. A stream's [`Tracker`] keeps its cursor. Each node's [`History`] keeps the messages that
//! resumable subscriptions want, and gives a [`Replay`] of those after a cursor.

mod cursor;
mod history;
mod limits;
mod producers;
mod replay;
pub mod source;
mod sources;
mod tracker;
mod wire;

pub use cursor::{BadCursor, Cursor};
pub use history::{History, Run};
pub use limits::{Limits, Millis};
pub use producers::Producers;
pub use replay::{Replay, Replayed, Topics};
pub use sources::Sources;
pub use tracker::Tracker;
