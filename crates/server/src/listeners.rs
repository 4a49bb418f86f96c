//! The node's ports.

use std::net::SocketAddr;
use std::path::PathBuf;

use belfry_config::{Secret, Settings};
use belfry_net::{
    Acceptor, ClusterSecrets, Incoming, PeerAcceptor, PeerDialer, Purpose, Stream,
    UnreachableClients,
};
use belfry_tls::{Connector, Pem, Protocol, Sources, TlsError};
use tokio::net::TcpListener;

use crate::error::StartError;
use crate::resp::Mode;

/// Where a node listens, with any port 0 resolved.
#[derive(Debug, Clone, Copy)]
pub struct Addresses {
    pub resp: SocketAddr,
    pub resp_cluster: Option<SocketAddr>,
    pub resp_sentinel: Option<SocketAddr>,
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pub peer: SocketAddr,
}

/// The certificates in use, each with the setting that names it.
pub(crate) type Certificates = Vec<(&'static str, belfry_tls::Acceptor)>;

pub(crate) struct Listeners {
    pub addresses: Addresses,
    pub resp: Vec<(Mode, Incoming<Stream>)>,
    pub grpc: Incoming<Stream>,
    pub http: Incoming<Stream>,
    pub peer: Incoming<(Purpose, Stream)>,
    pub certificates: Certificates,
    pub unreachable: Vec<UnreachableClients>,
}

impl Listeners {
    pub(crate) fn bind(settings: &Settings) -> Result<Self, StartError> {
        let resp = bind("resp", settings.resp)?;
        let grpc = bind("grpc", settings.grpc)?;
        let http = bind("http", settings.http)?;
        let peer = bind("peer", settings.peer)?;
        let extra = |setting, address: Option<_>| address.map(|it| bind(setting, it)).transpose();
        let cluster = extra("resp-cluster", settings.cluster_listener())?;
        let sentinel = extra("resp-sentinel", settings.sentinel_listener())?;
        let acceptor = |tls: Option<Sources>| {
            Ok::<_, TlsError>(Acceptor {
                tls: tls.map(belfry_tls::Acceptor::new).transpose()?,
                keepalive: settings.keepalive,
                handshake_timeout: settings.auth_timeout,
            })
        };
        let clients = acceptor(sources([
            &settings.tls_cert,
            &settings.tls_key,
            &settings.tls_client_ca,
        ]))?;
        let peers = PeerAcceptor {
            transport: acceptor(peer_sources(settings))?,
            secrets: secrets(settings),
        };
        let certificates = [("tls-cert", &clients), ("peer-tls-cert", &peers.transport)]
            .into_iter()
            .filter_map(|(setting, acceptor)| Some((setting, acceptor.tls.clone()?)));
        Ok(Self {
            addresses: Addresses {
                resp: resp.1,
                resp_cluster: cluster.as_ref().map(|bound| bound.1),
                resp_sentinel: sentinel.as_ref().map(|bound| bound.1),
                grpc: grpc.1,
                http: http.1,
                peer: peer.1,
            },
            certificates: certificates.collect(),
            unreachable: (cluster.iter().chain([&resp]))
                .map(|bound| UnreachableClients::new(&bound.0, bound.1, settings.keepalive))
                .collect(),
            resp: [Mode::Standalone, Mode::Cluster, Mode::Sentinel]
                .into_iter()
                .zip([Some(resp), cluster, sentinel])
                .filter_map(|(mode, bound)| {
                    Some((mode, clients.incoming(Protocol::Unnamed, bound?.0)))
                })
                .collect(),
            grpc: clients.incoming(Protocol::Grpc, grpc.0),
            http: clients.incoming(Protocol::Http, http.0),
            peer: peers.incoming(peer.0),
        })
    }
}

pub(crate) fn peer_dialer(settings: &Settings, advertised: &str) -> Result<PeerDialer, TlsError> {
    Ok(PeerDialer {
        advertised: advertised.into(),
        secrets: secrets(settings),
        tls: peer_sources(settings).map(Connector::new).transpose()?,
        keepalive: settings.keepalive,
    })
}

fn secrets(settings: &Settings) -> ClusterSecrets {
    let secrets = [&settings.cluster_secret, &settings.previous_cluster_secret];
    let [current, previous] = secrets.map(|secret| secret.as_ref().map(Secret::expose));
    ClusterSecrets::new(current, previous)
}

fn peer_sources(settings: &Settings) -> Option<Sources> {
    sources([
        &settings.peer_tls_cert,
        &settings.peer_tls_key,
        &settings.peer_tls_ca,
    ])
}

/// `None` when TLS is off.
fn sources(paths: [&Option<PathBuf>; 3]) -> Option<Sources> {
    let [cert, key, ca] = paths.map(|path| path.clone().map(Pem::File));
    let identity = Some([cert?, key?]);
    Some(Sources { identity, ca })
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
