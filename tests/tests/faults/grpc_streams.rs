//! The limits that are particular to gRPC subscribers.

use belfry_proto::v1::pub_sub_client::PubSubClient;
use belfry_proto::v1::{NoticeKind, SubscribeRequest, SubscribeResponse};
use belfry_tests::*;
use tonic::transport::Channel;
use tonic::{Code, Streaming};

use crate::load::*;

async fn subscribe(
    client: &mut PubSubClient<Channel>,
    max_response_bytes: u32,
) -> Streaming<SubscribeResponse> {
    let request = SubscribeRequest {
        channels: vec!["news".into()],
        max_response_bytes,
        ..Default::default()
    };
    let mut stream = client.subscribe(request).await.unwrap().into_inner();
    assert!(next(&mut stream).await.confirmation.is_some());
    stream
}

async fn next(stream: &mut Streaming<SubscribeResponse>) -> SubscribeResponse {
    within("a response", stream.message())
        .await
        .unwrap()
        .expect("an open stream")
}

async fn take_messages(stream: &mut Streaming<SubscribeResponse>, count: usize) {
    let mut received = 0;
    while received < count {
        let response = next(stream).await;
        assert_eq!(response.notice, None);
        received += response.messages.len();
    }
    assert_eq!(received, count);
}

#[tokio::test]
async fn a_message_too_large_becomes_a_notice_and_batches_stay_small_enough() {
    let cluster = Cluster::of(2).start().await;
    for (declared, limit) in [(0, 4 << 20), (20_000, 20_000)] {
        // The client fails the stream on any response above its limit.
        let mut client = cluster[1].pubsub().await.max_decoding_message_size(limit);
        let mut stream = subscribe(&mut client, declared).await;
        let mut publisher = bulk_publisher(&cluster[0], "news").await;
        let mut connection = cluster[0].resp().await;

        connection
            .call(&[&b"PUBLISH"[..], b"news", &vec![0; limit]])
            .await;
        let notice = next(&mut stream).await.notice.expect("a notice");
        assert_eq!(notice.kind(), NoticeKind::MessageTooLarge);
        assert_eq!(
            (&notice.channel[..], notice.size),
            (&b"news"[..], limit as u64)
        );

        connection
            .call(&[&b"PUBLISH"[..], b"news", &vec![0; limit - 100]])
            .await;
        assert_eq!(
            next(&mut stream).await.messages[0].payload.len(),
            limit - 100
        );
        publisher.publish(10_000).await;
        take_messages(&mut stream, 10_000).await;
    }
}

#[tokio::test]
async fn an_unread_stream_is_ended_and_does_not_stall_its_connection() {
    let limits = ["--max-payload", "1MiB", "--max-backlog", "2MiB"];
    let cluster = cluster_of(1, &limits).start().await;
    let mut client = cluster[0].pubsub().await;
    let mut unread = subscribe(&mut client, 0).await;
    let mut read = subscribe(&mut client, 0).await;
    let mut publisher = bulk_publisher(&cluster[0], "news").await;
    for _ in 0..sized(40, 600) {
        publisher.publish(500).await;
        take_messages(&mut read, 500).await;
    }
    cluster[0]
        .logged(&["closing a client", "max-backlog"])
        .await;
    assert_eq!(subscriber_count(&cluster[0], "news").await, 1);

    let status = loop {
        match within("the end of the stream", unread.message()).await {
            Ok(response) => assert!(response.is_some(), "the stream ended with no reason"),
            Err(status) => break status,
        }
    };
    assert_eq!(status.code(), Code::ResourceExhausted, "{status}");
}

#[tokio::test]
async fn an_ended_stream_that_is_never_read_lets_go_of_its_backlog() {
    let limits = ["--max-payload", "1MiB", "--max-backlog", "4MiB"];
    let cluster = Cluster::of(1).args(limits).start().await;
    let node = &cluster[0];
    let _unread = subscribe(&mut node.pubsub().await, 0).await;
    let mut publisher = bulk_publisher(node, "news").await;
    eventually("the stream to be ended", async || {
        publisher.publish(2000).await;
        subscriber_count(node, "news").await == 0
    })
    .await;
    eventually("no backlog", async || {
        node.metric("belfry_backlog_bytes").await == 0.0
    })
    .await;
}

#[tokio::test]
async fn a_client_past_max_connections_is_told_so() {
    let cluster = Cluster::of(1)
        .args(["--max-connections", "1"])
        .start()
        .await;
    let _seated = idle_subscriber(&cluster[0], "news").await;
    let request = SubscribeRequest::default();
    let status = cluster[0]
        .pubsub()
        .await
        .subscribe(request)
        .await
        .unwrap_err();
    assert_eq!(status.code(), Code::Unavailable, "{status}");
    assert!(status.message().contains("max-connections"), "{status}");
}
