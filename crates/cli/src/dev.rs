//! `belfry dev`: a throwaway cluster in one process.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Result, anyhow};
use belfry_config::Settings;
use belfry_server::{Addresses, Server, StartError};
use futures_util::future::{FutureExt, join_all};
use tracing::Level;

use crate::serve::{host, run_until, stop_signal};

/// The distance between a node's RESP, gRPC, HTTP and peer ports.
const PORT_STEP: u16 = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes to start
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=25))]
    nodes: u16,
    /// The first node's Redis port. gRPC, HTTP and peers are 1000, 2000 and 3000 higher, and each
    /// further node is one higher
    #[arg(long, default_value_t = 6379, value_parser = clap::value_parser!(u16).range(1..=62000))]
    port: u16,
}

pub fn run(args: Args) -> Result<()> {
    let data = tempfile::Builder::new().prefix("belfry-dev-").tempdir()?;
    let address = |node: u16, listener: u16| {
        SocketAddr::from((Ipv4Addr::LOCALHOST, args.port + node + listener * PORT_STEP))
    };
    let common = Settings {
        peers: (0..args.nodes)
            .map(|node| address(node, 3).to_string())
            .collect(),
        log_level: Level::WARN,
        ..Settings::default()
    };
    host(&common, async {
        let stop = stop_signal()?.shared();
        let mut servers = Vec::new();
        for node in 0..args.nodes {
            let settings = Settings {
                resp: address(node, 0),
                grpc: address(node, 1),
                http: address(node, 2),
                peer: address(node, 3),
                data_dir: data.path().join(format!("node-{}", node + 1)),
                ..common.clone()
            };
            servers.push(Server::start(settings).await.map_err(|error| match error {
                StartError::Listen { address, cause, .. } => {
                    anyhow!("cannot listen on {address}: {cause}; choose other ports with --port")
                }
                other => other.into(),
            })?);
        }
        tokio::select! {
            () = stop.clone() => {}
            _ = join_all(servers.iter().map(Server::ready)) => {
                greet(&servers.iter().map(Server::addresses).collect::<Vec<_>>())?;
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

fn greet(nodes: &[Addresses]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(
        out,
        "belfry is ready. Ctrl-C stops it and discards its keys.\n"
    )?;
    writeln!(out, "  node  {:<17}{:<17}Status page", "Redis", "gRPC")?;
    for (number, node) in (1..).zip(nodes) {
        writeln!(
            out,
            "  {number:<6}{:<17}{:<17}http://{}/",
            node.resp, node.grpc, node.http
        )?;
    }
    let (first, last) = (nodes[0].resp.port(), nodes[nodes.len() - 1].resp.port());
    writeln!(out, "\nTry these, in two terminals:\n")?;
    writeln!(out, "  redis-cli -p {last} subscribe news")?;
    writeln!(out, "  redis-cli -p {first} publish news hello")
}
