//! What the service's calls share: running commands, and sending responses.

use std::sync::Arc;

use belfry_keyspace::{Command, StreamId};
use belfry_proto::encoded::Encoded;
use belfry_resp::put_command;
use belfry_store::{Batch, Outcome};
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::grpc::status::write_failure;
use crate::node::{Node, Phase};
use crate::publish::ShuttingDown;

pub(super) type Responses = ReceiverStream<Result<Encoded, Status>>;
pub(super) type Sender = mpsc::Sender<Result<Encoded, Status>>;

/// Runs `serve` in a task, until it ends, the client goes or the node shuts down.
pub(super) fn respond<Serve>(node: &Arc<Node>, serve: impl FnOnce(Sender) -> Serve) -> Responses
where
    Serve: Future<Output = Result<(), Status>> + Send + 'static,
{
    let (sender, receiver) = mpsc::channel(1);
    let (node, serve) = (Arc::clone(node), serve(sender.clone()));
    tokio::spawn(async move {
        let outcome = tokio::select! {
            biased;
            () = sender.closed() => return,
            () = node.reached(Phase::Draining) => Err(ShuttingDown.into()),
            outcome = serve => outcome,
        };
        if let Err(status) = outcome {
            let _ = sender.send(Err(status)).await;
        }
    });
    ReceiverStream::new(receiver)
}

pub(super) async fn send(out: &Sender, response: Vec<u8>) -> Result<(), Status> {
    let sent = out.send(Ok(Encoded(vec![response.into()]))).await;
    sent.map_err(|_| Status::cancelled("the client has gone"))
}

pub(super) fn command(words: &[&[u8]]) -> &'static Command {
    Command::of(words).expect("a stream command")
}

pub(super) fn add(batch: &mut Batch<'_>, words: &[&[u8]]) {
    let mut encoded = Vec::new();
    put_command(&mut encoded, words);
    batch.add_key(command(words).flags, &encoded);
}

pub(super) fn parse_id(text: &[u8]) -> Result<StreamId, Status> {
    let complaint = "an entry id is a number, or two with a dash between them";
    StreamId::parse(text).ok_or_else(|| Status::invalid_argument(complaint))
}

pub(super) fn malformed() -> Status {
    Status::invalid_argument("the request is malformed")
}

pub(super) async fn write_batch(node: &Node, batch: &Batch<'_>) -> Result<Box<Outcome>, Status> {
    let pending = node.keys.propose(batch, Default::default(), Bytes::new());
    Ok(node
        .keys
        .resolve(pending.await.map_err(write_failure)?)
        .await)
}
