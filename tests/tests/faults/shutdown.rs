//! SIGTERM and Ctrl-C.

use std::time::{Duration, Instant};

use belfry_proto::v1::{NoticeKind, SubscribeRequest};
use belfry_tests::*;
use nix::sys::signal::Signal;
use tokio::net::TcpStream;

use crate::load::*;

#[tokio::test]
async fn all_that_was_acknowledged_is_delivered_before_the_exit() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let cluster = cluster_of(2, &[]).start().await;
        let local = subscribers_on([&cluster[0]], "news").await;
        let remote = subscribers_on([&cluster[1]], "news").await;
        let load = Load::on([&cluster[0]], "news").await;
        load.advanced().await;

        cluster[0].signal(signal);
        let publishers = load.cut_off().await;
        assert!(cluster[0].exited().await.success());
        assert_all_complete(&local, &publishers).await;
        assert_all_complete(&remote, &publishers).await;
        let seen = local[1]
            .until("the end", |seen| seen.closed.is_some())
            .await;
        assert!(seen.has_notice(NoticeKind::Draining), "{seen:?}");
        assert_eq!(remote[1].seen().notices, []);
    }
}

#[tokio::test]
async fn a_link_that_is_down_at_the_signal_is_waited_for() {
    let cluster = Cluster::of(2).proxied().start().await;
    let remote = subscribers_on([&cluster[1]], "news").await;
    let mut publisher = Publisher::connect(&cluster[0], Api::Resp, "news").await;
    let local = Subscriber::channel(&cluster[0], Api::Resp, "news").await;
    cluster.proxy().inject(Links::All, Fault::BlackHole);
    publisher.publish(100).await;

    cluster[0].signal(Signal::SIGTERM);
    eventually("readiness to fail", async || {
        !cluster[0]
            .try_get("/readyz")
            .await
            .is_ok_and(|response| response.status == 200)
    })
    .await;
    cluster.proxy().heal();
    assert!(cluster[0].exited().await.success());
    local.assert_complete([&publisher]).await;
    assert_all_complete(&remote, &[publisher]).await;
}

#[tokio::test]
async fn no_client_or_peer_can_hold_up_the_exit() {
    let cluster = cluster_of(2, &["--shutdown-timeout", "1s"]).start().await;
    let node = &cluster[0];
    let _never_reads = idle_subscriber(node, "news").await;
    let request = SubscribeRequest {
        channels: vec!["news".into()],
        ..Default::default()
    };
    let _unread_stream = node.pubsub().await.subscribe(request).await.unwrap();
    let mut half_sent = node.resp().await;
    half_sent.send_raw(b"*3\r\n$7\r\nPUBLISH\r\n").await;
    let mut mute = Vec::new();
    for address in [
        node.resp_address,
        node.grpc_address,
        node.http_address,
        node.peer_address,
    ] {
        mute.push(TcpStream::connect(address).await.unwrap());
    }
    cluster[1].freeze();
    pump(&mut bulk_publisher(node, "news").await, 12 * MB, &[]).await;

    let started = Instant::now();
    assert!(node.terminate().await.success());
    assert_prompt(
        "the exit",
        started.elapsed(),
        Duration::from_secs(sized(1, 5)),
    );
}
