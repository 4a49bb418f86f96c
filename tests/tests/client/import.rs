//! `belfry import`, from RDB files that real servers saved (see `rdb/save`) and from another belfry.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use belfry_tests::{Cluster, Node, Resp, Value, array, bulk, ok};

use crate::cli::{Finished, command, run};

/// What a server works out for itself.
const VOLATILE: [&str; 4] = [
    "seen-time",
    "active-time",
    "radix-tree-keys",
    "radix-tree-nodes",
];
/// What the format of Redis 6 lacks.
const COUNTERS: [&str; 3] = ["entries-added", "max-deleted-entry-id", "lag"];

type Contents = BTreeMap<(u8, Value), Vec<Value>>;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/client/rdb")
        .join(name)
}

async fn import(source: &str, node: &Node, flags: &[&str]) -> Finished {
    let to = node.resp_address.to_string();
    run(
        command(node, &["import", source, "--to", &to]).args(flags),
        b"",
    )
    .await
}

fn url(node: &Node) -> String {
    format!("redis://{}", node.resp_address)
}

#[track_caller]
fn assert_says(finished: &Finished, code: i32, parts: &[&str]) {
    let text = format!("{}{}", String::from_utf8_lossy(&finished.out), finished.err);
    assert!(
        finished.code == code && parts.iter().all(|part| text.contains(part)),
        "{}: {text}",
        finished.code
    );
}

/// Replaces the node's keys with what the commands in these fixtures make.
async fn fill(node: &Node, scripts: &[&str]) {
    node.resp().await.call(&["FLUSHALL"]).await;
    for script in scripts {
        let mut client = node.resp().await;
        for line in fs::read_to_string(fixture(script)).unwrap().lines() {
            let reply = client.call(&line.split(' ').collect::<Vec<_>>()).await;
            assert!(!matches!(reply, Value::Error(_)), "{line}: {reply:?}");
        }
    }
}

fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        other => panic!("{other:?}"),
    }
}

fn blank(value: &mut Value, names: &[&str]) {
    let Value::Array(items) = value else { return };
    for at in 0..items.len() {
        if at > 0 && names.iter().any(|name| items[at - 1] == bulk(name)) {
            items[at] = Value::Null;
        }
        blank(&mut items[at], names);
    }
}

async fn contents(node: &Node, ignored: &[&str]) -> Contents {
    let (mut client, mut contents) = (node.resp().await, Contents::new());
    for db in 0..16 {
        client.call(&["SELECT", &db.to_string()]).await;
        for key in items(client.call(&["KEYS", "*"]).await) {
            let mut value = Value::Array(value_of(&mut client, &text(&key)).await);
            blank(&mut value, &[&VOLATILE, ignored].concat());
            contents.insert((db, key), items(value));
        }
    }
    contents
}

fn text(value: &Value) -> String {
    match value {
        Value::Bulk(bytes) => String::from_utf8(bytes.clone()).unwrap(),
        Value::Simple(text) => text.clone(),
        other => panic!("{other:?}"),
    }
}

async fn value_of(client: &mut Resp, key: &str) -> Vec<Value> {
    let kind = text(&client.call(&["TYPE", key]).await);
    let mut value = match &*kind {
        "string" => vec![client.call(&["GET", key]).await],
        "list" => items(client.call(&["LRANGE", key, "0", "-1"]).await),
        "zset" => items(client.call(&["ZRANGE", key, "0", "-1", "WITHSCORES"]).await),
        "stream" => items(
            client
                .call(&["XINFO", "STREAM", key, "FULL", "COUNT", "0"])
                .await,
        ),
        "set" => items(client.call(&["SMEMBERS", key]).await),
        _ => items(client.call(&["HKEYS", key]).await),
    };
    if kind == "set" || kind == "hash" {
        value.sort();
    }
    if kind == "hash" {
        let (fields, count) = (
            value.iter().map(text).collect::<Vec<_>>(),
            value.len().to_string(),
        );
        for start in [
            &["HMGET", key][..],
            &["HPEXPIRETIME", key, "FIELDS", &count],
        ] {
            let words = start
                .iter()
                .copied()
                .chain(fields.iter().map(String::as_str));
            value.push(client.call(&words.collect::<Vec<_>>()).await);
        }
    }
    value.extend([bulk(kind), client.call(&["PEXPIRETIME", key]).await]);
    value
}

#[tokio::test]
async fn an_rdb_file_gives_what_its_commands_give() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let node = &cluster[0];
    for (file, scripts, ignored) in [
        ("redis-6.2.rdb", &["all.txt"][..], &COUNTERS[..]),
        ("redis-7.0.rdb", &["all.txt"], &[]),
        (
            "redis-8.8.rdb",
            &["all.txt", "field-ttls.txt", "redis-8.txt"],
            &[],
        ),
        ("valkey-9.1.rdb", &["all.txt", "field-ttls.txt"], &[]),
    ] {
        fill(node, scripts).await;
        let expected = contents(node, ignored).await;
        fill(node, &[]).await;
        let path = fixture(file).display().to_string();
        let copied = format!("{} copied", expected.len());
        let finished = import(&path, node, &[]).await;
        assert_says(&finished, 0, &[]);
        assert!(
            finished.out.starts_with(copied.as_bytes()),
            "{file}: {finished:?}"
        );
        assert_eq!(contents(node, ignored).await, expected, "{file}");

        let there = format!("0 copied, {} already there", expected.len());
        assert_says(&import(&path, node, &[]).await, 0, &[&there]);
    }
}

#[tokio::test]
async fn a_truncated_or_damaged_file_changes_nothing() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("dump.rdb").display().to_string();
    let mut random = fastrand::Rng::with_seed(16);
    for file in ["redis-8.8.rdb", "valkey-9.1.rdb"] {
        let whole = fs::read(fixture(file)).unwrap();
        let mut cases = vec![
            (Vec::new(), "not an RDB file"),
            (b"SET key value\n".to_vec(), "not an RDB file"),
            ([b"REDIS0099", &whole[9..]].concat(), "REDIS0099, is newer"),
            (whole[..9].to_vec(), "truncated"),
            (whole[..whole.len() - 1].to_vec(), "truncated"),
            // As if it had been saved without a checksum, and cut inside its last key.
            (
                [&whole[..whole.len() - 14], &[0xff], &[0; 8]].concat(),
                "it is ",
            ),
        ];
        for _ in 0..8 {
            let (at, mut damaged) = (random.usize(9..whole.len() - 9), whole.clone());
            damaged[at] ^= 1 << random.u8(..8);
            cases.extend([(whole[..at].to_vec(), "truncated"), (damaged, "checksum")]);
        }
        for (bytes, cause) in cases {
            fs::write(&path, bytes).unwrap();
            assert_says(
                &import(&path, &cluster[0], &[]).await,
                1,
                &["dump.rdb", cause],
            );
        }
    }
    // Without a checksum, a string that claims an exabyte.
    let huge = [&b"REDIS0009\0\x01k\x81\x10"[..], &[0; 7], b"v\xff", &[0; 8]];
    fs::write(&path, huge.concat()).unwrap();
    assert_says(
        &import(&path, &cluster[0], &[]).await,
        1,
        &["it is damaged"],
    );
    assert_eq!(contents(&cluster[0], &[]).await, Contents::new());
}

#[tokio::test]
async fn a_server_s_keys_are_copied_and_none_is_overwritten_unasked() {
    let (old, new) = tokio::join!(
        Cluster::of(1).start_with_quorum(),
        Cluster::of(1).start_with_quorum()
    );
    let (old, new) = (&old[0], &new[0]);
    fill(old, &["all.txt", "field-ttls.txt", "redis-8.txt"]).await;
    let mut client = old.resp().await;
    let elements: Vec<_> = (0..600).map(|number| format!("{number:01000}")).collect();
    for verb in ["RPUSH", "SADD", "HSET"] {
        let words = [verb, verb]
            .into_iter()
            .chain(elements.iter().map(String::as_str));
        client.call(&words.collect::<Vec<_>>()).await;
    }
    client.call(&["PEXPIREAT", "SADD", "4102444800000"]).await;
    let expected = contents(old, &[]).await;

    let to_copy = format!("{} to copy", expected.len());
    assert_says(
        &import(&url(old), new, &["--dry-run"]).await,
        0,
        &[&to_copy],
    );
    assert_eq!(contents(new, &[]).await, Contents::new());

    let mut client = new.resp().await;
    assert_eq!(
        client
            .call(&["MSET", "text", "mine", "RPUSH", "mine"])
            .await,
        ok()
    );
    let listed = [
        "2 left out",
        "string: 1 left out",
        "list: 1 left out",
        "--replace",
        "db 0: text",
    ];
    assert_says(&import(&url(old), new, &[]).await, 1, &listed);
    assert_eq!(
        client.call(&["MGET", "text", "RPUSH"]).await,
        array(&["mine", "mine"])
    );

    assert_says(&import(&url(old), new, &["--replace"]).await, 0, &[]);
    assert!(contents(new, &[]).await == expected);
    assert_says(&import(&url(old), new, &[]).await, 0, &["0 copied"]);

    // A part of a key does not pass for the whole.
    client.call(&["RPOP", "RPUSH"]).await;
    client.call(&["XACK", "stream", "readers", "3-1"]).await;
    assert_says(
        &import(&url(old), new, &[]).await,
        1,
        &["list: 1 left out", "stream: 1 left out"],
    );
    assert_says(
        &import(&url(old), old, &["--replace"]).await,
        1,
        &["both the source and the destination"],
    );
}

#[tokio::test]
async fn keys_past_belfry_s_limits_are_listed_and_the_others_arrive() {
    let limits = ["--max-payload", "64", "--max-name", "20"];
    let (old, new) = tokio::join!(
        Cluster::of(1).start_with_quorum(),
        Cluster::of(1).args(limits).start_with_quorum()
    );
    let (long_name, long_value) = ("n".repeat(30), "v".repeat(65));
    let mut client = old[0].resp().await;
    client
        .call(&[
            "MSET",
            "a",
            "1",
            &long_name,
            "2",
            "b\x1b",
            &long_value,
            "c",
            "3",
        ])
        .await;
    client
        .call(&["HSET", "hash", "short", "1", &long_name, "2"])
        .await;
    client
        .call(&["HEXPIRE", "hash", "1000", "FIELDS", "1", "short"])
        .await;

    let listed = [
        "2 copied",
        "3 left out",
        "max-payload",
        "db 0: b\\x1b",
        "hash: 1 left out",
        "too long",
    ];
    assert_says(&import(&url(&old[0]), &new[0], &[]).await, 1, &listed);
    let keys: Vec<_> = contents(&new[0], &[])
        .await
        .into_keys()
        .map(|(_, key)| key)
        .collect();
    assert_eq!(keys, [bulk("a"), bulk("c")]);
}
