//! Connections between nodes. Each is authenticated before it carries anything.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use belfry_tls::{Connector, Protocol};
use hyper_util::rt::TokioIo;
use ring::hmac;
use tokio::net::{TcpListener, TcpStream};
use tonic::transport::{Channel, Endpoint};

use crate::preamble::{self, Preamble, Purpose};
use crate::socket::{tune, within};
use crate::{Acceptor, Incoming, Stream};

/// HTTP/2 windows for both ends of a peer's RPC connection. The connection's is the larger, so
/// that one big call cannot stall a heartbeat.
pub const RPC_STREAM_WINDOW: u32 = 8 << 20;
pub const RPC_CONNECTION_WINDOW: u32 = 32 << 20;

/// Short, since a fresh attempt finds a healed network sooner than the kernel's retries would.
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const PING_EVERY: Duration = Duration::from_secs(1);
const PING_TIMEOUT: Duration = Duration::from_secs(3);

/// What nodes prove to each other that they know. Cheap to clone.
#[derive(Clone)]
pub struct ClusterSecrets(Arc<[hmac::Key]>);

impl ClusterSecrets {
    /// While the secret is being replaced, nodes that know either one are peers.
    pub fn new(current: Option<&str>, previous: Option<&str>) -> Self {
        let secrets = [current.unwrap_or_default()].into_iter().chain(previous);
        Self(
            secrets
                .map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()))
                .collect(),
        )
    }
}

/// Opens connections to other nodes. Cheap to clone.
#[derive(Clone)]
pub struct PeerDialer {
    /// This node's own address.
    pub advertised: Arc<str>,
    pub secrets: ClusterSecrets,
    pub tls: Option<Connector>,
    pub keepalive: Duration,
}

impl PeerDialer {
    /// Resolves `address` afresh and connects. A wrong secret is `PermissionDenied`.
    pub async fn connect(&self, address: &str, purpose: Purpose) -> io::Result<Stream> {
        let own = Preamble {
            purpose,
            from: self.advertised.to_string(),
        };
        // A handshake proves one secret, so the previous one takes a connection of its own.
        let mut refusal = io::ErrorKind::PermissionDenied.into();
        for key in self.secrets.0.iter() {
            let dial = async {
                let mut stream = self.open(address).await?;
                preamble::offer(&mut stream, key, &own).await?;
                Ok(stream)
            };
            match within(DIAL_TIMEOUT, Box::pin(dial)).await {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => refusal = error,
                outcome => return outcome,
            }
        }
        Err(refusal)
    }

    async fn open(&self, address: &str) -> io::Result<Stream> {
        let tcp = TcpStream::connect(address).await?;
        tune(&tcp, self.keepalive)?;
        let Some(tls) = &self.tls else {
            return Ok(Stream::Plain(tcp));
        };
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        tls.connect(host, &[], tcp).await.map(Stream::tls)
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
    pub transport: Acceptor,
    pub secrets: ClusterSecrets,
}

impl PeerAcceptor {
    /// May take the whole handshake timeout, so call it off the accept loop.
    pub async fn accept(&self, tcp: TcpStream) -> io::Result<(Purpose, Stream)> {
        within(self.transport.handshake_timeout, async {
            let mut stream = self.transport.accept(Protocol::Unnamed, tcp).await?;
            let Preamble { purpose, from } = preamble::answer(&mut stream, &self.secrets.0).await?;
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
