//! Where a server is, and how to sign in to it.

use std::str::FromStr;

use belfry_client::Tls;
use http::Uri;
use percent_encoding::percent_decode_str;

use crate::Error;

const DEFAULT_PORT: u16 = 6379;

#[derive(Clone, Default)]
pub struct Endpoint {
    /// Each a `HOST:PORT`. The first that answers is used.
    pub addresses: Vec<String>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub tls: Option<Tls>,
}

/// `redis://[USER[:PASSWORD]@]HOST[:PORT][/DB]`, or `rediss://` for TLS.
#[derive(Debug, PartialEq, Eq)]
pub struct RedisUrl {
    pub address: String,
    pub user: Option<String>,
    pub password: Option<String>,
    pub is_tls: bool,
    pub db: Option<u32>,
}

impl FromStr for RedisUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let malformed = || Error::Url("it is malformed; a password's symbols need %-escapes");
        let uri: Uri = text.parse().map_err(|_| malformed())?;
        let is_tls = match uri.scheme_str() {
            Some("redis" | "valkey") => false,
            Some("rediss" | "valkeys") => true,
            _ => return Err(Error::Url("it starts otherwise")),
        };
        if uri.query().is_some() || text.contains('#') {
            return Err(Error::Url("it may have no ? or #"));
        }
        let (authority, host) = uri.authority().zip(uri.host()).ok_or_else(malformed)?;
        let (login, place) =
            (authority.as_str().rsplit_once('@')).unwrap_or(("", authority.as_str()));
        let port = match uri.port_u16() {
            None if place == host => DEFAULT_PORT,
            port => port.ok_or(Error::Url("its port is not a number up to 65535"))?,
        };
        let decoded = |part: &str| match percent_decode_str(part).decode_utf8() {
            Ok(part) => Ok((!part.is_empty()).then(|| part.into_owned())),
            Err(_) => Err(malformed()),
        };
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let db = match uri.path().trim_start_matches('/') {
            "" => None,
            db => Some(
                db.parse()
                    .map_err(|_| Error::Url("its path is not a database's number"))?,
            ),
        };
        Ok(Self {
            address: format!("{host}:{port}"),
            user: decoded(user)?,
            password: decoded(password)?,
            is_tls,
            db,
        })
    }
}

pub(crate) fn host_of(address: &str) -> &str {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    host.trim_matches(['[', ']'])
}

pub(crate) fn address_of(host: &str, port: impl std::fmt::Display) -> String {
    if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_its_parts() {
        let url = RedisUrl {
            address: "[::1]:6379".into(),
            user: Some("ann".into()),
            password: Some("p@ss:w".into()),
            is_tls: true,
            db: Some(3),
        };
        assert_eq!(
            "rediss://ann:p%40ss:w@[::1]/3".parse::<RedisUrl>().unwrap(),
            url
        );
        let url: RedisUrl = "redis://:secret@cache:7000/".parse().unwrap();
        assert_eq!(
            (&*url.address, url.user, url.db),
            ("cache:7000", None, None)
        );
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for text in [
            "http://:secret@a",
            "redis://:secret@a:99999",
            "redis://:secret@a/x",
            "redis://:secret@a?db=1",
            "redis://:1#secret@a",
            "redis://:secret /@a",
            "a:6379",
        ] {
            let error = text.parse::<RedisUrl>().expect_err(text);
            assert!(!error.to_string().contains("secret"));
        }
    }
}
