//! When a certificate is valid.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, Error, RootCertStore};

/// rustls has no getter for the dates, but it checks them first and names them in its errors. So it
/// is asked about the beginning and the end of time.
pub(crate) fn validity(certificate: &CertificateDer<'_>) -> Option<RangeInclusive<UnixTime>> {
    let parsed = ParsedCertificate::try_from(certificate).ok()?;
    let time = |seconds| UnixTime::since_unix_epoch(Duration::from_secs(seconds));
    let fault_at = |time| match verify_server_cert_signed_by_trust_anchor(
        &parsed,
        &RootCertStore::empty(),
        &[],
        time,
        &[],
    ) {
        Err(Error::InvalidCertificate(fault)) => Some(fault),
        _ => None,
    };
    let start = match fault_at(time(0)) {
        Some(CertificateError::NotValidYetContext { not_before, .. }) => not_before,
        _ => time(0),
    };
    match fault_at(time(u64::MAX))? {
        CertificateError::ExpiredContext { not_after, .. } => Some(start..=not_after),
        _ => None,
    }
}

pub(crate) fn check(certificate: &CertificateDer<'_>, time: UnixTime) -> Result<(), Error> {
    let (not_before, not_after) = validity(certificate)
        .ok_or(CertificateError::BadEncoding)?
        .into_inner();
    if time < not_before {
        return Err(CertificateError::NotValidYetContext { time, not_before }.into());
    }
    if time > not_after {
        return Err(CertificateError::ExpiredContext { time, not_after }.into());
    }
    Ok(())
}

pub(crate) fn system_time(time: UnixTime) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(time.as_secs())
}
