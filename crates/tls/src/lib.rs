//! TLS for belfry's nodes and clients, from PEM files that are read again when they change.

mod acceptor;
mod connector;
mod dates;
mod pem;
mod reload;
mod verify;

pub use acceptor::{Acceptor, Protocol};
pub use connector::Connector;
pub use pem::{Pem, Sources, TlsError};
