//! Which peers a publish waits for, and goes to.

use belfry_tests::*;

use crate::load::*;

/// Waits for a round of `command` that leaves node 0's `metric` as it was. It may take several, since
/// a node does not go by its peers' tables while a busy machine holds up their acks.
async fn stands_still(cluster: &Cluster, metric: &str, command: &[&str]) {
    let mut publisher = cluster[0].resp().await;
    eventually(
        &format!("{command:?} to leave {metric} alone"),
        async || {
            let before = cluster[0].metric(metric).await;
            publisher.pipeline(&[command; 100]).await;
            cluster[0].metric(metric).await == before
        },
    )
    .await;
}

#[tokio::test]
async fn a_publish_waits_only_if_another_node_wants_it() {
    let cluster = Cluster::of(3).start().await;
    let _here = idle_subscriber(&cluster[0], "here").await;
    let _there = Subscriber::pattern(&cluster[1], Api::Grpc, "there.*").await;
    stands_still(
        &cluster,
        "belfry_ack_waits_total",
        &["PUBLISH", "here", "x"],
    )
    .await;
    let before = cluster[0].metric("belfry_ack_waits_total").await;
    cluster[0]
        .resp()
        .await
        .call(&["PUBLISH", "there.1", "x"])
        .await;
    assert_eq!(
        cluster[0].metric("belfry_ack_waits_total").await,
        before + 1.0
    );
    eventually("the table to show", async || {
        cluster[0].metric("belfry_peer_interests").await == 1.0
    })
    .await;
    // Every node still gets every publish.
    let published = cluster[0].metric("belfry_published_messages_total").await;
    let received = async || {
        cluster[2]
            .metric("belfry_peer_received_messages_total")
            .await
    };
    eventually("lazy forwarding", async || received().await == published).await;
}

#[tokio::test]
async fn a_shard_message_goes_only_to_nodes_with_a_subscriber() {
    let cluster = Cluster::of(3).start().await;
    stands_still(
        &cluster,
        "belfry_peer_sent_messages_total",
        &["SPUBLISH", "unheard", "x"],
    )
    .await;
    let mut publisher = cluster[0].resp().await;
    let mut subscriber = cluster[1].resp().await;
    for number in 0..200 {
        let channel = format!("shard.{number}");
        subscriber.call(&["SSUBSCRIBE", &channel]).await;
        publisher.call(&["SPUBLISH", &channel, "x"]).await;
        assert_eq!(subscriber.read().await, array(&["smessage", &channel, "x"]));
    }
}

#[tokio::test]
async fn a_subscription_made_while_a_peer_is_cut_off_gets_its_shard_messages() {
    let cluster = Cluster::of(2).proxied().start().await;
    cluster.proxy().inject(Links::All, Fault::Stall);
    let mut subscriber = cluster[1].resp().await;
    subscriber.call(&["SSUBSCRIBE", "shard"]).await;
    cluster[0]
        .resp()
        .await
        .call(&["SPUBLISH", "shard", "x"])
        .await;
    cluster.proxy().heal();
    assert_eq!(subscriber.read().await, array(&["smessage", "shard", "x"]));
}
