//! `/tail`: a sample of a subscription's messages, as server-sent events.
//!
//! The subscription is read at full speed whatever the browser does, so it never slows a publisher.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use belfry_broker::CloseReason;
use belfry_config::User;
use belfry_proto::v1::{ListenRequest, Message, SubscribeResponse};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use prost::Message as _;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use crate::grpc::{self, Caller, Responses};
use crate::node::Node;

const MESSAGES_PER_SECOND: usize = 20;
const PREVIEW_BYTES: usize = 512;

#[derive(Deserialize)]
pub(super) struct Topic {
    channel: Option<String>,
    pattern: Option<String>,
}

pub(super) async fn get(
    State(node): State<Arc<Node>>,
    Extension(user): Extension<Arc<User>>,
    Extension(address): Extension<SocketAddr>,
    Query(topic): Query<Topic>,
    headers: HeaderMap,
) -> Response {
    // A browser that reconnects sends the id of the last event, to whichever node it then reaches.
    let last_id = headers
        .get("last-event-id")
        .map_or(&[][..], |id| id.as_bytes());
    let Ok(cursor) = BASE64_URL_SAFE_NO_PAD.decode(last_id) else {
        return (
            StatusCode::BAD_REQUEST,
            "Last-Event-ID is not an id that a tail gave",
        )
            .into_response();
    };
    let request = ListenRequest {
        subscribe_channels: Vec::from_iter(topic.channel.map(Bytes::from)),
        subscribe_patterns: Vec::from_iter(topic.pattern.map(Bytes::from)),
        max_response_bytes: u32::MAX,
        resumable: true,
        cursor: cursor.into(),
        ..Default::default()
    };
    let responses = grpc::subscribe(
        &node,
        Caller {
            user: Arc::clone(&user),
            address,
        },
        stream::iter([Ok(request)]),
    );
    let (events, queue) = mpsc::channel(4 * MESSAGES_PER_SECOND);
    tokio::spawn(async move {
        let mut sampler = Sampler {
            events: events.clone(),
            allowance: 0,
            skipped: 0,
            cursor: None,
            has_news: false,
        };
        tokio::select! {
                    () = events.closed() => {}
                    () = user.revoked() => {
                        // Not waited for, so that a browser that does not read cannot keep the subscription.
                        drop(events.try_send(event("ended", CloseReason::Revoked.to_string().into())));
                    }
                    // In the stream, since a page cannot read the body of a refused EventSource.
                    Err(reason) = async { sampler.run(responses?).await } => {
                        // Without that word, the browser connects again.
         if reason.code() != Code::Unavailable {
                        drop(events.send(event("ended", reason.message().into())).await);
        }
                    }
                }
    });
    let events = ReceiverStream::new(queue).map(Ok::<_, Infallible>);
    Sse::new(events)
        .keep_alive(KeepAlive::default())
        .into_response()
}

struct Sampler {
    events: mpsc::Sender<Event>,
    /// How many more messages may be shown in this second.
    allowance: usize,
    skipped: usize,
    /// The newest cursor, until the browser has it.
    cursor: Option<Bytes>,
    /// The browser has been sent something since its last cursor.
    has_news: bool,
}

impl Sampler {
    async fn run(&mut self, mut responses: Responses) -> Result<Infallible, Status> {
        let mut seconds = interval(Duration::from_secs(1));
        seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.allowance = MESSAGES_PER_SECOND;
        loop {
            tokio::select! {
                biased;
                _ = seconds.tick() => self.start_second(),
                Some(response) = responses.next() => {
                    response?.0.into_iter().flat_map(grpc::fields).for_each(|field| self.take(field));
                    tokio::task::coop::consume_budget().await;
                }
            }
        }
    }

    fn start_second(&mut self) {
        self.allowance = MESSAGES_PER_SECOND;
        if self.skipped > 0 && self.offer("skipped", self.skipped.into()) {
            self.skipped = 0;
        }
        self.offer_cursor();
    }

    fn offer_cursor(&mut self) {
        let with_id =
            |cursor: &Bytes| event("cursor", Value::Null).id(BASE64_URL_SAFE_NO_PAD.encode(cursor));
        self.cursor
            .take_if(|cursor| self.events.try_send(with_id(cursor)).is_ok());
        self.has_news = false;
    }

    /// Messages past the allowance are counted without being decoded.
    fn take(&mut self, field: Bytes) {
        if self.allowance == 0 && grpc::is_message(&field) {
            self.skipped += 1;
            return;
        }
        let response = SubscribeResponse::decode(field).unwrap_or_default();
        if !response.cursor.is_empty() {
            self.cursor = Some(response.cursor);
            if self.has_news {
                self.offer_cursor();
            }
        } else if response.confirmation.is_some() {
            self.offer("listening", Value::Null);
        } else if let Some(notice) = response.notice {
            self.offer("notice", notice.detail.into());
        } else if let Some(message) = response.messages.first() {
            self.allowance -= 1;
            self.skipped += usize::from(!self.offer("message", preview(message)));
        }
    }

    /// Returns whether the browser had room for the event.
    fn offer(&mut self, name: &str, data: Value) -> bool {
        self.has_news = true;
        self.events.try_send(event(name, data)).is_ok()
    }
}

fn event(name: &str, data: Value) -> Event {
    Event::default().event(name).data(data.to_string())
}

fn preview(message: &Message) -> Value {
    let size = message.payload.len();
    json!({
        "channel": String::from_utf8_lossy(&message.channel),
        "payload": String::from_utf8_lossy(&message.payload[..size.min(PREVIEW_BYTES)]),
        "size": size,
        "cut": size > PREVIEW_BYTES,
    })
}
