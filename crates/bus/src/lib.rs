//! The cluster bus: each publish goes once to each peer, in order, or the peer is told of the gap.
//!
//! [`protocol`] decides everything, with no socket and no clock. [`Bus`] drives it on tokio, over
//! streams that the caller provides.

mod config;
mod driver;
pub mod protocol;
mod sink;
mod status;

pub use belfry_broker::Message;
pub use config::Config;
pub use driver::{Bus, Connector, WeakBus};
pub use protocol::{Ack, Acks, InterestKey, InterestSet, LogPosition, LogSource, Sending, Sent};
pub use sink::{Arrival, Gap, Place, Producer, Sink, Wait};
pub use status::{AckWaits, PeerStatus, Status, Traffic};
