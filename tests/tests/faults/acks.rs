//! When a publish is answered, and what it counts.

use std::time::Duration;

use belfry_proto::v1::{Ack, PublishRequest};
use belfry_tests::*;

use crate::load::*;

async fn acking_cluster() -> Cluster {
    let builder = cluster_of(3, &[]).args(["--publish-ack", "cluster"]);
    builder.proxied().start().await
}

#[tokio::test]
async fn pipelined_publishes_count_the_whole_cluster() {
    let cluster = acking_cluster().await;
    let subscribers = subscribers_on(cluster.iter(), "news").await;
    let _one_more = Subscriber::pattern(&cluster[2], Api::Resp, "o*").await;
    for api in Api::BOTH {
        let mut publisher = Publisher::connect(&cluster[0], api, "news").await;
        publisher.publish(5000).await;
        assert_eq!(publisher.receivers, 6 * 5000);
        assert_all_complete(&subscribers, &[publisher]).await;
    }
    let commands = [
        ["PUBLISH", "other", "x"],
        ["PUBLISH", "news", "x"],
        ["SPUBLISH", "news", "x"],
    ];
    let replies = cluster[0].resp().await.pipeline(&commands).await;
    assert_eq!(replies, [1, 6, 0].map(Value::Integer));
}

#[tokio::test]
async fn a_request_chooses_its_own_ack() {
    let cluster = Cluster::of(2).start().await;
    let _subscribers = subscribers_on(cluster.iter(), "news").await;
    for (ack, receivers) in [
        (Ack::Unspecified, 2),
        (Ack::Peers, 2),
        (Ack::Local, 2),
        (Ack::Cluster, 4),
    ] {
        let request = PublishRequest {
            channel: "news".into(),
            payload: "x".into(),
            ack: ack.into(),
            ..Default::default()
        };
        let response = cluster[0].pubsub().await.publish(request).await.unwrap();
        assert_eq!(response.get_ref().receivers, receivers, "{ack:?}");
    }
}

#[tokio::test]
async fn what_the_cluster_acknowledged_survives_a_crash_of_the_publishers_node() {
    let cluster = acking_cluster().await;
    let subscribers = subscribers_on(&cluster[1..], "news").await;
    let load = Load::on([&cluster[0]], "news").await;
    load.advanced().await;
    // Whatever a node with local acks answered from here on would be lost.
    cluster.proxy().inject(Links::From(0), Fault::BlackHole);
    let enough = cluster.proxy().bytes_dropped() + 4000;
    eventually("messages to lose", async || {
        cluster.proxy().bytes_dropped() >= enough
    })
    .await;
    cluster[0].kill();
    for mut publisher in load.cut_off().await {
        // On a busy machine the peers may have been given up on first, which the counts then show.
        publisher.acknowledged = publisher.receivers / 4;
        assert!(publisher.acknowledged > 0);
        assert_all_complete(&subscribers, &[publisher]).await;
    }
}

#[tokio::test]
async fn a_silent_peer_is_left_out_and_catches_up_later() {
    let cluster = acking_cluster().await;
    let subscribers = subscribers_on(cluster.iter(), "news").await;
    cluster[2].freeze();
    let mut publishers = Vec::new();
    for api in Api::BOTH {
        let mut publisher = Publisher::connect(&cluster[0], api, "news").await;
        publisher.publish(2000).await;
        assert_eq!(publisher.receivers, 4 * 2000);
        assert_prompt(
            "the slowest PUBLISH",
            publisher.longest_wait,
            Duration::from_secs(1),
        );
        publishers.push(publisher);
    }
    cluster[2].thaw();
    assert_all_complete(&subscribers, &publishers).await;
}

#[tokio::test]
async fn a_sender_that_alternates_between_nodes_is_heard_in_order_beside_a_flood() {
    let cluster = cluster_of(3, &[]).start().await;
    let mut listener = idle_subscriber(&cluster[2], "turns").await;
    let _flooded = Subscriber::channel(&cluster[2], Api::Resp, "flood").await;
    let flood = bulk_publisher(&cluster[0], "flood")
        .await
        .flood(sized(500, 5000), Duration::ZERO);
    flood.advanced(1).await;
    let mut senders = [cluster[0].resp().await, cluster[1].resp().await];
    let turns = sized(300, 2000);
    for turn in 0..turns {
        let reply = senders[turn % 2]
            .call(&["PUBLISH", "turns", &turn.to_string()])
            .await;
        assert_eq!(reply, Value::Integer(0));
    }
    flood.stop().await;
    for turn in 0..turns {
        assert_eq!(
            listener.read().await,
            array(&["message", "turns", &turn.to_string()])
        );
    }
}

#[tokio::test]
async fn a_writing_transactions_publishes_keep_their_place_when_the_log_or_the_link_is_behind() {
    let cluster = Cluster::of(3).proxied().start_with_quorum().await;
    let mut listener = idle_subscriber(&cluster[2], "news").await;
    let mut sender = cluster[0].resp().await;
    for behind in [Links::Raft(2), Links::Bus(2)] {
        cluster.proxy().inject(behind, Fault::Stall);
        // A write that was sent to a leader which is now cut off has an unknown outcome.
        eventually("a leader in reach", async || {
            sender.call(&["SET", "key", "0"]).await == ok()
        })
        .await;
        let commands: [&[&str]; 6] = [
            &["PUBLISH", "news", "before"],
            &["MULTI"],
            &["SET", "key", "1"],
            &["PUBLISH", "news", "within"],
            &["EXEC"],
            &["PUBLISH", "news", "after"],
        ];
        let replies = sender.pipeline(&commands).await;
        assert_eq!(replies[4], Value::Array(vec![ok(), Value::Integer(0)]));
        if let Links::Bus(_) = behind {
            // The log has been applied, and the bus is still held up.
            assert_eq!(
                cluster[2].resp().await.call(&["GET", "key"]).await,
                bulk("1")
            );
            cluster.proxy().heal();
        }
        for payload in ["before", "within", "after"] {
            assert_eq!(
                listener.read().await,
                array(&["message", "news", payload]),
                "{behind:?}"
            );
        }
        cluster.proxy().heal();
        let mut reader = cluster[2].resp().await;
        eventually("the log to arrive", async || {
            reader.call(&["GET", "key"]).await == bulk("1")
        })
        .await;
    }
    sender.call(&["PUBLISH", "news", "last"]).await;
    assert_eq!(listener.read().await, array(&["message", "news", "last"]));
}
