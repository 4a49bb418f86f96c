//! Loads and sizes that the fault tests share.

use std::time::{Duration, Instant};

use belfry_tests::*;
use futures_util::future::join_all;

pub const MB: u64 = 1_000_000;
pub const MIB: u64 = 1 << 20;
/// The payload size of the loads that are measured in megabytes.
pub const KB: usize = 1000;

pub fn sized<T>(scaled_down: T, full: T) -> T {
    if full_size() { full } else { scaled_down }
}

/// A cluster that has these `limits` when scaled down, and the machine to itself at full size.
pub fn cluster_of(nodes: usize, limits: &[&str]) -> ClusterBuilder {
    if full_size() {
        Cluster::of(nodes).alone()
    } else {
        Cluster::of(nodes).args(limits)
    }
}

/// Asserts that `took` is under `limit`, or ten times that when scaled down.
#[track_caller]
pub fn assert_prompt(what: &str, took: Duration, limit: Duration) {
    println!("{what}: {took:.1?}");
    assert!(took < limit * sized(10, 1), "{what} took {took:?}");
}

/// Asserts that the node never held `limit` bytes more than `before`.
#[track_caller]
pub fn assert_growth(node: &Node, before: u64, limit: u64) {
    let growth = node.peak_rss().saturating_sub(before);
    println!("peak growth: {} MB", growth / MB);
    assert!(growth < limit, "the node grew by {} MB", growth / MB);
}

/// A subscriber of `channel` in each protocol on each of `nodes`.
pub async fn subscribers_on(
    nodes: impl IntoIterator<Item = &Node>,
    channel: &str,
) -> Vec<Subscriber> {
    let mut subscribers = Vec::new();
    for node in nodes {
        for api in Api::BOTH {
            subscribers.push(Subscriber::channel(node, api, channel).await);
        }
    }
    subscribers
}

pub async fn assert_all_complete(subscribers: &[Subscriber], publishers: &[Publisher]) {
    for subscriber in subscribers {
        subscriber.assert_complete(publishers).await;
    }
}

/// A RESP subscriber that has read its confirmation and nothing more.
pub async fn idle_subscriber(node: &Node, channel: &str) -> Resp {
    let mut connection = node.resp().await;
    let confirmation = vec![bulk("subscribe"), bulk(channel), Value::Integer(1)];
    assert_eq!(
        connection.call(&["SUBSCRIBE", channel]).await,
        Value::Array(confirmation)
    );
    connection
}

/// A steady publisher in each protocol on each of some nodes.
pub struct Load(Vec<Flood>);

impl Load {
    const BURST: u64 = 50;

    pub async fn on(nodes: impl IntoIterator<Item = &Node>, channel: &str) -> Self {
        let pause = Duration::from_millis(sized(20, 2));
        let mut floods = Vec::new();
        for node in nodes {
            for api in Api::BOTH {
                let publisher = Publisher::connect(node, api, channel).await;
                floods.push(publisher.payload_size(64).flood(Self::BURST, pause));
            }
        }
        Self(floods)
    }

    /// Waits until each publisher has had some more bursts answered.
    pub async fn advanced(&self) {
        join_all(self.0.iter().map(|flood| flood.advanced(3 * Self::BURST))).await;
    }

    pub async fn stop(self) -> Vec<Publisher> {
        let publishers = join_all(self.0.into_iter().map(Flood::stop)).await;
        let total: u64 = publishers
            .iter()
            .map(|publisher| publisher.acknowledged)
            .sum();
        println!("published: {total}");
        publishers
    }

    pub async fn cut_off(self) -> Vec<Publisher> {
        join_all(self.0.into_iter().map(Flood::cut_off)).await
    }
}

/// Publishes `bytes` in messages of [`KB`], checks that `healthy` get them all, and returns the time
/// that it took. At full size it goes at full speed. Scaled down it keeps in step with `healthy`,
/// since on a busy machine they could otherwise pass the small limits themselves.
pub async fn pump(publisher: &mut Publisher, bytes: u64, healthy: &[Subscriber]) -> Duration {
    let started = Instant::now();
    let step = sized(MB / 4, bytes);
    for _ in 0..bytes / step {
        publisher.publish(step / KB as u64).await;
        assert_all_complete(healthy, std::slice::from_ref(publisher)).await;
    }
    let took = started.elapsed();
    println!("{} MB in {took:.2?}", bytes / MB);
    took
}

pub async fn bulk_publisher(node: &Node, channel: &str) -> Publisher {
    Publisher::connect(node, Api::Resp, channel)
        .await
        .payload_size(KB)
}

/// What `PUBSUB NUMSUB` says of `channel`.
pub async fn subscriber_count(node: &Node, channel: &str) -> i64 {
    match node.resp().await.call(&["PUBSUB", "NUMSUB", channel]).await {
        Value::Array(pair) if let [_, Value::Integer(count)] = pair[..] => count,
        other => panic!("NUMSUB answered {other:?}"),
    }
}
