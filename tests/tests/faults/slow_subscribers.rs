//! Subscribers that do not keep up.

use std::time::Duration;

use belfry_tests::*;
use tokio::io::AsyncReadExt;
use tokio::time::sleep;

use crate::load::*;

const SMALL_BACKLOG: &[&str] = &["--max-payload", "1MiB", "--max-backlog", "2MiB"];

async fn evictions(node: &Node, reason: &str) -> f64 {
    node.metrics()
        .await
        .sum_where("belfry_evictions_total", &[("reason", reason)])
}

#[tokio::test]
async fn one_that_never_reads_is_closed_and_its_neighbours_lose_nothing() {
    let cluster = cluster_of(1, SMALL_BACKLOG).start().await;
    let node = &cluster[0];
    let mut stalled = idle_subscriber(node, "news").await;
    let neighbours = subscribers_on([node], "news").await;
    let before = node.rss();
    pump(
        &mut bulk_publisher(node, "news").await,
        sized(30, 300) * MB,
        &neighbours,
    )
    .await;

    node.logged(&["closing a client", "max-backlog"]).await;
    assert_eq!(evictions(node, "backlog").await, 1.0);
    assert_growth(node, before, sized(25, 100) * MB);
    stalled.read_until_closed().await;
    assert_eq!(subscriber_count(node, "news").await, 2);
}

#[tokio::test]
async fn two_hundred_that_never_read_share_one_backlog() {
    let limits = ["--max-payload", "1MiB", "--max-backlog", "4MiB"];
    let cluster = cluster_of(1, &limits).start().await;
    let node = &cluster[0];
    let mut stalled = Vec::new();
    for _ in 0..200 {
        stalled.push(idle_subscriber(node, "news").await);
    }
    let healthy = subscribers_on([node], "news").await;
    let before = node.rss();
    pump(
        &mut bulk_publisher(node, "news").await,
        sized(16, 100) * MB,
        &healthy,
    )
    .await;
    assert_growth(node, before, sized(60, 300) * MB);
    assert_eq!(evictions(node, "backlog").await, 200.0);
}

#[tokio::test]
async fn at_the_node_wide_limit_those_furthest_behind_go() {
    let limits = [
        "--max-payload",
        "1MiB",
        "--max-backlog",
        "16MiB",
        "--max-total-backlog",
        "16MiB",
    ];
    let cluster = cluster_of(1, &limits).start().await;
    let node = &cluster[0];
    let healthy = [Subscriber::pattern(node, Api::Resp, "news.*").await];
    let before = node.rss();
    // Each has a channel of its own, so they share nothing, and each stays under its own limit.
    let mut stalled = Vec::new();
    for number in 0..sized(8, 30) {
        let channel = format!("news.{number}");
        stalled.push(idle_subscriber(node, &channel).await);
        pump(
            &mut bulk_publisher(node, &channel).await,
            sized(14, 25) * MB,
            &healthy,
        )
        .await;
    }
    node.logged(&["closing a client", "max-total-backlog"])
        .await;
    assert_eq!(evictions(node, "backlog").await, 0.0);
    let limit = sized(16, 256) * MIB;
    assert!(node.metric("belfry_backlog_bytes").await as u64 <= limit);
    assert_growth(node, before, limit + 55 * MB);
}

#[tokio::test]
async fn one_that_trickles_is_closed_and_sets_no_pace() {
    let cluster = cluster_of(2, SMALL_BACKLOG).start().await;
    let bytes = sized(20, 500) * MB;
    for node in cluster.iter() {
        let fast = [Subscriber::channel(node, Api::Resp, "news").await];
        let mut publisher = bulk_publisher(&cluster[0], "news").await;
        let usual = pump(&mut publisher, bytes, &fast).await;

        let mut socket = idle_subscriber(node, "news").await.into_stream();
        let trickle = tokio::spawn(async move {
            while let Ok(1..) = socket.read(&mut [0; 4096]).await {
                sleep(Duration::from_millis(20)).await;
            }
        });
        let took = pump(&mut publisher, bytes, &fast).await;
        assert_prompt(
            "publishing past a trickle",
            took,
            usual * 3 / 2 + Duration::from_millis(500),
        );
        assert_eq!(evictions(node, "backlog").await, 1.0);
        trickle.abort();
    }
}
