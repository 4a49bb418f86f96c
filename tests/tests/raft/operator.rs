//! The runbook's commands.

use std::fs;

use belfry_client::{Client, Error, Watch};
use belfry_tests::*;
use tempfile::TempDir;

use crate::support::*;

#[tokio::test]
async fn status_shows_every_member_as_a_table_and_as_json() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let leader = leader(&cluster).await;
    let (dead, node) = (
        &cluster[(leader + 1) % 3],
        cluster[leader].grpc_address.to_string(),
    );
    dead.kill();

    let table = cluster_command(&[&"status", &"--node", &node])
        .await
        .unwrap();
    let row = |node: &Node| {
        let row = table
            .lines()
            .find(|line| line.contains(&node.advertised.to_string()));
        row.unwrap().split_whitespace().skip(2).collect::<Vec<_>>()
    };
    assert!(
        matches!(row(&cluster[leader])[..], ["leader", _, _, "up"]),
        "{table}"
    );
    assert_eq!(row(dead), ["follower", "unreachable"]);

    let json = cluster_command(&[&"status", &"--json", &"--node", &node])
        .await
        .unwrap();
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!(json["leader_id"], json["node_id"]);
    let members = json["members"].as_array().unwrap();
    let down: Vec<_> = members
        .iter()
        .filter(|member| member["reachable"] == false)
        .collect();
    assert_eq!((members.len(), down.len()), (3, 1));
    assert_eq!(down[0]["address"], dead.advertised.to_string());

    let id = down[0]["id"].as_str().unwrap();
    cluster_command(&[&"remove", &id, &"--node", &node])
        .await
        .unwrap();
    has_members(&cluster, 2).await;
}

#[tokio::test]
async fn a_backup_is_restored_as_a_new_cluster() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let folder = TempDir::new().unwrap();
    let (backup, node) = (
        folder.path().join("backup"),
        cluster[1].grpc_address.to_string(),
    );
    fill(&cluster[0], 600, 1024).await;
    cluster_command(&[&"backup", &backup, &"--node", &node])
        .await
        .unwrap();
    call(&cluster[0], &["SET", "later", "value"]).await;
    let old_cluster = status(&cluster[0]).await.cluster_id;
    cluster.iter().for_each(Node::kill);

    let data_dir = cluster[2].data_dir();
    let restore =
        async |file| cluster_command(&[&"restore", &file, &"--data-dir", &data_dir]).await;
    assert!(
        restore(&backup)
            .await
            .unwrap_err()
            .contains("already holds")
    );
    cluster.iter().for_each(Node::wipe);
    let cut_short = folder.path().join("cut-short");
    fs::write(&cut_short, &fs::read(&backup).unwrap()[..100_000]).unwrap();
    assert!(
        restore(&cut_short)
            .await
            .unwrap_err()
            .contains("is damaged")
    );
    restore(&backup).await.unwrap();

    cluster.start_stopped().await;
    has_members(&cluster, 3).await;
    for node in cluster.iter() {
        assert_filled(node, 600, 1024).await;
        assert_eq!(call(node, &["GET", "later"]).await, Value::Null);
        assert_ne!(status(node).await.cluster_id, old_cluster);
    }

    // The write of `later` had revision 601, which must not come to mean another.
    fill(&cluster[0], 10, 8).await;
    let client = Client::connect(node).await.unwrap();
    let resumed = client.watch(Watch::prefix("").after(601)).await;
    assert!(matches!(resumed, Err(Error::HistoryLost(_))));
    assert_pubsub_works(&cluster).await;
}

#[tokio::test]
async fn the_last_node_is_recovered_and_an_old_member_is_kept_out() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let [survivor, wiped, old] = &cluster[..] else {
        unreachable!()
    };
    fill(survivor, 100, 64).await;
    call(old, &["DBSIZE"]).await;
    cluster.iter().for_each(Node::kill);
    wiped.wipe();

    let recover =
        async |node: &Node| cluster_command(&[&"recover", &"--data-dir", &node.data_dir()]).await;
    assert!(
        recover(wiped)
            .await
            .unwrap_err()
            .contains("holds no cluster's data")
    );
    recover(survivor).await.unwrap();
    cluster.start_stopped().await;
    assert_filled(wiped, 100, 64).await;
    old.logged(&["belongs to another cluster"]).await;
    assert_eq!(status(survivor).await.members.len(), 2);

    old.wipe();
    old.start().await;
    has_members(&cluster, 3).await;
    assert_filled(old, 100, 64).await;
}
