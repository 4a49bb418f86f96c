//! Answers other nodes' calls.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use belfry_blocks::BlockId;
use belfry_proto::peer::raft_server::{Raft, RaftServer};
use belfry_proto::peer::{self, RaftEnvelope};
use bytes::Bytes;
use futures_util::stream::{BoxStream, Stream, StreamExt};
use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use prost::Message;
use tokio::sync::mpsc;
use tonic::service::Routes;
use tonic::{Request, Response, Result, Status, Streaming};

use crate::client::unavailable;
use crate::files::blocking;
use crate::node::{ENVELOPE, Node};
use crate::proposals::MAX_PROPOSAL_BYTES;
use crate::store::Core;
use crate::types::{Command, Types, Vote};
use crate::wire::Wire;
use crate::{blocks, forward, membership, reads};

/// The largest proposal, behind what a command and an append request may already hold.
const MAX_MESSAGE_BYTES: usize = MAX_PROPOSAL_BYTES + (8 << 20);

pub fn service(node: Arc<Node>) -> Routes {
    Routes::new(RaftServer::new(Service(node)).max_decoding_message_size(MAX_MESSAGE_BYTES))
}

struct Service(Arc<Node>);

fn envelope<T>(request: &Request<T>) -> Result<RaftEnvelope> {
    let bytes = request
        .metadata()
        .get_bin(ENVELOPE)
        .and_then(|value| value.to_bytes().ok());
    let envelope = bytes.and_then(|bytes| RaftEnvelope::decode(bytes).ok());
    envelope.ok_or_else(|| Status::invalid_argument("the call has no envelope"))
}

impl Service {
    /// Lets in a call from this node's cluster that is meant for this node.
    fn admit<T>(&self, request: &Request<T>) -> Result<(RaftEnvelope, Core)> {
        let (node, envelope) = (&self.0, envelope(request)?);
        if envelope.recipient.or(envelope.leveled_recipient) != Some(node.id) {
            membership::note_other_cluster(node, &envelope);
            return Err(unavailable("another node has this address now"));
        }
        if envelope.required_level > node.options.max_level {
            return Err(unavailable(
                "this node is too old for the cluster's feature level",
            ));
        }
        let core = node.core()?;
        let cluster = envelope
            .cluster
            .ok_or_else(|| unavailable("the caller is in no cluster"))?;
        // Only a cluster that has made this node a member calls it by its id.
        if node.cluster().is_none() {
            node.enter(cluster)?;
        }
        if node.cluster() != Some(cluster) {
            return Err(unavailable("this node belongs to another cluster"));
        }
        node.members
            .heard(envelope.sender, &envelope.sender_address);
        node.members
            .heard_level(envelope.sender, envelope.max_level);
        Ok((envelope, core))
    }
}

/// The messages of a stream, up to its end or its first error.
fn messages<T>(request: Request<Streaming<T>>) -> impl Stream<Item = T> {
    request
        .into_inner()
        .scan((), |(), message| ready(message.ok()))
}

/// openraft takes this for granted.
fn is_consecutive(request: &AppendEntriesRequest<Types>) -> bool {
    let mut previous = request.prev_log_id;
    request.entries.iter().all(|entry| {
        let follows =
            previous < Some(entry.log_id) && previous.index() == entry.log_id.index.checked_sub(1);
        previous = Some(entry.log_id);
        follows
    })
}

#[tonic::async_trait]
impl Raft for Service {
    type AppendStream = BoxStream<'static, Result<peer::AppendResponse>>;
    type ReadIndexStreamStream = BoxStream<'static, Result<peer::ReadIndexStreamResponse>>;

    async fn append(
        &self,
        request: Request<Streaming<peer::AppendRequest>>,
    ) -> Result<Response<Self::AppendStream>> {
        let (envelope, core) = self.admit(&request)?;
        self.0
            .replica
            .note_leader(envelope.time_ms, envelope.last_index);
        let node = self.0.clone();
        let requests = messages(request)
            .inspect(move |request| node.leader_lost_quorum.store(request.stranded, Relaxed))
            .map(AppendEntriesRequest::from_wire)
            .take_while(|request| ready(is_consecutive(request)));
        let responses = core.stream_append(requests);
        let responses = responses.map(|result| Ok(result.map_err(unavailable)?.to_wire()));
        Ok(Response::new(responses.boxed()))
    }

    async fn vote(
        &self,
        request: Request<peer::VoteRequest>,
    ) -> Result<Response<peer::VoteResponse>> {
        let (_, core) = self.admit(&request)?;
        let message = request.into_inner();
        let request = VoteRequest {
            vote: Vote::from_field(message.vote),
            last_log_id: message.last.map(Wire::from_wire),
            leadership_transfer_from: message.handed_over_by.map(Wire::from_wire),
        };
        let response = if message.pre_vote {
            core.pre_vote(request).await
        } else {
            core.vote(request).await
        };
        let response = response.map_err(unavailable)?;
        Ok(Response::new(peer::VoteResponse {
            vote: Some(response.vote.to_wire()),
            last: response.last_log_id.as_ref().map(Wire::to_wire),
            granted: response.vote_granted,
        }))
    }

    async fn hand_over(
        &self,
        request: Request<peer::HandOverRequest>,
    ) -> Result<Response<peer::HandOverResponse>> {
        let (_, core) = self.admit(&request)?;
        let message = request.into_inner();
        if message.successor == self.0.id && self.0.is_stepping_down.load(Relaxed) {
            return Err(unavailable("this node is stopping too"));
        }
        let (vote, last) = (
            Vote::from_field(message.vote),
            message.last.map(Wire::from_wire),
        );
        let request = TransferLeaderRequest::new(vote, message.successor, last);
        core.handle_transfer_leader(request)
            .await
            .map_err(unavailable)?
            .map_err(unavailable)?;
        Ok(Response::new(peer::HandOverResponse {}))
    }

    async fn install_snapshot(
        &self,
        request: Request<Streaming<peer::InstallSnapshotRequest>>,
    ) -> Result<Response<peer::InstallSnapshotResponse>> {
        let (envelope, core) = self.admit(&request)?;
        let snapshots = self.0.replica.snapshots.clone();
        let (chunks, mut received) = mpsc::channel::<Bytes>(4);
        let write = blocking(move || {
            let mut chunks = std::iter::from_fn(|| received.blocking_recv());
            snapshots.receive(|file| chunks.try_for_each(|chunk| file.write_all(&chunk)))
        });
        let read = async move {
            let (mut messages, mut vote) = (messages(request), None);
            while let Some(message) = messages.next().await {
                vote = message.vote;
                if chunks.send(message.chunk).await.is_err() {
                    break;
                }
            }
            Vote::from_field(vote)
        };
        let (snapshot, vote) = tokio::join!(write, read);
        let snapshot = snapshot.map_err(|error| {
            tracing::warn!(%error, "cannot receive a snapshot");
            match error.kind() {
                std::io::ErrorKind::InvalidData => Status::data_loss(error.to_string()),
                _ => error.into(),
            }
        })?;
        tracing::info!(
            bytes = snapshot.bytes,
            block_bytes = snapshot.block_bytes(),
            "catching up from the leader's snapshot"
        );
        let mut members = Vec::new();
        for (&id, member) in snapshot.applied.meta.last_membership.membership().nodes() {
            self.0.members.introduce(id, &member.addr);
            members.push(id);
        }
        blocks::fetch_all(&self.0, envelope.sender, members, snapshot.blocks.clone())
            .await
            .inspect_err(|error| tracing::warn!(%error, "cannot copy a snapshot's blocks"))?;
        let response = core
            .install_full_snapshot(vote, snapshot.into())
            .await
            .map_err(unavailable)?;
        Ok(Response::new(peer::InstallSnapshotResponse {
            vote: Some(response.vote.to_wire()),
        }))
    }

    async fn fetch_block(
        &self,
        request: Request<peer::FetchBlockRequest>,
    ) -> Result<Response<peer::FetchBlockResponse>> {
        self.admit(&request)?;
        let id = request.get_ref().id[..].try_into().map(BlockId::from_bytes);
        let id = id.map_err(|_| Status::invalid_argument("that is no block's id"))?;
        let block = blocks::read_local(&self.0, id).await?;
        Ok(Response::new(peer::FetchBlockResponse { block }))
    }

    async fn forward(
        &self,
        request: Request<Streaming<peer::ForwardRequest>>,
    ) -> Result<Response<peer::ForwardResponse>> {
        let (_, core) = self.admit(&request)?;
        let commands = messages(request).map(|message| Command::from_field(message.command));
        forward::append_all(&self.0, &core, commands).await;
        Ok(Response::new(peer::ForwardResponse {}))
    }

    async fn read_index(
        &self,
        request: Request<peer::ReadIndexRequest>,
    ) -> Result<Response<peer::ReadIndexResponse>> {
        let (_, core) = self.admit(&request)?;
        let index = reads::read_index(&core).await?;
        Ok(Response::new(peer::ReadIndexResponse { index }))
    }

    async fn read_index_stream(
        &self,
        request: Request<Streaming<peer::ReadIndexStreamRequest>>,
    ) -> Result<Response<Self::ReadIndexStreamStream>> {
        let (envelope, core) = self.admit(&request)?;
        let node = self.0.clone();
        let answers = messages(request).then(move |message| {
            let (node, core, vote) = (node.clone(), core.clone(), Vote::from_field(message.vote));
            async move {
                let index = reads::read_index_for(&node, &core, envelope.sender, vote).await?;
                Ok(peer::ReadIndexStreamResponse { index })
            }
        });
        Ok(Response::new(answers.boxed()))
    }

    async fn greet(
        &self,
        request: Request<peer::GreetRequest>,
    ) -> Result<Response<peer::GreetResponse>> {
        Ok(Response::new(membership::answer_greeting(
            &self.0,
            &envelope(&request)?,
        )))
    }

    async fn join(
        &self,
        request: Request<peer::JoinRequest>,
    ) -> Result<Response<peer::JoinResponse>> {
        let (node, envelope) = (self.0.clone(), envelope(&request)?);
        // A change of membership runs to its end even if the caller hangs up.
        let admission = tokio::spawn(async move { membership::admit(&node, envelope).await });
        let membership = Some(admission.await.map_err(unavailable)??.to_wire());
        Ok(Response::new(peer::JoinResponse { membership }))
    }

    async fn expel(
        &self,
        request: Request<peer::ExpelRequest>,
    ) -> Result<Response<peer::ExpelResponse>> {
        self.admit(&request)?;
        let expulsion = tokio::spawn(membership::expel(self.0.clone(), request.into_inner().node));
        expulsion.await.map_err(unavailable)??;
        Ok(Response::new(peer::ExpelResponse {}))
    }

    async fn dismiss(
        &self,
        request: Request<peer::DismissRequest>,
    ) -> Result<Response<peer::DismissResponse>> {
        self.admit(&request)?;
        self.0.leave();
        Ok(Response::new(peer::DismissResponse {}))
    }
}
