//! Throwaway certificates.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate, its key and the authority that its owner trusts, as files.
pub struct Identity(TempDir);

impl Authority {
    pub fn generate() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "test authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    /// An identity for the loopback address.
    pub fn issue(&self) -> Identity {
        self.issue_for("127.0.0.1")
    }

    pub fn issue_for(&self, host: &str) -> Identity {
        self.sign(CertificateParams::new([host.to_owned()]).unwrap())
    }

    /// An identity for the loopback address, valid from the start of one year to that of another.
    pub fn issue_between(&self, from: i32, until: i32) -> Identity {
        self.sign(between(from, until, &["127.0.0.1"]))
    }

    fn sign(&self, params: CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        Identity::new(&params.signed_by(&key, &self.0).unwrap().pem(), &key).trusting(self)
    }

    /// Connects trusting this authority alone.
    pub async fn connect(
        &self,
        address: SocketAddr,
        own: Option<&Identity>,
    ) -> io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        #[expect(deprecated, reason = "the provider that the server uses")]
        let config = ClientConfig::builder_with_provider(crypto::ring::default_provider().into());
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let config = match own {
            Some(own) => {
                let cert = CertificateDer::from_pem_file(own.path("cert")).unwrap();
                let key = PrivateKeyDer::from_pem_file(own.path("key")).unwrap();
                config.with_client_auth_cert(vec![cert], key).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let tcp = TcpStream::connect(address).await?;
        TlsConnector::from(Arc::new(config))
            .connect(address.ip().into(), tcp)
            .await
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }
}

fn between(from: i32, until: i32, names: &[&str]) -> CertificateParams {
    let names: Vec<_> = names.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(names).unwrap();
    params.not_before = rcgen::date_time_ymd(from, 1, 1);
    params.not_after = rcgen::date_time_ymd(until, 1, 1);
    params
}

impl Identity {
    fn new(cert: &str, key: &KeyPair) -> Self {
        let identity = Self(TempDir::new().unwrap());
        fs::write(identity.path("cert"), cert).unwrap();
        fs::write(identity.path("key"), key.serialize_pem()).unwrap();
        identity
    }

    /// As `openssl req -x509 -subj /CN=localhost` makes it: marked as an authority. It trusts itself.
    pub fn self_signed(alternative_names: &[&str]) -> Self {
        let mut params = between(2020, 3000, alternative_names);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "localhost");
        let key = KeyPair::generate().unwrap();
        let identity = Self::new(&params.self_signed(&key).unwrap().pem(), &key);
        fs::copy(identity.path("cert"), identity.path("ca")).unwrap();
        identity
    }

    pub fn trusting(self, authority: &Authority) -> Self {
        fs::write(self.path("ca"), authority.pem()).unwrap();
        self
    }

    /// `part` is `cert`, `key` or `ca`.
    pub fn path(&self, part: &str) -> PathBuf {
        self.0.path().join(part)
    }

    pub fn pem(&self, part: &str) -> String {
        fs::read_to_string(self.path(part)).unwrap()
    }

    pub fn flag(&self, flag: &str, part: &str) -> String {
        format!("--{flag}={}", self.path(part).display())
    }

    pub fn server_flags(&self) -> [String; 2] {
        [self.flag("tls-cert", "cert"), self.flag("tls-key", "key")]
    }

    pub fn peer_flags(&self) -> [String; 3] {
        ["cert", "key", "ca"].map(|part| self.flag(&format!("peer-tls-{part}"), part))
    }

    /// Overwrites one of this identity's files with `other`'s.
    pub fn replace(&self, part: &str, other: &Self) {
        fs::rename(other.path(part), self.path(part)).unwrap();
    }
}
