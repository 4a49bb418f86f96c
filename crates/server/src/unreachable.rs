//! Closes RESP clients whose host has vanished. gRPC has pings for that.

use std::net::SocketAddr;
use std::sync::Arc;

use belfry_broker::CloseReason;
use belfry_net::UnreachableClients;

use crate::node::Node;

pub(crate) async fn close_clients(node: Arc<Node>, mut unreachable: UnreachableClients) {
    let mut was_failing = false;
    loop {
        let swept = unreachable.next().await;
        match &swept {
            Ok(addresses) if addresses.is_empty() => {}
            Ok(addresses) => {
                for outbox in node.broker.outboxes() {
                    // Without the scope of an IPv6 address.
                    let address = SocketAddr::new(outbox.address().ip(), outbox.address().port());
                    if !outbox.format().is_grpc() && addresses.contains(&address) {
                        outbox.close(CloseReason::Unreachable);
                    }
                }
            }
            Err(_) if was_failing => {}
            Err(error) => tracing::warn!(
                %error,
                "cannot ask the kernel (AF_NETLINK) about connections: a vanished client with messages in flight stays until TCP gives up"
            ),
        }
        was_failing = swept.is_err();
    }
}
