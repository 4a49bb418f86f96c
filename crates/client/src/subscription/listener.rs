//! The task behind a subscription: reads its `Listen` stream, and opens another when that ends.

use std::sync::Arc;

use belfry_proto::encoded::Undecoded;
use belfry_proto::v1::{ListenRequest, NoticeKind};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tonic::{Status, Streaming};

use super::response::Response;
use super::{Message, Notice, Topics};
use crate::backoff::Backoff;
use crate::error::ended_early;
use crate::feed::{Batches, reopen};
use crate::link::{Link, Repeat};
use crate::node::{Node, open_stream};
use crate::{Error, MAX_RESPONSE_BYTES, Transport};

type Out = Batches<Result<Message, Notice>>;

pub(super) struct Listener {
    link: Arc<Link>,
    topics: Topics,
    call: Call,
}

/// A confirmed `Listen` call.
struct Call {
    last_request: oneshot::Sender<ListenRequest>,
    responses: Streaming<Undecoded>,
    _transport: Arc<Transport>,
}

impl Listener {
    pub(super) async fn open(link: Arc<Link>, topics: Topics) -> Result<Self, Error> {
        let call = Call::open(&link, &topics).await?;
        Ok(Self { link, topics, call })
    }

    pub(super) async fn run(mut self, out: Out) {
        tokio::select! {
            biased;
            () = self.forward(&out) => {}
            () = out.closed() => {}
        }
        let request = ListenRequest {
            unsubscribe_channels: self.topics.channels,
            unsubscribe_patterns: self.topics.patterns,
            ..ListenRequest::default()
        };
        if out.is_closed() && self.call.last_request.send(request).is_ok() {
            // A node that does not confirm has dropped the subscription, or will with the stream.
            let confirmed = confirmation(&mut self.call.responses);
            drop(timeout(self.link.failover_timeout, confirmed).await);
        }
    }

    /// Returns when the reader has left, or a node has refused the subscription.
    async fn forward(&mut self, out: &Out) {
        let mut backoff = Backoff::default();
        loop {
            let batch = match self.call.next_batch().await {
                Ok(batch) => batch,
                Err(reason) => {
                    match reopen(&mut backoff, || Call::open(&self.link, &self.topics)).await {
                        Ok(call) => self.call = call,
                        Err(error) => return drop(out.send(vec![Err(Notice::Ended(error))]).await),
                    }
                    // Only now: whoever reloads state on a gap must miss nothing after it.
                    vec![Err(Notice::Gap(reason))]
                }
            };
            if out.send(batch).await.is_err() {
                return;
            }
        }
    }
}

impl Call {
    async fn open(link: &Link, topics: &Topics) -> Result<Self, Error> {
        let open = |node| Self::open_on(node, topics);
        link.on_a_node(Repeat::Harmless, open).await
    }

    async fn open_on(node: Arc<Node>, topics: &Topics) -> Result<Self, Status> {
        let first = ListenRequest {
            subscribe_channels: topics.channels.clone(),
            subscribe_patterns: topics.patterns.clone(),
            max_response_bytes: MAX_RESPONSE_BYTES,
            ..ListenRequest::default()
        };
        let (last_request, last) = oneshot::channel();
        let requests = stream::iter([first]).chain(last.map(stream::iter).flatten_stream());
        let transport = node.stream_transport();
        let path = "/belfry.v1.PubSub/Listen";
        let mut responses = open_stream(Transport::clone(&transport), path, requests).await?;
        confirmation(&mut responses).await?;
        Ok(Self {
            last_request,
            responses,
            _transport: transport,
        })
    }

    /// The next deliveries, or why the call has ended.
    async fn next_batch(&mut self) -> Result<Vec<Result<Message, Notice>>, String> {
        let response = next_response(&mut self.responses).await;
        let response = response.map_err(|status| Error::from(status).reason())?;
        let Some(notice) = response.notice else {
            return Ok(response.deliveries);
        };
        match notice.kind() {
            NoticeKind::Draining => Err(notice.detail),
            NoticeKind::PeerLost => Ok(vec![Err(Notice::PeerLost(notice.detail))]),
            _ => Ok(vec![Err(Notice::Gap(notice.detail))]),
        }
    }
}

async fn next_response(responses: &mut Streaming<Undecoded>) -> Result<Response, Status> {
    let wire = responses.message().await?.ok_or_else(ended_early)?;
    Response::read(&wire).ok_or_else(|| Status::internal("the node sent a malformed response"))
}

/// Reads up to the next confirmation.
async fn confirmation(responses: &mut Streaming<Undecoded>) -> Result<(), Status> {
    while !next_response(responses).await?.is_confirmation {}
    Ok(())
}
