//! Large streams, many streams and many pending entries. Memory is judged; times are only printed.

use std::time::{Duration, Instant};

use belfry_resp::put_command;
use belfry_tests::*;

use super::entries::{parse_id, show_id};
use crate::support::*;

const MB: u64 = 1_000_000;
const VALUE: [u8; 256] = [b'x'; 256];
const PIPELINE: usize = 2000;

/// Adds `count` entries, the n-th of each pipeline to the stream `key(n)`.
async fn flood(node: &Node, count: usize, key: impl Fn(usize) -> String) {
    let (mut client, mut commands) = (node.resp().await, Vec::new());
    for at in 0..PIPELINE {
        let words = [b"XADD", key(at).as_bytes(), b"*", b"f", &VALUE].map(<[u8]>::to_vec);
        put_command(&mut commands, &words);
    }
    for _ in 0..count / PIPELINE {
        client.send_raw(&commands).await;
        for _ in 0..PIPELINE {
            let reply = client.try_read().await.unwrap();
            assert!(matches!(reply, Value::Bulk(_)), "{reply:?}");
        }
    }
}

/// Kills the node, and gives the time until `key` has this length again.
async fn restart(node: &Node, key: &str, length: usize) -> Duration {
    node.kill();
    let started = Instant::now();
    node.start().await;
    assert_eq!(
        call(node, &["XLEN", key]).await,
        Value::Integer(length as i64)
    );
    started.elapsed()
}

/// The median and the 99th percentile of a message's way from its publisher to its subscriber.
async fn pubsub_latency(node: &Node) -> [Duration; 2] {
    let (mut publisher, mut subscriber) = (node.resp().await, node.resp().await);
    subscriber.call(&["SUBSCRIBE", "channel"]).await;
    let mut times = Vec::new();
    for _ in 0..if full_size() { 2000 } else { 100 } {
        let started = Instant::now();
        publisher.send(&["PUBLISH", "channel", "m"]).await;
        assert_eq!(subscriber.read().await, array(&["message", "channel", "m"]));
        times.push(started.elapsed());
        publisher.read().await;
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    times.sort();
    [50, 99].map(|percent| times[times.len() * percent / 100])
}

/// Reads `s` from its start until `stop` has a value or the stream ends, and counts the entries.
async fn read_from_start(mut client: Resp, stop: tokio::sync::oneshot::Receiver<()>) -> usize {
    let (mut after, mut count) = ("0".to_owned(), 0);
    while count == 0 || stop.is_empty() {
        let read = ["XREAD", "COUNT", "200", "STREAMS", "s", &after];
        let Value::Array(mut streams) = client.call(&read).await else {
            break;
        };
        let mut entries = items(items(streams.remove(0)).remove(1));
        count += entries.len();
        after = show_id(parse_id(&items(entries.pop().unwrap())[0]));
    }
    count
}

/// `BELFRY_STREAM_MB` sets another size.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_large_stream_is_not_kept_in_memory() {
    let (megabytes, snapshot_after) = if full_size() {
        (2048, "64MiB")
    } else {
        (160, "8MiB")
    };
    let megabytes = std::env::var("BELFRY_STREAM_MB").map_or(megabytes, |it| it.parse().unwrap());
    let count = (megabytes * MB) as usize / VALUE.len() / PIPELINE * PIPELINE;
    let cluster = Cluster::of(1).args(["--snapshot-after", snapshot_after]);
    let cluster = cluster.args(["--leader-timeout", "60s"]);
    let cluster = cluster.start_with_quorum().await;
    let node = &cluster[0];
    let (empty_restart, idle) = (restart(node, "s", 0).await, node.rss());

    let started = Instant::now();
    flood(node, count, |_| "s".to_owned()).await;
    let (peak, time) = (node.peak_rss(), started.elapsed());
    println!("{count} entries in {time:?}: {} MB at most", peak / MB);
    let most = if full_size() {
        400 * MB
    } else {
        idle + megabytes * MB
    };
    assert!(peak < most, "{peak} bytes");

    let time = restart(node, "s", count).await;
    println!(
        "restart: {time:?} to {} MB; empty: {empty_restart:?}",
        node.rss() / MB
    );
    evict_from_page_cache(node);
    let (mut client, started) = (node.resp().await, Instant::now());
    let oldest = client
        .call(&["XRANGE", "s", "-", "+", "COUNT", "100"])
        .await;
    println!("the oldest 100 entries: {:?}", started.elapsed());
    assert_eq!(items(oldest).len(), 100);
    let error = error_of(client.call(&["XRANGE", "s", "-", "+"]).await);
    assert!(error.contains("limit"), "{error}");

    let quiet = pubsub_latency(node).await;
    let (stop, stopped) = tokio::sync::oneshot::channel();
    let reader = tokio::spawn(read_from_start(client, stopped));
    let busy = pubsub_latency(node).await;
    let _ = stop.send(());
    let read = reader.await.unwrap();
    println!("pub/sub p50, p99: {quiet:?}, and {busy:?} while {read} entries are read");
    assert!(node.peak_rss() < most, "{} bytes", node.peak_rss());
}

fn evict_from_page_cache(node: &Node) {
    use nix::fcntl::{PosixFadviseAdvice::POSIX_FADV_DONTNEED, posix_fadvise};
    for path in super::entries::block_files(node) {
        if let Ok(file) = std::fs::File::open(path) {
            posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED).unwrap();
        }
    }
}

#[tokio::test]
async fn small_streams_cost_no_files() {
    let count = if full_size() { 100_000 } else { 10_000 };
    let cluster = Cluster::of(1).start_with_quorum().await;
    let (node, idle) = (&cluster[0], cluster[0].rss());
    for first in (0..count).step_by(PIPELINE) {
        flood(node, 2 * PIPELINE, |at| format!("s{}", first + at)).await;
    }
    let grown = node.rss().saturating_sub(idle);
    let time = restart(node, "s0", 2).await;
    println!(
        "{count} streams of two entries: {} MB more; restart: {time:?}",
        grown / MB
    );
    assert_eq!(call(node, &["DBSIZE"]).await, Value::Integer(count as i64));
    assert!(!node.data_dir().join("blocks").exists());
    assert!(grown < 50 * MB + 3000 * count as u64, "{grown} bytes");
}

#[tokio::test]
async fn many_pending_entries_outlive_a_restart() {
    let count = if full_size() { 1_000_000 } else { 20_000 };
    let snapshot_after = if full_size() { "64MiB" } else { "1MiB" };
    let cluster = Cluster::of(1).args(["--snapshot-after", snapshot_after]);
    let cluster = cluster.start_with_quorum().await;
    let node = &cluster[0];
    flood(node, count, |_| "s".to_owned()).await;
    call(node, &["XGROUP", "CREATE", "s", "g", "0"]).await;
    let (mut client, before, started) = (node.resp().await, node.rss(), Instant::now());
    let read = [
        "XREADGROUP",
        "GROUP",
        "g",
        "c",
        "COUNT",
        "200",
        "STREAMS",
        "s",
        ">",
    ];
    while let Value::Array(_) = client.call(&read).await {}
    let (after, time) = (node.rss(), started.elapsed());
    println!(
        "{count} pending in {time:?}: from {} to {} MB",
        before / MB,
        after / MB
    );
    assert!(after < 400 * MB, "{after} bytes");

    println!("restart: {:?}", restart(node, "s", count).await);
    let (mut client, started) = (node.resp().await, Instant::now());
    let summary = items(client.call(&["XPENDING", "s", "g"]).await);
    let claim = ["XAUTOCLAIM", "s", "g", "heir", "0", "0", "COUNT", "100"];
    let claimed = items(client.call(&claim).await).remove(1);
    println!("a summary and a claim of 100: {:?}", started.elapsed());
    assert_eq!(summary[0], Value::Integer(count as i64));
    assert_eq!(items(claimed).len(), 100);
}
