//! Data directories that are locked, torn, damaged, newer or full.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use belfry_tests::*;

use crate::support::*;

const KEYS: usize = 300;

/// The files under a directory, by relative path.
type Files = BTreeMap<PathBuf, Vec<u8>>;

fn read_files(root: &Path) -> Files {
    let list = |folder| fs::read_dir(root.join(folder)).into_iter().flatten();
    let paths = list("")
        .chain(list("log"))
        .map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        (
            path.strip_prefix(root).unwrap().into(),
            fs::read(path).unwrap(),
        )
    };
    // The bus writes its own file whatever the state of the rest.
    paths
        .filter(|path| path.is_file() && !path.ends_with("bus-debt"))
        .map(read)
        .collect()
}

fn write_files(root: &Path, files: &Files) {
    if root.exists() {
        fs::remove_dir_all(root).unwrap();
    }
    fs::create_dir_all(root.join("log")).unwrap();
    for (path, bytes) in files {
        fs::write(root.join(path), bytes).unwrap();
    }
}

fn is_log(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "wal")
}

/// The last log file that holds entries.
fn last_log(files: &mut Files) -> &mut [u8] {
    let logs = files.iter_mut().filter(|(path, _)| is_log(path));
    // A node that was killed leaves zeros after its records.
    let mut records = logs.map(|(_, bytes)| {
        let end = bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0);
        &mut bytes[..end]
    });
    records.rfind(|records| records.len() > 1000).unwrap()
}

fn newest_log(files: &Files) -> PathBuf {
    files.keys().rfind(|path| is_log(path)).unwrap().clone()
}

fn file<'f>(files: &'f mut Files, name: &str) -> &'f mut Vec<u8> {
    files.get_mut(Path::new(name)).unwrap()
}

fn flip_middle(bytes: &mut [u8]) {
    bytes[bytes.len() / 2] ^= 1;
}

fn edit_identity(files: &mut Files, from: &str, to: &str) {
    let identity = file(files, "identity.toml");
    *identity = String::from_utf8_lossy(identity)
        .replace(from, to)
        .into_bytes();
}

#[tokio::test]
async fn a_damaged_or_newer_directory_is_refused_and_left_untouched() {
    let cluster = Cluster::of(1)
        .args(["--snapshot-after", "256KiB"])
        .start_with_quorum()
        .await;
    let node = &cluster[0];
    fill(node, KEYS, 1024).await;
    eventually("the log to be trimmed", async || {
        node.metric("belfry_raft_log_bytes").await < 200e3
    })
    .await;
    fill(node, 16, 1024).await;
    node.terminate().await;
    let whole = read_files(&node.data_dir());

    type Damage = fn(&mut Files);
    let cases: [(Damage, &str); 10] = [
        (
            |files| edit_identity(files, "format = 2", "format = 3"),
            "from a newer belfry",
        ),
        (
            |files| edit_identity(files, "false", "true"),
            "identity.toml is damaged",
        ),
        (
            |files| file(files, "identity.toml").clear(),
            "identity.toml is damaged",
        ),
        (
            |files| drop(files.remove(Path::new("identity.toml"))),
            "the identity file is missing",
        ),
        (
            |files| flip_middle(file(files, "snapshot")),
            "snapshot is damaged",
        ),
        (
            |files| file(files, "snapshot").truncate(1000),
            "snapshot is damaged",
        ),
        (
            |files| drop(files.remove(Path::new("snapshot"))),
            "the snapshot is missing",
        ),
        (|files| flip_middle(last_log(files)), "log is damaged"),
        (
            |files| files.retain(|path, _| !path.starts_with("log")),
            "the log is missing",
        ),
        (
            |files| drop(files.remove(&newest_log(files))),
            "its newest file is missing",
        ),
    ];
    for (damage, message) in cases {
        let mut files = whole.clone();
        damage(&mut files);
        write_files(&node.data_dir(), &files);
        let refusal = run(node.command()).await.unwrap_err();
        assert!(refusal.contains(message), "{refusal:?} lacks {message:?}");
        assert!(
            read_files(&node.data_dir()) == files,
            "touched, for {message:?}"
        );
    }

    write_files(&node.data_dir(), &whole);
    node.start().await;
    assert_filled(node, KEYS, 1024).await;
}

/// `format-1` was written by the first release. Never write it again: add a folder for a new format.
#[tokio::test]
async fn a_directory_of_format_1_opens_whole() {
    let cluster = Cluster::of(1).build().await;
    let node = &cluster[0];
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/raft/format-1");
    write_files(&node.data_dir(), &read_files(&fixture));
    node.start().await;
    let deadline = Value::Integer(4_102_444_800_000);
    // The same commands went into the snapshot and into the log after it.
    for place in ["snapshot", "log"] {
        let [text, lease, hash, count, gone] =
            ["text", "lease", "hash", "count", "gone"].map(|key| format!("{place}:{key}"));
        assert_eq!(call(node, &["GET", &text]).await, bulk("value"));
        assert_eq!(call(node, &["PEXPIRETIME", &lease]).await, deadline);
        assert_eq!(
            call(node, &["HMGET", &hash, "a", "b"]).await,
            array(&["1", "2"])
        );
        let fields = call(node, &["HPEXPIRETIME", &hash, "FIELDS", "2", "a", "b"]).await;
        assert_eq!(
            fields,
            Value::Array(vec![Value::Integer(-1), deadline.clone()])
        );
        assert_eq!(call(node, &["GET", &gone]).await, Value::Null);
        let in_database_3 = [["SELECT", "3"], ["GET", &count]];
        assert_eq!(
            node.resp().await.pipeline(&in_database_3).await,
            [ok(), bulk("2")]
        );
    }
    assert_eq!(call(node, &["DBSIZE"]).await, Value::Integer(6));
    let flags = call(node, &["CONFIG", "GET", "notify-keyspace-events"]).await;
    assert_eq!(flags, array(&["notify-keyspace-events", "xE"]));
    assert_eq!(call(node, &["SET", "new", "value"]).await, ok());
}

#[tokio::test]
async fn a_directory_in_use_is_refused() {
    let mut cluster = Cluster::of(1).start_with_quorum().await;
    let (second, in_use) = (cluster.add_stopped(), cluster[0].data_dir());
    cluster[second]
        .settings
        .args(["--data-dir", in_use.to_str().unwrap()]);
    for refusal in [
        run(cluster[second].command()).await,
        cluster_command(&[&"recover", &"--data-dir", &in_use]).await,
    ] {
        assert!(refusal.unwrap_err().contains("in use by another process"));
    }
    assert_eq!(call(&cluster[0], &["SET", "key", "value"]).await, ok());
}

#[tokio::test]
async fn a_torn_tail_is_cut_off() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let node = &cluster[0];
    fill(node, KEYS, 64).await;
    let mark = file(&mut read_files(&node.data_dir()), "log/synced").clone();
    call(node, &["SET", "torn", &"x".repeat(12_000)]).await;
    node.kill();
    // As if the power had failed before that write's sync, with a page in its middle unwritten.
    let mut files = read_files(&node.data_dir());
    *file(&mut files, "log/synced") = mark;
    let log = last_log(&mut files);
    let page = (log.len() / 4096 - 1) * 4096;
    log[page..page + 4096].fill(0);
    files.insert("unfinished-snapshot".into(), vec![1; 100]);
    write_files(&node.data_dir(), &files);

    node.start().await;
    assert_eq!(call(node, &["GET", "torn"]).await, Value::Null);
    assert!(!node.data_dir().join("unfinished-snapshot").exists());
    call(node, &["SET", "after", "value"]).await;
    node.restart().await;
    assert_filled(node, KEYS, 64).await;
    assert_eq!(call(node, &["GET", "after"]).await, bulk("value"));
}

#[tokio::test]
async fn damage_heals_from_the_peers_under_a_new_id_while_pubsub_serves() {
    let cluster = Cluster::of(3)
        .args(["--snapshot-after", "128KiB"])
        .start_with_quorum()
        .await;
    let [node, second, third] = &cluster[..] else {
        unreachable!()
    };
    fill(node, KEYS, 1024).await;
    eventually("a snapshot", async || {
        node.data_dir().join("snapshot").exists()
    })
    .await;
    let mut id = status(node).await.node_id;

    // While no quorum could fill it again, the directory is left alone.
    cluster.iter().for_each(Node::kill);
    let mut files = read_files(&node.data_dir());
    flip_middle(last_log(&mut files));
    write_files(&node.data_dir(), &files);
    second.spawn();
    node.start().await;
    second.ready().await;
    cluster.linked().await;
    assert_pubsub_works(&cluster).await;
    let error = error_of(node.resp().await.call(&["GET", "key:0"]).await);
    assert!(error.contains("log is damaged"), "{error}");
    assert!(read_files(&node.data_dir()) == files);
    third.start().await;

    let damages: [fn(&mut Files); 2] = [
        |files| flip_middle(file(files, "snapshot")),
        |files| file(files, "identity.toml").clear(),
    ];
    for (healed, damage) in (1..).zip(damages.map(Some).into_iter().chain([None])) {
        node.has_quorum().await;
        assert_filled(node, KEYS, 1024).await;
        has_members(&cluster, 3).await;
        let now = status(node).await;
        assert!(now.members.iter().all(|member| member.id != id));
        assert_eq!(folders(node, "damaged-").len(), healed);
        id = now.node_id;
        let Some(damage) = damage else { break };
        eventually("a snapshot", async || {
            node.data_dir().join("snapshot").exists()
        })
        .await;
        node.kill();
        let mut files = read_files(&node.data_dir());
        damage(&mut files);
        for (path, bytes) in files {
            fs::write(node.data_dir().join(path), bytes).unwrap();
        }
        node.spawn();
    }
}

#[tokio::test]
async fn a_leader_replaces_a_snapshot_that_was_damaged_under_it() {
    let cluster = Cluster::of(1).args(["--snapshot-after", "256KiB"]);
    let mut cluster = cluster.start_with_quorum().await;
    call(&cluster[0], &["SET", "key:0", &value_of(0, 1 << 20)]).await;
    eventually("the log to be trimmed", async || {
        cluster[0].metric("belfry_raft_log_bytes").await < 200e3
    })
    .await;
    let path = cluster[0].data_dir().join("snapshot");
    let mut bytes = fs::read(&path).unwrap();
    flip_middle(&mut bytes);
    fs::write(path, bytes).unwrap();

    let second = cluster.add().await;
    assert_filled(&cluster[second], 1, 1 << 20).await;
    cluster[0].logged(&["snapshot is damaged"]).await;
}

/// Starts the node so that no file can grow past `bytes`, which to it is a disk that fills up.
pub async fn start_with_room(node: &Node, bytes: usize) {
    let (serve, mut shell) = (node.command(), Command::new("sh"));
    let script = format!("trap '' XFSZ; ulimit -f {}; exec \"$@\"", bytes / 512);
    shell.env_clear().args(["-c", &script, "sh"]);
    shell.arg(serve.get_program()).args(serve.get_args());
    node.spawn_as(shell);
    node.ready().await;
}

const LARGE_VALUE: usize = 100_000;

/// Returns how many writes were acknowledged before the first error.
async fn write_until_full(node: &Node) -> usize {
    let mut client = node.resp().await;
    for number in 0..200 {
        let reply = client
            .call(&[
                "SET",
                &format!("key:{number}"),
                &value_of(number, LARGE_VALUE),
            ])
            .await;
        if reply != ok() {
            let error = error_of(reply);
            assert!(error.contains("data directory: File too large"), "{error}");
            return number;
        }
    }
    panic!("the disk never filled");
}

#[tokio::test]
async fn a_full_disk_fails_writes_and_nothing_else() {
    let cluster = Cluster::of(1).build().await;
    let node = &cluster[0];
    start_with_room(node, 1 << 20).await;
    let written = write_until_full(node).await;

    let error = error_of(node.resp().await.call(&["SET", "key", "value"]).await);
    assert!(error.contains("data directory"), "{error}");
    assert_filled(node, written, LARGE_VALUE).await;
    assert_pubsub_works(&cluster).await;
    assert_eq!(node.get("/readyz/quorum").await.status, 503);
    assert!(node.terminate().await.success());

    // With no room at all it cannot even repair its log, but it starts.
    start_with_room(node, 0).await;
    assert_pubsub_works(&cluster).await;
    node.kill();

    node.start().await;
    assert_filled(node, written, LARGE_VALUE).await;
}

#[tokio::test]
async fn writes_resume_by_themselves_once_there_is_room() {
    // That leaves room for a small write, once the large one has been cut off.
    let cluster = Cluster::of(1).args(NOTIFY).build().await;
    let node = &cluster[0];
    start_with_room(node, 5 << 20).await;
    let events = Events::on(node).await;
    let written = write_until_full(node).await;

    node.logged(&["storage works again"]).await;
    call(node, &["SET", "end", ""]).await;
    assert_eq!(events.through("set end").await.len(), written + 1);
    node.kill();
    node.start().await;
    assert_filled(node, written, LARGE_VALUE).await;
}

#[tokio::test]
async fn the_others_go_on_when_one_disk_is_full() {
    let cluster = Cluster::of(3).build().await;
    cluster[1..].iter().for_each(Node::spawn);
    start_with_room(&cluster[0], 1 << 20).await;
    cluster.has_quorum().await;
    fill(&cluster[1], 30, LARGE_VALUE).await;

    cluster[0].logged(&["storage failed"]).await;
    assert_filled(&cluster[2], 30, LARGE_VALUE).await;
    assert_pubsub_works(&cluster).await;
    let members = status(&cluster[1]).await.members;
    assert_eq!(
        members
            .iter()
            .filter(|member| !member.storage_error.is_empty())
            .count(),
        1
    );
}
