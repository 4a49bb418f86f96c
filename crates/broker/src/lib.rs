//! One node's subscriber registry, outboxes and fan-out. It knows no socket and no cluster.
//!
//! A connection gets a [`Subscriber`] from [`Broker::connect`] and writes out whatever its
//! [`Outbox`] holds. [`Broker::publish`] fills the outboxes from the publisher's own task.

mod audience;
mod broker;
mod chunk;
mod delivery;
mod fanout;
mod format;
mod limits;
mod long_work;
mod notices;
mod outbox;
mod outlines;
mod patterns;
mod pressure;
mod queue;
mod shelf;
mod stats;
mod subscriber;

pub use broker::{Broker, MANY_NAMES, Namespace};
pub use fanout::{Message, Origin};
pub use format::Format;
pub use limits::{Limits, Refused};
pub use long_work::run_long;
pub use notices::Missed;
pub use outbox::{CloseReason, KeyFilter, Outbox};
pub use pressure::Pressure;
pub use queue::Taken;
pub use stats::{Backlog, Stats};
pub use subscriber::Subscriber;
