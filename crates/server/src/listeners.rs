//! The node's four ports.

use std::net::SocketAddr;
use std::path::PathBuf;

use belfry_config::{Secret, Settings};
use belfry_net::{
    ClientAcceptor, Incoming, Options, PeerAcceptor, PeerDialer, Protocol, Purpose, Stream,
    TlsError, TlsPaths,
};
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
        let clients = options(
            settings,
            [
                &settings.tls_cert,
                &settings.tls_key,
                &settings.tls_client_ca,
            ],
        );
        Ok(Self {
            addresses: Addresses {
                resp: resp.1,
                grpc: grpc.1,
                http: http.1,
                peer: peer.1,
            },
            resp: ClientAcceptor::new(&clients, Protocol::Resp)?.incoming(resp.0),
            grpc: ClientAcceptor::new(&clients, Protocol::Grpc)?.incoming(grpc.0),
            http: ClientAcceptor::new(&clients, Protocol::Http)?.incoming(http.0),
            peer: PeerAcceptor::new(&peer_options(settings), secret(settings))?.incoming(peer.0),
        })
    }
}

pub(crate) fn peer_dialer(settings: &Settings, advertised: &str) -> Result<PeerDialer, TlsError> {
    PeerDialer::new(&peer_options(settings), secret(settings), advertised)
}

fn secret(settings: &Settings) -> Option<&str> {
    settings.cluster_secret.as_ref().map(Secret::expose)
}

fn peer_options(settings: &Settings) -> Options {
    options(
        settings,
        [
            &settings.peer_tls_cert,
            &settings.peer_tls_key,
            &settings.peer_tls_ca,
        ],
    )
}

fn options(settings: &Settings, tls: [&Option<PathBuf>; 3]) -> Options {
    let [cert, key, ca] = tls.map(Clone::clone);
    Options {
        keepalive: settings.keepalive,
        handshake_timeout: settings.auth_timeout,
        tls: cert.zip(key).map(|(cert, key)| TlsPaths { cert, key, ca }),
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
