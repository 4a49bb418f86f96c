//! What a connection does while its commands wait for a quorum, and once its client has gone.

use belfry_tests::*;
use tokio::io::AsyncWriteExt;

use crate::support::*;

/// A cluster of which only the first node runs, and knows that it has no leader.
async fn without_quorum() -> Cluster {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let survivor = &cluster[0];
    call(survivor, &["SET", "ready", ""]).await;
    cluster[1].kill();
    cluster[2].kill();
    let has_no_leader = async || status(survivor).await.leader_id.is_empty();
    eventually("the leader to be missed", has_no_leader).await;
    cluster
}

/// A cluster of which only the first node has started, and whose writes wait for the others.
async fn before_quorum(args: &[&str]) -> Cluster {
    let cluster = Cluster::of(3)
        .args(args)
        .args(["--leader-timeout", "10min"]);
    let cluster = cluster.build().await;
    cluster[0].start().await;
    cluster
}

fn message(payload: &str) -> Value {
    Value::Push(vec![bulk("message"), bulk("news"), bulk(payload)])
}

#[tokio::test]
async fn a_subscriber_gets_its_messages_while_its_own_write_waits() {
    let cluster = before_quorum(&["--max-backlog", "256KiB", "--max-payload", "64KiB"]).await;
    let (mut subscriber, mut publisher) = (cluster[0].resp().await, cluster[0].resp().await);
    subscriber.call(&["HELLO", "3"]).await;
    subscriber.call(&["SUBSCRIBE", "news"]).await;
    subscriber.send(&["SET", "k", "v"]).await;
    // Eight times what the subscriber may fall behind.
    let payload = "x".repeat(32 << 10);
    for _ in 0..64 {
        assert_eq!(
            publisher.call(&["PUBLISH", "news", &payload]).await,
            Value::Integer(1)
        );
        assert!(subscriber.read().await == message(&payload));
    }
    cluster.start_stopped().await;
    assert_eq!(subscriber.read().await, ok());
    assert_eq!(cluster[0].metric("belfry_evictions_total").await, 0.0);
}

#[tokio::test]
async fn publishes_among_writes_that_fail_still_go_out_in_order() {
    let cluster = without_quorum().await;
    let (mut subscriber, mut sender) = (cluster[0].resp().await, cluster[0].resp().await);
    subscriber.call(&["HELLO", "3"]).await;
    subscriber.call(&["SUBSCRIBE", "news"]).await;
    let commands = "SET k v; PUBLISH news 1; MULTI; SET k v; PUBLISH news never; EXEC; \
                    MULTI; PUBLISH news 2; EXEC; GET k; PUBLISH news 3";
    let commands: Vec<Vec<_>> = commands
        .split("; ")
        .map(|line| line.split(' ').collect())
        .collect();
    let replies = sender.pipeline(&commands).await;
    for failed in [0, 5, 9] {
        assert!(error_of(replies[failed].clone()).starts_with("CLUSTERDOWN"));
    }
    let once = Value::Integer(1);
    assert_eq!(
        [&replies[1], &replies[8], &replies[10]],
        [&once, &Value::Array(vec![once.clone()]), &once]
    );
    for payload in ["1", "2", "3"] {
        assert_eq!(subscriber.read().await, message(payload));
    }
}

#[tokio::test]
async fn the_waiting_writes_of_a_client_that_has_gone_are_dropped() {
    let cluster = before_quorum(&[]).await;
    let mut subscriber = cluster[0].resp().await;
    subscriber.call(&["HELLO", "3"]).await;
    subscriber.call(&["SUBSCRIBE", "news"]).await;
    let mut gone = cluster[0].resp().await;
    gone.send_raw(b"INCR n\r\nINFO server\r\nINCR n\r\nPUBLISH news last\r\n")
        .await;
    drop(gone);
    assert_eq!(subscriber.read().await, message("last"));
    cluster.start_stopped().await;
    assert_eq!(call(&cluster[0], &["SET", "later", ""]).await, ok());
    assert_eq!(call(&cluster[0], &["GET", "n"]).await, Value::Null);
}

#[tokio::test]
async fn a_client_that_sends_and_closes_gets_its_commands_run() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let input = b"PING\r\nINCR n\r\nCLIENT INFO\r\n".repeat(5);
    let mut half_closed = cluster[0].resp().await.into_stream();
    half_closed.write_all(&input).await.unwrap();
    half_closed.shutdown().await.unwrap();
    let replies = Resp::over(half_closed).read_until_closed().await;
    assert_eq!((replies.len(), &replies[13]), (15, &Value::Integer(5)));

    cluster[1].resp().await.send_raw(&input).await;
    let all_ran = async || call(&cluster[2], &["GET", "n"]).await == bulk("10");
    eventually("the closed client's writes", all_ran).await;
}
