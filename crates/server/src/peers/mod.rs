//! The peer port: bus links, and calls from other nodes.

mod answers;
mod inbox;
mod queries;

use std::io;
use std::sync::Arc;

use belfry_broker::Broker;
use belfry_bus::{Bus, Config, Connector};
use belfry_config::Settings;
use belfry_net::{Incoming, PeerDialer, Purpose, Stream};
use belfry_store::Store;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinSet;

pub(crate) use queries::Queries;

use crate::grpc;
use crate::node::Node;

struct BusDialer(PeerDialer);

impl Connector for BusDialer {
    type Stream = Stream;

    async fn connect(&self, address: &str) -> io::Result<Stream> {
        self.0.connect(address, Purpose::Bus).await
    }
}

pub(crate) fn start_bus(
    settings: &Settings,
    node_id: u64,
    dialer: PeerDialer,
    broker: Arc<Broker>,
    store: Arc<Store>,
) -> Bus {
    let config = Config {
        ring_bytes: settings.replay_bytes,
        ring_age: settings.replay_age,
        max_message_bytes: settings.max_payload,
        interest_bytes: settings.max_interest,
        debt_file: Some(settings.data_dir.join("bus-debt")),
        ..Config::new(node_id)
    };
    let inbox = inbox::Inbox::new(Arc::clone(&broker), store);
    let bus = Bus::start(config, BusDialer(dialer), inbox);
    broker.observe(bus.registry_observer());
    bus
}

pub(crate) async fn serve(node: Arc<Node>, mut incoming: Incoming<(Purpose, Stream)>) {
    let routes = node
        .raft
        .service()
        .add_service(answers::service(Arc::clone(&node)))
        .prepare();
    let mut connections = JoinSet::new();
    loop {
        let ((purpose, stream), _) = incoming.accept().await;
        while connections.try_join_next().is_some() {}
        match purpose {
            Purpose::Bus => {
                let bus = node.bus.clone();
                connections.spawn(async move { bus.accept(stream).await })
            }
            // These go to Raft's thread, where a flood of messages cannot hold up a heartbeat.
            Purpose::Rpc => {
                let (http2, routes) =
                    (grpc::http2(&node), TowerToHyperService::new(routes.clone()));
                let calls = async move {
                    if let Ok(stream) = stream.move_to_this_runtime() {
                        let _ = http2.serve_connection(TokioIo::new(stream), routes).await;
                    }
                };
                connections.spawn_on(calls, node.raft.runtime())
            }
        };
    }
}
