use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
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
pub struct Tls(pub(crate) ClientTlsConfig);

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
    pub fn identity(self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        let [certificate, key] = [certificate.as_ref(), key.as_ref()].map(without_bom);
        Self(self.0.identity(Identity::from_pem(certificate, key)))
    }

    /// Expects this name in every node's certificate, in place of the host of its address.
    pub fn server_name(self, name: impl Into<String>) -> Self {
        Self(self.0.domain_name(name))
    }

    fn trusting(certificates: Vec<CertificateDer<'_>>, if_none: &str) -> Result<Self, Error> {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates);
        if store.is_empty() {
            return Err(Error::Settings(if_none.to_owned()));
        }
        Ok(Self(ClientTlsConfig::new().trust_anchors(store.roots)))
    }
}

fn without_bom(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}
