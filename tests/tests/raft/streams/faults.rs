//! No answered entry or ack is lost, ids never go back, and no entry goes to two consumers.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use belfry_tests::*;

use super::entries::block_files;
use super::workload::Workload;
use crate::support::*;

fn rounds() -> usize {
    if full_size() { 10 } else { 2 }
}

async fn started(nodes: usize, snapshot_after: &str) -> (Cluster, Workload) {
    let cluster = Cluster::of(nodes).args(["--snapshot-after", snapshot_after]);
    let cluster = cluster.proxied().start_with_quorum().await;
    let workload = Workload::start(&cluster).await;
    (cluster, workload)
}

/// Does to a stopped node's files what a power cut may do to all that was not synced.
fn tear(node: &Node) {
    let snapshot = fs::metadata(node.data_dir().join("snapshot"));
    let renamed = snapshot.map_or((0, 0), |file| (file.ctime(), file.ctime_nsec()));
    for path in block_files(node) {
        let file = fs::metadata(&path).unwrap();
        if (file.mtime(), file.mtime_nsec()) > renamed {
            fs::write(path, vec![0; file.len() as usize]).unwrap();
        }
    }
    let logs = fs::read_dir(node.data_dir().join("log")).unwrap().flatten();
    let logs = logs.map(|file| file.path());
    let last = logs
        .filter(|path| path.extension() == Some("wal".as_ref()))
        .max();
    let mut last = fs::File::options()
        .append(true)
        .open(last.unwrap())
        .unwrap();
    last.write_all(&[0xa5; 300]).unwrap();
}

#[tokio::test]
async fn leaders_are_killed() {
    let (cluster, mut workload) = started(3, "256KiB").await;
    for _ in 0..rounds() {
        workload.advanced(1).await;
        let node = &cluster[leader(&cluster).await];
        node.kill();
        workload.advanced(1).await;
        node.start().await;
    }
    workload.check(&cluster).await;
}

async fn every_node_loses_power(nodes: usize, snapshot_after: &str) {
    let (cluster, mut workload) = started(nodes, snapshot_after).await;
    for _ in 0..rounds() {
        workload.advanced(3).await;
        cluster.iter().for_each(Node::kill);
        cluster.iter().for_each(tear);
        cluster.start_stopped().await;
    }
    workload.advanced(1).await;
    workload.check(&cluster).await;
    for node in cluster.iter() {
        assert_eq!(node.log_lines(&["damaged"]), [""; 0]);
    }
}

#[tokio::test]
async fn every_node_loses_power_between_snapshots() {
    every_node_loses_power(3, "512KiB").await;
}

#[tokio::test]
async fn a_lone_node_loses_power_before_any_snapshot() {
    every_node_loses_power(1, "1GiB").await;
}

#[tokio::test]
async fn leaders_are_cut_off_until_they_need_a_snapshot() {
    let (cluster, mut workload) = started(3, "64KiB").await;
    for _ in 0..rounds() {
        workload.advanced(1).await;
        let cut_off = leader(&cluster).await;
        cluster.proxy().inject(Links::Of(cut_off), Fault::BlackHole);
        workload.advanced(6).await;
        cluster.proxy().heal();
        cluster.has_quorum().await;
    }
    workload.check(&cluster).await;
    let installs = |node: &Node| node.log_lines(&["catching up from the leader's snapshot"]);
    assert!(cluster.iter().any(|node| !installs(node).is_empty()));
}
