//! Answers other nodes' questions about this node.

use std::sync::Arc;

use belfry_broker::{Broker, Namespace, Refused};
use belfry_proto::peer::query_server::{Query, QueryServer};
use belfry_proto::peer::{
    self, CountsRequest, CountsResponse, IntroduceRequest, IntroduceResponse, NamedClientsRequest,
    NamedClientsResponse, NamesRequest, NamesResponse, ReportRequest, ReportResponse,
};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};

use crate::grpc::refusal;
use crate::http::report;
use crate::node::Node;
use crate::resp::describe_named_clients;

const PAGE_NAMES: usize = 1024;

pub(super) struct Answers(Arc<Node>);

/// Peers are authenticated, and have bounded their requests by their own limits.
pub(super) fn service(node: Arc<Node>) -> QueryServer<Answers> {
    QueryServer::new(Answers(node)).max_decoding_message_size(usize::MAX)
}

pub(super) fn local_names(
    broker: &Broker,
    namespace: Namespace,
    pattern: Option<&[u8]>,
) -> Result<Vec<Bytes>, Refused> {
    let glob = pattern
        .map(|pattern| broker.limits().compile(pattern))
        .transpose()?;
    let names = broker.names(namespace, |name| {
        glob.as_ref().is_none_or(|glob| glob.matches(name))
    });
    Ok(names.into_iter().map(Bytes::from_owner).collect())
}

pub(super) fn local_counts(broker: &Broker, namespace: Namespace, names: &[Bytes]) -> Vec<u64> {
    names
        .iter()
        .map(|name| broker.subscribers(namespace, name) as u64)
        .collect()
}

#[tonic::async_trait]
impl Query for Answers {
    type NamesStream = BoxStream<'static, Result<NamesResponse, Status>>;

    /// Answers at once and lists afterwards, so that the asker can tell a long list from a dead node.
    async fn names(
        &self,
        request: Request<NamesRequest>,
    ) -> Result<Response<Self::NamesStream>, Status> {
        let (broker, request) = (Arc::clone(&self.0.broker), request.into_inner());
        let pages = aside(move || {
            let names = local_names(
                &broker,
                namespace(request.namespace()),
                request.pattern.as_deref(),
            )
            .map_err(refusal)?;
            let pages: Vec<_> = names
                .chunks(PAGE_NAMES)
                .map(|page| {
                    Ok(NamesResponse {
                        names: page.to_vec(),
                    })
                })
                .collect();
            Ok(stream::iter(pages))
        });
        Ok(Response::new(stream::once(pages).try_flatten().boxed()))
    }

    async fn counts(
        &self,
        request: Request<CountsRequest>,
    ) -> Result<Response<CountsResponse>, Status> {
        let (broker, request) = (Arc::clone(&self.0.broker), request.into_inner());
        let counts = aside(move || {
            Ok(local_counts(
                &broker,
                namespace(request.namespace()),
                &request.names,
            ))
        })
        .await?;
        Ok(Response::new(CountsResponse { counts }))
    }

    async fn named_clients(
        &self,
        _: Request<NamedClientsRequest>,
    ) -> Result<Response<NamedClientsResponse>, Status> {
        let node = Arc::clone(&self.0);
        let lines = aside(move || Ok(describe_named_clients(&node))).await?;
        Ok(Response::new(NamedClientsResponse { lines }))
    }

    async fn report(&self, _: Request<ReportRequest>) -> Result<Response<ReportResponse>, Status> {
        let node = Arc::clone(&self.0);
        aside(move || Ok(Response::new(report::of(&node)))).await
    }

    async fn introduce(
        &self,
        request: Request<IntroduceRequest>,
    ) -> Result<Response<IntroduceResponse>, Status> {
        let peer = request.into_inner().node.unwrap_or_default();
        let node = Some(self.0.discovery.answer(peer));
        Ok(Response::new(IntroduceResponse { node }))
    }
}

/// Keeps a large registry from holding up the other calls between nodes.
async fn aside<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Status::internal(error.to_string()))?
}

fn namespace(namespace: peer::Namespace) -> Namespace {
    match namespace {
        peer::Namespace::Unspecified | peer::Namespace::Channel => Namespace::Channel,
        peer::Namespace::Pattern => Namespace::Pattern,
        peer::Namespace::Shard => Namespace::Shard,
    }
}
