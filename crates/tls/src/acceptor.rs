//! The listener's side of a handshake.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{InvalidMessage, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::pem::{Authorities, Contents, Sources, TlsError, provider};
use crate::reload::Reloading;
use crate::verify::ListedOr;

/// What a listener speaks inside TLS.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    /// One that has no ALPN name: RESP, or what nodes speak to each other.
    Unnamed,
    Grpc,
    /// Probes have no client certificate, so here the server must check that one was shown.
    Http,
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Acceptor(Arc<Reloading<Configs>>);

struct Configs {
    unnamed: Arc<ServerConfig>,
    grpc: Arc<ServerConfig>,
    http: Arc<ServerConfig>,
    expires: SystemTime,
}

impl Acceptor {
    pub fn new(sources: Sources) -> Result<Self, TlsError> {
        Reloading::new(sources, configs).map(Self)
    }

    pub async fn accept(
        &self,
        protocol: Protocol,
        tcp: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let configs = self.0.current().await;
        let config = match protocol {
            Protocol::Unnamed => &configs.unnamed,
            Protocol::Grpc => &configs.grpc,
            Protocol::Http => &configs.http,
        };
        let handshake = TlsAcceptor::from(Arc::clone(config)).accept(tcp);
        handshake.await.map_err(name_plaintext)
    }

    /// When the certificate that new connections are shown expires.
    pub async fn expiry(&self) -> SystemTime {
        self.0.current().await.expires
    }
}

fn configs(contents: &Contents) -> Result<Configs, TlsError> {
    let missing = || TlsError::new("a listener", "it has no certificate");
    let identity = contents.identity()?.ok_or_else(missing)?;
    let authorities = contents.authorities()?;
    let config = |protocol, alpn: &[&str]| {
        let verifier = match &authorities {
            Some(authorities) => client_verifier(authorities, protocol)?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(identity.resolver.clone());
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
        Ok(Arc::new(config))
    };
    Ok(Configs {
        unnamed: config(Protocol::Unnamed, &[])?,
        grpc: config(Protocol::Grpc, &["h2"])?,
        http: config(Protocol::Http, &["http/1.1"])?,
        expires: identity.expires,
    })
}

fn client_verifier(
    authorities: &Authorities,
    protocol: Protocol,
) -> Result<Arc<dyn ClientCertVerifier>, TlsError> {
    let mut usual =
        WebPkiClientVerifier::builder_with_provider(Arc::clone(&authorities.roots), provider());
    if protocol == Protocol::Http {
        usual = usual.allow_unauthenticated();
    }
    Ok(Arc::new(ListedOr {
        listed: authorities.listed.clone(),
        usual: usual
            .build()
            .map_err(|error| TlsError::new(&authorities.place, error))?,
    }))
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
