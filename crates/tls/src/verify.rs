//! Accepts a certificate that is itself listed among the authorities.
//!
//! `openssl req -x509` marks its self-signed certificate as an authority, and rustls refuses an
//! authority's certificate as anyone's own. Every other certificate gets the usual checks.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};

use crate::dates;

/// The DER of the object identifier 2.5.4.3.
const COMMON_NAME: [u8; 5] = [0x06, 0x03, 0x55, 0x04, 0x03];

#[derive(Debug)]
pub(crate) struct ListedOr<V: ?Sized> {
    pub(crate) listed: Vec<CertificateDer<'static>>,
    pub(crate) usual: Arc<V>,
}

/// The handshake's signature, which proves that the other side has the key, is always checked.
macro_rules! usual_signature_checks {
    ($($version:ident),+) => {
        $(fn $version(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.usual.$version(message, certificate, signature)
        })+

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.usual.supported_verify_schemes()
        }
    };
}

impl ServerCertVerifier for ListedOr<WebPkiServerVerifier> {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.listed.contains(certificate) {
            return self
                .usual
                .verify_server_cert(certificate, intermediates, name, ocsp, now);
        }
        dates::check(certificate, now)?;
        check_name(certificate, name)?;
        Ok(ServerCertVerified::assertion())
    }

    usual_signature_checks!(verify_tls12_signature, verify_tls13_signature);
}

impl ClientCertVerifier for ListedOr<dyn ClientCertVerifier> {
    fn client_auth_mandatory(&self) -> bool {
        self.usual.client_auth_mandatory()
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.usual.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        if !self.listed.contains(certificate) {
            return self
                .usual
                .verify_client_cert(certificate, intermediates, now);
        }
        dates::check(certificate, now).map(|()| ClientCertVerified::assertion())
    }

    usual_signature_checks!(verify_tls12_signature, verify_tls13_signature);
}

/// As in OpenSSL, the common name counts if there is no alternative name.
fn check_name(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> Result<(), Error> {
    match verify_server_name(&ParsedCertificate::try_from(certificate)?, name) {
        Err(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
            presented,
            ..
        })) if presented.is_empty() && has_common_name(certificate, &name.to_str()) => Ok(()),
        outcome => outcome,
    }
}

fn has_common_name(certificate: &CertificateDer<'_>, name: &str) -> bool {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates([certificate.clone()]);
    let is_the_name = |attribute: &[u8]| match attribute.strip_prefix(&COMMON_NAME) {
        Some([_string_type, length, text @ ..]) => {
            usize::from(*length) == name.len() && text.eq_ignore_ascii_case(name.as_bytes())
        }
        _ => false,
    };
    let size = COMMON_NAME.len() + 2 + name.len();
    store
        .roots
        .iter()
        .any(|root| root.subject.windows(size).any(is_the_name))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, date_time_ymd};

    use super::*;
    use crate::pem::provider;

    /// The starts of 2020 and 2030.
    const VALID: [u64; 2] = [1_577_836_800, 1_893_456_000];

    fn self_signed(alternative_names: &[&str], key: &KeyPair) -> CertificateDer<'static> {
        let names: Vec<_> = alternative_names.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(names).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params
            .distinguished_name
            .push(DnType::CommonName, "common.test");
        (params.not_before, params.not_after) =
            (date_time_ymd(2020, 1, 1), date_time_ymd(2030, 1, 1));
        params.self_signed(key).unwrap().into()
    }

    fn accepts(
        listed: &CertificateDer<'static>,
        shown: &CertificateDer<'_>,
        name: &str,
        time: u64,
    ) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add(listed.clone()).unwrap();
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider());
        let verifier = ListedOr {
            listed: vec![listed.clone()],
            usual: usual.build().unwrap(),
        };
        let (name, time) = (
            name.try_into().unwrap(),
            UnixTime::since_unix_epoch(Duration::from_secs(time)),
        );
        verifier
            .verify_server_cert(shown, &[], &name, &[], time)
            .is_ok()
    }

    #[test]
    fn exactly_the_listed_certificate_is_accepted_under_its_names_and_in_its_time() {
        let key = KeyPair::generate().unwrap();
        let (named, plain) = (self_signed(&["node.test"], &key), self_signed(&[], &key));
        let [start, end] = VALID;
        for (listed, shown, name, time, expected) in [
            (&named, &named, "node.test", start, true),
            (&named, &named, "node.test", end, true),
            (&named, &named, "node.test", start - 1, false),
            (&named, &named, "node.test", end + 1, false),
            (&named, &named, "other.test", start, false),
            (&named, &named, "common.test", start, false),
            (&plain, &plain, "Common.test", start, true),
            (&plain, &plain, "common", start, false),
            (&plain, &plain, "127.0.0.1", start, false),
            (&plain, &named, "node.test", start, false),
        ] {
            assert_eq!(
                accepts(listed, shown, name, time),
                expected,
                "{name} at {time}"
            );
        }
    }
}
