//! The log says who and why, and says it once.

use std::collections::HashSet;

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
    assert!(election["term"].is_u64() && election["leader"].is_string());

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
    let earlier_lines = node.log().lines().count();
    cluster[1].kill();
    node.logged(&["cannot link"]).await;
    // A refusal and a silence in turn, so that the reason keeps changing.
    for fault in [Fault::Refuse, Fault::Stall, Fault::Refuse] {
        proxy.inject(Links::All, fault);
        let enough = proxy.bus_dials() + 2;
        eventually("more attempts", async || proxy.bus_dials() >= enough).await;
    }
    let log = node.log();
    let mut messages = HashSet::new();
    let later_lines = log.lines().skip(earlier_lines);
    for line in later_lines.filter(|line| line.contains("link to peer")) {
        let (_time, message) = line.split_once(' ').unwrap();
        assert!(messages.insert(message), "repeated: {message}");
    }
    assert!(!log.contains('\x1b'), "colours in a file");
}
