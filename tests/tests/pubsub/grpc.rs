//! Each call of the `PubSub` service.

use belfry_proto::v1::{
    Ack, ChannelsRequest, ListenRequest, ListenResponse, Message, NumSubRequest, Publication,
    PublishRequest, PublishStreamRequest, SubscribeRequest, SubscribeResponse,
};
use belfry_tests::{Api, Cluster, Node, Subscriber, Value, array, eventually, within};
use bytes::Bytes;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Streaming};

fn names(names: &[&'static str]) -> Vec<Bytes> {
    names.iter().copied().map(Bytes::from).collect()
}

fn message(channel: &'static str, pattern: Option<&'static str>, payload: &'static str) -> Message {
    Message {
        position: Default::default(),
        channel: channel.into(),
        pattern: pattern.map(Bytes::from),
        payload: payload.into(),
    }
}

fn batch(messages: &[(&'static str, &'static str)]) -> PublishStreamRequest {
    let publication = |&(channel, payload): &(&'static str, &'static str)| Publication {
        channel: channel.into(),
        payload: payload.into(),
    };
    PublishStreamRequest {
        messages: messages.iter().map(publication).collect(),
        ..Default::default()
    }
}

async fn next<T>(stream: &mut Streaming<T>) -> T {
    let response = within("a response", stream.message()).await;
    response.unwrap().expect("an open stream")
}

async fn publish(
    node: &Node,
    channel: impl Into<Bytes>,
    payload: impl Into<Bytes>,
    ack: Ack,
) -> tonic::Result<u64> {
    let request = PublishRequest {
        channel: channel.into(),
        payload: payload.into(),
        ack: ack.into(),
        ..Default::default()
    };
    let response = node.pubsub().await.publish(request).await?;
    Ok(response.into_inner().receivers)
}

/// Subscribes, and reads the confirmation.
async fn subscribe(
    node: &Node,
    channels: Vec<Bytes>,
    patterns: Vec<Bytes>,
) -> Streaming<SubscribeResponse> {
    let expected = (channels.len() + patterns.len()) as u64;
    let request = SubscribeRequest {
        channels,
        patterns,
        ..Default::default()
    };
    let response = node.pubsub().await.subscribe(request).await;
    let mut stream = response.unwrap().into_inner();
    let confirmation = next(&mut stream).await.confirmation.unwrap();
    assert_eq!(confirmation.subscriptions, expected);
    stream
}

async fn take(stream: &mut Streaming<SubscribeResponse>, count: usize) -> Vec<Message> {
    let mut messages = Vec::new();
    while messages.len() < count {
        messages.extend(next(stream).await.messages);
    }
    messages
}

#[tokio::test]
async fn any_bytes_pass_between_the_protocols() {
    let cluster = Cluster::of(2).start().await;
    let channel: &[u8] = b"\xff\0 \r\n*";
    let every_byte: Vec<u8> = (0..=255).collect();
    let mut grpc = subscribe(&cluster[0], vec![channel.into()], vec![]).await;
    let mut resp = cluster[1].resp().await;
    resp.call(&[b"SUBSCRIBE", channel]).await;

    for payload in [every_byte, Vec::new()] {
        let sent = publish(&cluster[0], channel, payload.clone(), Ack::Local).await;
        assert_eq!(sent.unwrap(), 1);
        let command = [b"PUBLISH", channel, &payload];
        let reply = cluster[1].resp().await.call(&command).await;
        assert_eq!(reply, Value::Integer(1));

        for received in take(&mut grpc, 2).await {
            assert_eq!(received.channel, channel);
            assert_eq!(received.payload, payload);
            assert_eq!(resp.read().await, array(&[b"message", channel, &payload]));
        }
    }
}

#[tokio::test]
async fn publish_counts_receivers_as_its_ack_says() {
    let cluster = Cluster::of(3).node(1, |node| {
        node.args(["--publish-ack", "cluster"]);
    });
    let cluster = cluster.start().await;
    cluster.linked().await;
    let _subscribers = [
        Subscriber::channel(&cluster[0], Api::Resp, "news").await,
        Subscriber::channel(&cluster[1], Api::Grpc, "news").await,
        Subscriber::pattern(&cluster[2], Api::Resp, "n*").await,
    ];
    for (node, ack, receivers) in [
        (0, Ack::Unspecified, 1),
        (0, Ack::Cluster, 3),
        (1, Ack::Unspecified, 3),
        (1, Ack::Local, 1),
    ] {
        let counted = publish(&cluster[node], "news", "x", ack).await.unwrap();
        assert_eq!(counted, receivers, "{ack:?} on node {node}");
    }
}

#[tokio::test]
async fn subscribe_names_the_pattern_and_ends_with_the_call() {
    let cluster = Cluster::of(1).start().await;
    let node = &cluster[0];
    let mut stream = subscribe(node, names(&["a.1"]), names(&["a.*"])).await;
    for channel in ["b.1", "a.1", "a.2"] {
        publish(node, channel, "x", Ack::Local).await.unwrap();
    }
    let expected = [
        message("a.1", None, "x"),
        message("a.1", Some("a.*"), "x"),
        message("a.2", Some("a.*"), "x"),
    ];
    assert_eq!(take(&mut stream, 3).await, expected);

    drop(stream);
    eventually("the subscriptions to end", async || {
        publish(node, "a.1", "x", Ack::Local).await.unwrap() == 0
    })
    .await;
}

#[tokio::test]
async fn publish_stream_answers_each_batch_and_ends_at_a_refused_one() {
    let cluster = Cluster::of(1).args(["--max-payload", "8"]).start().await;
    let node = &cluster[0];
    let mut subscription = subscribe(node, names(&["a"]), vec![]).await;
    let batches = [
        batch(&[("a", "1"), ("b", "2"), ("a", "3")]),
        batch(&[]),
        batch(&[("a", "4"), ("a", "more than eight bytes")]),
        batch(&[("a", "5")]),
    ];
    let mut client = node.pubsub().await;
    let call = client.publish_stream(tokio_stream::iter(batches)).await;
    let mut answers = call.unwrap().into_inner();

    assert_eq!(next(&mut answers).await.receivers, [1, 0, 1]);
    assert!(next(&mut answers).await.receivers.is_empty());
    let refusal = answers.message().await.unwrap_err();
    assert!(refusal.message().contains("max-payload"), "{refusal}");
    publish(node, "a", "last", Ack::Local).await.unwrap();
    let expected = ["1", "3", "last"].map(|payload| message("a", None, payload));
    assert_eq!(take(&mut subscription, 3).await, expected);
}

#[tokio::test]
async fn listen_changes_subscriptions_in_flight() {
    let cluster = Cluster::of(2).start().await;
    let (requests, queue) = mpsc::unbounded_channel();
    let mut client = cluster[0].pubsub().await;
    let first = ListenRequest {
        subscribe_channels: names(&["a", "b"]),
        ..Default::default()
    };
    requests.send(first).unwrap();
    let call = client.listen(UnboundedReceiverStream::new(queue)).await;
    let mut stream = call.unwrap().into_inner();
    let confirmed = |response: ListenResponse| response.confirmation.unwrap().subscriptions;
    assert_eq!(confirmed(next(&mut stream).await), 2);
    publish(&cluster[1], "a", "1", Ack::Local).await.unwrap();
    assert_eq!(next(&mut stream).await.messages, [message("a", None, "1")]);

    let second = ListenRequest {
        unsubscribe_channels: names(&["a", "b"]),
        subscribe_patterns: names(&["c*"]),
        ..Default::default()
    };
    requests.send(second).unwrap();
    drop(requests);
    assert_eq!(confirmed(next(&mut stream).await), 1);
    for channel in ["a", "cc"] {
        let sent = publish(&cluster[1], channel, "2", Ack::Cluster).await;
        assert_eq!(sent.unwrap(), u64::from(channel == "cc"));
    }
    let expected = [message("cc", Some("c*"), "2")];
    assert_eq!(next(&mut stream).await.messages, expected);
}

#[tokio::test]
async fn channels_and_num_sub_cover_the_cluster() {
    let cluster = Cluster::of(3).start().await;
    let _subscribers = [
        Subscriber::channel(&cluster[0], Api::Resp, "news.art").await,
        Subscriber::channel(&cluster[1], Api::Grpc, "news.art").await,
        Subscriber::channel(&cluster[1], Api::Resp, "weather").await,
        Subscriber::pattern(&cluster[2], Api::Grpc, "news.*").await,
    ];
    let mut client = cluster[2].pubsub().await;
    for (pattern, expected) in [
        (None, names(&["news.art", "weather"])),
        (Some("news.*"), names(&["news.art"])),
        (Some(""), names(&[])),
    ] {
        let pattern = pattern.map(Bytes::from);
        let response = client.channels(ChannelsRequest { pattern }).await;
        let mut channels = response.unwrap().into_inner().channels;
        channels.sort();
        assert_eq!(channels, expected);
    }
    let channels = names(&["weather", "nobody", "news.art"]);
    let response = client.num_sub(NumSubRequest { channels }).await;
    assert_eq!(response.unwrap().into_inner().subscribers, [1, 0, 2]);
}

#[tokio::test]
async fn a_request_past_a_limit_is_refused_by_the_limits_name() {
    let limits = ["--max-payload=8", "--max-name=4", "--max-pattern=4"];
    let cluster = Cluster::of(1).args(limits).start().await;
    let node = &cluster[0];
    let assert_names = |status: tonic::Status, limit: &str| {
        assert_eq!(status.code(), Code::InvalidArgument, "{status}");
        assert!(status.message().contains(limit), "{status}");
    };
    let too_large = publish(node, "a", "123456789", Ack::Local).await;
    assert_names(too_large.unwrap_err(), "max-payload");
    let too_long = publish(node, "abcde", "", Ack::Local).await;
    assert_names(too_long.unwrap_err(), "max-name");

    let mut client = node.pubsub().await;
    for (pattern, max_response_bytes, limit) in
        [("abcd*", 0, "max-pattern"), ("a*", 1, "max_response_bytes")]
    {
        let request = SubscribeRequest {
            channels: names(&["a"]),
            patterns: names(&[pattern]),
            max_response_bytes,
            ..Default::default()
        };
        let first = async { client.subscribe(request).await?.get_mut().message().await };
        assert_names(first.await.unwrap_err(), limit);
    }
    assert_eq!(publish(node, "a", "12345678", Ack::Local).await.unwrap(), 0);
}
