//! Founding, joining, moving, replacing and removing.

use std::time::Duration;

use belfry_proto::v1::Role;
use belfry_tests::*;

use crate::support::*;

async fn remove(through: &Node, member: &Node) -> Result<String, String> {
    let (node, member) = (
        through.grpc_address.to_string(),
        member.advertised.to_string(),
    );
    cluster_command(&[&"remove", &member, &"--node", &node]).await
}

#[tokio::test]
async fn a_fourth_node_joins_under_load_and_is_removed() {
    let mut cluster = Cluster::of(3).args(NOTIFY).start_with_quorum().await;
    fill(&cluster[0], 200, 64).await;
    let old_subscriber = Subscriber::channel(&cluster[1], Api::Resp, "load").await;
    let flood = Publisher::connect(&cluster[0], Api::Resp, "load").await;
    let flood = flood.flood(10, Duration::from_millis(5));
    let counter = Counter::start(&cluster[2], "count").await;

    let fourth = cluster.add().await;
    has_members(&cluster, 4).await;
    assert_filled(&cluster[fourth], 200, 64).await;
    Events::on(&cluster[fourth])
        .await
        .through("incrby count")
        .await;
    assert_pubsub_works(&cluster).await;

    remove(&cluster[1], &cluster[fourth]).await.unwrap();
    assert!(cluster[fourth].exited().await.success());
    has_members(&cluster, 3).await;
    assert_eq!(
        counter.stop().await,
        call(&cluster[0], &["GET", "count"]).await
    );
    old_subscriber.assert_complete([&flood.stop().await]).await;

    let refusal = run(cluster[fourth].command()).await.unwrap_err();
    assert!(
        refusal.contains("was removed from its cluster"),
        "{refusal}"
    );
}

#[tokio::test]
async fn the_leader_can_be_removed_through_itself() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let leader = leader(&cluster).await;
    let counter = Counter::start(&cluster[(leader + 1) % 3], "count").await;
    remove(&cluster[leader], &cluster[leader]).await.unwrap();
    assert!(cluster[leader].exited().await.success());
    has_members(&cluster, 2).await;
    counter.stop().await;
}

#[tokio::test]
async fn removal_keeps_a_quorum_and_reaches_a_node_that_was_down() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let leader = leader(&cluster).await;
    let (dead, live) = (&cluster[(leader + 1) % 3], &cluster[(leader + 2) % 3]);
    call(dead, &["SET", "key", "value"]).await;
    dead.kill();
    // The leader trusts a silent member for a second.
    tokio::time::sleep(Duration::from_millis(1500)).await;
    let refusal = remove(live, live).await.unwrap_err();
    assert!(
        refusal.contains("remove the unreachable nodes first"),
        "{refusal}"
    );

    remove(live, dead).await.unwrap();
    has_members(&cluster, 2).await;
    let refusal = remove(live, dead).await.unwrap_err();
    assert!(
        refusal.contains("no member has the id or address"),
        "{refusal}"
    );
    dead.spawn();
    assert!(dead.exited().await.success());
    dead.logged(&["has been removed"]).await;

    remove(live, &cluster[leader]).await.unwrap();
    let refusal = remove(live, live).await.unwrap_err();
    assert!(refusal.contains("the last voter"), "{refusal}");
    assert_eq!(call(live, &["GET", "key"]).await, bulk("value"));
}

#[tokio::test]
async fn a_wiped_node_replaces_itself_and_never_founds_a_cluster() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    fill(&cluster[0], 50, 64).await;
    let founder = cluster
        .iter()
        .min_by_key(|node| node.advertised.to_string())
        .unwrap();
    let before = status(founder).await;
    cluster.iter().for_each(Node::kill);
    founder.wipe();

    founder.spawn();
    founder.logged(&["before founding or joining"]).await;
    assert_eq!(status(founder).await.cluster_id, "");

    cluster.start_stopped().await;
    assert_filled(founder, 50, 64).await;
    has_members(&cluster, 3).await;
    let after = status(founder).await;
    assert_eq!(after.cluster_id, before.cluster_id);
    assert!(
        after
            .members
            .iter()
            .all(|member| member.id != before.node_id)
    );
    assert_pubsub_works(&cluster).await;
}

#[tokio::test]
async fn nodes_find_each_other_when_all_have_new_addresses() {
    let mut cluster = Cluster::of(3).start_with_quorum().await;
    fill(&cluster[0], 50, 64).await;
    has_members(&cluster, 3).await;
    cluster.iter().for_each(Node::kill);

    // Two of them get an address that another had before.
    let spare = Ports::claim();
    let moved = [
        cluster[1].advertised,
        cluster[2].advertised,
        spare.address(0),
    ];
    for (node, address) in cluster.iter_mut().zip(moved) {
        (node.peer_address, node.advertised) = (address, address);
        node.settings.peers = moved.into();
    }
    cluster.start_stopped().await;
    assert_filled(&cluster[2], 50, 64).await;
    assert_pubsub_works(&cluster).await;

    // The log learns the addresses too: a node needs no list to come back.
    eventually("the addresses to be recorded", async || {
        cluster[0].kill();
        cluster[0].settings.peers.clear();
        cluster[0].start().await;
        call(&cluster[0], &["SET", "key", "value"]).await;
        let members = status(&cluster[0]).await.members;
        members.len() == 3 && members.iter().all(|member| member.reachable)
    })
    .await;
}

#[tokio::test]
async fn a_sixth_node_is_a_learner_until_a_voter_leaves() {
    let cluster = Cluster::of(6).start_with_quorum().await;
    has_members(&cluster, 6).await;
    let members = status(&cluster[0]).await.members;
    let with_role = |role| {
        let member = members.iter().find(|member| member.role() == role).unwrap();
        cluster
            .iter()
            .find(|node| node.advertised.to_string() == member.address)
            .unwrap()
    };
    let (learner, follower) = (with_role(Role::Learner), with_role(Role::Follower));
    fill(learner, 20, 64).await;
    assert_filled(learner, 20, 64).await;

    remove(learner, follower).await.unwrap();
    follower.exited().await;
    has_members(&cluster, 5).await;
}

#[tokio::test]
async fn nodes_of_two_clusters_stay_apart() {
    let mut cluster = Cluster::of(2).build().await;
    let both = std::mem::take(&mut cluster[0].settings.peers);
    cluster[1].settings.peers.clear();
    cluster.start_stopped().await;
    call(&cluster[0], &["SET", "owner", "0"]).await;
    call(&cluster[1], &["SET", "owner", "1"]).await;

    cluster[1].settings.peers = both;
    cluster[1].restart().await;
    assert_eq!(call(&cluster[0], &["GET", "owner"]).await, bulk("0"));
    assert_eq!(call(&cluster[1], &["GET", "owner"]).await, bulk("1"));
    has_members(&cluster, 1).await;
}

#[tokio::test]
async fn empty_nodes_that_hear_of_a_cluster_join_it_and_found_none() {
    let mut cluster = Cluster::of(5).alone().build().await;
    cluster
        .iter_mut()
        .for_each(|node| node.settings.peers.truncate(3));
    cluster.start_stopped().await;
    has_members(&cluster, 5).await;
    call(&cluster[3], &["SET", "key", "value"]).await;
    cluster.iter().for_each(Node::kill);
    for index in [0, 1, 2, 4] {
        cluster[index].wipe();
    }
    cluster_command(&[&"recover", &"--data-dir", &cluster[3].data_dir()])
        .await
        .unwrap();

    // No list names the recovered node.
    cluster[3].start().await;
    cluster.start_stopped().await;
    for node in cluster.iter() {
        assert_eq!(call(node, &["GET", "key"]).await, bulk("value"));
    }
    has_members(&cluster, 5).await;
}

#[tokio::test]
async fn a_wiped_first_node_with_no_list_of_peers_is_found_by_its_cluster() {
    let cluster = Cluster::of(3).args(["--cluster-secret", "between-the-nodes-only"]);
    let mut cluster = cluster.alone().start_with_quorum().await;
    cluster[0].wipe();
    call(&cluster[1], &["SET", "key", "value"]).await;
    cluster[0].settings.peers.clear();
    cluster[0].start().await;
    assert_eq!(call(&cluster[0], &["GET", "key"]).await, bulk("value"));
}
