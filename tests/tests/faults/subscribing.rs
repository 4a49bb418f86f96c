//! What a confirmation promises.

use std::time::Duration;

use belfry_tests::*;

use crate::load::*;

#[tokio::test]
async fn a_publish_after_a_confirmation_on_another_node_is_never_missed() {
    let cluster = cluster_of(3, &[]).start().await;
    let _load = Load::on(cluster.iter(), "noise").await;
    let (mut subscriber, mut publisher) = (cluster[0].resp().await, cluster[1].resp().await);
    for round in 0..sized(2_000, 10_000) {
        let channel = format!("round.{round}");
        subscriber.call(&["SUBSCRIBE", &channel]).await;
        publisher.call(&["PUBLISH", &channel, "now"]).await;
        assert_eq!(
            subscriber.read().await,
            array(&["message", &channel, "now"])
        );
    }
}

#[tokio::test]
async fn under_a_flood_messages_come_only_between_the_confirmations() {
    let cluster = cluster_of(2, &[]).start().await;
    let mut floods = Vec::new();
    for node in cluster.iter() {
        let publisher = Publisher::connect(node, Api::Resp, "news").await;
        floods.push(publisher.flood(sized(20, 200), Duration::ZERO));
    }
    let mut client = cluster[0].resp().await;
    client.call(&["HELLO", "3"]).await;
    let confirmation =
        |kind, count| Value::Push(vec![bulk(kind), bulk("news"), Value::Integer(count)]);
    let is_message =
        |value: &Value| matches!(value, Value::Push(items) if items[0] == bulk("message"));

    let mut messages = 0;
    for round in 0..sized(500, 10_000) {
        let (before, inside, after) = (
            format!("a{round}"),
            format!("b{round}"),
            format!("c{round}"),
        );
        client
            .send_raw(format!("ECHO {before}\r\nSUBSCRIBE news\r\nECHO {inside}\r\n").as_bytes())
            .await;
        // Every other round is one pipeline; the rest stay until a message has come.
        let leave = format!("UNSUBSCRIBE news\r\nECHO {after}\r\n");
        let mut leave = Some(leave.as_bytes());
        if let Some(commands) = leave.take_if(|_| round % 2 == 0) {
            client.send_raw(commands).await;
        }
        assert_eq!(client.read().await, bulk(before));
        assert_eq!(client.read().await, confirmation("subscribe", 1));
        for expected in [bulk(inside), confirmation("unsubscribe", 0)] {
            let mut value = client.read().await;
            while is_message(&value) {
                messages += 1;
                if let Some(commands) = leave.take() {
                    client.send_raw(commands).await;
                }
                value = client.read().await;
            }
            assert_eq!(value, expected);
        }
        assert_eq!(client.read().await, bulk(after));
    }
    println!("messages between confirmations: {messages}");
    for flood in floods {
        flood.stop().await;
    }
}

#[tokio::test]
async fn subscriptions_end_with_their_connections() {
    let cluster = Cluster::of(1).start().await;
    let subscribers = subscribers_on(cluster.iter(), "news").await;
    let reset = idle_subscriber(&cluster[0], "news").await.into_stream();
    assert_eq!(subscriber_count(&cluster[0], "news").await, 3);
    reset.set_zero_linger().unwrap();
    drop((subscribers, reset));
    eventually("no subscribers", async || {
        subscriber_count(&cluster[0], "news").await == 0
    })
    .await;
}
