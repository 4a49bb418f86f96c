//! The tasks that carry a node's proposals to the leader's log.

use std::pin::pin;

use belfry_proto::peer::ForwardRequest;
use futures_util::stream::{FuturesUnordered, Stream, StreamExt};
use openraft::impls::ProgressResponder;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;

use crate::client::Link;
use crate::membership::{raise_level_if_due, stamp};
use crate::node::Node;
use crate::proposals::WINDOW;
use crate::status::NodeId;
use crate::store::Core;
use crate::types::{Command, RETRY};
use crate::wire::Wire;

/// Keeps a stream of this node's commands going to whoever leads.
pub async fn send_to_leader(node: &Node, core: &Core) {
    let mut status = node.status.subscribe();
    loop {
        let (leader, term) = node.leader().await;
        let (commands, stream) = mpsc::channel(WINDOW);
        let stream = ReceiverStream::new(stream);
        let deliver = async {
            if leader == node.id {
                return append_all(node, core, stream).await;
            }
            let requests = stream.map(|command| ForwardRequest {
                command: Some(command.to_wire()),
            });
            if let Ok(mut client) = Link::new(leader).client(node) {
                let _ = client.forward(node.request(Some(leader), requests)).await;
            }
        };
        let replaced = async {
            let is_new = |id: NodeId, new_term| (id.0, new_term) != (leader, term);
            let _ = status
                .wait_for(|now| now.leader.is_some_and(|id| is_new(id, now.term)))
                .await;
        };
        let refused = tokio::select! {
            // First, so that no command is sent on a stream that is about to go.
            biased;
            () = node.proposals.stream_outdated().notified() => false,
            () = replaced => false,
            () = feed(node, commands) => true,
            () = deliver => true,
        };
        if refused {
            sleep(RETRY).await;
        }
    }
}

async fn feed(node: &Node, commands: mpsc::Sender<Command>) {
    let proposals = &node.proposals;
    let mut sent = 0;
    loop {
        // What is never sealed is known not to have been applied.
        node.leader().await;
        let Some(command) = proposals.next(sent) else {
            proposals.sendable().notified().await;
            continue;
        };
        sent = command.sequence;
        if commands.send(command).await.is_err() {
            return;
        }
    }
}

/// On the leader: stamps and appends `commands` in order, until they end or one is refused.
pub async fn append_all(node: &Node, core: &Core, commands: impl Stream<Item = Command>) {
    let mut commands = pin!(commands);
    let mut outcomes = FuturesUnordered::new();
    loop {
        tokio::select! {
            command = commands.next() => {
                let Some(mut command) = command else { return };
                // So that a new cluster is at its level before its first write.
                if raise_level_if_due(node, core).await.is_err() {
                    return;
                }
                (command.time_ms, command.level) = (stamp(node).await, 0);
                let (responder, outcome) = ProgressResponder::complete_only();
                if core.client_write_ff(command, Some(responder)).await.is_err() {
                    return;
                }
                outcomes.push(outcome);
            }
            Some(outcome) = outcomes.next() => {
                if !matches!(outcome, Ok(Ok(_))) {
                    return;
                }
            }
        }
    }
}
