//! Raft and pub/sub do not depend on each other.

use std::time::{Duration, Instant};

use belfry_tests::*;

use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_saturated_bus_causes_no_election_and_fails_no_write() {
    let cluster = Cluster::of(3).alone().start_with_quorum().await;
    let term = status(&cluster[0]).await.term;
    let (mut floods, mut counters) = (Vec::new(), Vec::new());
    for (index, node) in cluster.iter().enumerate() {
        for (burst, bytes) in [(2000, 64), (100, 32 << 10)] {
            let publisher = Publisher::connect(node, Api::Resp, "flood").await;
            floods.push(publisher.payload_size(bytes).flood(burst, Duration::ZERO));
        }
        counters.push(Counter::start(node, &format!("count:{index}")).await);
    }

    let (began, mut slowest) = (Instant::now(), Duration::ZERO);
    let mut client = cluster[0].resp().await;
    while began.elapsed() < Duration::from_secs(if full_size() { 60 } else { 4 }) {
        let sent = Instant::now();
        assert_eq!(client.call(&["SET", "key", "value"]).await, ok());
        slowest = slowest.max(sent.elapsed());
    }
    for counter in counters {
        counter.stop().await;
    }
    let mut published = 0;
    for flood in floods {
        published += flood.stop().await.acknowledged;
    }
    for node in cluster.iter() {
        assert_eq!(status(node).await.term, term);
    }
    let carried = cluster.metric("belfry_peer_received_bytes_total").await;
    assert!(carried > 1e6, "the bus carried only {carried} bytes");
    println!("{published} publishes, {carried} bytes on the bus, slowest SET {slowest:?}");
}

#[tokio::test]
async fn pubsub_needs_no_quorum_even_after_a_restart() {
    let mut cluster = Cluster::of(4)
        .args(["--leader-timeout", "1s"])
        .start_with_quorum()
        .await;
    for node in cluster.iter() {
        call(node, &["SET", "key", "value"]).await;
    }
    // The leader stays, so its follower has to learn from it that the majority is gone.
    let leader = leader(&cluster).await;
    let [follower, first_lost, second_lost] = [1, 2, 3].map(|step| (leader + step) % 4);
    cluster[first_lost].kill();
    cluster[second_lost].kill();
    for node in cluster.running() {
        eventually("the quorum to be missed", async || {
            node.get("/readyz/quorum").await.status == 503
        })
        .await;
    }
    assert_pubsub_works(&cluster).await;

    // With no list of peers, all it has is the membership on its disk.
    cluster[follower].settings.peers.clear();
    cluster[follower].restart().await;
    assert_pubsub_works(&cluster).await;
    let mut client = cluster[follower].resp().await;
    for command in [&["SET", "key", "other"][..], &["GET", "key"]] {
        let error = error_of(client.call(command).await);
        assert!(error.starts_with("CLUSTERDOWN no quorum"), "{error}");
    }

    cluster[first_lost].start().await;
    assert_eq!(
        call(&cluster[follower], &["GET", "key"]).await,
        bulk("value")
    );
}

#[tokio::test]
async fn a_leader_that_is_cut_off_serves_nothing_stale() {
    let cluster = Cluster::of(3).args(["--leader-timeout", "2s"]).proxied();
    let cluster = cluster.start_with_quorum().await;
    let old = leader(&cluster).await;
    call(&cluster[old], &["SET", "key", "old"]).await;
    let mut client = cluster[old].resp().await;

    cluster.proxy().inject(Links::Of(old), Fault::BlackHole);
    let error = error_of(client.call(&["SET", "lost", "write"]).await);
    assert!(error.contains("no quorum"), "{error}");
    call(&cluster[(old + 1) % 3], &["SET", "key", "new"]).await;
    let error = error_of(client.call(&["GET", "key"]).await);
    assert!(error.contains("no quorum"), "{error}");

    cluster.proxy().heal();
    assert_eq!(
        call(&cluster[old], &["MGET", "key", "lost"]).await,
        Value::Array(vec![bulk("new"), Value::Null])
    );
}

#[tokio::test]
async fn commands_wait_out_a_slow_election_while_a_majority_is_up() {
    let cluster = Cluster::of(3).args(["--leader-timeout", "4s"]).proxied();
    let cluster = cluster.start_with_quorum().await;
    let old = leader(&cluster).await;
    let [first, second] = [1, 2].map(|step| (old + step) % 3);
    call(&cluster[first], &["SET", "key", "value"]).await;
    let (mut writer, mut reader) = (cluster[first].resp().await, cluster[second].resp().await);

    cluster.proxy().inject(Links::Raft(first), Fault::Refuse);
    cluster.proxy().inject(Links::Of(old), Fault::Refuse);
    writer.send(&["INCR", "count"]).await;
    reader.send(&["GET", "key"]).await;
    // The node that has no majority shows that `leader-timeout` has passed.
    let mut alone = cluster[old].resp().await;
    for _ in 0..2 {
        assert!(error_of(alone.call(&["SET", "lost", ""]).await).contains("no quorum"));
    }

    cluster.proxy().heal();
    assert_eq!(writer.read().await, Value::Integer(1));
    assert_eq!(reader.read().await, bulk("value"));
}

#[tokio::test]
async fn a_majority_that_elects_nobody_is_not_waited_for_forever() {
    let cluster = Cluster::of(3).args(["--leader-timeout", "1s"]).proxied();
    let cluster = cluster.start_with_quorum().await;
    cluster.proxy().inject(Links::Raft(0), Fault::Refuse);
    let error = error_of(cluster[0].resp().await.call(&["SET", "key", ""]).await);
    assert!(error.contains("no quorum"), "{error}");
}

#[tokio::test]
async fn broken_connections_neither_fail_nor_repeat_a_write() {
    let cluster = Cluster::of(3).args(["--leader-timeout", "30s"]).proxied();
    let cluster = cluster.start_with_quorum().await;
    let mut counters = Vec::new();
    for (index, node) in cluster.iter().enumerate() {
        counters.push(Counter::start(node, &format!("count:{index}")).await);
    }
    for round in 0..12 {
        match round % 2 {
            0 => cluster.proxy().reset(Links::All),
            _ => {
                cluster
                    .proxy()
                    .reset_losing(Links::To(round % 3), 100)
                    .await
            }
        }
        for counter in &counters {
            counter.advanced().await;
        }
    }
    for (index, counter) in counters.into_iter().enumerate() {
        assert_eq!(
            counter.stop().await,
            call(&cluster[0], &["GET", &format!("count:{index}")]).await
        );
    }
}

#[tokio::test]
async fn a_node_that_no_peer_can_reach_is_not_ready_but_a_lone_survivor_is() {
    let cluster = Cluster::of(3).proxied().start_with_quorum().await;
    let node = &cluster[0];
    assert!(node.terminate().await.success());
    call(&cluster[1], &["SET", "key", "missed"]).await;
    cluster.proxy().inject(Links::To(0), Fault::Refuse);
    node.spawn();
    node.logged(&["not ready", "not linked both ways"]).await;
    assert_eq!(node.get("/readyz").await.status, 503);

    cluster.proxy().heal();
    node.ready().await;
    let local_read = [&["READONLY"][..], &["GET", "key"]];
    assert_eq!(
        node.resp().await.pipeline(&local_read).await,
        [ok(), bulk("missed")]
    );

    cluster.iter().for_each(Node::kill);
    node.start().await;
    assert_pubsub_works(&cluster).await;
}

#[tokio::test]
async fn once_a_leader_is_overdue_commands_do_not_each_wait_for_it() {
    let cluster = Cluster::of(2)
        .args(["--leader-timeout", "8s"])
        .start_with_quorum()
        .await;
    cluster[1].kill();
    let mut client = cluster[0].resp().await;
    // At a whole wait each, these would outlast the test's patience.
    within("ten errors", async {
        for command in [&["INCR", "count"][..], &["GET", "count"]].repeat(5) {
            let error = error_of(client.call(command).await);
            assert!(error.contains("no quorum"), "{error}");
        }
    })
    .await;
}
