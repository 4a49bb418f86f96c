//! `belfry dev`: a throwaway cluster in one process.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, anyhow, ensure};
use belfry_config::{ExtraListener, Settings, SettingsArgs};
use belfry_server::{Addresses, Server, StartError};
use futures_util::future::{FutureExt, join_all};
use futures_util::stream;
use tracing::Level;

use crate::serve::{follow_users, host, read_settings, run_until, stop_signal};

/// The distance between a node's RESP, gRPC, HTTP and peer ports.
const PORT_STEP: u16 = 1000;
/// These differ from node to node. A variable or a file with them describes a real node, whose ports
/// and data must be left alone.
const PLACEMENT: &[&str] = &[
    "resp",
    "resp-cluster",
    "resp-sentinel",
    "client-host",
    "published",
    "grpc",
    "http",
    "peer",
    "advertise",
    "peers",
    "data-dir",
];

#[derive(clap::Args)]
#[command(
    after_help = "Every node gets the settings. The listeners (--resp, --grpc and so on) place the first node, and \
--data-dir keeps each node's data in a folder below it; these count only as flags, and default to --port and a temporary folder."
)]
pub struct Args {
    /// How many nodes to start
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=25))]
    nodes: u16,
    /// The first node's Redis port. gRPC, HTTP and peers are 1000, 2000 and 3000 higher, cluster
    /// mode and Sentinel 10000 and 20000, and each further node is one higher
    #[arg(long, default_value_t = 6379, value_parser = clap::value_parser!(u16).range(1..=62000))]
    port: u16,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn run(args: Args) -> Result<()> {
    let data = tempfile::Builder::new().prefix("belfry-dev-").tempdir()?;
    let address =
        |listener: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, args.port + listener * PORT_STEP));
    let defaults = Settings {
        resp: address(0),
        grpc: address(1),
        http: address(2),
        peer: address(3),
        data_dir: data.path().to_owned(),
        log_level: Level::WARN,
        ..Settings::default()
    };
    let reloader = read_settings(args.settings.only_as_flags(PLACEMENT), defaults)?;
    let common = reloader.settings().clone();
    let nodes = place(&common, args.nodes)?;
    host(&common, async {
        let stop = stop_signal()?.shared();
        let mut servers = Vec::new();
        for settings in nodes {
            servers.push(Server::start(settings).await.map_err(|error| match error {
                StartError::Listen { address, cause, .. } => {
                    anyhow!("cannot listen on {address}: {cause}; choose other ports with --port")
                }
                other => other.into(),
            })?);
        }
        let users = servers.iter().map(Server::users).collect();
        tokio::spawn(follow_users(reloader, users, stream::pending::<()>()));
        tokio::select! {
            () = stop.clone() => {}
            _ = join_all(servers.iter().map(Server::ready)) => {
                let nodes: Vec<_> = servers.iter().map(Server::addresses).collect();
                greet(&nodes, &common, common.data_dir == data.path())?;
            }
        }
        join_all(
            servers
                .into_iter()
                .map(|server| run_until(server, stop.clone())),
        )
        .await;
        Ok(())
    })
}

/// The settings of each node, from those of the first.
fn place(first: &Settings, count: u16) -> Result<Vec<Settings>> {
    ensure!(
        first.peers.is_empty()
            && first.advertise.is_none()
            && first.published.is_empty()
            && first.peer.port() != 0,
        "dev links its own nodes, so it takes no --peers, no --advertise, no --published and no --peer with port 0"
    );
    let address = |first: SocketAddr, node: u16| {
        let port = if first.port() == 0 {
            Some(0)
        } else {
            first.port().checked_add(node)
        };
        let port = port.with_context(|| format!("there are not {count} ports from {first} on"))?;
        anyhow::Ok(SocketAddr::new(first.ip(), port))
    };
    let extra = |first, node| match first {
        ExtraListener::At(first) => address(first, node).map(ExtraListener::At),
        other => Ok(other),
    };
    let peers = (0..count).map(|node| Ok(address(first.peer, node)?.to_string()));
    let peers = peers.collect::<Result<Vec<_>>>()?;
    let nodes = (0..count).map(|node| {
        Ok(Settings {
            resp: address(first.resp, node)?,
            resp_cluster: extra(first.resp_cluster, node)?,
            resp_sentinel: extra(first.resp_sentinel, node)?,
            grpc: address(first.grpc, node)?,
            http: address(first.http, node)?,
            peer: address(first.peer, node)?,
            peers: peers.clone(),
            data_dir: first.data_dir.join(format!("node-{}", node + 1)),
            ..first.clone()
        })
    });
    nodes.collect()
}

fn greet(nodes: &[Addresses], settings: &Settings, is_temporary: bool) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let keys = if is_temporary {
        " and discards its keys"
    } else {
        ""
    };
    writeln!(out, "belfry is ready. Ctrl-C stops it{keys}.\n")?;
    writeln!(out, "  node  {:<17}{:<17}Status page", "Redis", "gRPC")?;
    let (scheme, tls) = match settings.tls_cert {
        Some(_) => ("https", " --tls --cacert CA_FILE"),
        None => ("http", ""),
    };
    for (number, node) in (1..).zip(nodes) {
        writeln!(
            out,
            "  {number:<6}{:<16} {:<16} {scheme}://{}/",
            node.resp, node.grpc, node.http
        )?;
    }
    let extras = [
        ("Cluster-mode", nodes[0].resp_cluster),
        ("Sentinel", nodes[0].resp_sentinel),
    ];
    writeln!(out)?;
    for (kind, address) in extras {
        if let Some(address) = address {
            writeln!(out, "  {kind} clients start from {address}")?;
        }
    }
    let login = match (&settings.password, settings.has_users()) {
        (Some(_), _) => " --askpass",
        (None, true) => " --user NAME --askpass",
        (None, false) => "",
    };
    let (first, last) = (nodes[0].resp.port(), nodes[nodes.len() - 1].resp.port());
    writeln!(out, "\nTry these, in two terminals:\n")?;
    writeln!(out, "  redis-cli -p {last}{tls}{login} subscribe news")?;
    writeln!(out, "  redis-cli -p {first}{tls}{login} publish news hello")
}
