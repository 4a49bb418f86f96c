//! belfry's sockets: listeners, and authenticated peer connections.

mod acceptor;
mod batch;
mod incoming;
mod log_limit;
mod peer;
mod preamble;
mod socket;
mod stream;
mod tcp_info;
mod unreachable;

pub use acceptor::Acceptor;
pub use batch::{BatchSender, Outgoing};
pub use incoming::Incoming;
pub use log_limit::LogLimit;
pub use peer::{
    ClusterSecrets, PeerAcceptor, PeerDialer, RPC_CONNECTION_WINDOW, RPC_STREAM_WINDOW,
};
pub use preamble::{Preamble, Purpose};
pub use socket::{listen, tune};
pub use stream::Stream;
pub use unreachable::UnreachableClients;
