//! Lists, sets and sorted sets in snapshots and backups.

use belfry_tests::*;
use tempfile::TempDir;

use crate::support::*;

const MEMBERS: usize = 3000;

async fn fill(node: &Node) {
    let members = Vec::from_iter((0..MEMBERS).map(|n| format!("{n:x<width$}", width = n % 200)));
    let members = || members.iter().map(String::as_str);
    let scored = members().flat_map(|member| ["1.5", member]);
    call(
        node,
        &Vec::from_iter(["RPUSH", "l"].into_iter().chain(members())),
    )
    .await;
    call(
        node,
        &Vec::from_iter(["SADD", "s"].into_iter().chain(members())),
    )
    .await;
    call(
        node,
        &Vec::from_iter(["ZADD", "z"].into_iter().chain(scored)),
    )
    .await;
}

/// Takes one element from each.
async fn consume(node: &Node) {
    for command in [["LPOP", "l"], ["SPOP", "s"], ["ZPOPMAX", "z"]] {
        call(node, &command).await;
    }
}

async fn contents(node: &Node) -> [Vec<Value>; 3] {
    [
        items(call(node, &["LRANGE", "l", "0", "-1"]).await),
        items(call(node, &["SMEMBERS", "s"]).await),
        items(call(node, &["ZRANGE", "z", "0", "-1", "WITHSCORES"]).await),
    ]
}

#[tokio::test]
async fn a_restart_and_a_backup_keep_them() {
    let cluster = Cluster::of(1).args(["--snapshot-after", "256KiB"]);
    let cluster = cluster.start_with_quorum().await;
    let (node, folder) = (&cluster[0], TempDir::new().unwrap());
    fill(node).await;
    snapshot_taken(node).await;
    consume(node).await;
    let (expected, left) = (contents(node).await, MEMBERS - 1);
    assert_eq!(expected.each_ref().map(Vec::len), [left, left, 2 * left]);

    node.kill();
    node.start().await;
    node.has_quorum().await;
    assert!(contents(node).await == expected, "after the restart");

    let (backup, address) = (folder.path().join("backup"), node.grpc_address.to_string());
    let taken = cluster_command(&[&"backup", &backup, &"--node", &address]).await;
    taken.unwrap();
    node.kill();
    node.wipe();
    let restored = cluster_command(&[&"restore", &backup, &"--data-dir", &node.data_dir()]).await;
    restored.unwrap();
    node.start().await;
    node.has_quorum().await;
    assert!(contents(node).await == expected, "after the restore");
}
