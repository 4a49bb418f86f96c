use std::io;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::transport::{ClientTlsConfig, Identity};

use crate::Error;

/// How to check a node's certificate, and which certificate to show it.
///
/// ```no_run
/// # async fn example() -> Result<(), Box<dyn std::error::Error>> {
/// use belfry_client::{Client, Tls};
/// use std::fs::read;
///
/// let tls = Tls::with_ca(read("ca.pem")?)?.identity(read("app.pem")?, read("app.key")?);
/// let client = Client::builder("belfry.internal:7379").tls(tls).connect().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Tls {
    roots: Arc<RootCertStore>,
    /// A certificate and its key, as PEM.
    identity: Option<[Vec<u8>; 2]>,
    server_name: Option<String>,
}

impl Tls {
    /// Trusts the certificate authorities of the operating system.
    pub fn with_system_roots() -> Result<Self, Error> {
        let system = rustls_native_certs::load_native_certs();
        Self::trusting(system.certs, "the system has no root certificates")
    }

    /// Trusts only the certificate authorities in this PEM text.
    pub fn with_ca(pem: impl AsRef<[u8]>) -> Result<Self, Error> {
        let certificates = CertificateDer::pem_slice_iter(without_bom(pem.as_ref()))
            .collect::<Result<_, _>>()
            .map_err(|error| Error::Settings(format!("the CA is not valid PEM: {error}")))?;
        Self::trusting(certificates, "the CA holds no PEM certificate")
    }

    /// Shows this client certificate. Both arguments are PEM text.
    pub fn identity(mut self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        let pems = [certificate.as_ref(), key.as_ref()];
        self.identity = Some(pems.map(|pem| without_bom(pem).to_vec()));
        self
    }

    /// Expects this name in every node's certificate, in place of the host of its address.
    pub fn server_name(mut self, name: impl Into<String>) -> Self {
        self.server_name = Some(name.into());
        self
    }

    /// Secures a socket to `host` with these settings, for a protocol other than gRPC.
    pub async fn connect(&self, host: &str, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(self.server_name.as_deref().unwrap_or(host));
        let name = name.map_err(io::Error::other)?.to_owned();
        let config = self.rustls_config().map_err(io::Error::other)?;
        TlsConnector::from(Arc::new(config))
            .connect(name, socket)
            .await
    }

    fn rustls_config(&self) -> Result<ClientConfig, Box<dyn std::error::Error + Send + Sync>> {
        #[expect(deprecated, reason = "for its lack of post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider().into();
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots.clone());
        let Some([certificate, key]) = &self.identity else {
            return Ok(builder.with_no_client_auth());
        };
        let chain = CertificateDer::pem_slice_iter(certificate).collect::<Result<_, _>>()?;
        Ok(builder.with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?)
    }

    pub(crate) fn tonic_config(&self) -> ClientTlsConfig {
        let mut config = ClientTlsConfig::new().trust_anchors(self.roots.roots.clone());
        if let Some([certificate, key]) = &self.identity {
            config = config.identity(Identity::from_pem(certificate, key));
        }
        if let Some(name) = &self.server_name {
            config = config.domain_name(name);
        }
        config
    }

    fn trusting(certificates: Vec<CertificateDer<'_>>, if_none: &str) -> Result<Self, Error> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates);
        if store.is_empty() {
            return Err(Error::Settings(if_none.to_owned()));
        }
        Ok(Self {
            roots: store.into(),
            identity: None,
            server_name: None,
        })
    }
}

fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}
