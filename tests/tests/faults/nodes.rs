//! Nodes that freeze, crash and restart.

use std::time::{Duration, Instant};

use belfry_proto::v1::NoticeKind;
use belfry_tests::*;

use crate::load::*;

#[tokio::test]
async fn a_frozen_node_costs_others_nothing_and_tells_only_those_who_missed_something() {
    let cluster = cluster_of(3, &["--replay-bytes", "4MiB"]).start().await;
    let (bytes, frozen) = (sized(40, 400) * MB, &cluster[2]);
    let healthy = subscribers_on([&cluster[1]], "news").await;
    let mut publisher = bulk_publisher(&cluster[0], "news").await;
    let before = cluster[0].rss();
    let usual = pump(&mut publisher, bytes / 4, &healthy).await * 4;

    let by_name = Subscriber::channel(frozen, Api::Resp, "news").await;
    let by_pattern = Subscriber::pattern(frozen, Api::Resp, "n*").await;
    let stream = Subscriber::channel(frozen, Api::Grpc, "news").await;
    let bystanders = subscribers_on(cluster.iter(), "other").await;
    let load = Load::on(&cluster[1..2], "other").await;
    frozen.freeze();
    let took = pump(&mut publisher, bytes, &healthy).await;
    assert_prompt(
        "publishing past a frozen node",
        took,
        usual * 3 / 2 + Duration::from_secs(1),
    );
    assert_prompt(
        "the slowest PUBLISH",
        publisher.longest_wait,
        Duration::from_secs(1),
    );
    assert_growth(&cluster[0], before, sized(35, 150) * MB);

    frozen.thaw();
    for subscriber in [by_name, by_pattern] {
        let seen = subscriber
            .until("a close", |seen| seen.closed.is_some())
            .await;
        assert_eq!(
            seen.tally(&publisher).skipped,
            0,
            "messages came after the hole"
        );
    }
    let is_at_the_end = |seen: &Seen| seen.tally(&publisher).next == publisher.acknowledged;
    let seen = stream.until("the last message", is_at_the_end).await;
    assert!(seen.has_notice(NoticeKind::Gap));
    assert_eq!(seen.tally(&publisher).out_of_order, 0);
    frozen.logged(&["closing a client", "gap"]).await;
    load.advanced().await;
    assert_all_complete(&bystanders, &load.stop().await).await;
}

#[tokio::test]
async fn the_last_node_alive_serves_pub_sub() {
    let cluster = cluster_of(3, &[]).start().await;
    let survivor = &cluster[0];
    let mut subscribers = subscribers_on([survivor], "news").await;
    let own = Load::on([survivor], "news").await;
    let doomed = Load::on(&cluster[1..], "news").await;
    doomed.advanced().await;

    cluster[1].kill();
    cluster[2].kill();
    doomed.cut_off().await;
    let lost = |seen: &Seen| {
        seen.notices
            .iter()
            .filter(|notice| notice.kind() == NoticeKind::PeerLost)
            .count()
    };
    subscribers[1]
        .until("the loss of both peers", |seen| lost(seen) == 2)
        .await;
    own.advanced().await;
    assert_all_complete(&subscribers, &own.stop().await).await;

    subscribers.extend(subscribers_on([survivor], "news").await);
    let fresh = Load::on([survivor], "news").await;
    fresh.advanced().await;
    assert_all_complete(&subscribers, &fresh.stop().await).await;
    assert_eq!(lost(&subscribers[1].seen()), 2);
    assert_eq!(survivor.get("/readyz").await.status, 200);
}

#[tokio::test]
async fn a_rolling_restart_loses_no_acknowledged_publish_and_replays_no_backlog() {
    let cluster = cluster_of(3, &[]).start().await;
    for (index, node) in cluster.iter().enumerate() {
        let others = [&cluster[(index + 1) % 3], &cluster[(index + 2) % 3]];
        let staying = subscribers_on(others, "news").await;
        let steady = Load::on(others, "news").await;
        let interrupted = Load::on([node], "news").await;
        interrupted.advanced().await;

        assert!(node.terminate().await.success());
        let mut publishers = interrupted.cut_off().await;
        steady.advanced().await;
        let mut meanwhile = Publisher::connect(others[0], Api::Resp, "news").await;
        meanwhile.publish(1000).await;
        steady.advanced().await;

        // It subscribes as soon as it can, perhaps before any link is up.
        node.spawn();
        node.listening().await;
        let returned = subscribers_on([node], "news").await;
        let later = Load::on(cluster.iter(), "news").await;
        later.advanced().await;
        let later = later.stop().await;
        assert_all_complete(&returned, &later).await;
        for subscriber in &returned {
            assert_eq!(subscriber.seen().tally(&meanwhile), Tally::default());
        }

        publishers.extend(
            steady
                .stop()
                .await
                .into_iter()
                .chain(later)
                .chain([meanwhile]),
        );
        assert_all_complete(&staying, &publishers).await;
        assert!(
            staying
                .iter()
                .all(|subscriber| subscriber.seen().notices.is_empty())
        );
        node.ready().await;
    }
}

#[tokio::test]
async fn a_restarted_node_that_peers_cannot_reach_yet_misses_nothing_after_a_confirmation() {
    let cluster = Cluster::of(2).proxied().start().await;
    cluster[1].kill();
    cluster.proxy().inject(Links::All, Fault::Refuse);
    let mut while_down = Publisher::connect(&cluster[0], Api::Resp, "news").await;
    while_down.publish(1000).await;
    // Long enough to tell these messages from those published after the start.
    cluster[0].logged(&["peer lost"]).await;

    cluster[1].spawn();
    cluster[1].listening().await;
    let subscribers = subscribers_on([&cluster[1]], "news").await;
    let mut publisher = Publisher::connect(&cluster[0], Api::Resp, "news").await;
    publisher.publish(100).await;
    cluster.proxy().heal();
    assert_all_complete(&subscribers, &[publisher]).await;
    // The count follows the delivery.
    let received = async || {
        cluster[1]
            .metric("belfry_peer_received_messages_total")
            .await
    };
    eventually("a count", async || received().await >= 100.0).await;
    assert_eq!(received().await, 100.0);
}

#[tokio::test]
async fn pubsub_answers_from_the_live_nodes() {
    let cluster = cluster_of(3, &[]).start().await;
    let _subscribers = subscribers_on(cluster.iter(), "news").await;
    let count = async || subscriber_count(&cluster[0], "news").await;
    eventually("all nodes to be counted", async || count().await == 6).await;

    for (fault, left) in [(Node::freeze as fn(&Node), 4), (Node::kill, 2)] {
        fault(&cluster[left as usize / 2]);
        let started = Instant::now();
        assert!(count().await <= left);
        assert_prompt(
            "NUMSUB with a peer down",
            started.elapsed(),
            Duration::from_millis(1500),
        );
        eventually("the live nodes to be counted", async || {
            count().await == left
        })
        .await;
        let channels = cluster[0].resp().await.call(&["PUBSUB", "CHANNELS"]).await;
        assert_eq!(channels, array(&["news"]));
    }
}
