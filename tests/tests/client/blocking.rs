//! `XREAD` and `XREADGROUP` with `BLOCK`.

use belfry_resp::Value;
use belfry_tests::{Cluster, Node, Resp, array, bulk, eventually, ok};

const TAKE: &str = "XREADGROUP GROUP g NAME COUNT 1 BLOCK 0 STREAMS s >";

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

pub async fn call(node: &Node, line: &str) -> Value {
    node.resp().await.call(&words(line)).await
}

/// A consumer that exists already, so that it blocks without a write.
async fn consumer(node: &Node, name: &str) -> Resp {
    call(node, &format!("XGROUP CREATECONSUMER s g {name}")).await;
    node.block(&TAKE.replace("NAME", name)).await
}

/// The reply that gives the entry `a b` with this id from the stream `s`.
fn entry(id: &str) -> Value {
    let entry = Value::Array(vec![bulk(id), array(&["a", "b"])]);
    Value::Array(vec![Value::Array(vec![
        bulk("s"),
        Value::Array(vec![entry]),
    ])])
}

fn is_error(reply: &Value, code: &str) -> bool {
    matches!(reply, Value::Error(text) if text.starts_with(code))
}

async fn with_group(nodes: usize) -> Cluster {
    let cluster = Cluster::of(nodes).start_with_quorum().await;
    assert_eq!(
        call(&cluster[0], "XGROUP CREATE s g $ MKSTREAM").await,
        ok()
    );
    cluster
}

#[tokio::test]
async fn a_reader_wakes_on_another_node_and_gets_pushes_meanwhile() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    call(&cluster[0], "XADD s 1-0 a b").await;
    let mut reader = cluster[1].block("XREAD BLOCK 0 STREAMS other s 0 $").await;
    reader.send(&["PING"]).await;
    let mut subscriber = cluster[2].resp().await;
    subscriber.call(&["HELLO", "3"]).await;
    subscriber.call(&["SUBSCRIBE", "c"]).await;
    subscriber.send(&words("XREAD BLOCK 0 STREAMS s 1-0")).await;
    cluster[2].has_blocked(1).await;
    call(&cluster[0], "PUBLISH c hello").await;
    assert!(matches!(subscriber.read().await, Value::Push(_)));

    call(&cluster[0], "XADD s 2-0 a b").await;
    assert_eq!(reader.read().await, entry("2-0"));
    assert_eq!(reader.read().await, Value::Simple("PONG".into()));
    assert!(matches!(subscriber.read().await, Value::Map(_)));
}

#[tokio::test]
async fn consumers_take_turns_and_write_only_to_take() {
    let cluster = with_group(1).await;
    let node = &cluster[0];
    let mut consumers = Vec::new();
    for number in 0..20 {
        consumers.push(consumer(node, &format!("c{number}")).await);
    }
    let applied = async || node.metric("belfry_raft_last_index").await;
    let before = applied().await;
    let idle = "XREADGROUP GROUP g c0 BLOCK 5 STREAMS s >";
    assert_eq!(call(node, idle).await, Value::Null);
    for (number, consumer) in (1..).zip(&mut consumers[..3]) {
        call(node, &format!("XADD s {number}-0 a b")).await;
        assert_eq!(consumer.read().await, entry(&format!("{number}-0")));
    }
    // The metric follows the log a moment later.
    eventually("six writes", async || applied().await >= before + 6.0).await;
    assert_eq!(applied().await, before + 6.0);

    let burst: Vec<_> = (4..=20).map(|id| format!("XADD s {id}-0 a b")).collect();
    let burst: Vec<_> = burst.iter().map(|line| words(line)).collect();
    node.resp().await.pipeline(&burst).await;
    let mut taken = Vec::new();
    for consumer in &mut consumers[3..] {
        taken.push(consumer.read().await);
    }
    assert!((4..=20).all(|id| taken.contains(&entry(&format!("{id}-0")))));
}

#[tokio::test]
async fn consumers_on_every_node_get_entries() {
    let cluster = with_group(3).await;
    let mut consumers = Vec::new();
    for (node, name) in cluster.iter().zip(["0", "1", "2"]) {
        consumers.push(consumer(node, name).await);
    }
    let mut taken = [0; 3];
    for id in 1..=300 {
        call(&cluster[0], &format!("XADD s {id}-0 a b")).await;
        let reads = consumers.iter_mut().map(|client| Box::pin(client.read()));
        let (reply, winner, _) = futures_util::future::select_all(reads).await;
        assert_eq!(reply, entry(&format!("{id}-0")));
        taken[winner] += 1;
        if taken.iter().all(|&count| count >= 3) {
            return println!("{taken:?}");
        }
        let again = TAKE.replace("NAME", &winner.to_string());
        consumers[winner].send(&words(&again)).await;
        cluster[winner].has_blocked(1).await;
    }
    panic!("a consumer starves: {taken:?}");
}

#[tokio::test]
async fn the_shortest_timeout_still_takes_what_is_there() {
    let cluster = with_group(3).await;
    for (id, node) in (1..=30).zip(cluster.iter().cycle()) {
        call(&cluster[0], &format!("XADD s {id}-0 a b")).await;
        let reply = call(node, "XREADGROUP GROUP g c BLOCK 1 STREAMS s >").await;
        assert_eq!(reply, entry(&format!("{id}-0")));
    }
}

#[tokio::test]
async fn a_consumer_that_has_hung_up_takes_nothing() {
    let cluster = with_group(1).await;
    let node = &cluster[0];
    let (gone, mut staying) = (consumer(node, "gone").await, consumer(node, "c").await);
    drop(gone);
    node.has_blocked(1).await;
    call(node, "XADD s 1-0 a b").await;
    assert_eq!(staying.read().await, entry("1-0"));
}

#[tokio::test]
async fn a_claiming_consumer_wakes_when_an_entry_has_been_idle_long_enough() {
    let cluster = with_group(1).await;
    let node = &cluster[0];
    call(node, "XADD s 1-0 a b").await;
    call(node, "XADD s 2-0 a b").await;
    call(node, "XREADGROUP GROUP g dead STREAMS s >").await;
    call(node, "XDEL s 1-0").await;
    let claim = "XREADGROUP GROUP g c BLOCK 0 CLAIM 200 STREAMS s >";
    let claimed = format!("{:?}", call(node, claim).await);
    assert!(claimed.contains(&format!("{:?}", bulk("2-0"))), "{claimed}");

    // What is pending and deleted can never be claimed, and is no reason to write.
    call(node, "XACK s g 2-0").await;
    let mut last = String::new();
    for _ in 0..2 {
        let idle = "XREADGROUP GROUP g c BLOCK 50 CLAIM 1 STREAMS s >";
        assert_eq!(call(node, idle).await, Value::Null);
        let before = std::mem::take(&mut last);
        last = node.metric("belfry_raft_last_index").await.to_string();
        assert!(before.is_empty() || before == last, "{before} {last}");
    }
}

#[tokio::test]
async fn a_wait_ends_with_its_key_or_group() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let node = &cluster[0];
    for (change, code) in [
        ("DEL s", "NOGROUP"),
        ("XGROUP DESTROY s g", "NOGROUP"),
        ("RENAME s t", "NOGROUP"),
        ("PEXPIRE s 1", "NOGROUP"),
        ("FLUSHALL", "NOGROUP"),
        ("SET s text", "WRONGTYPE"),
    ] {
        assert_eq!(call(node, "XGROUP CREATE s g $ MKSTREAM").await, ok());
        let consumers = [consumer(node, "a").await, consumer(node, "b").await];
        call(node, change).await;
        for mut consumer in consumers {
            let reply = consumer.read().await;
            assert!(is_error(&reply, code), "{change}: {reply:?}");
        }
    }
    for (line, code) in [
        ("XREAD BLOCK 0 STREAMS s $", "WRONGTYPE"),
        ("XREAD BLOCK 0 STREAMS none bad-id", "ERR Invalid stream ID"),
        ("XREAD BLOCK -1 STREAMS none $", "ERR timeout is negative"),
    ] {
        assert!(is_error(&call(node, line).await, code), "{line}");
    }
}

#[tokio::test]
async fn a_wait_ends_with_client_unblock_or_a_shutdown_and_never_starts_in_a_transaction() {
    let cluster = with_group(1).await;
    let node = &cluster[0];
    let read = words("XREAD BLOCK 0 STREAMS s $");
    let mut client = node.resp().await;
    let Value::Integer(id) = client.call(&["CLIENT", "ID"]).await else {
        panic!("no id");
    };
    let unblock = async |how| call(node, &format!("CLIENT UNBLOCK {id} {how}")).await;
    assert_eq!(unblock("TIMEOUT").await, Value::Integer(0));
    for how in ["TIMEOUT", "ERROR"] {
        client.send(&read).await;
        node.has_blocked(1).await;
        assert_eq!(unblock(how).await, Value::Integer(1));
        match client.read().await {
            reply if how == "ERROR" => assert!(is_error(&reply, "UNBLOCKED")),
            reply => assert_eq!(reply, Value::Null),
        }
    }
    let replies = client.pipeline(&[&["MULTI"][..], &read, &["EXEC"]]).await;
    assert_eq!(replies[2], Value::Array(vec![Value::Null]));

    let mut blocked = consumer(node, "c").await;
    assert!(node.terminate().await.success());
    assert_eq!(blocked.read_until_closed().await, []);
}

#[tokio::test]
async fn a_reader_is_told_when_its_node_has_lost_the_quorum() {
    let cluster = with_group(3).await;
    let mut reader = cluster[0].block("XREAD BLOCK 0 STREAMS s $").await;
    cluster[1].kill();
    cluster[2].kill();
    assert!(is_error(&reader.read().await, "CLUSTERDOWN"));
}
