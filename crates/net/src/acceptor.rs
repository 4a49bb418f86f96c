//! Accepting connections.

use std::io;
use std::time::Duration;

use belfry_tls::Protocol;
use tokio::net::{TcpListener, TcpStream};

use crate::socket::{tune, within};
use crate::{Incoming, Stream};

/// Tunes new sockets and, if it is configured, runs the TLS handshake.
#[derive(Clone)]
pub struct Acceptor {
    pub tls: Option<belfry_tls::Acceptor>,
    /// The silence after which a connection is probed.
    pub keepalive: Duration,
    pub handshake_timeout: Duration,
}

impl Acceptor {
    pub(crate) async fn accept(&self, protocol: Protocol, tcp: TcpStream) -> io::Result<Stream> {
        tune(&tcp, self.keepalive)?;
        let Some(tls) = &self.tls else {
            return Ok(Stream::Plain(tcp));
        };
        // Boxed, or plain connections would pay for the handshake's size.
        let handshake = Box::pin(tls.accept(protocol, tcp));
        within(self.handshake_timeout, handshake)
            .await
            .map(Stream::tls)
    }

    /// The whole accept loop.
    pub fn incoming(&self, protocol: Protocol, listener: TcpListener) -> Incoming<Stream> {
        let acceptor = self.clone();
        Incoming::new(listener, move |tcp| {
            let acceptor = acceptor.clone();
            Box::pin(async move { acceptor.accept(protocol, tcp).await })
        })
    }
}
