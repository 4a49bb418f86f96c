//! Certificates and keys: where they come from, and what they hold.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use rustls::RootCertStore;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::dates;

/// A certificate, key or authority that cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("cannot use {place} for TLS: {problem}")]
pub struct TlsError {
    place: String,
    problem: String,
}

impl TlsError {
    pub(crate) fn new(place: impl Display, problem: impl Display) -> Self {
        Self {
            place: place.to_string(),
            problem: problem.to_string(),
        }
    }
}

#[derive(Clone)]
pub enum Pem {
    File(PathBuf),
    /// Errors call it by `name`.
    Text {
        name: &'static str,
        text: Arc<[u8]>,
    },
}

/// Never shows the text, which may be a key.
impl Display for Pem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Text { name, .. } => f.write_str(name),
        }
    }
}

#[derive(Clone, Default)]
pub struct Sources {
    /// This side's certificate chain and its key.
    pub identity: Option<[Pem; 2]>,
    /// Whose certificates the other side must show. Without it a dialer trusts the system's
    /// authorities, and a listener asks for no certificate.
    pub ca: Option<Pem>,
}

impl Sources {
    pub(crate) fn read(&self) -> Result<Contents, TlsError> {
        let both = |[cert, key]: &[Pem; 2]| Ok([Content::read(cert)?, Content::read(key)?]);
        Ok(Contents {
            identity: self.identity.as_ref().map(both).transpose()?,
            ca: self.ca.as_ref().map(Content::read).transpose()?,
        })
    }
}

#[derive(PartialEq)]
pub(crate) struct Contents {
    identity: Option<[Content; 2]>,
    ca: Option<Content>,
}

pub(crate) struct Identity {
    pub(crate) resolver: Arc<SingleCertAndKey>,
    pub(crate) expires: SystemTime,
}

pub(crate) struct Authorities {
    pub(crate) place: String,
    pub(crate) roots: Arc<RootCertStore>,
    /// Those of the roots that were named one by one.
    pub(crate) listed: Vec<CertificateDer<'static>>,
}

impl Contents {
    /// Refuses a certificate that no one would accept today.
    pub(crate) fn identity(&self) -> Result<Option<Identity>, TlsError> {
        let Some([cert, key]) = &self.identity else {
            return Ok(None);
        };
        let chain = cert.certificates()?;
        let valid =
            dates::validity(&chain[0]).ok_or_else(|| cert.error("not an X.509 v3 certificate"))?;
        let (starts, expires) = (
            dates::system_time(*valid.start()),
            dates::system_time(*valid.end()),
        );
        let date = humantime::format_rfc3339_seconds;
        if UnixTime::now() > *valid.end() {
            return Err(cert.error(format_args!("it expired at {}", date(expires))));
        }
        if UnixTime::now() < *valid.start() {
            return Err(cert.error(format_args!("it is not valid before {}", date(starts))));
        }
        let pair = CertifiedKey::from_der(chain, key.private_key()?, &provider());
        let pair = pair.map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => {
                cert.error(format_args!("{} is another certificate's key", key.place))
            }
            _ => cert.error(format_args!("with the key {}: {error}", key.place)),
        })?;
        let resolver = Arc::new(pair.into());
        Ok(Some(Identity { resolver, expires }))
    }

    pub(crate) fn authorities(&self) -> Result<Option<Authorities>, TlsError> {
        let Some(ca) = &self.ca else {
            return Ok(None);
        };
        let listed = ca.certificates()?;
        let roots = Authorities::of(&ca.place, listed.clone())?;
        Ok(Some(Authorities { listed, ..roots }))
    }
}

impl Authorities {
    pub(crate) fn of_the_system() -> Result<Self, TlsError> {
        let certificates = rustls_native_certs::load_native_certs().certs;
        Self::of("the system's root certificates", certificates)
    }

    fn of(place: &str, certificates: Vec<CertificateDer<'_>>) -> Result<Self, TlsError> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        if roots.is_empty() {
            return Err(TlsError::new(place, "there is no usable certificate"));
        }
        Ok(Self {
            place: place.to_owned(),
            roots: roots.into(),
            listed: Vec::new(),
        })
    }
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but tonic links it already"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

#[derive(PartialEq)]
struct Content {
    place: String,
    text: Arc<[u8]>,
}

impl Content {
    fn read(source: &Pem) -> Result<Self, TlsError> {
        let text = match source {
            Pem::File(path) => std::fs::read(path)
                .map_err(|error| TlsError::new(source, error))?
                .into(),
            Pem::Text { text, .. } => Arc::clone(text),
        };
        let place = source.to_string();
        Ok(Self { place, text })
    }

    fn without_bom(&self) -> &[u8] {
        self.text
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&self.text)
    }

    fn error(&self, problem: impl Display) -> TlsError {
        TlsError::new(&self.place, problem)
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        match CertificateDer::pem_slice_iter(self.without_bom()).collect::<Result<Vec<_>, _>>() {
            Ok(chain) if !chain.is_empty() => Ok(chain),
            _ => Err(self.error("expected PEM certificates")),
        }
    }

    /// The parser's own error is left out, since it may quote the key.
    fn private_key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        PrivateKeyDer::from_pem_slice(self.without_bom())
            .map_err(|_| self.error("expected an unencrypted PEM private key"))
    }
}
