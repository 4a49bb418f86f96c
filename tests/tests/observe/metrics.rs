//! Metrics follow what happens.

use belfry_tests::{Api, Cluster, Fault, Links, Publisher, Subscriber, eventually, ok};

#[tokio::test]
async fn traffic_is_counted_without_naming_a_channel() {
    let cluster = Cluster::of(1).start().await;
    let node = &cluster[0];
    let _subscribers = [
        Subscriber::channel(node, Api::Resp, "private").await,
        Subscriber::channel(node, Api::Grpc, "private").await,
        Subscriber::pattern(node, Api::Resp, "private*").await,
    ];
    let publisher = Publisher::connect(node, Api::Resp, "private").await;
    let mut publisher = publisher.payload_size(100);
    publisher.publish(7).await;

    let metrics = node.metrics().await;
    for (name, value) in [
        ("belfry_published_messages_total", 7.0),
        ("belfry_published_bytes_total", 700.0),
        ("belfry_delivered_messages_total", 21.0),
        ("belfry_connections", 4.0),
        ("belfry_subscribers", 3.0),
        ("belfry_topics", 2.0),
        ("belfry_evictions_total", 0.0),
    ] {
        assert_eq!(metrics.sum(name), value, "{name}");
    }
    assert!(metrics.sum("belfry_delivered_bytes_total") > 2100.0);
    assert!(!metrics.0.contains("private"));
}

#[tokio::test]
async fn a_broken_link_shows_as_lag_and_then_as_a_replay() {
    let cluster = Cluster::of(2).proxied().start().await;
    let peer = cluster[1].advertised.to_string();
    let figure = async |name| {
        cluster[0]
            .metrics()
            .await
            .sum_where(name, &[("peer", &peer)])
    };
    eventually("the link", async || figure("belfry_peer_up").await == 1.0).await;

    cluster.proxy().inject(Links::FromTo(0, 1), Fault::Refuse);
    eventually("no link", async || figure("belfry_peer_up").await == 0.0).await;
    let mut publisher = Publisher::connect(&cluster[0], Api::Resp, "a").await;
    publisher.publish(10).await;
    assert!(figure("belfry_peer_lag_bytes").await > 0.0);

    cluster.proxy().heal();
    eventually("no lag", async || {
        figure("belfry_peer_lag_bytes").await == 0.0
    })
    .await;
    assert!(figure("belfry_peer_replays_total").await >= 1.0);
    assert_eq!(figure("belfry_peer_sent_messages_total").await, 10.0);
    assert_eq!(figure("belfry_peer_sent_gaps_total").await, 0.0);
}

#[tokio::test]
async fn raft_and_keys_are_described_and_only_the_quorum_probe_needs_a_majority() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let node = &cluster[0];
    let mut client = node.resp().await;
    assert_eq!(client.call(&["SET", "lasting", "x"]).await, ok());
    assert_eq!(client.call(&["SET", "brief", "x", "PX", "1"]).await, ok());
    for (name, value) in [
        ("belfry_expiry_delay_seconds_count", 1.0),
        ("belfry_keys", 1.0),
        ("belfry_raft_voters", 3.0),
        ("belfry_raft_role", 1.0),
        ("belfry_raft_has_leader", 1.0),
    ] {
        eventually(name, async || node.metric(name).await == value).await;
    }

    cluster[1].kill();
    cluster[2].kill();
    eventually("the quorum probe to fail", async || {
        node.get("/readyz/quorum").await.status == 503
    })
    .await;
    assert_eq!(node.metric("belfry_raft_has_leader").await, 0.0);
    assert_eq!(node.get("/readyz").await.status, 200);
}
