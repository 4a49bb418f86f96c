use std::time::{Duration, Instant};

use belfry_client::{Client, Error, Topics, Watch};
use belfry_tests::{Cluster, Node, Ports, eventually, eventually_some, within};
use futures_util::{FutureExt, StreamExt};

use crate::{builder, change, connect, delivery, gap, text};

async fn is_on(client: &Client, node: &Node) {
    let address = Some(node.grpc_address.to_string());
    eventually("the client to move", async || client.node() == address).await;
}

#[tokio::test]
async fn a_subscriber_and_a_watcher_outlive_their_node() {
    let cluster = Cluster::of(3).alone().start_with_quorum().await;
    let writer = connect([&cluster[2]]).await;
    let client = connect(&cluster[..2]).await;
    // Should the client have passed over a slow first node, the other is the one to kill.
    let used = usize::from(client.node() != Some(cluster[0].grpc_address.to_string()));
    let mut subscription = client.subscribe("c").await.unwrap();
    let mut watcher = client.watch(Watch::prefix("k")).await.unwrap();

    let write = async |number: u32| {
        let written = async || writer.set(format!("k{number}"), "").await.ok();
        eventually_some("a write", written).await;
    };
    // Frozen, the node cannot tell the watcher of the second write.
    write(0).await;
    let first = change(&mut watcher).await;
    cluster[used].freeze();
    write(1).await;
    writer.publish("c", "meanwhile").await.unwrap();
    cluster[used].kill();
    let killed = Instant::now();

    assert_eq!(text(&mut subscription).await, "meanwhile");
    let mut changes = vec![first, change(&mut watcher).await];
    let away = killed.elapsed();
    println!("live again after {away:?}");
    assert!(away < Duration::from_secs(2), "{away:?}");
    is_on(&client, &cluster[1 - used]).await;

    writer.publish("c", "after").await.unwrap();
    assert_eq!(text(&mut subscription).await, "after");
    write(2).await;
    while changes.last().unwrap().key != "k2" {
        changes.push(change(&mut watcher).await);
    }
    let revisions = changes.iter().map(|change| change.revision);
    assert!(revisions.eq(1..=changes.len() as u64), "{changes:?}");
    assert_eq!(changes[1].key, "k1");
}

#[tokio::test]
async fn a_frozen_node_is_left_and_what_it_was_sent_is_delivered_once() {
    let cluster = Cluster::of(2).build().await;
    cluster[0].start().await;
    let impatient = builder(&*cluster).node_timeout(Duration::from_secs(4));
    let client = impatient.connect().await.unwrap();
    let mut changes = client.node_changes();
    let unresumed = Topics::new().channel("c").without_resuming();
    let mut subscription = client.subscribe_to(unresumed).await.unwrap();
    cluster[1].start().await;
    let mut there = connect([&cluster[1]]).await.subscribe("c").await.unwrap();

    cluster[0].freeze();
    let answer = within("an answer", client.publish("c", "in doubt")).await;
    assert!(answer.is_ok(), "{answer:?}");
    gap(&mut subscription).await;
    let moved = within("news", changes.next()).await;
    assert_eq!(moved, Some(Ok(cluster[1].grpc_address.to_string())));
    // The first node now takes the publish too, unless it sees the connection's end first.
    cluster[0].thaw();
    cluster.linked().await;
    connect([&cluster[0]])
        .await
        .publish("c", "after")
        .await
        .unwrap();
    assert_eq!(text(&mut there).await, "in doubt");
    assert_eq!(text(&mut there).await, "after");
    while text(&mut subscription).await != "after" {}
}

#[tokio::test]
async fn publishes_move_off_a_draining_node_with_none_failed_lost_or_repeated() {
    let cluster = Cluster::of(3).start().await;
    let mut subscription = connect([&cluster[2]]).await.subscribe("c").await.unwrap();
    let client = connect(&cluster[..2]).await;
    let used = usize::from(client.node() != Some(cluster[0].grpc_address.to_string()));
    let mut moved = client.subscribe("quiet").await.unwrap();

    let mut pipeline = client.pipeline();
    let mut stopped = Box::pin(cluster[used].terminate().fuse());
    let mut sent = 0_u32;
    let mut rounds_after = 0;
    while rounds_after < 3 {
        for _ in 0..200 {
            pipeline.publish("c", sent.to_string()).await.unwrap();
            sent += 1;
        }
        tokio::select! {
            _ = &mut stopped, if sent > 1000 => {}
            () = tokio::time::sleep(Duration::from_millis(1)) => {}
        }
        rounds_after += u32::from(!cluster[used].is_running());
    }
    within("a flush", pipeline.flush()).await.unwrap();
    for number in 0..sent {
        assert_eq!(text(&mut subscription).await, number.to_string());
    }

    client.publish("quiet", "after").await.unwrap();
    assert_eq!(text(&mut moved).await, "after");
}

#[tokio::test]
async fn with_no_node_calls_fail_and_subscriptions_wait() {
    let cluster = Cluster::of(1).start().await;
    let brief = builder(&*cluster).failover_timeout(Duration::from_millis(100));
    let client = brief.connect().await.unwrap();
    let mut subscription = client.subscribe("c").await.unwrap();

    cluster[0].kill();
    eventually("the loss to show", async || client.node().is_none()).await;
    let calls = async {
        [
            client.publish("c", "never").await,
            client.delete(["k"]).await,
        ]
    };
    for answer in within("answers", calls).await {
        assert!(matches!(answer, Err(Error::Unavailable(_))), "{answer:?}");
    }

    cluster[0].start().await;
    gap(&mut subscription).await;
    client.publish("c", "after").await.unwrap();
    assert_eq!(delivery(&mut subscription).await.unwrap().payload, "after");
}

#[tokio::test]
async fn connecting_passes_over_dead_and_frozen_nodes() {
    let cluster = Cluster::of(3).start().await;
    cluster[0].kill();
    cluster[1].freeze();
    is_on(&connect(&*cluster).await, &cluster[2]).await;

    let ports = Ports::claim();
    let nowhere = [0, 1].map(|index| ports.address(index).to_string());
    let Err(Error::Unavailable(reason)) = Client::connect(nowhere.join(", ")).await else {
        panic!("nothing listens there");
    };
    assert!(
        nowhere.iter().all(|address| reason.contains(address)),
        "{reason}"
    );
}
