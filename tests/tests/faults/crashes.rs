//! What subscribers on other nodes see when a publisher's node ends.

use std::time::{Duration, Instant};

use belfry_proto::v1::NoticeKind;
use belfry_resp::put_command;
use belfry_tests::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::load::*;

const SHORT_REPLAY: [&str; 2] = ["--replay-age", "3s"];

async fn assert_told(subscribers: &[Subscriber]) {
    let [resp, grpc] = subscribers else {
        panic!("one subscriber in each protocol")
    };
    resp.until("a close", |seen| seen.closed.is_some()).await;
    grpc.until("a gap", |seen| seen.has_notice(NoticeKind::Gap))
        .await;
}

/// Each subscriber gets a further message from `node`, and has been told of no gap.
async fn assert_untold(subscribers: &[Subscriber], node: &Node) {
    let mut publisher = Publisher::connect(node, Api::Resp, "news").await;
    publisher.publish(1).await;
    assert_all_complete(subscribers, &[publisher]).await;
}

#[tokio::test]
async fn every_answered_message_of_a_killed_node_reaches_a_subscriber_whose_node_was_paused() {
    const MESSAGES: usize = 512;
    let cluster = cluster_of(3, &[]).start().await;
    let mut subscriber = idle_subscriber(&cluster[1], "news").await;
    let payload = |number: usize| format!("{number:032}").repeat(1024);
    let (mut replies, mut requests) = cluster[0].resp().await.into_stream().into_split();
    let mut commands = Vec::new();
    for number in 0..MESSAGES {
        put_command(&mut commands, &["PUBLISH", "news", &payload(number)]);
    }

    cluster[1].freeze();
    let sending = tokio::spawn(async move { (requests.write_all(&commands).await, requests) });
    // The pause is the fault itself.
    tokio::time::sleep(Duration::from_millis(300)).await;
    cluster[1].thaw();
    let mut answers = vec![0; ":0\r\n".len()];
    within("an answer", replies.read_exact(&mut answers))
        .await
        .unwrap();
    cluster[0].kill();
    let _ = replies.read_to_end(&mut answers).await;
    drop(sending.await);

    let answered = answers.len() / ":0\r\n".len();
    println!("{answered} of {MESSAGES} were answered");
    for number in 0..answered {
        assert!(
            subscriber.read().await == array(&["message", "news", &payload(number)]),
            "{number}"
        );
    }
    // The peers would tell their subscribers now, if the node had owed them anything.
    cluster[0].start().await;
    cluster[0]
        .resp()
        .await
        .call(&["PUBLISH", "news", "back"])
        .await;
    while subscriber.read().await != array(&["message", "news", "back"]) {}
}

#[tokio::test]
async fn a_crash_with_healthy_links_closes_nobody_though_the_node_stays_down() {
    let cluster = Cluster::of(3).args(SHORT_REPLAY).alone().start().await;
    let subscribers = subscribers_on([&cluster[1]], "news").await;
    let load = Load::on([&cluster[0]], "news").await;
    load.advanced().await;
    cluster[0].kill();
    assert_all_complete(&subscribers, &load.cut_off().await).await;
    cluster[1].logged(&["peer lost"]).await;
    let lost = Instant::now();
    while lost.elapsed() < Duration::from_secs(2) {
        assert_untold(&subscribers, &cluster[2]).await;
    }
}

#[tokio::test]
async fn a_node_that_returns_from_a_crash_behind_a_proxy_shows_that_it_owed_nothing() {
    let cluster = Cluster::of(3).proxied().alone().start().await;
    let subscribers = subscribers_on([&cluster[1]], "news").await;
    assert_untold(&subscribers, &cluster[0]).await;
    cluster[0].kill();
    cluster[1].logged(&["peer lost"]).await;
    cluster[0].start().await;
    assert_untold(&subscribers, &cluster[0]).await;
}

/// Node 0 answers publishes that node 1 cannot get. Returns the subscribers there.
async fn owing(cluster: &Cluster) -> Vec<Subscriber> {
    let subscribers = subscribers_on([&cluster[1]], "news").await;
    cluster.proxy().inject(Links::Of(0), Fault::BlackHole);
    Publisher::connect(&cluster[0], Api::Resp, "news")
        .await
        .publish(10)
        .await;
    subscribers
}

#[tokio::test]
async fn what_a_crashed_node_owed_is_reported_when_it_returns() {
    let cluster = Cluster::of(3)
        .args(["--replay-age", "1h"])
        .proxied()
        .start()
        .await;
    let subscribers = owing(&cluster).await;
    cluster[0].kill();
    cluster.proxy().heal();
    cluster[0].start().await;
    assert_told(&subscribers).await;
}

#[tokio::test]
async fn what_a_node_owed_when_it_shut_down_is_reported_after_the_replay_age() {
    let cluster = Cluster::of(3).args(SHORT_REPLAY).proxied().start().await;
    let subscribers = owing(&cluster).await;
    assert!(cluster[0].terminate().await.success());
    assert_told(&subscribers).await;
}

#[tokio::test]
async fn what_a_crashed_node_owed_is_reported_when_it_is_replaced() {
    let cluster = Cluster::of(3)
        .args(["--replay-age", "1h"])
        .proxied()
        .start_with_quorum()
        .await;
    let subscribers = owing(&cluster).await;
    cluster[0].kill();
    cluster[0].wipe();
    cluster.proxy().heal();
    cluster[0].start().await;
    assert_told(&subscribers).await;
}
