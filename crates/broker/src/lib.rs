//! One node's subscriber registry, outboxes and fan-out. It knows no socket and no cluster.
//!
//! A connection gets a [`Subscriber`] from [`Broker::connect`] and writes out whatever its
//! [`Outbox`] holds. [`Broker::publish`] fills the outboxes from the publisher's own task.

mod broker;
mod chunk;
mod close_reason;
mod counters;
mod delivery;
mod fanout;
mod format;
mod grace;
mod limits;
mod literal_filter;
mod literal_index;
mod long_work;
mod message;
mod names;
mod namespace;
mod notices;
mod outbox;
mod patterns;
mod pressure;
mod queue;
mod stats;
mod subscriber;
mod subscriber_set;
mod wakes;

pub use broker::{Broker, MANY_NAMES, RegistryObserver};
pub use close_reason::CloseReason;
pub use format::{Format, put_grpc_message, put_resumable_run};
pub use limits::{Limits, Refused};
pub use long_work::run_long;
pub use message::{Message, Origin, Position};
pub use namespace::Namespace;
pub use notices::Missed;
pub use outbox::{KeyFilter, Outbox};
pub use pressure::Pressure;
pub use queue::Taken;
pub use stats::{Backlog, Stats};
pub use subscriber::Subscriber;
pub use wakes::{DeferredWakes, wake};
