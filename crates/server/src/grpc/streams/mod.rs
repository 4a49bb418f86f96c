//! The `Streams` service. Its calls are the Redis commands that they resemble.

mod append;
mod calls;
mod consume;
mod consume_requests;
mod entries;
mod read;

use std::sync::Arc;

use belfry_keyspace::{Reader, STREAM_LEVEL};
use belfry_proto::encoded::Undecoded;
use belfry_proto::encoded::streams_server::Streams;
use belfry_proto::v1::{
    AppendResponse, AppendStreamResponse, GroupInfo, InfoRequest, InfoResponse, ReadRequest,
};
use belfry_raft::unix_time_ms;
use futures_util::stream::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::caller::Caller;
use super::encoded::{self, Bypassed};
use super::key_client::Client;
use super::status::unavailable;
use crate::node::Node;
use calls::respond;

pub(super) struct Service(pub Arc<Node>);

type Answered<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Streams for Service {
    type AppendStreamStream = BoxStream<'static, Result<AppendStreamResponse, Status>>;
    type ReadStream = Bypassed;
    type ConsumeStream = Bypassed;

    async fn append(&self, request: Request<Undecoded>) -> Answered<AppendResponse> {
        let Caller { user, .. } = self.caller(Caller::of(&request)?).await?;
        let id = append::one(&self.0, &user, request.get_ref()).await?;
        Ok(Response::new(AppendResponse { id: id.to_string() }))
    }

    async fn append_stream(
        &self,
        request: Request<Streaming<Undecoded>>,
    ) -> Answered<Self::AppendStreamStream> {
        let Caller { user, .. } = self.caller(Caller::of(&request)?).await?;
        let responses = append::each(Arc::clone(&self.0), user, request.into_inner());
        Ok(Response::new(responses))
    }

    async fn read(&self, request: Request<ReadRequest>) -> Answered<Bypassed> {
        let caller = self.caller(Caller::of(&request)?).await?;
        let opened = read::open(&self.0, caller, request.into_inner()).await;
        opened.map(encoded::response)
    }

    async fn consume(&self, request: Request<Streaming<Undecoded>>) -> Answered<Bypassed> {
        let caller = self.caller(Caller::of(&request)?).await?;
        let (node, requests) = (Arc::clone(&self.0), request.into_inner());
        let serve = async move |out| consume::serve(&node, caller, requests, &out).await;
        Ok(encoded::response(respond(&self.0, serve)))
    }

    async fn info(&self, request: Request<InfoRequest>) -> Answered<InfoResponse> {
        let InfoRequest { db, key } = request.get_ref();
        let client = Client::of(&self.0, Caller::of(&request)?, *db)?;
        let look = |db: &mut Reader| Ok(db.stream(key)?.map(describe));
        let (info, _) = client.read(key, false, look).await?;
        (info.map(Response::new)).ok_or_else(|| Status::not_found("there is no such stream"))
    }
}

impl Service {
    /// Passes the caller on once the cluster can have streams.
    async fn caller(&self, caller: Caller) -> Result<Caller, Status> {
        let reached = self.0.raft.require_level(STREAM_LEVEL).await;
        reached.map_err(|error| match error {
            belfry_raft::Error::UpgradeNeeded { .. } => {
                Status::failed_precondition(error.to_string())
            }
            _ => unavailable(error),
        })?;
        Ok(caller)
    }
}

fn describe(stream: &belfry_keyspace::Stream) -> InfoResponse {
    let groups = stream.groups().map(|group| GroupInfo {
        name: group.name().to_vec().into(),
        consumers: group.consumer_count() as u64,
        pending: group.pending_count() as u64,
        last_delivered_id: group.last_delivered().to_string(),
        lag: stream.lag(group),
        oldest_pending_ms: group.longest_held_ms(unix_time_ms()),
    });
    InfoResponse {
        length: stream.len(),
        first_id: stream.first_id().map_or(String::new(), |id| id.to_string()),
        last_id: stream.last_id().to_string(),
        entries_added: stream.entries_added(),
        disk_bytes: stream.sealed_bytes(),
        groups: groups.collect(),
    }
}
