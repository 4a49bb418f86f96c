//! The `PubSub` service.

use std::sync::Arc;

use belfry_broker::{Message, Namespace, Origin};
use belfry_bus::{Acks, Producer};
use belfry_config::{PublishAck, User};
use belfry_proto::DEDUPLICATES_HEADER;
use belfry_proto::encoded::pub_sub_server::PubSub;
use belfry_proto::encoded::{Bounded, Undecoded};
use belfry_proto::v1::{
    Ack, ChannelsRequest, ChannelsResponse, ListenRequest, NumSubRequest, NumSubResponse,
    PublishRequest, PublishResponse, PublishStreamResponse, Refusal, SubscribeRequest,
};
use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::metadata::MetadataValue;
use tonic::{Request, Response, Status, Streaming};

use super::batch::PublishBatch;
use super::caller::Caller;
use super::encoded::{self, Bypassed};
use super::status::{refusal, within_bounds};
use super::subscription;
use crate::access;
use crate::node::{BUSY_BYTES, Node, Phase};
use crate::publish::{ShuttingDown, total_deliveries};

/// How many requests of one stream may await their acks at once.
const UNANSWERED_REQUESTS: usize = 64;

pub(super) struct Service(pub Arc<Node>);

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl PubSub for Service {
    type PublishStreamStream = BoxStream<'static, Result<PublishStreamResponse, Status>>;
    type SubscribeStream = Bypassed;
    type ListenStream = Bypassed;

    async fn publish(&self, request: Request<PublishRequest>) -> Reply<PublishResponse> {
        let Caller { user, .. } = Caller::of(&request)?;
        let PublishRequest {
            channel,
            payload,
            ack,
            producer,
            number,
        } = request.get_ref();
        let message = Message {
            shard: false,
            channel,
            payload,
        };
        check(&self.0, &user, &message, &mut None)?;
        let (node, mut receivers) = (&self.0, 0);
        let accepted = node.publish_as(
            producer_of(*producer, *number),
            &[message],
            Origin::in_buffer(payload),
            when(node, *ack)?,
            |count| receivers = count,
        )?;
        node.relieve(accepted.backpressure).await;
        if let Some(acks) = accepted.acks {
            receivers += acks.await.first().unwrap_or(&0);
        }
        let response = Response::new(PublishResponse { receivers });
        Ok(if *producer == 0 {
            response
        } else {
            say_if_deduplicating(node, response)
        })
    }

    async fn publish_stream(
        &self,
        request: Request<Streaming<Undecoded>>,
    ) -> Reply<Self::PublishStreamStream> {
        if self.0.is_draining() {
            return Err(ShuttingDown.into());
        }
        let state = (
            Arc::clone(&self.0),
            Caller::of(&request)?.user,
            request.into_inner(),
        );
        let taken = stream::try_unfold(state, |(node, user, mut requests)| async move {
            let request = tokio::select! {
                biased;
                request = requests.message() => request?,
                () = node.reached(Phase::Closing) => return Err(ShuttingDown.into()),
            };
            let Some(request) = request else {
                return Ok(None);
            };
            let outcome = publish_batch(&node, &user, &request).await?;
            if request.rest.len() >= BUSY_BYTES {
                tokio::task::yield_now().await;
            }
            Ok(Some((outcome, (node, user, requests))))
        });
        // Not `try_buffered`, which would let an error overtake the answers before it.
        let responses = taken.map(respond).buffered(UNANSWERED_REQUESTS);
        Ok(say_if_deduplicating(
            &self.0,
            Response::new(responses.boxed()),
        ))
    }

    async fn subscribe(&self, request: Request<Bounded<SubscribeRequest>>) -> Reply<Bypassed> {
        let caller = Caller::of(&request)?;
        let request = within_bounds(request.into_inner())?;
        if request.channels.is_empty() && request.patterns.is_empty() {
            return Err(Status::invalid_argument(
                "name at least one channel or pattern",
            ));
        }
        let only_change = ListenRequest {
            subscribe_channels: request.channels,
            subscribe_patterns: request.patterns,
            max_response_bytes: request.max_response_bytes,
            resumable: request.resumable,
            cursor: request.cursor,
            ..Default::default()
        };
        subscription::open(&self.0, caller, stream::iter([Ok(only_change)])).map(encoded::response)
    }

    async fn listen(&self, request: Request<Streaming<Bounded<ListenRequest>>>) -> Reply<Bypassed> {
        let caller = Caller::of(&request)?;
        let changes = request.into_inner().map(|change| within_bounds(change?));
        subscription::open(&self.0, caller, changes).map(encoded::response)
    }

    async fn channels(&self, request: Request<ChannelsRequest>) -> Reply<ChannelsResponse> {
        let Caller { user, .. } = Caller::of(&request)?;
        let pattern = request.get_ref().pattern.as_deref();
        let channels = self
            .0
            .channels_for(&user, Namespace::Channel, pattern)
            .await
            .map_err(refusal)?;
        Ok(Response::new(ChannelsResponse { channels }))
    }

    async fn num_sub(&self, request: Request<Bounded<NumSubRequest>>) -> Reply<NumSubResponse> {
        let Caller { user, .. } = Caller::of(&request)?;
        let NumSubRequest { channels } = within_bounds(request.into_inner())?;
        access::subscribe(&user, Namespace::Channel, &channels)?;
        let subscribers = self
            .0
            .counts_everywhere(Namespace::Channel, &channels)
            .await
            .map_err(refusal)?;
        Ok(Response::new(NumSubResponse { subscribers }))
    }
}

/// A request whose messages have been queued.
struct Published {
    /// The deliveries of each on this node.
    here: Vec<u64>,
    acks: Option<Acks>,
    refusals: Vec<Refusal>,
}

async fn publish_batch(node: &Node, user: &User, request: &Undecoded) -> Result<Published, Status> {
    let mut batch = PublishBatch::read(request)?;
    let (mut index, mut refusals, mut allowed) = (0, Vec::new(), None);
    batch.messages.retain(|message| {
        let checked = check(node, user, message, &mut allowed).map_err(|status| {
            refusals.push(Refusal {
                index,
                code: status.code().into(),
                reason: status.message().to_owned(),
            });
        });
        index += 1;
        checked.is_ok()
    });
    if let Some(first) = refusals.first().filter(|_| !batch.skip_refused) {
        return Err(Status::new(first.code.into(), &first.reason));
    }
    let (ack, mut here) = (
        when(node, batch.ack)?,
        Vec::with_capacity(batch.messages.len()),
    );
    let accepted = node.publish_as(
        producer_of(batch.producer, batch.number),
        &batch.messages,
        Origin::in_buffer(&request.rest),
        ack,
        |count| here.push(count),
    )?;
    node.relieve(accepted.backpressure).await;
    Ok(Published {
        here,
        acks: accepted.acks,
        refusals,
    })
}

async fn respond(outcome: Result<Published, Status>) -> Result<PublishStreamResponse, Status> {
    let Published {
        here,
        acks,
        refusals,
    } = outcome?;
    let mut receivers = total_deliveries(here, acks).await;
    if !refusals.is_empty() {
        let mut published = std::mem::take(&mut receivers).into_iter();
        for refusal in &refusals {
            receivers.extend(
                published
                    .by_ref()
                    .take(refusal.index as usize - receivers.len()),
            );
            receivers.push(0);
        }
        receivers.extend(published);
    }
    Ok(PublishStreamResponse {
        receivers,
        refusals,
    })
}

/// `allowed` is the last message that has passed.
#[inline]
fn check<'a>(
    node: &Node,
    user: &User,
    message: &Message<'a>,
    allowed: &mut Option<Message<'a>>,
) -> Result<(), Status> {
    node.broker
        .limits()
        .check_message(message.channel, message.payload)
        .map_err(refusal)?;
    if !allowed.is_some_and(|last| last.has_channel_of(message)) {
        access::publish(user, message.channel)?;
        *allowed = Some(*message);
    }
    Ok(())
}

fn producer_of(id: u64, number: u64) -> Option<Producer> {
    (id != 0).then_some(Producer { id, number })
}

fn say_if_deduplicating<T>(node: &Node, mut response: Response<T>) -> Response<T> {
    if !node.bus.has_outdated_peer() {
        (response.metadata_mut()).insert(DEDUPLICATES_HEADER, MetadataValue::from_static("1"));
    }
    response
}

fn when(node: &Node, ack: i32) -> Result<PublishAck, Status> {
    match Ack::try_from(ack) {
        Ok(Ack::Unspecified) => Ok(node.settings.publish_ack),
        Ok(Ack::Peers) => Ok(PublishAck::Peers),
        Ok(Ack::Local) => Ok(PublishAck::Local),
        Ok(Ack::Cluster) => Ok(PublishAck::Cluster),
        Err(_) => Err(Status::invalid_argument(format!("unknown ack {ack}"))),
    }
}
