//! belfry's sockets: listeners, TLS whose certificates reload, and authenticated peer connections.

mod client;
mod incoming;
mod options;
mod peer;
mod preamble;
mod reload;
mod socket;
mod stream;
mod tls;

pub use client::{ClientAcceptor, Protocol};
pub use incoming::Incoming;
pub use options::Options;
pub use peer::{PeerAcceptor, PeerDialer, RPC_CONNECTION_WINDOW, RPC_STREAM_WINDOW};
pub use preamble::{Preamble, Purpose};
pub use socket::{listen, tune};
pub use stream::Stream;
pub use tls::{TlsError, TlsPaths};
