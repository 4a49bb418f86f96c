use belfry_proto::peer::raft_client::RaftClient;
use belfry_proto::peer::{JoinRequest, RaftEnvelope};
use belfry_raft::{Error, Role};

use crate::support::*;

#[tokio::test]
async fn a_new_cluster_is_at_level_2_for_its_first_write() {
    let [alone] = cluster([2]);
    assert_eq!(alone.write("first").await, Ok(2));
    let nodes = cluster([2; 3]);
    assert_eq!(nodes[0].write("first").await, Ok(2));
    let nodes = cluster([2; 3]);
    assert_eq!(nodes[1].raft().require_level(2).await, Ok(()));
}

#[tokio::test]
async fn the_level_and_the_format_rise_only_with_the_last_upgrade() {
    let mut nodes = cluster([2, 2, 1]);
    assert_eq!(nodes[0].write("before").await, Ok(1));
    let upgrade = Error::UpgradeNeeded {
        level: 2,
        nodes: vec![nodes[2].options.address.clone()],
    };
    for node in &nodes[..2] {
        assert_eq!(node.raft().require_level(2).await, Err(upgrade.clone()));
        assert_eq!(node.formats().await, (1, 1));
    }

    // A member that is down holds it back too.
    nodes[2].stop().await;
    assert_eq!(nodes[0].write("during").await, Ok(1));

    nodes[2].options.max_level = 2;
    nodes[2].start();
    for node in &nodes {
        node.reaches("level 2", |now| now.level == 2).await;
        assert_eq!(node.formats().await, (2, 2));
    }
    assert_eq!(nodes[2].write("after").await, Ok(2));
    assert_eq!(nodes[0].read().await, ["before@1", "during@1", "after@2"]);
}

#[tokio::test]
async fn the_level_survives_a_snapshot_and_a_restart() {
    let mut node = Node::new(2);
    node.options.snapshot_after = 1;
    node.start();
    node.write("kept").await.unwrap();
    let folder = tempfile::TempDir::new().unwrap();
    let path = folder.path().join("backup");
    std::fs::write(&path, node.backup().await).unwrap();
    node.stop().await;

    node.options.data_dir = folder.path().join("restored");
    belfry_raft::restore(&path, &node.options.data_dir, "opening".into()).unwrap();
    node.start();
    assert_eq!(node.read().await, ["kept@2", "opening@2"]);
    assert_eq!(node.formats().await, (2, 2));
}

#[tokio::test]
async fn a_node_that_is_too_old_is_refused_when_it_joins() {
    let [leader] = cluster([2]);
    leader.write("first").await.unwrap();
    let mut old = Node::new(1);
    old.start();

    // What the first release sends.
    let envelope = RaftEnvelope {
        sender: old.status().node_id.0,
        sender_address: old.options.address.clone(),
        ..RaftEnvelope::default()
    };
    let client = RaftClient::connect(format!("http://{}", leader.options.address));
    let refusal = client
        .await
        .unwrap()
        .join(request(&envelope, JoinRequest {}))
        .await
        .unwrap_err();
    assert!(refusal.message().contains("feature level 2"), "{refusal}");
    assert_eq!(leader.status().members.len(), 1);
}

#[tokio::test]
async fn a_node_stops_at_a_command_that_it_does_not_know() {
    let [mut node] = cluster([2]);
    node.write("before").await.unwrap();
    assert!(!node.write(UNKNOWN).await.unwrap_err().is_unwritten());
    for _ in 0..2 {
        node.reaches("the fault", |now| {
            let cause = now.storage_error.as_ref();
            cause.is_some_and(|cause| cause.contains("unknown command")) && now.role != Role::Leader
        })
        .await;
        assert_eq!(node.applied(), ["before@2"]);
        node.stop().await;
        node.start();
    }
}
