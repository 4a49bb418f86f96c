//! One client's connection, and what each of its calls passes through.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::Poll;

use belfry_broker::CloseReason;
use belfry_config::{AuthError, User};
use belfry_net::Stream;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tonic::service::Routes;
use tower::ServiceExt;

use super::caller::Caller;
use super::health;
use super::http2::{Connection, Output, ReadLimit, RequestBody, Responder};
use crate::admission::REFUSAL_TIME;
use crate::flusher::Flusher;
use crate::logins::Listener;
use crate::node::{Node, Phase};
use crate::permit::ConnectionPermit;

/// A proxy may carry the calls of several users on one connection.
const REMEMBERED_LOGINS: usize = 16;
/// With this many health calls open, a connection without a login is read no further.
const OPEN_PROBES: usize = 32;
const MAX_PROBE_CONNECTIONS: usize = 1024;

/// What all connections share.
#[derive(Clone)]
pub(super) struct Shared {
    routes: Routes,
    /// Connections that stay without a login, for health checks, must leave room for the others.
    probe_connections: Arc<Semaphore>,
    health_ended: CancellationToken,
}

impl Shared {
    pub(super) fn new(node: &Node, routes: Routes, health_ended: CancellationToken) -> Self {
        let probe_connections = node.admission.limit.div_ceil(4).min(MAX_PROBE_CONNECTIONS);
        Self {
            routes,
            probe_connections: Arc::new(Semaphore::new(probe_connections)),
            health_ended,
        }
    }
}

struct Client {
    node: Arc<Node>,
    address: SocketAddr,
    shared: Shared,
    limit: Arc<ReadLimit>,
    /// The fingerprints of headers that were accepted. Their calls are neither checked again nor throttled.
    logins: Mutex<VecDeque<(u64, Arc<User>)>>,
    refused: Mutex<VecDeque<u64>>,
    /// Held during a login, so that a connection has one guess under way at most.
    logging_in: tokio::sync::Mutex<()>,
    has_probed: AtomicBool,
    open_probes: AtomicUsize,
}

pub(super) async fn serve(
    permit: ConnectionPermit,
    stream: Stream,
    address: SocketAddr,
    shared: Shared,
    flusher: Flusher<Output>,
) {
    let node = permit.node();
    let client = Arc::new(Client {
        node: Arc::clone(node),
        address,
        shared,
        limit: ReadLimit::new(),
        logins: Mutex::default(),
        refused: Mutex::default(),
        logging_in: tokio::sync::Mutex::default(),
        has_probed: AtomicBool::new(false),
        open_probes: AtomicUsize::new(0),
    });
    if node.logins.anonymous().is_some() {
        client.limit.lift();
    }
    let deadline = Instant::now() + node.settings.auth_timeout;
    let accepted = tokio::select! {
        accepted = timeout_at(deadline, Connection::accept(node, stream, Arc::clone(&client.limit), flusher)) => accepted,
        () = node.reached(Phase::Closing) => return,
    };
    let Ok(Some(mut connection)) = accepted else {
        return;
    };
    let start = |request: Request<RequestBody>, responder| {
        let is_light = is_light(&request);
        let call = Arc::clone(&client).call(request, responder);
        if is_light {
            return Some(call);
        }
        tokio::spawn(call);
        None
    };
    // A task of its own, so that the connection's many polls do not pay for these.
    let watcher = Arc::clone(&client);
    let mut ending = AbortOnDropHandle::new(tokio::spawn(async move {
        tokio::select! {
            () = watcher.lacks_login(deadline) => REFUSAL_TIME,
            () = watcher.node.reached(Phase::Closing) => watcher.node.settings.shutdown_timeout,
        }
    }));
    let patience = tokio::select! {
        biased;
        () = connection.serve(start) => return,
        patience = &mut ending => patience.unwrap_or_default(),
    };
    connection.go_away();
    let _ = timeout(patience, connection.serve(start)).await;
}

impl Client {
    /// Returns when the connection has no valid login, at `deadline` or at any `auth-timeout` after it.
    async fn lacks_login(&self, mut deadline: Instant) {
        let mut probe_permit: Option<OwnedSemaphorePermit> = None;
        loop {
            sleep_until(deadline).await;
            deadline = Instant::now() + self.node.settings.auth_timeout;
            let has_login = self
                .logins
                .lock()
                .iter()
                .any(|(_, user)| !user.is_revoked());
            if has_login || self.node.logins.anonymous().is_some() {
                probe_permit = None;
                continue;
            }
            if probe_permit.is_none() && self.has_probed.load(Relaxed) {
                probe_permit = Arc::clone(&self.shared.probe_connections)
                    .try_acquire_owned()
                    .ok();
            }
            if probe_permit.is_none() {
                return;
            }
            // For pings.
            self.renew_read_limit();
        }
    }

    fn renew_read_limit(&self) {
        if self.open_probes.load(Relaxed) < OPEN_PROBES {
            self.limit.renew();
        }
    }

    async fn call(self: Arc<Self>, mut request: Request<RequestBody>, mut responder: Responder) {
        // With TLS, a web page can reach this port, but it cannot set this content type.
        if !is_grpc(request.headers()) {
            let mut refusal = Response::default();
            *refusal.status_mut() = StatusCode::UNSUPPORTED_MEDIA_TYPE;
            responder.send(refusal).await;
            return;
        }
        if health::is_probe(request.uri().path()) {
            return Box::pin(self.probe(request, responder)).await;
        }
        let header = request
            .headers()
            .get(AUTHORIZATION)
            .map(HeaderValue::as_bytes);
        let user = match self.known_user(header) {
            Some(user) => user,
            None => match Box::pin(responder.unless_cancelled(self.log_in(header))).await {
                Some(Ok(user)) => user,
                Some(Err(refusal)) => {
                    return responder
                        .fail(Status::unauthenticated(refusal.to_string()))
                        .await;
                }
                None => return,
            },
        };
        request.extensions_mut().insert(Caller {
            user: Arc::clone(&user),
            address: self.address,
        });
        tokio::select! {
            biased;
            // Cheaper than waiting, which a call that finishes at once never does.
            () = poll_fn(|_| if user.is_revoked() { Poll::Ready(()) } else { Poll::Pending }) => {}
            () = self.route(request, &mut responder) => return,
            () = user.revoked() => {}
        }
        // Clients try again on this code, and so learn what they may still do.
        responder
            .fail(Status::unavailable(CloseReason::Revoked.to_string()))
            .await;
    }

    async fn route(&self, request: Request<RequestBody>, responder: &mut Responder) {
        let response = self.shared.routes.clone().oneshot(request);
        if let Some(Ok(response)) = responder.unless_cancelled(response).await {
            responder.send(response).await;
        }
    }

    async fn probe(&self, request: Request<RequestBody>, mut responder: Responder) {
        self.has_probed.store(true, Relaxed);
        self.open_probes.fetch_add(1, Relaxed);
        let closing = async {
            self.node.reached(Phase::Closing).await;
            // A watch gets one more turn after the last status, however quick the shutdown is.
            self.shared.health_ended.cancelled().await;
            tokio::task::yield_now().await;
        };
        tokio::select! {
            biased;
            () = self.route(request, &mut responder) => {}
            // A watch would otherwise hold up the shutdown.
            () = closing => {
                responder.fail(Status::unavailable(CloseReason::Shutdown.to_string())).await;
            }
        }
        responder.written_but(0).await;
        self.open_probes.fetch_sub(1, Relaxed);
        self.renew_read_limit();
    }

    fn known_user(&self, header: Option<&[u8]>) -> Option<Arc<User>> {
        let Some(header) = header else {
            return self.node.logins.anonymous();
        };
        let fingerprint = self.node.logins.fingerprint(header);
        let logins = self.logins.lock();
        let login = logins
            .iter()
            .find(|(known, user)| *known == fingerprint && !user.is_revoked());
        login.map(|(_, user)| Arc::clone(user))
    }

    async fn log_in(&self, header: Option<&[u8]>) -> Result<Arc<User>, AuthError> {
        let logins = &self.node.logins;
        let fingerprint = logins.fingerprint(header.ok_or(AuthError::Required)?);
        let was_refused = || self.refused.lock().contains(&fingerprint);
        // A repeat is no guess. Behind a proxy, it must not keep other clients' logins waiting.
        let _only_one = match was_refused() {
            true => None,
            false => Some(self.logging_in.lock().await).filter(|_| !was_refused()),
        };
        if let Some(user) = self.known_user(header) {
            return Ok(user);
        }
        let outcome = logins
            .log_in_by_header(Listener::Grpc, self.address, header)
            .await;
        match &outcome {
            Ok(user) => {
                remember(&self.logins, (fingerprint, Arc::clone(user)));
                self.limit.lift();
            }
            Err(_) if was_refused() => {}
            Err(_) => remember(&self.refused, fingerprint),
        }
        outcome
    }
}

fn remember<T>(recent: &Mutex<VecDeque<T>>, login: T) {
    let mut recent = recent.lock();
    recent.push_front(login);
    recent.truncate(REMEMBERED_LOGINS);
}

/// Such a call does little work, so it runs in the connection's task and saves waking another.
fn is_light(request: &Request<RequestBody>) -> bool {
    match request.uri().path().strip_prefix("/belfry.v1.") {
        Some("PubSub/Subscribe" | "PubSub/Listen") => true,
        Some(
            "PubSub/Publish" | "Keyspace/Get" | "Keyspace/Set" | "Keyspace/Pipeline"
            | "Streams/Append",
        ) => request.body().is_small(),
        _ => false,
    }
}

fn is_grpc(headers: &HeaderMap) -> bool {
    let content_type = headers.get(CONTENT_TYPE);
    content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}
