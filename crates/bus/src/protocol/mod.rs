//! The bus as state machines: bytes and the time go in, bytes and calls to the sink come out.
//!
//! `proto/belfry/peer/v1/bus.proto` shows the conversation on a link.

mod acks;
mod announcer;
mod clock;
mod counts;
mod debt;
mod error;
pub mod frame;
mod handshake;
mod interest;
mod link;
mod logged;
mod missed;
mod peer;
mod receiver;
mod ring;
mod routes;
mod sender;
mod undelivered;

pub use acks::{Ack, Acks};
pub use announcer::Announcer;
pub use clock::Nanos;
pub use error::LinkError;
pub use handshake::Identity;
pub(crate) use handshake::NodeName;
pub use interest::{InterestKey, InterestSet};
pub use logged::{LogPosition, LogSource};
pub use receiver::{InboundLink, Progress, Receiver};
pub use routes::PeerKey;
pub use sender::{Answer, Sender, Sending, Sent};
