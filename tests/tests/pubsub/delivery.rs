//! Once, everywhere, in order.

use belfry_tests::{Api, Cluster, Publisher, Subscriber, Value, bulk, eventually, ok};
use futures_util::future::join_all;

#[tokio::test]
async fn every_subscriber_gets_every_message_once_and_in_order() {
    const MESSAGES: u64 = 100_000;
    let cluster = Cluster::of(3).start().await;
    let (mut publishers, mut subscribers) = (Vec::new(), Vec::new());
    for node in cluster.iter() {
        for api in Api::BOTH {
            subscribers.push(Subscriber::channel(node, api, "orders.new").await);
            subscribers.push(Subscriber::pattern(node, api, "orders.*").await);
            publishers.push(Publisher::connect(node, api, "orders.new").await);
        }
    }

    let shares = publishers.len() as u64;
    let publishing = publishers.iter_mut().zip(0..);
    join_all(publishing.map(|(publisher, index)| publisher.publish((MESSAGES + index) / shares)))
        .await;

    for subscriber in &subscribers {
        subscriber.assert_complete(&publishers).await;
        assert_eq!(subscriber.seen().received(), MESSAGES);
    }
    for publisher in &publishers {
        assert_eq!(publisher.receivers, 4 * publisher.acknowledged);
    }
    // Once all is acknowledged, nothing more can be on its way.
    eventually("the bus to drain", async || {
        cluster.metric("belfry_peer_lag_bytes").await == 0.0
    })
    .await;
    for (metric, times) in [
        ("belfry_published_messages_total", 1),
        ("belfry_peer_sent_messages_total", 2),
        ("belfry_peer_received_messages_total", 2),
        ("belfry_delivered_messages_total", subscribers.len() as u64),
    ] {
        let total = cluster.metric(metric).await;
        assert_eq!(total, (times * MESSAGES) as f64, "{metric}");
    }
}

#[tokio::test]
async fn nodes_start_in_any_order() {
    let cluster = Cluster::of(3).build().await;
    cluster[2].start().await;
    let early = Subscriber::channel(&cluster[2], Api::Resp, "news").await;
    cluster.start_stopped().await;
    cluster.linked().await;

    let late = Subscriber::channel(&cluster[1], Api::Grpc, "news").await;
    let mut publishers = Vec::new();
    for node in cluster.iter() {
        let mut publisher = Publisher::connect(node, Api::Resp, "news").await;
        publisher.publish(100).await;
        publishers.push(publisher);
    }
    early.assert_complete(&publishers).await;
    late.assert_complete(&publishers).await;
}

#[tokio::test]
async fn no_echo_keeps_a_publish_from_its_own_connection_only() {
    let cluster = Cluster::of(1).start().await;
    let (mut quiet, mut other) = (cluster[0].resp().await, cluster[0].resp().await);
    for client in [&mut quiet, &mut other] {
        client.call(&["HELLO", "3"]).await;
        client.call(&["SUBSCRIBE", "c"]).await;
    }
    let message = |payload| Value::Push(["message", "c", payload].map(bulk).into());
    assert_eq!(quiet.call(&["CLIENT", "NO-ECHO", "ON"]).await, ok());
    assert_eq!(quiet.call(&["PUBLISH", "c", "1"]).await, Value::Integer(1));
    assert_eq!(other.read().await, message("1"));
    assert_eq!(other.call(&["PUBLISH", "c", "2"]).await, Value::Integer(2));
    assert_eq!(quiet.read().await, message("2"));

    assert_eq!(quiet.call(&["CLIENT", "NO-ECHO", "OFF"]).await, ok());
    assert_eq!(quiet.call(&["PUBLISH", "c", "3"]).await, Value::Integer(2));
    assert_eq!(quiet.read().await, message("3"));
}
