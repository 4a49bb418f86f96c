//! The servers under test: where they are, what they speak and how to log in.

use belfry_client::{Ack, Client, Tls};
use clap::ValueEnum;
use serde::Serialize;

use crate::error::Error;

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

impl Protocol {
    pub fn is_resp(self) -> bool {
        matches!(self, Self::Resp2 | Self::Resp3)
    }

    pub fn default_port(self) -> u16 {
        match self {
            Self::Resp2 | Self::Resp3 => 6379,
            Self::Grpc | Self::GrpcUnary | Self::Client => 7379,
            Self::Nats => 4222,
        }
    }
}

/// What every connection logs in with.
#[derive(Clone)]
pub struct Credentials {
    pub user: String,
    pub password: Option<String>,
    pub tls: Option<Tls>,
}

#[derive(Clone)]
pub struct Target {
    pub protocol: Protocol,
    pub addresses: Vec<String>,
    /// For each hash slot, its node's place in `addresses`. Empty unless in cluster mode.
    pub slot_owners: Vec<usize>,
    pub acked: bool,
    pub resumable: bool,
    pub credentials: Credentials,
}

impl Target {
    /// Clients are dealt over the nodes in turn.
    pub fn address(&self, turn: usize) -> &str {
        &self.addresses[turn % self.addresses.len()]
    }

    pub fn ack(&self) -> Ack {
        match self.acked {
            true => Ack::Cluster,
            false => Ack::Unspecified,
        }
    }

    /// A gRPC connection to one node.
    pub async fn client(&self, address: &str) -> Result<Client, Error> {
        let credentials = &self.credentials;
        let mut builder = Client::builder(address)
            .user(&credentials.user)
            .ack(self.ack());
        if let Some(password) = &credentials.password {
            builder = builder.password(password);
        }
        if let Some(tls) = &credentials.tls {
            builder = builder.tls(tls.clone());
        }
        let connected = builder.connect().await;
        connected.map_err(|error| Error::connect(address, error))
    }
}
