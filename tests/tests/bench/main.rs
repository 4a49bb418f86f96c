//! `belfry bench` against real nodes. Nothing here depends on how fast they are.

use std::process::{Output, Stdio};

use belfry_tests::*;
use serde_json::Value as Json;
use tokio::process::{Child, Command};

fn start_bench(cluster: &Cluster, flags: &str) -> Child {
    let address = |node: &Node| match flags.contains("grpc") || flags.contains("client") {
        true => node.grpc_address.to_string(),
        false if flags.contains("--cluster") => node.cluster_address.to_string(),
        false => node.resp_address.to_string(),
    };
    let nodes: Vec<_> = cluster.iter().map(address).collect();
    let mut command = Command::from(belfry());
    command.args(["bench", "--warmup", "0s", "--node", &nodes.join(",")]);
    command.args(flags.split(' ')).kill_on_drop(true);
    let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command.spawn().unwrap()
}

async fn finished(bench: Child) -> Output {
    let output = within("belfry bench to end", bench.wait_with_output());
    output.await.unwrap()
}

async fn results(cluster: &Cluster, flags: &str) -> String {
    let flags = format!("{flags} --duration 100ms --patience 60s");
    let output = finished(start_bench(cluster, &flags)).await;
    assert!(output.status.success(), "{flags}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

async fn assert_fails(bench: Child, reason: &str) {
    let output = finished(bench).await;
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(errors.contains(reason), "{errors}");
    assert_eq!((output.status.code(), output.stdout), (Some(1), vec![]));
}

/// The channel and payload of the first message of a run that starts after this call.
async fn start_overheard(cluster: &Cluster, flags: &str) -> (Child, Vec<u8>, Vec<u8>) {
    let mut listener = cluster[0].resp().await;
    listener.call(&["PSUBSCRIBE", "*"]).await;
    let bench = start_bench(cluster, flags);
    let Value::Array(message) = listener.read().await else {
        panic!("not a message");
    };
    let [.., Value::Bulk(channel), Value::Bulk(payload)] = &message[..] else {
        panic!("not a message: {message:?}");
    };
    (bench, channel.clone(), payload.clone())
}

#[tokio::test]
async fn every_protocol_delivers_what_is_offered() {
    let cluster = Cluster::of(3).args(["--password", "pw"]).start().await;
    for variant in [
        "--protocol resp2 --probe --storm",
        "--protocol resp2 --subscription shard",
        "--protocol resp3 --subscription shard --cluster",
        "--protocol resp3 --subscription prefix --churn 50",
        "--protocol grpc --subscription suffix --acked",
        "--protocol grpc-unary",
        "--protocol client --subscription infix",
    ] {
        let shape = "--publishers 2 --subscribers 5 --channels 7 --fanout 3 --bytes 5kB";
        let flags = format!("{variant} {shape} --rate 500 --relaxed --password pw --json");
        let report: Json = serde_json::from_str(&results(&cluster, &flags).await).unwrap();
        assert_eq!(report["published"], 50, "{variant}");
        assert_eq!(report["deliveries"], 150, "{variant}");
        assert!(report["latency_us"]["p50"].as_f64().unwrap() > 0.0);
        let probed = report["probe_latency_us"].is_object();
        assert_eq!(probed, variant.contains("--probe"));
    }
    assert_fails(start_bench(&cluster, "--password wrong"), "WRONGPASS").await;
}

/// Frames that waited on the bus skip newer subscriptions, which must not leave those a hole.
#[tokio::test]
async fn subscribers_who_join_a_busy_cluster_see_no_hole() {
    let cluster = Cluster::of(3).start().await;
    let flags = "cluster-pipe --churn 500 --rate 5000 --relaxed --duration 2s --patience 60s";
    let output = finished(start_bench(&cluster, flags)).await;
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
async fn the_table_has_a_line_for_each_workload() {
    let cluster = Cluster::of(1).start().await;
    let table = results(&cluster, "pipe large latency").await;
    let names = table.lines().map(|line| line.split_whitespace().next());
    let expected = ["Workload", "pipe", "large", "latency"].map(Some);
    assert!(names.eq(expected), "{table}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_named_process_is_measured() {
    let cluster = Cluster::of(1).start().await;
    let flags = format!("pipe --json --pid {}", cluster[0].pid());
    let report: Json = serde_json::from_str(&results(&cluster, &flags).await).unwrap();
    assert!(report["server_cpu_seconds"][0].as_f64().unwrap() > 0.0);
    assert!(report["resident_bytes"]["after"].as_u64().unwrap() > 1 << 20);
}

#[tokio::test]
async fn a_repeated_message_voids_the_run() {
    let cluster = Cluster::of(1).start().await;
    let flags = "pipe --rate 100 --relaxed --duration 1h --patience 60s";
    let (bench, channel, payload) = start_overheard(&cluster, flags).await;
    let repeat = [b"PUBLISH".to_vec(), channel, payload];
    cluster[0].resp().await.call(&repeat).await;
    assert_fails(bench, "void run: repeated").await;
}

#[tokio::test]
async fn messages_that_never_come_void_the_run() {
    let cluster = Cluster::of(1).start().await;
    let flags = "pipe --rate 100 --relaxed --duration 1h --patience 5s";
    let (bench, ..) = start_overheard(&cluster, flags).await;
    cluster[0].freeze();
    assert_fails(bench, "void run: lost or stuck").await;
}

#[tokio::test]
async fn it_logs_in_as_the_other_commands_do() {
    let authority = Authority::generate();
    let [server, own] = [(); 2].map(|()| authority.issue().trusting(&authority));
    let cluster = Cluster::of(1).args(server.server_flags());
    let cluster = cluster.args([server.flag("tls-client-ca", "ca")]);
    let cluster = cluster.args(["--password", "pw"]).build().await;
    cluster[0].spawn();
    cluster[0].listening().await;

    let password = own.path("password");
    std::fs::write(&password, "pw\r\n").unwrap();
    let login = format!(
        "--password-file {} {}",
        password.display(),
        own.flag("tls-ca", "ca")
    );
    let certificate = own.server_flags().join(" ");
    for protocol in ["resp2", "grpc", "client"] {
        let flags = format!("latency --protocol {protocol} {login}");
        results(&cluster, &format!("{flags} {certificate}")).await;
        assert_fails(start_bench(&cluster, &flags), "cannot connect").await;
    }
}

#[tokio::test]
async fn key_commands_get_the_replies_of_the_model_and_leave_no_keys() {
    let cluster = Cluster::of(3).start().await;
    let with_rpcs = "get,set,del,hget,hset,publish";
    let all = format!("{with_rpcs},inline-set,incr,multi,multi-publish,ping");
    for variant in [
        format!("{all} --protocol resp2"),
        format!("{all} --protocol resp3 --subscribed --seed 7"),
        format!("{with_rpcs} --protocol grpc --seed 7"),
    ] {
        let flags = format!("--commands {variant} --connections 2 --pipeline 50 --json");
        let report: Json = serde_json::from_str(&results(&cluster, &flags).await).unwrap();
        assert!(report["operations"].as_u64().unwrap() >= 100, "{report}");
        let keys = cluster[0].resp().await.call(&["DBSIZE"]).await;
        assert_eq!(keys, Value::Integer(0));
    }
}

#[tokio::test]
async fn a_wrong_reply_voids_the_run() {
    let cluster = Cluster::of(1).start().await;
    let mut admin = cluster[0].resp().await;
    for protocol in ["resp2", "grpc"] {
        let flags = format!("--commands get --protocol {protocol} --duration 1h --patience 60s");
        let bench = start_bench(&cluster, &flags);
        let filled = async || admin.call(&["DBSIZE"]).await == Value::Integer(1000);
        eventually("the keys", filled).await;
        admin.call(&["FLUSHALL"]).await;
        assert_fails(bench, "void run: expected").await;
    }
}

#[tokio::test]
async fn a_stream_is_filled_consumed_and_deleted() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    for protocol in ["resp2", "resp3", "grpc"] {
        let flags = format!("--stream --json --protocol {protocol}");
        let reports = results(&cluster, &flags).await;
        let entries = |line| serde_json::from_str::<Json>(line).unwrap()["entries"].as_u64();
        let entries: Vec<_> = reports.lines().filter_map(entries).collect();
        assert!(matches!(entries[..], [added, taken] if added > 0 && added == taken));
    }
    assert_eq!(cluster[0].metric("belfry_keys").await, 0.0);
}

#[tokio::test]
async fn jobs_pass_through_each_kind_of_queue_and_leave_nothing() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    for queue in [
        "list",
        "list --batch 10 --backlog 100",
        "reliable",
        "sorted-set",
        "sorted-set --batch 10",
        "polled --backlog 100",
    ] {
        let report = results(&cluster, &format!("--queue {queue} --json")).await;
        let jobs = serde_json::from_str::<Json>(&report).unwrap()["jobs"].as_u64();
        assert!(jobs > Some(0), "{queue}");
    }
    assert_eq!(cluster[0].metric("belfry_keys").await, 0.0);
}
