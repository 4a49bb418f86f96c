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
use crate::{Bytes, Error, MAX_RESPONSE_BYTES, Transport};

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
    /// After the last response. Empty if the call is not resumable.
    cursor: Bytes,
    _transport: Arc<Transport>,
}

impl Listener {
    pub(super) async fn open(link: Arc<Link>, topics: Topics) -> Result<Self, Error> {
        let call = Call::open(&link, &topics, &Bytes::new()).await?;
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
                Err(reason) => match self.reopen(&mut backoff).await {
                    Ok(true) => continue,
                    // Only now: whoever reloads state on a gap must miss nothing after it.
                    Ok(false) => vec![Err(Notice::Gap(reason))],
                    Err(error) => return drop(out.send(vec![Err(Notice::Ended(error))]).await),
                },
            };
            if !batch.is_empty() && out.send(batch).await.is_err() {
                return;
            }
        }
    }

    /// Opens another call, and returns whether it goes on where the last one ended.
    async fn reopen(&mut self, backoff: &mut Backoff) -> Result<bool, Error> {
        let mut cursor = self.call.cursor.clone();
        loop {
            match reopen(backoff, || Call::open(&self.link, &self.topics, &cursor)).await {
                // A node of the release before ignores the cursor, and gives none.
                Ok(call) => {
                    self.call = call;
                    return Ok(!cursor.is_empty() && !self.call.cursor.is_empty());
                }
                // The cluster may be another one by now.
                Err(_) if !cursor.is_empty() => cursor = Bytes::new(),
                Err(error) => return Err(error),
            }
        }
    }
}

impl Call {
    async fn open(link: &Link, topics: &Topics, cursor: &Bytes) -> Result<Self, Error> {
        let open = |node| Self::open_on(node, topics, cursor);
        link.on_a_node(Repeat::Harmless, open).await
    }

    async fn open_on(node: Arc<Node>, topics: &Topics, cursor: &Bytes) -> Result<Self, Status> {
        let first = ListenRequest {
            subscribe_channels: topics.channels.clone(),
            subscribe_patterns: topics.patterns.clone(),
            max_response_bytes: MAX_RESPONSE_BYTES,
            resumable: !topics.never_resumes,
            cursor: cursor.clone(),
            ..ListenRequest::default()
        };
        let (last_request, last) = oneshot::channel();
        let requests = stream::iter([first]).chain(last.map(stream::iter).flatten_stream());
        let transport = node.stream_transport();
        let path = "/belfry.v1.PubSub/Listen";
        let mut responses = open_stream(Transport::clone(&transport), path, requests).await?;
        let cursor = confirmation(&mut responses).await?;
        Ok(Self {
            cursor,
            last_request,
            responses,
            _transport: transport,
        })
    }

    /// The next deliveries, or why the call has ended.
    async fn next_batch(&mut self) -> Result<Vec<Result<Message, Notice>>, String> {
        let response = next_response(&mut self.responses).await;
        let response = response.map_err(|status| Error::from(status).reason())?;
        if !response.cursor.is_empty() {
            self.cursor = response.cursor;
        }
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

/// Reads up to the next confirmation, and returns its cursor.
async fn confirmation(responses: &mut Streaming<Undecoded>) -> Result<Bytes, Status> {
    loop {
        let response = next_response(responses).await?;
        if response.is_confirmation {
            return Ok(response.cursor);
        }
    }
}
