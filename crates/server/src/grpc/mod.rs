//! The gRPC front-end: HTTP/2 connections, and what every call passes through.

mod batch;
mod input;
mod keyspace;
mod pubsub;
mod read_limit;
mod responses;
mod subscription;
mod watch;

use std::convert::Infallible;
use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;

use belfry_broker::Refused;
use belfry_config::User;
use belfry_net::{Incoming, RPC_CONNECTION_WINDOW, RPC_STREAM_WINDOW, Stream};
use belfry_proto::encoded::MAX_ELEMENTS;
use belfry_proto::encoded::keyspace_server::KeyspaceServer;
use belfry_proto::encoded::pub_sub_server::PubSubServer;
use belfry_proto::v1::{DESCRIPTORS, DRAINING_TRAILER, UNWRITTEN_TRAILER};
use hyper::server::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tonic::metadata::MetadataValue;
use tonic::service::Routes;
use tonic::{Request, Status};
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tower::ServiceExt;

pub(crate) use responses::{Responses, fields, is_message, notice};
pub(crate) use subscription::open as subscribe;

use crate::access::Denied;
use crate::admission::{ConnectionPermit, Full, REFUSAL_TIME};
use crate::node::{Node, Phase};
use crate::publish::ShuttingDown;

/// HTTP/2's default of 16 KiB would cost a system call for each 16 KiB.
const MAX_FRAME_BYTES: u32 = 1 << 20;
const MAX_STREAMS: u32 = 100_000;
/// Each takes one of the descriptors that are kept for Raft and the probes. The rest get no word.
const MAX_REFUSALS: usize = 32;
/// Like `/readyz`, this needs no password.
const HEALTH_PROBE: &str = "/grpc.health.v1.Health/Check";
const HEALTH_REQUEST_BYTES: usize = 1024;

/// Who makes a call. It is known before any of the request is decoded.
#[derive(Clone)]
pub(crate) struct Caller {
    pub user: Arc<User>,
    pub address: SocketAddr,
}

impl Caller {
    pub(crate) fn of<T>(request: &Request<T>) -> Result<Self, Status> {
        request
            .extensions()
            .get()
            .cloned()
            .ok_or_else(|| Status::unauthenticated("unknown caller"))
    }
}

pub(crate) async fn serve(node: Arc<Node>, mut incoming: Incoming<Stream>) {
    let routes = routes(&node);
    let refusals = Arc::new(Semaphore::new(MAX_REFUSALS));
    loop {
        let (stream, address) = incoming.accept().await;
        match node.admit() {
            Ok(permit) => drop(tokio::spawn(serve_client(
                permit,
                stream,
                address,
                routes.clone(),
            ))),
            Err(full) => {
                if let Ok(permit) = Arc::clone(&refusals).try_acquire_owned() {
                    tokio::spawn(refuse(http2(&node), stream, full, permit));
                }
            }
        }
    }
}

/// Answers a client's first calls with the reason why it is turned away.
async fn refuse(
    http2: http2::Builder<TokioExecutor>,
    stream: Stream,
    full: Full,
    _permit: OwnedSemaphorePermit,
) {
    let status = unavailable_with(UNWRITTEN_TRAILER, format!("{full} (max-connections)"));
    let answer = |_| {
        ready(Ok::<_, Infallible>(
            status.clone().into_http::<tonic::body::Body>(),
        ))
    };
    let stream = read_limit::ReadLimited::new(stream, CancellationToken::new());
    let connection =
        http2.serve_connection(TokioIo::new(stream), hyper::service::service_fn(answer));
    let _ = tokio::time::timeout(REFUSAL_TIME, connection).await;
}

fn routes(node: &Arc<Node>) -> Routes {
    let most = node.settings.max_command;
    let health = HealthReporter::new();
    tokio::spawn(report_health(Arc::clone(node), health.clone()));
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    const BUILT_IN: &str = "the descriptors are made by the build";
    Routes::new(
        PubSubServer::new(pubsub::Service(Arc::clone(node))).max_decoding_message_size(most),
    )
    .add_service(crate::cluster::service(node.raft.clone()))
    .add_service(
        KeyspaceServer::new(keyspace::Service(Arc::clone(node))).max_decoding_message_size(most),
    )
    .add_service(
        HealthServer::new(HealthService::from_health_reporter(health))
            .max_decoding_message_size(HEALTH_REQUEST_BYTES),
    )
    .add_service(reflection().build_v1().expect(BUILT_IN))
    .add_service(reflection().build_v1alpha().expect(BUILT_IN))
    .prepare()
}

/// Health follows `/readyz`.
async fn report_health(node: Arc<Node>, health: HealthReporter) {
    let mut phases = node.phase.subscribe();
    loop {
        let phase = *phases.borrow_and_update();
        let status = if phase == Phase::Ready {
            ServingStatus::Serving
        } else {
            ServingStatus::NotServing
        };
        for service in ["", "belfry.v1.PubSub"] {
            health.set_service_status(service, status).await;
        }
        if phase >= Phase::Draining || phases.changed().await.is_err() {
            return;
        }
    }
}

/// The HTTP/2 settings for clients and peers alike.
pub(crate) fn http2(node: &Node) -> http2::Builder<TokioExecutor> {
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .auto_date_header(false)
        .initial_stream_window_size(RPC_STREAM_WINDOW)
        .initial_connection_window_size(RPC_CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME_BYTES)
        .max_concurrent_streams(MAX_STREAMS)
        .keep_alive_interval(node.settings.keepalive)
        .keep_alive_timeout(node.settings.keepalive);
    builder
}

async fn serve_client(
    permit: ConnectionPermit,
    stream: Stream,
    address: SocketAddr,
    routes: Routes,
) {
    let node = permit.node();
    let authenticated = CancellationToken::new();
    if node.policy.anonymous().is_some() {
        authenticated.cancel();
    }
    let stream = read_limit::ReadLimited::new(stream, authenticated.clone());
    let call = |mut request: http::Request<hyper::body::Incoming>| {
        let header = request.headers().get(http::header::AUTHORIZATION);
        let user = node
            .policy
            .authorize_header(header.map(http::HeaderValue::as_bytes));
        let admitted = match user {
            // With TLS, a web page can reach this port, but it cannot set this content type.
            _ if !is_grpc(request.headers()) => Err(not_grpc()),
            Ok(user) => {
                authenticated.cancel();
                request.extensions_mut().insert(Caller { user, address });
                Ok(())
            }
            Err(_) if request.uri().path() == HEALTH_PROBE => Ok(()),
            Err(refusal) => Err(Status::unauthenticated(refusal.to_string()).into_http()),
        };
        let routed = admitted.map(|()| {
            routes
                .clone()
                .oneshot(request.map(|body| input::Counted::new(body, &node.input)))
        });
        async move {
            match routed {
                Ok(response) => response.await,
                Err(refusal) => Ok::<_, Infallible>(refusal),
            }
        }
    };
    let mut connection = std::pin::pin!(
        http2(node).serve_connection(TokioIo::new(stream), hyper::service::service_fn(call))
    );
    let login = tokio::time::timeout(node.settings.auth_timeout, authenticated.cancelled());
    tokio::select! {
        biased;
        _ = &mut connection => {}
        Err(_) = login => {}
        () = node.reached(Phase::Closing) => {
            connection.as_mut().graceful_shutdown();
            let _ = tokio::time::timeout(node.settings.shutdown_timeout, connection).await;
        }
    }
}

fn is_grpc(headers: &http::HeaderMap) -> bool {
    let content_type = headers.get(http::header::CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

fn not_grpc() -> http::Response<tonic::body::Body> {
    let mut response = http::Response::default();
    *response.status_mut() = http::StatusCode::UNSUPPORTED_MEDIA_TYPE;
    response
}

pub(crate) fn refusal(refused: Refused) -> Status {
    match refused {
        Refused::TooManySubscriptions(_) | Refused::NoRoomForSubscriptions(_) => {
            Status::resource_exhausted(refused.to_string())
        }
        _ => Status::invalid_argument(refused.to_string()),
    }
}

fn too_many_elements() -> Status {
    Status::invalid_argument(format!("a request may have {MAX_ELEMENTS} elements"))
}

impl From<Denied> for Status {
    fn from(denied: Denied) -> Self {
        Self::permission_denied(denied.to_string())
    }
}

impl From<ShuttingDown> for Status {
    fn from(error: ShuttingDown) -> Self {
        unavailable_with(DRAINING_TRAILER, error)
    }
}

/// The trailer tells a node's own refusal from a proxy's word that the node is gone.
fn unavailable_with(trailer: &'static str, cause: impl ToString) -> Status {
    let mut status = Status::unavailable(cause.to_string());
    status
        .metadata_mut()
        .insert(trailer, MetadataValue::from_static("true"));
    status
}
