//! The peer port: bus links, and calls from other nodes.

mod answers;
mod queries;

use std::sync::Arc;

use belfry_net::{Incoming, Purpose, Stream};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::task::JoinSet;

use crate::grpc;
use crate::node::Node;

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
