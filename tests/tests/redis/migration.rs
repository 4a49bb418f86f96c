//! `format-1` has a data directory and a backup that belfry 0.1.0 wrote, and what it said they held.
//! Keys named `snapshot:*` are in the directory's snapshot, and the rest in its log. Never write
//! these files again: add a folder for a new format.

use std::fs;
use std::path::{Path, PathBuf};

use belfry_tests::{Cluster, Node, Resp, Value, belfry, eventually, ok};
use tempfile::TempDir;

fn fixture(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/redis/format-1");
    folder.join(name)
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        match from.is_dir() {
            true => copy_folder(&from, &to),
            false => drop(fs::copy(from, to).unwrap()),
        }
    }
}

/// The strings and numbers in a reply.
async fn ask(client: &mut Resp, command: &[&[u8]]) -> Vec<Vec<u8>> {
    let word = |value| match value {
        Value::Bulk(bytes) => bytes,
        Value::Integer(number) => number.to_string().into(),
        Value::Simple(text) => text.into(),
        other => panic!("{other:?}"),
    };
    match client.call(command).await {
        Value::Array(values) => values.into_iter().map(word).collect(),
        value => vec![word(value)],
    }
}

async fn show(client: &mut Resp, command: &[&[u8]]) -> String {
    let words = ask(client, command).await;
    words.last().unwrap().escape_ascii().to_string()
}

/// A hash's fields with their deadlines, or a string's count of leading zeros and the rest of it.
async fn show_value(client: &mut Resp, key: &[u8]) -> String {
    if show(client, &[b"TYPE", key]).await == "string" {
        let value = show(client, &[b"GET", key]).await;
        let rest = value.trim_start_matches(r"\x00");
        return format!("string {} {rest}", (value.len() - rest.len()) / 4);
    }
    let mut fields = Vec::new();
    for name in ask(client, &[b"HKEYS", key]).await {
        let value = show(client, &[b"HGET", key, &name]).await;
        let deadline = show(client, &[b"HPEXPIRETIME", key, b"FIELDS", b"1", &name]).await;
        fields.push(format!("{}={value}@{deadline}", name.escape_ascii()));
    }
    fields.sort();
    format!("hash {}", fields.join(" "))
}

/// The size is compared too: nodes of both versions must agree on when the keyspace is full.
async fn assert_whole(node: &Node) {
    node.has_quorum().await;
    let (client, mut lines) = (&mut node.resp().await, Vec::new());
    for db in 0..16 {
        assert_eq!(client.call(&["SELECT", &db.to_string()]).await, ok());
        for key in ask(client, &[b"KEYS", b"*"]).await {
            let deadline = show(client, &[b"PEXPIRETIME", &key]).await;
            let (name, value) = (key.escape_ascii(), show_value(client, &key).await);
            lines.push(
                format!("{db} {name} {deadline} {value}")
                    .trim_end()
                    .to_owned(),
            );
        }
    }
    let flags = show(client, &[b"CONFIG", b"GET", b"notify-keyspace-events"]).await;
    let size = node.metric("belfry_keyspace_bytes").await;
    lines.extend([format!("flags {flags}"), format!("size {size}")]);
    lines.sort();
    let expected = fs::read_to_string(fixture("contents.txt")).unwrap();
    assert_eq!(lines, Vec::from_iter(expected.lines()));
}

async fn start_from_backup(node: &Node, backup: &Path) {
    let mut restore = belfry();
    restore.args(["cluster", "restore"]).arg(backup);
    let output = restore.arg("--data-dir").arg(node.data_dir()).output();
    assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    node.start().await;
}

/// The format of a snapshot file, and of the keyspace in it.
fn formats(path: &Path) -> (u8, u8) {
    let bytes = fs::read(path).unwrap();
    let header = u32::from_le_bytes(bytes[12..16].try_into().unwrap()) as usize;
    (bytes[8], bytes[20 + header + 16])
}

/// Takes the node through a backup in format 2, and a restart.
async fn assert_migrates(node: &Node) {
    assert_whole(node).await;
    let folder = TempDir::new().unwrap();
    let backup = folder.path().join("backup");
    eventually("a backup in format 2", async || {
        drop(fs::remove_file(&backup));
        let mut command = belfry();
        command.args([
            "cluster",
            "backup",
            "--node",
            &node.grpc_address.to_string(),
        ]);
        command.arg(&backup).output().unwrap().status.success() && formats(&backup) == (2, 2)
    })
    .await;
    node.restart().await;
    assert_whole(node).await;
    node.kill();
    node.wipe();
    start_from_backup(node, &backup).await;
    assert_whole(node).await;
}

#[tokio::test]
async fn a_directory_of_format_1_migrates_whole() {
    let cluster = Cluster::of(1).build().await;
    copy_folder(&fixture("directory"), &cluster[0].data_dir());
    cluster[0].start().await;
    assert_migrates(&cluster[0]).await;
}

#[tokio::test]
async fn a_backup_of_format_1_migrates_whole() {
    assert_eq!(formats(&fixture("backup")), (1, 1));
    let cluster = Cluster::of(1).build().await;
    start_from_backup(&cluster[0], &fixture("backup")).await;
    assert_migrates(&cluster[0]).await;
}
