//! Connections between nodes. Each is authenticated before it carries anything.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use ring::hmac;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;
use tonic::transport::{Channel, Endpoint};

use crate::preamble::{self, Preamble, Purpose};
use crate::reload::Reloading;
use crate::socket::{tune, within};
use crate::tls::{Terms, TlsError, TlsFiles};
use crate::{ClientAcceptor, Incoming, Options, Stream};

/// HTTP/2 windows for both ends of a peer's RPC connection. The connection's is the larger, so
/// that one big call cannot stall a heartbeat.
pub const RPC_STREAM_WINDOW: u32 = 8 << 20;
pub const RPC_CONNECTION_WINDOW: u32 = 32 << 20;

/// Short, since a fresh attempt finds a healed network sooner than the kernel's retries would.
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const PING_EVERY: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);

fn key(secret: Option<&str>) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, secret.unwrap_or_default().as_bytes())
}

/// Opens connections to other nodes. Cheap to clone.
#[derive(Clone)]
pub struct PeerDialer {
    advertised: Arc<str>,
    key: Arc<hmac::Key>,
    tls: Option<Arc<Reloading<ClientConfig>>>,
    keepalive: Duration,
}

impl PeerDialer {
    /// `advertised` is this node's own address.
    pub fn new(
        options: &Options,
        secret: Option<&str>,
        advertised: &str,
    ) -> Result<Self, TlsError> {
        let tls = options
            .tls
            .clone()
            .map(|paths| Reloading::new(paths, TlsFiles::client));
        Ok(Self {
            advertised: advertised.into(),
            key: key(secret).into(),
            tls: tls.transpose()?,
            keepalive: options.keepalive,
        })
    }

    /// Resolves `address` afresh and connects. A wrong secret is `PermissionDenied`.
    pub async fn connect(&self, address: &str, purpose: Purpose) -> io::Result<Stream> {
        let own = Preamble {
            purpose,
            from: self.advertised.to_string(),
        };
        let dial = async {
            let mut stream = self.open(address).await?;
            preamble::offer(&mut stream, &self.key, &own).await?;
            Ok(stream)
        };
        within(DIAL_TIMEOUT, Box::pin(dial)).await
    }

    async fn open(&self, address: &str) -> io::Result<Stream> {
        let tcp = TcpStream::connect(address).await?;
        tune(&tcp, self.keepalive)?;
        let Some(tls) = &self.tls else {
            return Ok(Stream::Plain(tcp));
        };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']'])).map_err(io::Error::other)?;
        let connector = TlsConnector::from(tls.current().await);
        let stream = connector.connect(name.to_owned(), tcp).await?;
        Ok(Stream::tls(stream))
    }

    /// A gRPC channel with a connection of its own, which it opens at the first call and again
    /// after any failure. Call it inside a runtime.
    pub fn channel(&self, address: &str) -> Channel {
        let (dialer, address) = (self.clone(), Arc::<str>::from(address));
        let connector = tower::service_fn(move |_| {
            let (dialer, address) = (dialer.clone(), address.clone());
            async move {
                dialer
                    .connect(&address, Purpose::Rpc)
                    .await
                    .map(TokioIo::new)
            }
        });
        // The connector alone decides where to dial.
        Endpoint::from_static("http://peer")
            .http2_keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(RPC_STREAM_WINDOW)
            .initial_connection_window_size(RPC_CONNECTION_WINDOW)
            .connect_with_connector_lazy(connector)
    }
}

impl std::fmt::Debug for PeerDialer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PeerDialer").field(&self.advertised).finish()
    }
}

/// Admits other nodes. Cheap to clone.
#[derive(Clone)]
pub struct PeerAcceptor {
    transport: ClientAcceptor,
    key: Arc<hmac::Key>,
}

impl PeerAcceptor {
    pub fn new(options: &Options, secret: Option<&str>) -> Result<Self, TlsError> {
        Ok(Self {
            transport: ClientAcceptor::with_terms(options, Terms::default())?,
            key: key(secret).into(),
        })
    }

    /// May take as long as `auth-timeout`, so call it off the accept loop.
    pub async fn accept(&self, tcp: TcpStream) -> io::Result<(Purpose, Stream)> {
        within(self.transport.timeout, async {
            let mut stream = self.transport.accept(tcp).await?;
            let Preamble { purpose, from } = preamble::answer(&mut stream, &self.key).await?;
            tracing::debug!(%from, ?purpose, "admitted a peer connection");
            Ok((purpose, stream))
        })
        .await
    }

    /// The whole accept loop.
    pub fn incoming(self, listener: TcpListener) -> Incoming<(Purpose, Stream)> {
        Incoming::new(listener, move |tcp| {
            let acceptor = self.clone();
            Box::pin(async move { acceptor.accept(tcp).await })
        })
    }
}
