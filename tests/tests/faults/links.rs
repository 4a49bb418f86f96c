//! Broken links between live nodes.

use std::time::Duration;

use belfry_proto::v1::NoticeKind;
use belfry_tests::*;
use tokio::time::sleep;

use crate::load::*;

#[tokio::test]
async fn ten_resets_of_every_link_lose_and_repeat_nothing() {
    let cluster = cluster_of(3, &[]).proxied().start().await;
    let subscribers = subscribers_on(cluster.iter(), "news").await;
    let load = Load::on(cluster.iter(), "news").await;
    for _ in 0..10 {
        // A message from each node reaches everyone, so every link is up again.
        for node in cluster.iter() {
            let mut probe = Publisher::connect(node, Api::Resp, "news").await;
            probe.publish(1).await;
            assert_all_complete(&subscribers, &[probe]).await;
        }
        load.advanced().await;
        cluster
            .proxy()
            .reset_losing(Links::All, sized(20_000, MB))
            .await;
    }
    load.advanced().await;
    assert_all_complete(&subscribers, &load.stop().await).await;
    let replays = cluster.metric("belfry_peer_replays_total").await;
    println!("replays: {replays}");
    assert!(replays >= 10.0);
}

#[tokio::test]
async fn a_node_whose_traffic_is_dropped_catches_up_and_holds_nobody_back() {
    survive_outage(Fault::BlackHole).await;
}

#[tokio::test]
async fn links_that_wake_after_they_were_replaced_repeat_nothing() {
    survive_outage(Fault::Stall).await;
}

async fn survive_outage(fault: Fault) {
    let cluster = cluster_of(3, &[]).proxied().start().await;
    let subscribers = subscribers_on(cluster.iter(), "news").await;
    let watcher = Subscriber::channel(&cluster[0], Api::Grpc, "quiet").await;
    let load = Load::on(cluster.iter(), "news").await;
    load.advanced().await;

    cluster.proxy().inject(Links::Of(2), fault);
    let outage = sleep(Duration::from_secs(sized(0, 8)));
    watcher
        .until("the loss of a peer", |seen| {
            seen.has_notice(NoticeKind::PeerLost)
        })
        .await;
    load.advanced().await;
    outage.await;
    cluster.proxy().heal();

    load.advanced().await;
    let publishers = load.stop().await;
    assert_all_complete(&subscribers, &publishers).await;
    let longest = publishers
        .iter()
        .map(|publisher| publisher.longest_wait)
        .max();
    assert_prompt(
        "the slowest PUBLISH",
        longest.unwrap(),
        Duration::from_secs(1),
    );
}

#[tokio::test]
async fn one_stalled_link_leaves_the_other_whole_and_memory_within_the_ring() {
    let ring = sized(4 * MIB, 64 * MIB);
    let cluster = cluster_of(3, &["--replay-bytes", "4MiB"])
        .proxied()
        .start()
        .await;
    let on_b = subscribers_on([&cluster[1]], "news").await;
    let on_c = Subscriber::channel(&cluster[2], Api::Grpc, "news").await;
    let elsewhere = subscribers_on(cluster.iter(), "other").await;
    let load = Load::on(&cluster[1..], "other").await;
    let mut publisher = bulk_publisher(&cluster[0], "news").await;
    pump(&mut publisher, MB, &on_b).await;
    let before = cluster[0].rss();

    cluster.proxy().inject(Links::FromTo(0, 2), Fault::Stall);
    pump(&mut publisher, sized(60, 400) * MB, &on_b).await;
    let held = cluster[0].metric("belfry_replay_ring_bytes").await as u64;
    assert!((ring / 2..=ring).contains(&held), "the ring holds {held}");
    assert_growth(&cluster[0], before, ring + 40 * MB);

    cluster.proxy().heal();
    on_c.until("a gap", |seen| seen.has_notice(NoticeKind::Gap))
        .await;
    assert_all_complete(&elsewhere, &load.stop().await).await;
}

#[tokio::test]
async fn a_replay_skips_subscriptions_made_since() {
    let cluster = Cluster::of(2).proxied().start().await;
    let early = subscribers_on([&cluster[1]], "news").await;
    let mut before = Publisher::connect(&cluster[0], Api::Resp, "news").await;
    let mut after = Publisher::connect(&cluster[0], Api::Resp, "news").await;

    cluster.proxy().inject(Links::All, Fault::Refuse);
    cluster[0].logged(&["link to peer is down"]).await;
    before.publish(100).await;
    // Far longer than a message is in flight.
    sleep(Duration::from_secs(2)).await;
    let late = subscribers_on([&cluster[1]], "news").await;
    after.publish(100).await;
    cluster.proxy().heal();

    for subscriber in &late {
        subscriber.assert_complete([&after]).await;
        assert_eq!(subscriber.seen().tally(&before), Tally::default());
    }
    assert_all_complete(&early, &[before, after]).await;
}

#[tokio::test]
async fn a_subscriber_that_joins_behind_a_lagging_link_sees_no_hole() {
    let cluster = Cluster::of(2).proxied().start().await;
    let mut publisher = bulk_publisher(&cluster[0], "news").await;
    // What the sockets hold will seem fresh, and what waits in the ring will show its age.
    cluster.proxy().inject(Links::FromTo(0, 1), Fault::Stall);
    publisher.publish(12_000).await;
    sleep(Duration::from_millis(500)).await;
    let late = subscribers_on([&cluster[1]], "news").await;
    publisher.publish(1).await;
    cluster.proxy().heal();

    for subscriber in &late {
        let is_at_the_end = |seen: &Seen| seen.tally(&publisher).next == publisher.acknowledged;
        let seen = subscriber.until("the last message", is_at_the_end).await;
        assert_eq!(seen.tally(&publisher).skipped, 0);
    }
}

#[tokio::test]
async fn an_outage_longer_than_the_replay_age_is_a_gap_for_those_who_were_there() {
    let cluster = Cluster::of(2)
        .args(["--replay-age", "2s"])
        .proxied()
        .start()
        .await;
    let by_name = Subscriber::channel(&cluster[1], Api::Resp, "news").await;
    let by_pattern = Subscriber::pattern(&cluster[1], Api::Grpc, "n*").await;
    let mut on_shard_channel = cluster[1].resp().await;
    on_shard_channel.call(&["SSUBSCRIBE", "news"]).await;

    cluster.proxy().inject(Links::All, Fault::Refuse);
    cluster[0].logged(&["link to peer is down"]).await;
    Publisher::connect(&cluster[0], Api::Resp, "news")
        .await
        .publish(1)
        .await;
    eventually("the ring to expire", async || {
        cluster[0].metric("belfry_replay_ring_bytes").await == 0.0
    })
    .await;
    let late = subscribers_on([&cluster[1]], "news").await;
    cluster.proxy().heal();

    by_name.until("a close", |seen| seen.closed.is_some()).await;
    by_pattern
        .until("a gap", |seen| seen.has_notice(NoticeKind::Gap))
        .await;
    let mut publisher = Publisher::connect(&cluster[0], Api::Resp, "news").await;
    publisher.publish(1).await;
    by_pattern
        .until("the next message", |seen| {
            seen.tally(&publisher).received == 1
        })
        .await;
    assert_all_complete(&late, &[publisher]).await;
    cluster[0]
        .resp()
        .await
        .call(&["SPUBLISH", "news", "still here"])
        .await;
    assert_eq!(
        on_shard_channel.read().await,
        array(&["smessage", "news", "still here"])
    );
}
