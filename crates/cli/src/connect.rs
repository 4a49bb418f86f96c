//! The flags by which every client command reaches a node.

use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use belfry_client::{Ack, Client, Error, Tls};
use belfry_config::Secret;
use clap::Arg;
use clap::builder::FalseyValueParser;
use futures_util::StreamExt;

use crate::output::notice;

const PASSWORD: &str = "BELFRY_CLIENT_PASSWORD";
const PASSWORD_FILE: &str = "BELFRY_CLIENT_PASSWORD_FILE";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection", mut_args = without_empty_variable)]
pub struct Connection {
    /// The gRPC addresses of one or more nodes, with commas between them
    #[arg(short, long = "node", alias = "nodes", value_name = "HOST:PORT")]
    #[arg(env = "BELFRY_CLIENT_NODE", default_value = "127.0.0.1:7379")]
    nodes: Vec<String>,
    #[command(flatten)]
    login: Login,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection", mut_args = without_empty_variable)]
pub struct Login {
    /// The user whom the password belongs to
    #[arg(long, env = "BELFRY_CLIENT_USER", default_value = "default")]
    pub user: String,
    /// The password; other users of this machine can see a flag, but not a variable or a file
    #[arg(long, env = PASSWORD, hide_env_values = true)]
    #[arg(allow_hyphen_values = true)]
    password: Option<String>,
    /// Read the password from this file
    #[arg(long, env = PASSWORD_FILE, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Use TLS, trusting the system's authorities; the other TLS flags imply it
    #[arg(long, env = "BELFRY_CLIENT_TLS", value_parser = FalseyValueParser::new())]
    tls: bool,
    /// Trust only the authorities in this PEM file
    #[arg(long, env = "BELFRY_CLIENT_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Show this PEM client certificate
    #[arg(long, env = "BELFRY_CLIENT_TLS_CERT", value_name = "FILE")]
    #[arg(requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, env = "BELFRY_CLIENT_TLS_KEY", value_name = "FILE")]
    #[arg(requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Expect this name in the node's certificate, in place of its host
    #[arg(long, env = "BELFRY_CLIENT_TLS_NAME", value_name = "NAME")]
    tls_name: Option<String>,
}

/// An empty variable counts as unset, as it does for a node.
pub fn without_empty_variable(flag: Arg) -> Arg {
    match flag.get_env().and_then(env::var_os) {
        Some(value) if value.is_empty() => flag.env(None),
        _ => flag,
    }
}

impl Connection {
    /// Connects, and from then on says on standard error when the client changes nodes.
    pub async fn connect(&self) -> Result<Client> {
        self.connect_with(Ack::Unspecified).await
    }

    pub async fn connect_with(&self, ack: Ack) -> Result<Client> {
        let client = self.connect_silently(ack).await?;
        tokio::spawn(client.node_changes().for_each(async |change| match change {
            Ok(node) => notice(format_args!("connected to {node}")),
            Err(reason) => notice(format_args!("{reason}; reconnecting")),
        }));
        Ok(client)
    }

    pub async fn connect_silently(&self, ack: Ack) -> Result<Client> {
        let nodes = self.nodes.join(",");
        let mut builder = Client::builder(nodes).user(&self.login.user).ack(ack);
        if let Some(password) = self.login.password()? {
            builder = builder.password(password);
        }
        if let Some(tls) = self.login.tls()? {
            builder = builder.tls(tls);
        }
        builder.connect().await.map_err(with_advice)
    }
}

impl Login {
    /// Either flag overrides the other's variable too.
    pub fn password(&self) -> Result<Option<String>> {
        let Some(path) = &self.password_file else {
            return Ok(self.password.clone());
        };
        if let Some(password) = &self.password {
            let is_flag =
                |variable, value: &OsStr| env::var_os(variable).is_none_or(|set| set != value);
            match (
                is_flag(PASSWORD, password.as_ref()),
                is_flag(PASSWORD_FILE, path.as_ref()),
            ) {
                (true, false) => return Ok(Some(password.clone())),
                (false, true) => {}
                _ => bail!("there is both a password and a password file; give one"),
            }
        }
        Ok(Some(Secret::from_file(path)?.expose().to_owned()))
    }

    pub fn tls(&self) -> Result<Option<Tls>> {
        let flags = TlsFlags {
            is_on: self.tls,
            ca: self.tls_ca.as_ref(),
            identity: self.tls_cert.as_ref().zip(self.tls_key.as_ref()),
            name: self.tls_name.as_ref(),
        };
        flags.settings()
    }
}

/// Any of them turns TLS on.
pub struct TlsFlags<'a> {
    pub is_on: bool,
    pub ca: Option<&'a PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(&'a PathBuf, &'a PathBuf)>,
    pub name: Option<&'a String>,
}

impl TlsFlags<'_> {
    pub fn settings(self) -> Result<Option<Tls>> {
        let mut tls = match self.ca {
            Some(path) => Tls::with_ca_file(path)?,
            None if self.is_on || self.identity.is_some() || self.name.is_some() => {
                Tls::with_system_roots()?
            }
            None => return Ok(None),
        };
        if let Some((certificate, key)) = self.identity {
            tls = tls.identity_files(certificate, key);
        }
        if let Some(name) = self.name {
            tls = tls.server_name(name);
        }
        Ok(Some(tls))
    }
}

/// Adds what to do next, where the error does not say.
pub fn with_advice(error: Error) -> anyhow::Error {
    let advice = match &error {
        Error::Unavailable(reason) if reason.starts_with("cannot reach") => {
            "Check --node (the gRPC port, 7379 by default) and the --tls flags, \
             or start a cluster with `belfry dev`"
        }
        Error::Unauthenticated(_) => "Check --user, and --password-file or BELFRY_CLIENT_PASSWORD",
        Error::HistoryLost(_) => "Start again with --snapshot",
        _ => return error.into(),
    };
    anyhow!("{}. {advice}", error.to_string().trim_end_matches('.'))
}
