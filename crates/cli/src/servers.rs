//! The flags by which `import` and `mirror` reach Redis and belfry.

use std::path::PathBuf;

use anyhow::Result;
use belfry_config::Secret;
use belfry_migrate::{Endpoint, RedisUrl};

use crate::connect::{Login, TlsFlags, without_empty_variable};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection to Redis", mut_args = without_empty_variable)]
pub struct RedisLogin {
    /// The password, if the URL has none; other users of this machine can see a flag or a URL
    #[arg(long, env = "BELFRY_REDIS_PASSWORD", hide_env_values = true)]
    #[arg(value_name = "PASSWORD", allow_hyphen_values = true)]
    redis_password: Option<String>,
    /// Read the password from this file instead
    #[arg(long, value_name = "FILE")]
    redis_password_file: Option<PathBuf>,
    /// Trust only the authorities in this PEM file; the TLS flags imply rediss://
    #[arg(long, value_name = "FILE")]
    redis_tls_ca: Option<PathBuf>,
    /// Show this PEM client certificate
    #[arg(long, value_name = "FILE", requires = "redis_tls_key")]
    redis_tls_cert: Option<PathBuf>,
    /// The PEM private key of --redis-tls-cert
    #[arg(long, value_name = "FILE", requires = "redis_tls_cert")]
    redis_tls_key: Option<PathBuf>,
    /// Expect this name in each server's certificate, in place of its host
    #[arg(long, value_name = "NAME")]
    redis_tls_name: Option<String>,
}

impl RedisLogin {
    pub fn endpoint(&self, url: RedisUrl) -> Result<Endpoint> {
        let from_file = self
            .redis_password_file
            .as_deref()
            .map(Secret::from_file)
            .transpose()?;
        let from_file = from_file.map(|secret| secret.expose().to_owned());
        let tls = TlsFlags {
            is_on: url.is_tls,
            ca: self.redis_tls_ca.as_ref(),
            identity: self
                .redis_tls_cert
                .as_ref()
                .zip(self.redis_tls_key.as_ref()),
            name: self.redis_tls_name.as_ref(),
        };
        Ok(Endpoint {
            addresses: vec![url.address],
            user: url.user,
            password: url.password.or(from_file).or(self.redis_password.clone()),
            tls: tls.settings()?,
        })
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Destination {
    /// The Redis ports of one or more belfry nodes, with commas between them
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', required = true)]
    to: Vec<String>,
    #[command(flatten)]
    login: Login,
}

impl Destination {
    pub fn endpoint(self) -> Result<Endpoint> {
        Ok(Endpoint {
            addresses: self.to,
            password: self.login.password()?,
            tls: self.login.tls()?,
            user: Some(self.login.user),
        })
    }
}
