//! The servers under test, and the protocols that reach them.

mod connection;
mod grpc;
mod native;
mod nats;
mod resp;
mod text;

use std::convert::Infallible;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use futures_util::future::LocalBoxFuture;
use rustls::crypto::ring;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde::Serialize;
use tokio::time::timeout;

use crate::Error;
use crate::args::ServerArgs;
use crate::check::Checker;
use crate::ledger::Source;
use nats::Nats;
use resp::Resp;

/// Subscriptions made in one request.
const SUBSCRIBE_BATCH: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    /// Redis's protocol, version 2
    Resp2,
    /// Redis's protocol, version 3
    Resp3,
    /// belfry's gRPC, publishing in batches on a stream
    Grpc,
    /// belfry's gRPC, with one call at a time from each publisher
    GrpcUnary,
    /// belfry's gRPC, through the Rust client's pipeline
    Client,
    /// NATS's protocol
    Nats,
}

/// A connected publisher or subscriber. It works until it fails or is dropped.
pub type Client = LocalBoxFuture<'static, Result<Infallible, Error>>;

#[derive(Clone)]
pub struct Target {
    pub protocol: Protocol,
    pub addresses: Vec<String>,
    pub acked: bool,
    user: Option<String>,
    password: Option<String>,
    tls: Option<Trust>,
}

#[derive(Clone)]
struct Trust {
    pem: Vec<u8>,
    config: Arc<ClientConfig>,
}

impl Target {
    pub fn new(args: &ServerArgs) -> Result<Self, Error> {
        let port = match args.protocol {
            Protocol::Resp2 | Protocol::Resp3 => 6379,
            Protocol::Grpc | Protocol::GrpcUnary | Protocol::Client => 7379,
            Protocol::Nats => 4222,
        };
        let trust = args.tls_ca.as_ref().map(|path| Trust::new(fs::read(path)?));
        Ok(Self {
            protocol: args.protocol,
            addresses: match &args.nodes[..] {
                [] => vec![format!("127.0.0.1:{port}")],
                given => given.to_vec(),
            },
            acked: args.acked,
            user: args.user.clone(),
            password: args.password.clone(),
            tls: trust.transpose().map_err(Error::Certificates)?,
        })
    }

    /// Connects a publisher to the node whose turn it is.
    pub async fn publisher(&self, turn: usize, source: Source) -> Result<Client, Error> {
        let address = self.address(turn);
        match self.protocol {
            Protocol::Resp2 | Protocol::Resp3 => {
                text::publisher::<Resp>(self, address, source).await
            }
            Protocol::Nats => text::publisher::<Nats>(self, address, source).await,
            Protocol::Grpc => grpc::stream_publisher(self, address, source).await,
            Protocol::GrpcUnary => grpc::unary_publisher(self, address, source).await,
            Protocol::Client => native::publisher(self, address, source).await,
        }
    }

    /// Connects a subscriber to the node whose turn it is, and waits for its confirmations.
    pub async fn subscriber(
        &self,
        turn: usize,
        channels: Vec<u32>,
        checker: Checker,
    ) -> Result<Client, Error> {
        let address = self.address(turn);
        match self.protocol {
            Protocol::Resp2 | Protocol::Resp3 => {
                text::subscriber::<Resp>(self, address, &channels, checker).await
            }
            Protocol::Nats => text::subscriber::<Nats>(self, address, &channels, checker).await,
            Protocol::Grpc | Protocol::GrpcUnary => {
                grpc::subscriber(self, address, &channels, checker).await
            }
            Protocol::Client => native::subscriber(self, address, &channels, checker).await,
        }
    }

    /// Waits until the confirmed subscriptions hold on every node. Only NATS confirms sooner.
    pub async fn await_routes(&self, patience: Duration) -> Result<(), Error> {
        if self.protocol != Protocol::Nats {
            return Ok(());
        }
        let routed = timeout(patience, nats::await_routes(self)).await;
        routed.map_err(|_| Error::Silent(patience))?
    }

    fn user(&self) -> &str {
        self.user.as_deref().unwrap_or("default")
    }

    fn address(&self, turn: usize) -> &str {
        &self.addresses[turn % self.addresses.len()]
    }
}

impl Trust {
    fn new(pem: Vec<u8>) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let mut roots = RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(&pem) {
            roots.add(certificate?)?;
        }
        if roots.is_empty() {
            return Err("the file holds no PEM certificate".into());
        }
        #[expect(deprecated, reason = "for its lack of post-quantum key exchange")]
        let provider = ring::default_provider().into();
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth()
            .into();
        Ok(Self { pem, config })
    }
}
