//! Accepting clients.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::{InvalidMessage, ServerConfig};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::reload::Reloading;
use crate::socket::{tune, within};
use crate::tls::{Terms, TlsError};
use crate::{Incoming, Options, Stream};

/// What a client listener speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Resp,
    Grpc,
    /// Probes have no client certificate, so here the server must ask [`Stream::is_certified`].
    Http,
}

impl Protocol {
    fn terms(self) -> Terms {
        Terms {
            alpn: match self {
                Self::Resp => &[],
                Self::Grpc => &[b"h2"],
                Self::Http => &[b"http/1.1"],
            },
            admits_uncertified: self == Self::Http,
        }
    }
}

/// Tunes new sockets and, if it is configured, runs the TLS handshake.
#[derive(Clone)]
pub struct ClientAcceptor {
    tls: Option<Arc<Reloading<ServerConfig>>>,
    keepalive: Duration,
    pub(crate) timeout: Duration,
}

impl ClientAcceptor {
    pub fn new(options: &Options, protocol: Protocol) -> Result<Self, TlsError> {
        Self::with_terms(options, protocol.terms())
    }

    pub(crate) fn with_terms(options: &Options, terms: Terms) -> Result<Self, TlsError> {
        let load = |paths| Reloading::new(paths, move |files| files.server(terms));
        Ok(Self {
            tls: options.tls.clone().map(load).transpose()?,
            keepalive: options.keepalive,
            timeout: options.handshake_timeout,
        })
    }

    /// May take as long as `auth-timeout`, so call it off the accept loop.
    pub async fn accept(&self, tcp: TcpStream) -> io::Result<Stream> {
        tune(&tcp, self.keepalive)?;
        let Some(tls) = &self.tls else {
            return Ok(Stream::Plain(tcp));
        };
        let acceptor = TlsAcceptor::from(tls.current().await);
        // Boxed, or the handshake's size would stay in every connection's task.
        let handshake = Box::pin(async move { acceptor.accept(tcp).await });
        let outcome = within(self.timeout, handshake).await;
        outcome.map(Stream::tls).map_err(name_plaintext)
    }

    /// The whole accept loop.
    pub fn incoming(self, listener: TcpListener) -> Incoming<Stream> {
        Incoming::new(listener, move |tcp| {
            let acceptor = self.clone();
            Box::pin(async move { acceptor.accept(tcp).await })
        })
    }
}

/// rustls calls the commonest mistake a corrupt message.
fn name_plaintext(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)) => {
            io::Error::new(error.kind(), "this port wants TLS, but got plain text")
        }
        _ => error,
    }
}
