//! What is acknowledged outlives every process.

use belfry_tests::*;

use crate::support::*;

async fn killing_every_node_loses_and_repeats_nothing(nodes: usize, snapshot_after: &str) {
    let cluster = Cluster::of(nodes)
        .args(NOTIFY)
        .args(["--snapshot-after", snapshot_after]);
    let cluster = cluster.start_with_quorum().await;
    let deadline = "4102444800000";
    call(&cluster[0], &["SET", "lease", "held", "PXAT", deadline]).await;
    call(
        &cluster[0],
        &[
            "HSETEX", "hash", "PXAT", deadline, "FIELDS", "1", "field", "v",
        ],
    )
    .await;
    for round in 1..=2 {
        fill(&cluster[nodes - 1], 400 * round, 1024).await;
        cluster.iter().for_each(Node::kill);

        // Each subscribes before there is a quorum, and so before its log's tail is applied.
        let mut subscribers = Vec::new();
        for node in cluster.iter() {
            node.spawn();
            node.listening().await;
            subscribers.push(Events::on(node).await);
            if round == 2 {
                let local_read = [&["READONLY"][..], &["GET", "lease"]];
                assert_eq!(
                    node.resp().await.pipeline(&local_read).await,
                    [ok(), bulk("held")]
                );
            }
        }
        for node in cluster.iter() {
            assert_filled(node, 400 * round, 1024).await;
            let deadline = Value::Integer(deadline.parse().unwrap());
            assert_eq!(call(node, &["PEXPIRETIME", "lease"]).await, deadline);
            let field = call(node, &["HPEXPIRETIME", "hash", "FIELDS", "1", "field"]).await;
            assert_eq!(field, Value::Array(vec![deadline]));
        }
        assert_eq!(
            cluster[0].resp().await.call(&["SET", "new", ""]).await,
            ok()
        );
        for subscriber in subscribers {
            assert_eq!(subscriber.through("set new").await, ["set new"]);
        }
    }
}

#[tokio::test]
async fn three_nodes_come_back_from_their_logs() {
    killing_every_node_loses_and_repeats_nothing(3, "64MiB").await;
}

#[tokio::test]
async fn three_nodes_come_back_from_their_snapshots() {
    killing_every_node_loses_and_repeats_nothing(3, "64KiB").await;
}

#[tokio::test]
async fn one_node_comes_back_from_its_snapshot() {
    killing_every_node_loses_and_repeats_nothing(1, "64KiB").await;
}

#[tokio::test]
async fn the_largest_transaction_goes_through_a_follower() {
    let cluster = Cluster::of(3).args(["--leader-timeout", "60s"]).alone();
    let cluster = cluster.start_with_quorum().await;
    let follower = (leader(&cluster).await + 1) % 3;
    let value = "x".repeat((16 << 20) - 1024);
    let mut client = cluster[follower].resp().await;
    client.call(&["MULTI"]).await;
    for key in ["a", "b", "c", "d"] {
        client.call(&["SET", key, &value]).await;
    }
    assert_eq!(client.call(&["EXEC"]).await, Value::Array(vec![ok(); 4]));
    for node in cluster.iter() {
        assert_eq!(
            call(node, &["STRLEN", "d"]).await,
            Value::Integer(value.len() as i64)
        );
    }
}

#[tokio::test]
async fn rewriting_the_same_keys_does_not_fill_the_disk() {
    let cluster = Cluster::of(1)
        .args(["--snapshot-after", "256KiB"])
        .start_with_quorum()
        .await;
    for _ in 0..40 {
        fill(&cluster[0], 100, 1024).await;
    }
    eventually("the 4 MB of log to be trimmed", async || {
        let files = std::fs::read_dir(cluster[0].data_dir().join("log")).unwrap();
        let sizes = files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len()));
        sizes.sum::<u64>() < 768 << 10
    })
    .await;
}

#[tokio::test]
async fn wait_counts_only_the_replicas_that_a_majority_includes() {
    for (nodes, replicas) in [(1, 0), (3, 1)] {
        let cluster = Cluster::of(nodes).start_with_quorum().await;
        has_members(&cluster, nodes).await;
        let commands = [
            &["SET", "k", "v"][..],
            &["WAIT", "2", "0"],
            &["WAITAOF", "1", "1", "0"],
        ];
        let replies = cluster[0].resp().await.pipeline(&commands).await;
        let [local, replicas] = [1, replicas].map(Value::Integer);
        assert_eq!(
            replies,
            [ok(), replicas.clone(), Value::Array(vec![local, replicas])]
        );
    }
}
