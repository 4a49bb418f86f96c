//! The dialer's side of a handshake.

use std::io;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::client::WebPkiServerVerifier;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::pem::{Authorities, Contents, Sources, TlsError, provider};
use crate::reload::Reloading;
use crate::verify::ListedOr;

/// Cheap to clone.
#[derive(Clone)]
pub struct Connector(Arc<Reloading<ClientConfig>>);

impl Connector {
    pub fn new(sources: Sources) -> Result<Self, TlsError> {
        Reloading::new(sources, config).map(Self)
    }

    /// Expects `host` in the other side's certificate, and offers it the protocols in `alpn`.
    pub async fn connect(
        &self,
        host: &str,
        alpn: &[&str],
        tcp: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.trim_matches(['[', ']'])).map_err(io::Error::other)?;
        let alpn = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
        let connector = TlsConnector::from(self.0.current().await);
        connector
            .with_alpn(alpn)
            .connect(name.to_owned(), tcp)
            .await
    }
}

fn config(contents: &Contents) -> Result<ClientConfig, TlsError> {
    let Authorities {
        place,
        roots,
        listed,
    } = contents
        .authorities()?
        .map_or_else(Authorities::of_the_system, Ok)?;
    let usual = WebPkiServerVerifier::builder_with_provider(roots, provider()).build();
    let usual = usual.map_err(|error| TlsError::new(&place, error))?;
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(ListedOr { listed, usual }));
    Ok(match contents.identity()? {
        Some(identity) => builder.with_client_cert_resolver(identity.resolver),
        None => builder.with_no_client_auth(),
    })
}
