//! belfry's gRPC API, through the generated client.

use std::future::poll_fn;
use std::ops::Range;

use belfry_client::Transport;
use belfry_proto::v1::pub_sub_client::PubSubClient;
use belfry_proto::v1::{
    ListenRequest, ListenResponse, Publication, PublishRequest, PublishStreamRequest,
};
use bytes::{Bytes, BytesMut};
use futures_util::stream;
use tokio::sync::mpsc;

use crate::check::{Checker, Violation};
use crate::error::Error;
use crate::shape::SUBSCRIBE_BATCH;
use crate::target::Target;
use crate::task::ClientTask;
use crate::tracker::MessageSource;

/// gRPC's usual limit. Subscribers take this much beyond one payload.
const RESPONSE_BYTES: usize = 4 << 20;

async fn open(target: &Target, address: &str) -> Result<PubSubClient<Transport>, Error> {
    let transport = target.client(address).await?.transport().await;
    Ok(PubSubClient::new(transport.map_err(Error::refused)?))
}

/// The channel and payload of each message, as slices of one allocation.
fn publications(source: &MessageSource, batch: Range<u64>) -> impl Iterator<Item = (Bytes, Bytes)> {
    let each = source.channel(0).len() + source.tracker.shape.bytes;
    let mut buffer = BytesMut::with_capacity(each * (batch.end - batch.start) as usize);
    batch.map(move |message| {
        buffer.extend_from_slice(source.channel(message));
        let channel = buffer.split().freeze();
        source.put_payload(message, &mut buffer);
        (channel, buffer.split().freeze())
    })
}

/// A request stream and its feed.
fn requests<T>() -> (mpsc::UnboundedSender<T>, impl stream::Stream<Item = T>) {
    let (feed, mut requests) = mpsc::unbounded_channel();
    let stream = stream::poll_fn(move |context| requests.poll_recv(context));
    (feed, stream)
}

pub async fn stream_publisher(
    target: &Target,
    address: &str,
    source: MessageSource,
) -> Result<ClientTask, Error> {
    let (mut stub, ack) = (open(target, address).await?, target.ack().into());
    let (feed, requests) = requests();
    let mut answers = stub.publish_stream(requests).await?.into_inner();
    Ok(Box::pin(async move {
        loop {
            tokio::select! {
                batch = poll_fn(|context| source.poll_batch(context, usize::MAX)) => {
                    let messages = publications(&source, batch)
                        .map(|(channel, payload)| Publication { channel, payload })
                        .collect();
                    // If the call has ended, the answers tell why.
                    let _ = feed.send(PublishStreamRequest { messages, ack, ..Default::default() });
                }
                answer = answers.message() => {
                    source.answered(answer?.ok_or(Error::Closed)?.receivers.len());
                }
            }
        }
    }))
}

/// Concurrent calls have no order, so each publisher makes one at a time.
pub async fn unary_publisher(
    target: &Target,
    address: &str,
    source: MessageSource,
) -> Result<ClientTask, Error> {
    let (mut stub, ack) = (open(target, address).await?, target.ack().into());
    Ok(Box::pin(async move {
        loop {
            let one = poll_fn(|context| source.poll_batch(context, 1)).await;
            for (channel, payload) in publications(&source, one) {
                let request = PublishRequest {
                    channel,
                    payload,
                    ack,
                    ..Default::default()
                };
                stub.publish(request).await?;
                source.answered(1);
            }
        }
    }))
}

pub async fn subscriber(
    target: &Target,
    address: &str,
    channels: &[u32],
    mut checker: Checker,
) -> Result<ClientTask, Error> {
    let tracker = checker.tracker.clone();
    let largest = RESPONSE_BYTES + tracker.shape.bytes;
    let (feed, requests) = requests();
    let mut unconfirmed = 0;
    for channels in channels.chunks(SUBSCRIBE_BATCH) {
        let name = |&channel: &u32| tracker.names.subscription(channel).into();
        let mut request = ListenRequest {
            max_response_bytes: largest as u32,
            resumable: target.resumable,
            ..ListenRequest::default()
        };
        match tracker.shape.subscription.is_pattern() {
            true => request.subscribe_patterns = channels.iter().map(name).collect(),
            false => request.subscribe_channels = channels.iter().map(name).collect(),
        }
        feed.send(request).expect("the stream is still here");
        unconfirmed += 1;
    }
    drop(feed);
    let stub = open(target, address).await?;
    let mut stub = stub.max_decoding_message_size(largest);
    let mut responses = stub.listen(requests).await?.into_inner();
    while unconfirmed > 0 {
        let response = checked(responses.message().await?, &mut checker)?;
        unconfirmed -= usize::from(response.confirmation.is_some());
    }
    Ok(Box::pin(async move {
        loop {
            checked(responses.message().await?, &mut checker)?;
        }
    }))
}

fn checked(
    response: Option<ListenResponse>,
    checker: &mut Checker,
) -> Result<ListenResponse, Error> {
    let response = response.ok_or(Error::Closed)?;
    if let Some(notice) = response.notice {
        return Err(Violation::Notice(notice.detail).into());
    }
    checker.note_arrival();
    for message in &response.messages {
        checker.check(&message.channel, &message.payload)?;
    }
    Ok(response)
}
