//! What a transcript cannot show: order between nodes, expiry in bulk, limits and restarts.

use std::collections::BTreeSet;
use std::time::SystemTime;

use belfry_tests::{Cluster, Fault, Links, Resp, Value, array, bulk, eventually, full_size, ok};

use crate::run;

/// The payload of the next message.
async fn payload(subscriber: &mut Resp) -> String {
    match subscriber.read().await {
        Value::Array(ref parts) if let Some(Value::Bulk(payload)) = parts.last() => {
            String::from_utf8_lossy(payload).into_owned()
        }
        other => panic!("not a message: {other:?}"),
    }
}

fn error(reply: Value) -> String {
    match reply {
        Value::Error(text) => text,
        other => panic!("not an error: {other:?}"),
    }
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64
}

#[tokio::test]
async fn whoever_hears_of_a_write_reads_it_on_any_node() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let (mut writers, mut listeners, mut readers) = (Vec::new(), Vec::new(), Vec::new());
    for node in cluster.iter() {
        writers.push(node.resp().await);
        readers.push(node.resp().await);
        let mut listener = node.resp().await;
        listener.call(&["SUBSCRIBE", "news"]).await;
        listeners.push(listener);
    }
    for round in 0..if full_size() { 6000 } else { 54 } {
        let commands = match round / 9 % 3 {
            0 => format!("SET k {round}; PUBLISH news {round}"),
            1 => format!("MULTI; SET k {round}; PUBLISH news {round}; EXEC"),
            _ => format!("MULTI; PUBLISH news {round}; SET k {round}; EXEC"),
        };
        let hear_and_read = async {
            for at in 0..3 {
                assert_eq!(
                    payload(&mut listeners[(at + round / 3) % 3]).await,
                    round.to_string()
                );
                assert_eq!(
                    readers[at].call(&["GET", "k"]).await,
                    bulk(round.to_string())
                );
            }
        };
        tokio::join!(run(&mut writers[round % 3], &commands), hear_and_read);
    }
}

#[tokio::test]
async fn a_connections_publishes_keep_their_order_through_the_log_and_the_bus() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let mut listeners = Vec::new();
    for node in cluster.iter() {
        let mut listener = node.resp().await;
        listener.call(&["SUBSCRIBE", "news"]).await;
        listeners.push(listener);
    }
    let step = |n| {
        format!(
            "PUBLISH news {}; MULTI; INCR n; PUBLISH news {}; EXEC",
            2 * n,
            2 * n + 1
        )
    };
    let commands = (0..20).map(step).collect::<Vec<_>>().join("; ");
    for node in cluster.iter() {
        run(&mut node.resp().await, &commands).await;
        for listener in &mut listeners {
            for n in 0..40 {
                assert_eq!(payload(listener).await, n.to_string());
            }
        }
    }
}

#[tokio::test]
async fn keys_expire_untouched_in_deadline_order_and_never_early() {
    let cluster = Cluster::of(3)
        .args(["--notify-keyspace-events", "Ex"])
        .start_with_quorum()
        .await;
    let mut listener = cluster[1].resp().await;
    listener
        .call(&["SUBSCRIBE", "__keyevent@0__:expired"])
        .await;
    let mut writer = cluster[0].resp().await;
    let bystanders = (0..5000).map(|n| format!("SET other{n} v EX 9999"));
    run(&mut writer, &bystanders.collect::<Vec<_>>().join("; ")).await;

    // One transaction has one time, so the deadlines are in the order of the lifetimes.
    let mut lifetimes: Vec<u64> = (1..=500).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut lifetimes);
    let sets: String = lifetimes
        .iter()
        .map(|ms| format!("SET {ms} v PX {ms}; "))
        .collect();
    let started = now_ms();
    run(&mut writer, &format!("MULTI; {sets}EXEC")).await;
    for lifetime in 1..=500 {
        assert_eq!(payload(&mut listener).await, lifetime.to_string());
        assert!(now_ms() >= started + lifetime);
    }
    assert_eq!(
        cluster[2].resp().await.call(&["DBSIZE"]).await,
        Value::Integer(5000)
    );
}

#[tokio::test]
async fn a_scan_may_go_to_another_node_each_time() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let mut clients = [
        cluster[0].resp().await,
        cluster[1].resp().await,
        cluster[2].resp().await,
    ];
    let fill = (0..1500).map(|n| format!("SET {n} v; HSET h {n} v"));
    run(&mut clients[0], &fill.collect::<Vec<_>>().join("; ")).await;
    for scan in ["SCAN {} TYPE string", "HSCAN h {} NOVALUES"] {
        let (mut seen, mut cursor, mut calls) = (BTreeSet::new(), "0".to_owned(), 0);
        while calls == 0 || cursor != "0" {
            calls += 1;
            let call = format!("{} COUNT 100", scan.replace("{}", &cursor));
            let reply = run(&mut clients[calls % 3], &call).await.remove(0);
            let Value::Array(page) = reply else {
                panic!("{reply:?}")
            };
            let [Value::Bulk(next), Value::Array(names)] = &page[..] else {
                panic!("{page:?}")
            };
            cursor = String::from_utf8_lossy(next).into_owned();
            assert!(names.iter().all(|name| seen.insert(name.clone())));
        }
        assert!(calls > 5);
        assert_eq!(seen, (0..1500).map(|n| bulk(n.to_string())).collect());
    }
}

#[tokio::test]
async fn a_pipeline_that_returns_much_runs_each_command_once() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let mut client = cluster[0].resp().await;
    let value = "x".repeat(1 << 20);
    assert_eq!(client.call(&["SET", "big", &value]).await, ok());
    let replies = run(&mut client, &["GET big; INCR n"; 12].join("; ")).await;
    assert!(replies == Vec::from_iter((1..=12).flat_map(|n| [bulk(&value), Value::Integer(n)])));
    assert!(run(&mut client, &["GET big"; 12].join("; ")).await == vec![bulk(&value); 12]);
    for node in cluster.iter() {
        assert_eq!(node.resp().await.call(&["GET", "n"]).await, bulk("12"));
    }
}

#[tokio::test]
async fn old_values_do_not_pile_up_within_a_pipeline() {
    let cluster = Cluster::of(1)
        .args(["--watch-history", "1MiB"])
        .start_with_quorum()
        .await;
    let mut client = cluster[0].resp().await;
    assert_eq!(
        client.call(&["SET", "big", &"x".repeat(4 << 20)]).await,
        ok()
    );
    run(
        &mut client,
        &["COPY big twin REPLACE; APPEND twin x"; 150].join("; "),
    )
    .await;
    assert!(cluster[0].peak_rss() < 300 << 20);
}

#[tokio::test]
async fn the_limit_of_the_node_that_takes_a_write_holds_on_all() {
    let cluster = Cluster::of(3).node(0, |node| _ = node.args(["--max-keyspace", "1MiB"]));
    let cluster = cluster.start_with_quorum().await;
    let (mut strict, mut lax) = (cluster[0].resp().await, cluster[1].resp().await);
    run(&mut strict, "SETRANGE big 2000000 x").await;
    assert!(error(strict.call(&["SET", "refused", "v"]).await).starts_with("OOM"));
    run(&mut strict, "MULTI; DEL big; SET refused v").await;
    assert!(error(strict.call(&["EXEC"]).await).starts_with("EXECABORT"));
    run(&mut lax, "SET taken v").await;
    for node in cluster.iter() {
        assert_eq!(
            node.resp().await.call(&["KEYS", "*e*"]).await,
            array(&["taken"])
        );
    }
    run(&mut strict, "DEL big; SET fits v").await;
}

#[tokio::test]
async fn config_set_outlasts_a_restart_until_the_setting_changes() {
    let mut cluster = Cluster::of(1)
        .config("notify-keyspace-events = 'KEA'")
        .start()
        .await;
    let flags = async |cluster: &Cluster, expected: &str| {
        cluster.has_quorum().await;
        let name = "notify-keyspace-events";
        assert_eq!(
            cluster[0].resp().await.call(&["CONFIG", "GET", name]).await,
            array(&[name, expected])
        );
    };
    flags(&cluster, "AKE").await;
    run(
        &mut cluster[0].resp().await,
        "CONFIG SET notify-keyspace-events Kg",
    )
    .await;
    cluster[0].restart().await;
    flags(&cluster, "gK").await;
    cluster[0].settings.config = Some("notify-keyspace-events = 'Ex'".into());
    cluster[0].restart().await;
    flags(&cluster, "xE").await;
}

#[tokio::test]
async fn without_a_quorum_only_local_reads_and_publishes_go_on() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let mut client = cluster[0].resp().await;
    run(&mut client, "SET stays v; SET goes v PX 2000").await;
    cluster[1].kill();
    cluster[2].kill();
    assert!(error(client.call(&["GET", "stays"]).await).contains("no quorum"));
    let replies = run(
        &mut client,
        "READONLY; GET stays; MULTI; PUBLISH news 1; EXEC",
    )
    .await;
    assert_eq!(replies[1], bulk("v"));
    assert_eq!(replies[4], Value::Array(vec![Value::Integer(0)]));
    let is_hidden = async || client.call(&["GET", "goes"]).await == Value::Null;
    eventually("the key's time to pass", is_hidden).await;
}

#[tokio::test]
async fn a_node_that_skips_key_events_closes_only_their_subscribers() {
    let flags = [
        "--notify-keyspace-events",
        "K$",
        "--snapshot-after",
        "64KiB",
    ];
    let cluster = Cluster::of(3)
        .args(flags)
        .proxied()
        .start_with_quorum()
        .await;
    let (mut events, mut news) = (cluster[2].resp().await, cluster[2].resp().await);
    events.call(&["SUBSCRIBE", "__keyspace@0__:k"]).await;
    news.call(&["SUBSCRIBE", "news"]).await;

    cluster.proxy().inject(Links::Of(2), Fault::Refuse);
    let (mut writer, value) = (cluster[0].resp().await, "x".repeat(100_000));
    // The log is trimmed one snapshot late, and whichever node leads must have done so.
    for node in [&cluster[0], &cluster[1]].repeat(4) {
        let last = node.metric("belfry_raft_snapshot_index").await;
        eventually("another snapshot", async || {
            writer.call(&["SET", "k", &value]).await;
            node.metric("belfry_raft_snapshot_index").await > last
        })
        .await;
    }
    cluster.proxy().heal();

    events.read_until_closed().await;
    run(&mut writer, "PUBLISH news still").await;
    assert_eq!(payload(&mut news).await, "still");
}
