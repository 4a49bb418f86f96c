//! openraft's calls to other nodes.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use belfry_proto::peer;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use openraft::{BasicNode, RaftNetworkFactory};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::ReaderStream;
use tonic::{Code, Status};

use crate::client::{CALL_TIMEOUT, Link, promptly, unavailable, within};
use crate::node::Node;
use crate::store::SnapshotFile;
use crate::types::{LARGE_MESSAGE_BYTES, Types, Vote, weight};
use crate::wire::Wire;

const SNAPSHOT_CHUNK_BYTES: usize = 256 << 10;

/// How long a follower may take to accept one chunk of a snapshot.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(30);

/// The time allowed for moving or loading `bytes`, at a megabyte a second.
fn allowance(bytes: u64) -> Duration {
    CALL_TIMEOUT + Duration::from_micros(bytes)
}

pub struct Network(pub Arc<Node>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, target: u64, member: &BasicNode) -> Peer {
        self.0.members.introduce(target, &member.addr);
        Peer {
            node: self.0.clone(),
            link: Link::new(target),
        }
    }
}

/// openraft makes separate ones for replication, heartbeats and snapshots.
pub struct Peer {
    node: Arc<Node>,
    link: Link,
}

impl Peer {
    fn request<T>(&self, message: T) -> tonic::Request<T> {
        self.node.request(Some(self.link.target), message)
    }

    fn failed(&mut self, status: Status) -> Unreachable<Types> {
        self.link.hang_up();
        Unreachable::new(&status)
    }

    async fn ask_for_vote(
        &mut self,
        request: VoteRequest<Types>,
        pre_vote: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let request = self.request(peer::VoteRequest {
            vote: Some(request.vote.to_wire()),
            last: request.last_log_id.as_ref().map(Wire::to_wire),
            handed_over_by: request.leadership_transfer_from.as_ref().map(Wire::to_wire),
            pre_vote,
        });
        let call = async { self.link.client(&self.node)?.vote(request).await };
        let response = promptly(call).await.map_err(|status| self.failed(status))?;
        let (vote, last) = (
            Vote::from_field(response.vote),
            response.last.map(Wire::from_wire),
        );
        Ok(VoteResponse::new(vote, last, response.granted))
    }

    /// `owed` yields the size of each request as it is sent, so only an answer that is due can be late.
    async fn append(
        &mut self,
        requests: impl Stream<Item = peer::AppendRequest> + Send + 'static,
        owed: mpsc::UnboundedReceiver<u64>,
    ) -> Result<BoxStream<'_, Appended>, RPCError<Types>> {
        let request = self.request(requests);
        let call = async { self.link.client(&self.node)?.append(request).await };
        let responses = promptly(call).await.map_err(|status| self.failed(status))?;
        let results = stream::try_unfold(
            (self, owed, responses),
            |(peer, mut owed, mut responses)| async move {
                let bytes = owed.recv().await;
                let response = within(allowance(bytes.unwrap_or(0)), responses.message()).await;
                let response = response.and_then(|response| match (bytes, response) {
                    (Some(_), None) => Err(unavailable("the stream ended with an answer due")),
                    (_, response) => Ok(response),
                });
                let response = response.map_err(|status| peer.failed(status))?;
                Ok(response.map(|response| (Wire::from_wire(response), (peer, owed, responses))))
            },
        );
        Ok(results.boxed())
    }

    async fn send_snapshot(
        &mut self,
        vote: Vote,
        mut snapshot: SnapshotFile,
    ) -> tonic::Result<Vote> {
        let loading = allowance(snapshot.bytes + snapshot.block_bytes()) + CHUNK_TIMEOUT;
        // The follower asks for the blocks before it answers.
        let _lease = snapshot.lease.take();
        let file = tokio::fs::File::from_std(snapshot.into_file()?);
        let mut chunks = ReaderStream::with_capacity(file, SNAPSHOT_CHUNK_BYTES);
        let (requests, stream) = mpsc::channel(2);
        let feed = async move {
            while let Some(chunk) = chunks.next().await {
                let request = peer::InstallSnapshotRequest {
                    vote: Some(vote.to_wire()),
                    chunk: chunk?,
                };
                requests
                    .send_timeout(request, CHUNK_TIMEOUT)
                    .await
                    .map_err(unavailable)?;
            }
            drop(requests);
            within(loading, std::future::pending()).await
        };
        let mut client = self.link.client(&self.node)?;
        let response = tokio::select! {
            response = client.install_snapshot(self.request(ReceiverStream::new(stream))) => response,
            failure = feed => failure,
        };
        Ok(Wire::from_field(response?.into_inner().vote))
    }
}

type Appended = Result<AppendResult<Types>, RPCError<Types>>;

impl NetStreamAppend<Types> for Peer {
    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Appended>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let (sent, owed) = mpsc::unbounded_channel();
        let node = self.node.clone();
        let requests = stream::unfold(Some((input, sent, node)), |state| async {
            let (mut input, sent, node) = state?;
            let request = input.next().await?;
            let bytes = request
                .entries
                .iter()
                .map(|entry| weight(&entry.payload))
                .sum();
            let _ = sent.send(bytes);
            let stranded = node.has_lost_quorum.load(Relaxed);
            let message = peer::AppendRequest {
                stranded,
                ..request.to_wire()
            };
            // openraft goes on in a new stream.
            Some((
                message,
                (bytes <= LARGE_MESSAGE_BYTES).then_some((input, sent, node)),
            ))
        });
        // The envelope names the level once. At a new one, the peer must accept a new envelope.
        let directory = self.node.directory.clone();
        let level = directory.identity().format;
        let requests = requests.take_while(move |_| ready(directory.identity().format == level));
        Box::pin(self.append(requests, owed))
    }
}

impl NetVote<Types> for Peer {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(request, true).await
    }
}

impl NetSnapshot<Types> for Peer {
    type SnapshotData = SnapshotFile;

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, SnapshotFile>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let sent = tokio::select! {
            sent = self.send_snapshot(vote, snapshot.snapshot) => sent,
            closed = cancel => return Err(closed.into()),
        };
        if sent
            .as_ref()
            .is_err_and(|status| status.code() == Code::DataLoss)
        {
            tracing::error!("this node's snapshot is damaged; writing a new one");
            self.node.snapshot_wanted.notify_one();
        }
        Ok(SnapshotResponse::new(
            sent.map_err(|status| self.failed(status))?,
        ))
    }
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let successor = *request.to_node_id();
        let request = self.request(peer::HandOverRequest {
            vote: Some(request.from_leader().to_wire()),
            successor,
            last: request.last_log_id().map(Wire::to_wire),
        });
        let call = async { self.link.client(&self.node)?.hand_over(request).await };
        let outcome = promptly(call).await;
        if outcome.is_err() && successor == self.link.target {
            self.node.hand_over_failed.notify_waiters();
        }
        outcome.map_err(|status| self.failed(status))?;
        Ok(Ok(()))
    }
}

impl NetBackoff<Types> for Peer {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}
