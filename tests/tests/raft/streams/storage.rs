//! Blocks on disk: their life, their damage, and their way to other nodes.

use std::fs;

use belfry_tests::*;
use tempfile::TempDir;

use super::entries::*;
use crate::directory::start_with_room;
use crate::support::*;

const ENTRIES: usize = 1000;

fn with_snapshots(nodes: usize) -> ClusterBuilder {
    Cluster::of(nodes).args(["--snapshot-after", "256KiB"])
}

async fn filled(nodes: usize) -> Cluster {
    let cluster = with_snapshots(nodes).start_with_quorum().await;
    append(&cluster[0], 0..ENTRIES).await;
    snapshot_taken(&cluster[0]).await;
    cluster
}

fn flip_a_byte(path: &std::path::Path) {
    let mut bytes = fs::read(path).unwrap();
    bytes[1000] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[tokio::test]
async fn trimming_and_deleting_give_the_disk_back_without_more_writes() {
    let cluster = with_snapshots(1).start_with_quorum().await;
    let node = &cluster[0];
    append(node, 0..10).await;
    snapshot_taken(node).await;
    assert!(!node.data_dir().join("blocks").exists());

    append(node, 10..ENTRIES).await;
    snapshot_taken(node).await;
    assert!(block_files(node).len() >= 7);
    let snapshot = fs::metadata(node.data_dir().join("snapshot")).unwrap();
    assert!(snapshot.len() < 512 << 10, "it has copied the blocks");

    call(node, &["XTRIM", "s", "MAXLEN", "300"]).await;
    eventually("the trim", async || block_files(node).len() <= 3).await;
    call(node, &["COPY", "s", "copy"]).await;
    call(node, &["DEL", "s"]).await;
    snapshot_taken(node).await;
    node.kill();
    node.start().await;
    call(node, &["RENAME", "copy", "s"]).await;
    assert_holds(node, ENTRIES - 300..ENTRIES).await;

    call(node, &["DEL", "s"]).await;
    eventually("the deletion", async || block_files(node).is_empty()).await;
}

#[tokio::test]
async fn a_damaged_block_fails_only_the_commands_that_need_it() {
    let cluster = filled(1).await;
    let node = &cluster[0];
    node.kill();
    let files = block_files(node);
    let revision = |path: &&std::path::PathBuf| {
        let name = path.file_name().unwrap().to_str().unwrap();
        name.split('-').next().unwrap().parse::<u64>().unwrap()
    };
    flip_a_byte(files.iter().min_by_key(revision).unwrap());
    node.start().await;
    node.has_quorum().await;

    let oldest = &["XRANGE", "s", "-", "+", "COUNT", "200"][..];
    let newest = &["XREVRANGE", "s", "+", "-", "COUNT", "500"][..];
    let mut client = node.resp().await;
    let mut replies = client.pipeline(&[oldest, newest]).await;
    let transaction = [&["MULTI"][..], oldest, newest, &["INCR", "n"], &["EXEC"]];
    replies.extend(items(client.pipeline(&transaction).await.pop().unwrap()));
    assert_eq!(replies.pop(), Some(Value::Integer(1)));
    assert_eq!(replies.len(), 4);
    for pair in replies.chunks(2) {
        assert!(error_of(pair[0].clone()).contains("wrong checksum"));
        assert_eq!(numbered(pair[1].clone()).len(), 500);
    }

    let folder = TempDir::new().unwrap();
    let (backup, address) = (folder.path().join("backup"), node.grpc_address.to_string());
    let failed = cluster_command(&[&"backup", &backup, &"--node", &address]).await;
    assert!(failed.unwrap_err().contains("wrong checksum") && !backup.exists());
    call(node, &["XTRIM", "s", "MAXLEN", "500"]).await;
    assert_holds(node, ENTRIES - 500..ENTRIES).await;
}

#[tokio::test]
async fn damaged_and_missing_blocks_heal_from_the_peers() {
    let cluster = filled(3).await;
    let node = &cluster[0];
    node.kill();
    let files = block_files(node);
    let contents = || Vec::from_iter(files.iter().map(|path| fs::read(path).ok()));
    let whole = contents();
    flip_a_byte(&files[0]);
    fs::write(&files[1], "short").unwrap();
    fs::remove_file(&files[2]).unwrap();
    node.start().await;

    eventually("the missing one, unasked", async || files[2].exists()).await;
    assert_holds(node, 0..ENTRIES).await;
    eventually("the files to be whole", async || contents() == whole).await;
}

#[tokio::test]
async fn a_new_node_and_one_that_lags_copy_the_blocks_that_they_lack() {
    let mut cluster = filled(3).await;
    cluster[0].kill();
    let kept = block_files(&cluster[0]).remove(0);
    let written = || fs::metadata(&kept).unwrap().modified().unwrap();
    let first_written = written();
    call(&cluster[1], &["SET", "elected", ""]).await;
    append(&cluster[1], ENTRIES..2 * ENTRIES).await;
    for node in [1, 2, 1, 2, 1, 2] {
        snapshot_taken(&cluster[node]).await;
    }
    cluster[0].start().await;
    let new = cluster.add().await;

    let nodes = [&cluster[0], &cluster[new]];
    for node in nodes {
        node.logged(&["catching up from the leader's snapshot"])
            .await;
        call(node, &["XLEN", "s"]).await;
    }
    assert_eq!(written(), first_written);
    // With no peer to ask, each has only its own disk.
    cluster.iter().for_each(Node::kill);
    for node in nodes {
        node.spawn();
        node.listening().await;
        let commands = [&["READONLY"][..], &["XRANGE", "s", "-", "+"]];
        let entries = node.resp().await.pipeline(&commands).await.remove(1);
        assert_eq!(numbered(entries).len(), 2 * ENTRIES);
        node.kill();
    }
}

#[tokio::test]
async fn backup_restore_and_recover_carry_the_blocks() {
    let cluster = filled(1).await;
    let (node, folder) = (&cluster[0], TempDir::new().unwrap());
    append(node, ENTRIES..ENTRIES + 200).await;
    let (backup, address) = (folder.path().join("backup"), node.grpc_address.to_string());
    let taken = cluster_command(&[&"backup", &backup, &"--node", &address]).await;
    taken.unwrap();
    node.kill();
    node.wipe();

    let (data_dir, bad) = (node.data_dir(), folder.path().join("bad"));
    let restore = async |file| cluster_command(&[&"restore", file, &"--data-dir", &data_dir]).await;
    let mut bytes = fs::read(&backup).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    for length in [bytes.len(), bytes.len() - 1] {
        fs::write(&bad, &bytes[..length]).unwrap();
        assert!(restore(&bad).await.unwrap_err().contains("wrong checksum"));
    }
    restore(&backup).await.unwrap();
    node.start().await;
    assert_holds(node, 0..ENTRIES + 200).await;

    append(node, ENTRIES + 200..ENTRIES + 400).await;
    node.kill();
    let recovered = cluster_command(&[&"recover", &"--data-dir", &data_dir]).await;
    recovered.unwrap();
    let copy = fs::read_dir(folders(node, "before-recover")[0].join("blocks"));
    assert_eq!(copy.unwrap().count(), block_files(node).len());
    node.start().await;
    assert_holds(node, 0..ENTRIES + 400).await;
}

#[tokio::test]
async fn one_low_disk_stops_appends_on_every_node_and_nothing_else() {
    let mut cluster = filled(3).await;
    call(&cluster[0], &["XGROUP", "CREATE", "s", "g", "0"]).await;
    cluster[2].kill();
    cluster[2].settings.args(["--min-free-disk", "100%"]);
    cluster[2].start().await;
    for node in cluster.iter() {
        let mut client = node.resp().await;
        eventually("the refusal", async || {
            let reply = client.call(&["XADD", "probe", "*", "f", "v"]).await;
            matches!(reply, Value::Error(error) if error.contains("min-free-disk"))
        })
        .await;
    }
    call(&cluster[2], &["XTRIM", "s", "MAXLEN", "500"]).await;
    let read = ["XREADGROUP", "GROUP", "g", "c", "STREAMS", "s", ">"];
    assert_eq!(items(call(&cluster[2], &read).await).len(), 1);
    assert_pubsub_works(&cluster).await;
    let probes = call(&cluster[0], &["XLEN", "probe"]).await;
    for node in cluster.iter() {
        assert_holds(node, ENTRIES - 500..ENTRIES).await;
        assert_eq!(call(node, &["XLEN", "probe"]).await, probes);
    }

    cluster[2].kill();
    call(&cluster[0], &["XADD", "probe", "*", "f", "v"]).await;
}

#[tokio::test]
async fn a_disk_that_takes_no_block_loses_nothing() {
    let cluster = with_snapshots(1).build().await;
    let node = &cluster[0];
    // The log's files are smaller than this, and a block is larger.
    start_with_room(node, 200 << 10).await;
    node.has_quorum().await;
    append(node, 0..ENTRIES).await;
    node.logged(&["cannot write a block"]).await;
    node.logged(&["cannot write a snapshot"]).await;
    assert_holds(node, 0..ENTRIES).await;
    node.kill();
    node.start().await;
    assert_holds(node, 0..ENTRIES).await;
}

#[tokio::test]
async fn a_full_write_queue_stops_writes_until_the_disk_works_again() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let (node, obstacle) = (&cluster[0], cluster[0].data_dir().join("blocks"));
    fs::write(&obstacle, "not a folder").unwrap();
    let (mut client, mut added) = (node.resp().await, Vec::new());
    let error = loop {
        assert!(added.len() < 40, "the queue has no bound");
        let value = value_of(added.len(), 1 << 20);
        match client.call(&["XADD", "s", "*", "f", &value]).await {
            Value::Error(error) => break error,
            id => added.push(Value::Array(vec![id, array(&["f", &value])])),
        }
    };
    assert!(error.contains("data directory"), "{error}");
    assert_pubsub_works(&cluster).await;

    fs::remove_file(obstacle).unwrap();
    call(node, &["SET", "resumed", ""]).await;
    assert!(items(call(node, &["XRANGE", "s", "-", "+"]).await).starts_with(&added));
    eventually("the files", async || block_files(node).len() >= added.len()).await;
}
