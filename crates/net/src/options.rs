//! What a listener or a dialer is told.

use std::time::Duration;

use crate::tls::TlsPaths;

#[derive(Debug, Clone)]
pub struct Options {
    /// The silence after which a connection is probed.
    pub keepalive: Duration,
    /// How long a new connection has for its handshake.
    pub handshake_timeout: Duration,
    pub tls: Option<TlsPaths>,
}
