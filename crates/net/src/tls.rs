//! rustls configurations from PEM files.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

/// A certificate, key or authority file that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {} for TLS: {problem}", path.display())]
pub struct TlsError {
    path: PathBuf,
    problem: String,
}

#[derive(Debug, Clone)]
pub struct TlsPaths {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// Whose certificates the other side must show.
    pub ca: Option<PathBuf>,
}

impl TlsPaths {
    pub(crate) fn read(&self) -> Result<TlsFiles, TlsError> {
        Ok(TlsFiles {
            cert: PemFile::read(&self.cert)?,
            key: PemFile::read(&self.key)?,
            ca: self.ca.as_deref().map(PemFile::read).transpose()?,
        })
    }
}

/// What a listener's handshake offers and demands.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms {
    pub(crate) alpn: &'static [&'static [u8]],
    /// Lets in clients that show no certificate at all. One that is shown is still checked.
    pub(crate) admits_uncertified: bool,
}

#[derive(PartialEq)]
pub(crate) struct TlsFiles {
    cert: PemFile,
    key: PemFile,
    ca: Option<PemFile>,
}

impl TlsFiles {
    pub(crate) fn server(&self, terms: Terms) -> Result<ServerConfig, TlsError> {
        let verifier = match &self.ca {
            Some(ca) => {
                let mut verifier =
                    WebPkiClientVerifier::builder_with_provider(ca.roots()?.into(), provider());
                if terms.admits_uncertified {
                    verifier = verifier.allow_unauthenticated();
                }
                verifier.build().map_err(|error| ca.error(error))?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| self.cert.error(error))?
            .with_client_cert_verifier(verifier)
            .with_single_cert(self.cert.certificates()?, self.key.private_key()?)
            .map_err(|error| self.unusable_pair(error))?;
        config.alpn_protocols = terms.alpn.iter().map(|name| name.to_vec()).collect();
        Ok(config)
    }

    pub(crate) fn client(&self) -> Result<ClientConfig, TlsError> {
        let roots = self.ca.as_ref().map(PemFile::roots).transpose()?;
        ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(|error| self.cert.error(error))?
            .with_root_certificates(Arc::new(roots.unwrap_or_else(RootCertStore::empty)))
            .with_client_auth_cert(self.cert.certificates()?, self.key.private_key()?)
            .map_err(|error| self.unusable_pair(error))
    }

    fn unusable_pair(&self, error: rustls::Error) -> TlsError {
        let key = self.key.path.display();
        self.cert.error(match error {
            rustls::Error::InconsistentKeys(_) => format!("{key} is another certificate's key"),
            _ => format!("with the key {key}: {error}"),
        })
    }
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but tonic links it already"
)]
fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

#[derive(PartialEq)]
struct PemFile {
    path: PathBuf,
    text: String,
}

impl PemFile {
    fn read(path: &Path) -> Result<Self, TlsError> {
        let path = path.to_owned();
        match std::fs::read_to_string(&path) {
            Ok(text) => Ok(Self { path, text }),
            Err(error) => Err(TlsError {
                path,
                problem: error.to_string(),
            }),
        }
    }

    fn bytes(&self) -> &[u8] {
        self.text.trim_start_matches('\u{feff}').as_bytes()
    }

    fn error(&self, problem: impl Display) -> TlsError {
        TlsError {
            path: self.path.clone(),
            problem: problem.to_string(),
        }
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        match CertificateDer::pem_slice_iter(self.bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(chain) if !chain.is_empty() => Ok(chain),
            _ => Err(self.error("expected PEM certificates")),
        }
    }

    /// The parser's own error is left out, since it may quote the key.
    fn private_key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        PrivateKeyDer::from_pem_slice(self.bytes())
            .map_err(|_| self.error("expected an unencrypted PEM private key"))
    }

    fn roots(&self) -> Result<RootCertStore, TlsError> {
        let mut roots = RootCertStore::empty();
        for certificate in self.certificates()? {
            roots.add(certificate).map_err(|error| self.error(error))?;
        }
        Ok(roots)
    }
}
