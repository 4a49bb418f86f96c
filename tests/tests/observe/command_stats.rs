//! What a node tells of the commands that it has run.

use belfry_tests::{Cluster, Resp, Value, bulk};

async fn info(client: &mut Resp, section: &str) -> String {
    match client.call(&["INFO", section]).await {
        Value::Bulk(text) => String::from_utf8(text).unwrap(),
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn calls_errors_and_time_are_counted_for_each_command() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let mut client = cluster[0].resp().await;
    let lines =
        "PUBLISH a 1; PUBLISH a 2; SET k v; PUBLISH a 3; INCR k; INCR; MULTI; INCR n; EXEC; NOSUCH";
    let commands: Vec<Vec<_>> = lines
        .split("; ")
        .map(|line| line.split(' ').collect())
        .collect();
    client.pipeline(&commands).await;
    let (stats, metrics) = (
        info(&mut client, "commandstats").await,
        cluster[0].metrics().await,
    );
    for (name, calls, rejected, failed) in [
        ("publish", 3, 0, 0),
        ("set", 1, 0, 0),
        ("incr", 2, 1, 1),
        ("exec", 1, 0, 0),
    ] {
        let start = format!("cmdstat_{name}:calls={calls},usec=");
        let line = stats
            .lines()
            .find(|line| line.starts_with(&start))
            .expect(&stats);
        assert!(
            line.ends_with(&format!("rejected_calls={rejected},failed_calls={failed}")),
            "{line}"
        );
        let metric = |metric| metrics.sum_where(metric, &[("command", name)]);
        assert_eq!(metric("belfry_commands_total"), f64::from(calls));
        assert_eq!(
            metric("belfry_command_errors_total"),
            f64::from(rejected + failed)
        );
        assert!(metric("belfry_command_seconds_total") > 0.0);
    }
    assert!(!stats.contains("nosuch") && !info(&mut client, "default").await.contains("cmdstat"));
}

#[tokio::test]
async fn used_memory_includes_what_is_stored() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let mut client = cluster[0].resp().await;
    client.call(&["SET", "k", &"x".repeat(8 << 20)]).await;
    let memory = info(&mut client, "memory").await;
    let sizes = [
        "used_memory_dataset:",
        "used_memory:",
        "used_memory_rss:",
        "used_memory_peak:",
    ]
    .map(|name| {
        let size = memory.lines().find_map(|line| line.strip_prefix(name));
        size.expect(name).parse::<u64>().unwrap()
    });
    assert!(sizes[0] >= 8 << 20 && sizes.is_sorted(), "{memory}");
}

#[tokio::test]
async fn the_slow_log_has_commands_that_waited() {
    let cluster = Cluster::of(3)
        .args(["--leader-timeout", "1s"])
        .build()
        .await;
    cluster[0].start().await;
    let mut client = cluster[0].resp().await;
    client.call(&["CLIENT", "SETNAME", "slow"]).await;
    let value = "x".repeat(130);
    client
        .pipeline(&[["SET", "k", &value], ["SET", "other", "v"]])
        .await;
    let Value::Array(entries) = client.call(&["SLOWLOG", "GET", "-1"]).await else {
        panic!()
    };
    let shortened = format!("{}... (2 more bytes)", &value[..128]);
    let words = Value::Array(
        ["SET", "k", &shortened, "... (1 more commands)"]
            .map(bulk)
            .into(),
    );
    let is_wanted = |entry: &Value| matches!(entry, Value::Array(parts) if parts[2] >= Value::Integer(10_000) && parts[3] == words && parts[5] == bulk("slow"));
    assert!(entries.iter().any(is_wanted), "{entries:?}");
}
