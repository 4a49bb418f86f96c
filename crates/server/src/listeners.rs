//! The node's four ports.

use std::net::SocketAddr;

use belfry_config::Settings;
use belfry_net::{ClientAcceptor, Incoming, PeerAcceptor, Protocol, Purpose, Stream};
use tokio::net::TcpListener;

use crate::StartError;

/// Where a node listens, with any port 0 resolved.
#[derive(Debug, Clone, Copy)]
pub struct Addresses {
    pub resp: SocketAddr,
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pub peer: SocketAddr,
}

pub(crate) struct Listeners {
    pub addresses: Addresses,
    pub resp: Incoming<Stream>,
    pub grpc: Incoming<Stream>,
    pub http: Incoming<Stream>,
    pub peer: Incoming<(Purpose, Stream)>,
}

impl Listeners {
    pub(crate) fn bind(settings: &Settings) -> Result<Self, StartError> {
        let resp = bind("resp", settings.resp)?;
        let grpc = bind("grpc", settings.grpc)?;
        let http = bind("http", settings.http)?;
        let peer = bind("peer", settings.peer)?;
        Ok(Self {
            addresses: Addresses {
                resp: resp.1,
                grpc: grpc.1,
                http: http.1,
                peer: peer.1,
            },
            resp: ClientAcceptor::new(settings, Protocol::Resp)?.incoming(resp.0),
            grpc: ClientAcceptor::new(settings, Protocol::Grpc)?.incoming(grpc.0),
            http: ClientAcceptor::new(settings, Protocol::Http)?.incoming(http.0),
            peer: PeerAcceptor::new(settings)?.incoming(peer.0),
        })
    }
}

fn bind(
    setting: &'static str,
    address: SocketAddr,
) -> Result<(TcpListener, SocketAddr), StartError> {
    let failed = |cause| StartError::Listen {
        setting,
        address,
        cause,
    };
    let listener = belfry_net::listen(address).map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    Ok((listener, bound))
}
