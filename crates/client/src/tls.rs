use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use belfry_tls::{Connector, Pem, Sources, TlsError};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use crate::Error;

/// How to check a node's certificate, and which certificate to show it.
///
/// Files are read again for each new connection, so renewed certificates need no restart. While
/// they are unusable, the previous ones serve.
///
/// ```no_run
/// # async fn example() -> Result<(), belfry_client::Error> {
/// use belfry_client::{Client, Tls};
///
/// let tls = Tls::with_ca_file("ca.pem")?.identity_files("app.pem", "app.key");
/// let client = Client::builder("belfry.internal:7379").tls(tls).connect().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Tls {
    sources: Sources,
    server_name: Option<String>,
    /// Made from `sources` when it is first needed.
    connector: Arc<OnceLock<Connector>>,
}

impl Tls {
    /// Trusts the certificate authorities of the operating system.
    pub fn with_system_roots() -> Result<Self, Error> {
        Self::trusting(None)
    }

    /// Trusts only the certificates in this PEM text: authorities, or a node's self-signed one.
    pub fn with_ca(pem: impl AsRef<[u8]>) -> Result<Self, Error> {
        Self::trusting(Some(text("the CA", pem)))
    }

    /// As [`with_ca`](Self::with_ca), from a file that may change.
    pub fn with_ca_file(path: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::trusting(Some(Pem::File(path.into())))
    }

    /// Shows this client certificate. Both arguments are PEM text.
    pub fn identity(self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        self.showing([
            text("the client certificate", certificate),
            text("the client key", key),
        ])
    }

    /// As [`identity`](Self::identity), from files that may change.
    pub fn identity_files(self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.showing([certificate.into(), key.into()].map(Pem::File))
    }

    /// Expects this name in every node's certificate, in place of the host of its address.
    pub fn server_name(mut self, name: impl Into<String>) -> Self {
        self.server_name = Some(name.into());
        self
    }

    /// Secures a socket to `host` with these settings, for a protocol other than gRPC.
    pub async fn connect(&self, host: &str, socket: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.connect_offering(host, &[], socket).await
    }

    pub(crate) async fn connect_offering(
        &self,
        host: &str,
        alpn: &[&str],
        socket: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let connector = self.connector().map_err(io::Error::other)?;
        connector
            .connect(self.server_name.as_deref().unwrap_or(host), alpn, socket)
            .await
    }

    pub(crate) fn connector(&self) -> Result<&Connector, Error> {
        if let Some(connector) = self.connector.get() {
            return Ok(connector);
        }
        let unusable = |error: TlsError| Error::Settings(error.to_string());
        let connector = Connector::new(self.sources.clone()).map_err(unusable)?;
        Ok(self.connector.get_or_init(|| connector))
    }

    fn trusting(ca: Option<Pem>) -> Result<Self, Error> {
        let tls = Self {
            sources: Sources { identity: None, ca },
            server_name: None,
            connector: Arc::default(),
        };
        tls.connector()?;
        Ok(tls)
    }

    fn showing(mut self, identity: [Pem; 2]) -> Self {
        self.sources.identity = Some(identity);
        self.connector = Arc::default();
        self
    }
}

fn text(name: &'static str, pem: impl AsRef<[u8]>) -> Pem {
    let text = pem.as_ref().into();
    Pem::Text { name, text }
}
