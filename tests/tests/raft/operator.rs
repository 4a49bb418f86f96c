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
    let identity = |folder: &std::path::Path| fs::read(folder.join("identity.toml")).unwrap();
    let before = identity(&survivor.data_dir());
    recover(survivor).await.unwrap();
    let [kept] = &folders(survivor, "before-recover-")[..] else {
        panic!("no copy was kept")
    };
    assert_eq!(identity(kept), before);
    // The copy is a whole data directory.
    cluster_command(&[&"recover", &"--data-dir", kept])
        .await
        .unwrap();

    cluster.iter().for_each(Node::spawn);
    wiped.has_quorum().await;
    readiness_becomes(old, 503, "another cluster").await;
    assert_filled(wiped, 100, 64).await;
    old.logged(&["belongs to another cluster"]).await;
    assert_eq!(status(survivor).await.members.len(), 2);

    old.wipe();
    old.start().await;
    has_members(&cluster, 3).await;
    assert_filled(old, 100, 64).await;
}

#[tokio::test]
async fn a_node_restored_among_a_running_cluster_serves_no_keys() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let [restored, second, third] = &cluster[..] else {
        unreachable!()
    };
    let folder = TempDir::new().unwrap();
    let (backup, address) = (folder.path().join("backup"), |node: &Node| {
        node.grpc_address.to_string()
    });
    call(second, &["SET", "key", "backed up"]).await;
    cluster_command(&[&"backup", &backup, &"--node", &address(second)])
        .await
        .unwrap();
    restored.wipe();
    cluster_command(&[&"restore", &backup, &"--data-dir", &restored.data_dir()])
        .await
        .unwrap();
    call(second, &["SET", "key", "later"]).await;

    let refuses_keys = async || {
        for command in [&["SET", "key", "split"][..], &["GET", "key"]] {
            let error = error_of(restored.resp().await.call(command).await);
            assert!(
                error.starts_with("CLUSTERDOWN this node was restored"),
                "{error}"
            );
        }
        assert_eq!(restored.get("/readyz/quorum").await.status, 503);
    };
    restored.spawn();
    readiness_becomes(restored, 503, "another cluster").await;
    readiness_becomes(second, 200, "another cluster").await;
    refuses_keys().await;
    for (node, other) in [(restored, second), (second, restored)] {
        let table = cluster_command(&[&"status", &"--node", &address(node)])
            .await
            .unwrap();
        let line = table
            .lines()
            .find(|line| line.contains("belong to another cluster"));
        assert!(
            line.is_some_and(|line| line.contains(&other.advertised.to_string())),
            "{table}"
        );
    }
    assert_eq!(call(third, &["GET", "key"]).await, bulk("later"));

    // Silence is no proof that the old cluster is gone, also after a restart.
    cluster.iter().for_each(Node::kill);
    restored.start().await;
    refuses_keys().await;

    second.wipe();
    second.spawn();
    second.has_quorum().await;
    assert_eq!(call(second, &["GET", "key"]).await, bulk("backed up"));
    assert_eq!(call(restored, &["SET", "key", "new"]).await, ok());
}

#[tokio::test]
async fn a_backup_replaces_a_file_or_goes_without_a_quorum_only_if_asked() {
    let cluster = Cluster::of(2).start_with_quorum().await;
    let folder = TempDir::new().unwrap();
    let (file, node) = (
        folder.path().join("backup"),
        cluster[0].grpc_address.to_string(),
    );
    call(&cluster[0], &["SET", "key", "value"]).await;
    fs::write(&file, "precious").unwrap();
    let refusal = cluster_command(&[&"backup", &file, &"--node", &node])
        .await
        .unwrap_err();
    assert!(refusal.contains("--force replaces it"), "{refusal}");
    assert_eq!(fs::read(&file).unwrap(), b"precious");
    cluster_command(&[&"backup", &file, &"--force", &"--node", &node])
        .await
        .unwrap();

    let output = async |args: &[&str]| {
        let mut command = tokio::process::Command::from(belfry());
        let command = command.arg("cluster").args(args).current_dir(folder.path());
        let output = within("belfry to exit", command.output()).await.unwrap();
        let notices = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success(), "{notices}");
        (
            output.stdout,
            notices.contains("may lack acknowledged writes"),
        )
    };
    assert!(
        !output(&["restore", "backup", "--data-dir", "fresh"])
            .await
            .1
    );

    cluster[1].kill();
    let refusal = cluster_command(&[&"backup", &"-", &"--node", &node])
        .await
        .unwrap_err();
    assert!(refusal.contains("--allow-stale"), "{refusal}");
    let (bytes, warns) = output(&["backup", "-", "--allow-stale", "--node", &node]).await;
    assert!(warns && !folder.path().join("-").exists());
    fs::write(&file, bytes).unwrap();

    cluster.iter().for_each(Node::wipe);
    let data_dir = cluster[0].data_dir();
    assert!(
        output(&[
            "restore",
            "backup",
            "--data-dir",
            data_dir.to_str().unwrap()
        ])
        .await
        .1
    );
    cluster.start_stopped().await;
    assert_eq!(call(&cluster[1], &["GET", "key"]).await, bulk("value"));
}
