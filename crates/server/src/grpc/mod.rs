//! The gRPC front-end: its listener and its services.

mod batch;
mod caller;
mod cluster;
mod connection;
mod cursors;
mod encoded;
mod health;
mod http2;
mod key_client;
mod key_pipeline;
mod keyspace;
mod pieces;
mod pubsub;
mod responses;
mod status;
mod streams;
mod subscription;
mod watch;

use std::sync::Arc;

use belfry_net::{Incoming, RPC_CONNECTION_WINDOW, RPC_STREAM_WINDOW, Stream};
use belfry_proto::encoded::keyspace_server::KeyspaceServer;
use belfry_proto::encoded::pub_sub_server::PubSubServer;
use belfry_proto::encoded::streams_server::StreamsServer;
use belfry_proto::v1::{DESCRIPTORS, UNWRITTEN_TRAILER};
use hyper::server::conn::http2::Builder;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

pub(crate) use caller::Caller;
pub(crate) use cursors::{keep_cursors_fresh, refresh_cursors};
pub(crate) use pieces::{fields, is_message};
pub(crate) use responses::Responses;
pub(crate) use status::refusal;
pub(crate) use subscription::open as subscribe;

use crate::admission::{Full, REFUSAL_TIME};
use crate::flusher::Flusher;
use crate::node::Node;
use http2::{Connection, MAX_FRAME_BYTES, MAX_STREAMS, Output, ReadLimit, Responder};

/// Each takes one of the descriptors that are kept for Raft and the probes. The rest get no word.
const MAX_REFUSALS: usize = 32;

pub(crate) async fn serve(node: Arc<Node>, mut incoming: Incoming<Stream>) {
    let health_ended = CancellationToken::new();
    let routes = routes(&node, health_ended.clone()).await;
    let shared = connection::Shared::new(&node, routes, health_ended);
    let refusals = Arc::new(Semaphore::new(MAX_REFUSALS));
    for flusher in Flusher::start_all() {
        let (stream, address) = incoming.accept().await;
        match node.admit() {
            Ok(permit) => drop(tokio::spawn(connection::serve(
                permit,
                stream,
                address,
                shared.clone(),
                flusher,
            ))),
            Err(full) => {
                if let Ok(permit) = Arc::clone(&refusals).try_acquire_owned() {
                    tokio::spawn(refuse(Arc::clone(&node), stream, flusher, full, permit));
                }
            }
        }
    }
}

/// Answers a client's first calls with the reason why it is turned away.
async fn refuse(
    node: Arc<Node>,
    stream: Stream,
    flusher: Flusher<Output>,
    full: Full,
    _permit: OwnedSemaphorePermit,
) {
    let status = status::unavailable_with(UNWRITTEN_TRAILER, format!("{full} (max-connections)"));
    let answer = |_, mut responder: Responder| {
        let status = status.clone();
        Some(async move { responder.fail(status).await })
    };
    let refusing = async {
        if let Some(mut connection) =
            Connection::accept(&node, stream, ReadLimit::new(), flusher).await
        {
            connection.serve(answer).await;
        }
    };
    let _ = tokio::time::timeout(REFUSAL_TIME, refusing).await;
}

async fn routes(node: &Arc<Node>, health_ended: CancellationToken) -> Routes {
    let most = node.settings.max_command;
    let health = health::service(node, health_ended).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    const BUILT_IN: &str = "the descriptors are made by the build";
    Routes::new(
        PubSubServer::new(pubsub::Service(Arc::clone(node))).max_decoding_message_size(most),
    )
    .add_service(cluster::service(node.raft.clone()))
    .add_service(
        KeyspaceServer::new(keyspace::Service(Arc::clone(node))).max_decoding_message_size(most),
    )
    .add_service(
        StreamsServer::new(streams::Service(Arc::clone(node))).max_decoding_message_size(most),
    )
    .add_service(health)
    .add_service(reflection().build_v1().expect(BUILT_IN))
    .add_service(reflection().build_v1alpha().expect(BUILT_IN))
    .prepare()
}

/// The HTTP/2 settings for peers, which are few and trusted.
pub(crate) fn http2(node: &Node) -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .initial_stream_window_size(RPC_STREAM_WINDOW)
        .initial_connection_window_size(RPC_CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_concurrent_streams(MAX_STREAMS)
        // A node that has been paused finds many calls that their callers have given up on.
        .max_pending_accept_reset_streams(MAX_STREAMS as usize)
        .max_local_error_reset_streams(None)
        .keep_alive_interval(node.settings.keepalive)
        .keep_alive_timeout(node.settings.keepalive);
    builder
}
