//! The log says who and why, and says it once.

use belfry_tests::{Api, Cluster, Fault, Links, Node, Publisher, Subscriber, eventually};
use serde_json::Value;

async fn json_line(node: &Node, parts: &[&str]) -> Value {
    node.logged(parts).await.parse().unwrap()
}

#[tokio::test]
async fn json_lines_tell_of_elections_links_gaps_and_evictions() {
    let flags = ["--log-format=json", "--replay-bytes=1MiB"];
    let cluster = Cluster::of(2).args(flags).proxied();
    let cluster = cluster.start_with_quorum().await;
    let (sender, receiver) = (&cluster[0], &cluster[1]);
    let peer = receiver.advertised.to_string();

    let election = json_line(sender, &["has a leader"]).await;
    assert!(election["term"].is_u64() && election["address"].is_string());

    let _subscriber = Subscriber::channel(receiver, Api::Resp, "a").await;
    cluster.proxy().inject(Links::FromTo(0, 1), Fault::Refuse);
    let down = json_line(sender, &["link to peer is down"]).await;
    assert_eq!(down["address"], *peer);
    assert!(down["reason"].is_string());

    let publisher = Publisher::connect(sender, Api::Resp, "a").await;
    publisher.payload_size(100_000).publish(30).await;
    cluster.proxy().heal();
    let gap = json_line(receiver, &["gap:"]).await;
    assert!(gap["node"].is_string());
    let eviction = json_line(receiver, &["closing a client"]).await;
    assert_eq!(eviction["reason"], "gap");
    assert!(eviction["address"].is_string());

    for node in cluster.iter() {
        node.kill();
        for line in node.log().lines() {
            let line: Value = line.parse().unwrap();
            assert!(
                ["timestamp", "level", "message"]
                    .iter()
                    .all(|key| line[key].is_string())
            );
        }
    }
}

#[tokio::test]
async fn a_peer_that_stays_down_is_no_flood() {
    let cluster = Cluster::of(2).proxied().start_with_quorum().await;
    let (node, proxy) = (&cluster[0], cluster.proxy());
    let before = (node.log().lines().count(), proxy.connections());
    cluster[1].kill();
    eventually("many attempts", async || {
        proxy.connections() > before.1 + 25
    })
    .await;
    let log = node.log();
    assert!(log.lines().count() - before.0 < 10, "{log}");
    assert!(!log.contains('\x1b'), "colours in a file");
}
