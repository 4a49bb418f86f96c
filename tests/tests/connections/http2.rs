//! Ordinary use that HTTP/2's own guards take for abuse, and the bounds that replace them.

use std::future::poll_fn;
use std::time::Duration;

use belfry_proto::v1::{
    Publication, PublishRequest, PublishStreamRequest, PublishStreamResponse, SubscribeRequest,
};
use belfry_tests::{Cluster, Node, Value, eventually, within};
use futures_util::future::{join_all, select_all};
use tokio::time::timeout;

use crate::raw::{Connection, framed, read_to_end};

const PUBLISH_STREAM: &str = "belfry.v1.PubSub/PublishStream";
const MIB: usize = 1 << 20;

fn batch(payload_bytes: usize) -> bytes::Bytes {
    let messages = vec![Publication {
        channel: "c".into(),
        payload: vec![0; payload_bytes].into(),
    }];
    framed(&PublishStreamRequest {
        messages,
        ..Default::default()
    })
}

fn subscription() -> SubscribeRequest {
    SubscribeRequest {
        channels: vec!["c".into()],
        ..Default::default()
    }
}

#[tokio::test]
async fn a_stream_of_small_frames_may_run_far_ahead_of_its_answers() {
    const FRAMES: usize = 130_000;
    let cluster = Cluster::of(1).start().await;
    let connection = Connection::open(&cluster[0], 65_535).await;
    let (response, mut requests) = connection.start(PUBLISH_STREAM).await.unwrap();
    let response = response.await.unwrap().into_body();
    let request = batch(0);
    for _ in 0..FRAMES {
        requests.send_data(request.clone(), false).unwrap();
    }
    // The answers are left unread until all is sent, so most of the frames wait in the node.
    requests.reserve_capacity(1);
    while requests.capacity() == 0 {
        let room = poll_fn(|context| requests.poll_capacity(context));
        within("the frames to be sent", room)
            .await
            .unwrap()
            .unwrap();
    }
    let _read_so_far = connection
        .call("grpc.health.v1.Health/Check", &())
        .await
        .unwrap();
    requests.send_data(bytes::Bytes::new(), true).unwrap();
    let (answers, status) = read_to_end(response).await;
    let answer = framed(&PublishStreamResponse {
        receivers: vec![0],
        ..Default::default()
    });
    assert_eq!((answers.len() / answer.len(), &*status), (FRAMES, "0"));
}

#[tokio::test]
async fn cancelled_calls_leave_the_other_streams_of_their_connection_alone() {
    let cluster = Cluster::of(1).start().await;
    let mut client = cluster[0].pubsub().await;
    let mut stream = client.subscribe(subscription()).await.unwrap().into_inner();
    stream.message().await.unwrap();

    cluster[0].freeze();
    let calls = (0..500).map(|_| {
        let mut client = client.clone();
        timeout(Duration::from_millis(500), async move {
            client.publish(PublishRequest::default()).await
        })
    });
    assert!(join_all(calls).await.iter().all(Result::is_err));
    let request = PublishRequest {
        channel: "c".into(),
        ..Default::default()
    };
    let thaw = async {
        // Only so that the node finds the cancellations together with their calls.
        tokio::time::sleep(Duration::from_millis(200)).await;
        cluster[0].thaw();
    };
    let (published, ()) = tokio::join!(client.publish(request), thaw);
    assert_eq!(published.unwrap().get_ref().receivers, 1);
    let response = within("the message", stream.message()).await;
    assert_eq!(response.unwrap().unwrap().messages.len(), 1);
}

/// Starts a stream whose answers are never taken, and offers it `bytes` more than the node will read.
async fn stalled_publisher(node: &Node, bytes: usize) -> impl Sized {
    let connection = Connection::open(node, 0).await;
    let (response, mut requests) = connection.start(PUBLISH_STREAM).await.unwrap();
    let response = response.await.unwrap();
    requests
        .send_data(batch(0).repeat(5000).into(), false)
        .unwrap();
    let large = batch(MIB / 4);
    for _ in 0..bytes / large.len() {
        requests.send_data(large.clone(), false).unwrap();
    }
    (connection, response, requests)
}

const SMALL_LIMITS: [&str; 5] = [
    "--max-payload=1MiB",
    "--max-command=2MiB",
    "--max-total-input=16MiB",
    "--max-backlog=2MiB",
    "--max-total-backlog=8MiB",
];

#[tokio::test]
async fn unread_requests_of_all_connections_stay_within_max_total_input() {
    let cluster = Cluster::of(1).args(SMALL_LIMITS).start().await;
    let node = &cluster[0];
    let input = async || node.metric("belfry_input_bytes").await as usize;
    let before = node.rss();
    let mut stalled = Vec::new();
    // Each waits in turn, and the later ones get small windows.
    for _ in 0..20 {
        let held = input().await;
        stalled.push(stalled_publisher(node, 8 * MIB).await);
        let least = if held < 8 * MIB { MIB } else { 4096 };
        eventually("the input to be counted", async || {
            input().await >= held + least
        })
        .await;
    }
    assert_eq!(node.log_lines(&["ending a gRPC call"]), [""; 0]);

    while node
        .log_lines(&["ending a gRPC call", "max-total-input"])
        .is_empty()
    {
        assert!(input().await <= 16 * MIB && stalled.len() < 900);
        stalled.push(stalled_publisher(node, 8 * MIB).await);
    }
    let ordinary = PublishRequest {
        payload: vec![0; 100_000].into(),
        ..Default::default()
    };
    node.pubsub().await.publish(ordinary).await.unwrap();
    let growth = node.peak_rss().saturating_sub(before) as usize;
    println!("{} connections: {} MiB more", stalled.len(), growth / MIB);
    assert!(growth < 64 * MIB + stalled.len() * MIB / 2, "{growth}");
}

#[tokio::test]
async fn untaken_responses_of_all_connections_stay_within_max_total_backlog() {
    let cluster = Cluster::of(1).args(SMALL_LIMITS).start().await;
    let node = &cluster[0];
    let mut stalled = Vec::new();
    for _ in 0..20 {
        let connection = Connection::open(node, 0).await;
        let response = connection
            .call("belfry.v1.PubSub/Subscribe", &subscription())
            .await;
        stalled.push((response.unwrap(), connection));
    }
    let mut reader = node
        .pubsub()
        .await
        .subscribe(subscription())
        .await
        .unwrap()
        .into_inner();
    reader.message().await.unwrap();
    let (mut publisher, payload) = (node.resp().await, "x".repeat(MIB));
    eventually("all to subscribe", async || {
        node.metric("belfry_subscribers").await == 21.0
    })
    .await;
    assert_eq!(
        publisher.call(&["PUBLISH", "c", &payload]).await,
        Value::Integer(21)
    );
    assert_eq!(reader.message().await.unwrap().unwrap().messages.len(), 1);

    // Seven of the messages fit in the limit, beside which the reader stays.
    eventually("the others to be ended", async || {
        node.metric("belfry_subscribers").await <= 8.0
    })
    .await;
    assert!(node.metric("belfry_stalled_response_bytes").await <= (8 * MIB) as f64);
    let ends = stalled
        .iter_mut()
        .map(|(response, _)| Box::pin(response.data()));
    let reset = within("a reset", select_all(ends))
        .await
        .0
        .unwrap()
        .unwrap_err();
    assert_eq!(
        tonic::Status::from(reset).code(),
        tonic::Code::ResourceExhausted
    );
    publisher.call(&["PUBLISH", "c", "more"]).await;
    assert_eq!(
        reader.message().await.unwrap().unwrap().messages[0].payload,
        "more"
    );
}
