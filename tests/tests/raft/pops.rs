//! The blocking pops and moves of lists and sorted sets.

use std::collections::BTreeSet;

use belfry_tests::*;
use futures_util::future::{join_all, select_all};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::AsyncWriteExt;

use crate::support::*;

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

async fn run(node: &Node, line: &str) -> Value {
    node.resp().await.call(&words(line)).await
}

/// How many log entries the only node has applied.
async fn log_length(node: &Node) -> u64 {
    status(node).await.members[0].applied_index
}

#[tokio::test]
async fn each_form_waits_and_is_woken_from_another_node() {
    let cluster = Cluster::of(3).args(NOTIFY).start_with_quorum().await;
    let events = Events::on(&cluster[2]).await;
    let nested = |elements: &[Value]| Value::Array(vec![bulk("q"), Value::Array(elements.into())]);
    let (list, set) = ("RPUSH q a b c", "ZADD q 1 a 2.5 b");
    for (pop, feed, reply, event) in [
        ("BLPOP p q q 0", list, array(&["q", "a"]), "lpop"),
        ("BRPOP q p 999.5", list, array(&["q", "c"]), "rpop"),
        ("BLMOVE q p LEFT RIGHT 0", list, bulk("a"), "lpop"),
        ("BRPOPLPUSH q q 0", list, bulk("c"), "rpop"),
        (
            "BLMPOP 0 2 p q RIGHT COUNT 2",
            list,
            nested(&[bulk("c"), bulk("b")]),
            "rpop",
        ),
        ("BZPOPMIN p q 0", set, array(&["q", "a", "1"]), "zpopmin"),
        ("BZPOPMAX q 0", set, array(&["q", "b", "2.5"]), "zpopmax"),
        (
            "BZMPOP 0 1 q MIN",
            set,
            nested(&[array(&["a", "1"])]),
            "zpopmin",
        ),
    ] {
        let mut worker = cluster[1].block(pop).await;
        run(&cluster[0], feed).await;
        assert_eq!(worker.read().await, reply, "{pop}");
        run(&cluster[0], "DEL p q").await;
        run(&cluster[0], &format!("SET {} done", words(pop)[0])).await;
        let seen = events.through(&format!("set {}", words(pop)[0])).await;
        let last_pop = seen.iter().rfind(|seen| seen.contains("pop"));
        assert_eq!(last_pop, Some(&format!("{event} q")), "{pop}");
    }
    let pops = events
        .seen()
        .into_iter()
        .filter(|seen| seen.contains("pop"));
    assert_eq!(pops.count(), 8);
}

#[tokio::test]
async fn only_elements_of_its_type_end_a_wait_however_they_come() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let node = &cluster[0];
    for feed in [
        "RPUSH other x; RENAME other q",
        "RPUSH other x; COPY other q",
        "RPUSH other x; LMOVE other q LEFT LEFT",
        "SELECT 1; RPUSH q x; MOVE q 0",
        "SELECT 1; RPUSH q x; SWAPDB 0 1",
        "MULTI; RPUSH q gone; DEL q; ZADD q 1 a; EXEC; SET q text; FLUSHALL; RPUSH q x",
    ] {
        run(node, "FLUSHALL").await;
        let (mut worker, mut feeder) = (node.block("BLPOP q 0").await, node.resp().await);
        for line in feed.split("; ") {
            feeder.call(&words(line)).await;
        }
        assert_eq!(worker.read().await, array(&["q", "x"]), "{feed}");
    }
    run(node, "SET text v").await;
    assert!(error_of(run(node, "BLPOP q text 0").await).starts_with("WRONGTYPE"));
    let mut mover = node.block("BRPOPLPUSH q text 0").await;
    let mut next = node.block("BLPOP q 0").await;
    run(node, "RPUSH q x").await;
    assert!(error_of(mover.read().await).starts_with("WRONGTYPE"));
    assert_eq!(next.read().await, array(&["q", "x"]));
}

#[tokio::test]
async fn a_timeout_gives_null_but_never_hides_an_element() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    for node in cluster.iter().cycle().take(30) {
        assert_eq!(run(node, "BLMOVE q p LEFT LEFT 0.0001").await, Value::Null);
        run(&cluster[0], "RPUSH q x").await;
        assert_eq!(run(node, "BRPOP q 0.0001").await, array(&["q", "x"]));
    }
}

#[tokio::test]
async fn a_pipeline_goes_on_only_after_its_pop() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let pipeline =
        "RPUSH q a b\r\nBLPOP q 0\r\nBLPOP q 0\r\nBLPOP q 0.001\r\nBLPOP q 0\r\nINCR n\r\n";
    let mut worker = cluster[1].resp().await;
    worker.send_raw(pipeline.as_bytes()).await;
    let popped = |element| array(&["q", element]);
    for reply in [Value::Integer(2), popped("a"), popped("b"), Value::Null] {
        assert_eq!(worker.read().await, reply);
    }
    cluster[1].has_blocked(1).await;
    for node in cluster.iter() {
        assert_eq!(run(node, "GET n").await, Value::Null);
    }
    run(&cluster[2], "RPUSH q c").await;
    assert_eq!(worker.read().await, popped("c"));
    assert_eq!(worker.read().await, Value::Integer(1));
}

#[tokio::test]
async fn idle_workers_write_nothing_and_are_served_in_order() {
    const WORKERS: usize = 10_000;
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most.min(1 << 20), most).unwrap();
    let cluster = Cluster::of(1).start_with_quorum().await;
    let node = &cluster[0];
    run(node, "SET first write").await;
    let log_bytes = async || node.metric("belfry_raft_log_bytes").await;
    let (entries, bytes) = (log_length(node).await, log_bytes().await);

    let mut workers = Vec::new();
    for _ in 0..10 {
        workers.push(node.block("BRPOP urgent q 0").await);
    }
    while workers.len() < WORKERS {
        let mut worker = node.resp().await;
        worker
            .send_raw(b"BRPOP q 0.01\r\nBRPOP urgent q 0\r\n")
            .await;
        workers.push(worker);
    }
    for worker in &mut workers[10..] {
        assert_eq!(worker.read().await, Value::Null);
    }
    node.has_blocked(WORKERS).await;
    assert_eq!(log_length(node).await, entries);

    run(node, "LPUSH q 0").await;
    assert_eq!(workers[0].read().await, array(&["q", "0"]));
    assert_eq!(log_length(node).await, entries + 2);
    run(node, "LPUSH q 1 2 3 4 5 6 7 8 9").await;
    for (number, worker) in workers.iter_mut().enumerate().take(10).skip(1) {
        assert_eq!(worker.read().await, array(&["q", &number.to_string()]));
    }
    assert!(log_bytes().await - bytes < WORKERS as f64);
}

#[tokio::test]
async fn workers_on_every_node_get_elements() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let mut workers = join_all(cluster.iter().map(|node| node.block("BRPOP q 0"))).await;
    let mut taken = [0; 3];
    while taken.iter().any(|&count| count < 3) {
        assert!(taken.iter().sum::<u32>() < 300, "one starves: {taken:?}");
        run(&cluster[0], "LPUSH q x").await;
        let reads = workers.iter_mut().map(|worker| Box::pin(worker.read()));
        let (reply, winner, _) = select_all(reads).await;
        assert_eq!(reply, array(&["q", "x"]));
        taken[winner] += 1;
        workers[winner].send(&words("BRPOP q 0")).await;
        cluster[winner].has_blocked(1).await;
    }
}

#[tokio::test]
async fn nothing_is_lost_to_a_worker_that_hangs_up_at_any_moment() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let (mut feeder, node) = (cluster[0].resp().await, &cluster[1]);
    let gone = node.block("BLPOP q 0").await;
    drop(gone);
    node.has_blocked(0).await;
    feeder.call(&words("RPUSH q a b c")).await;
    feeder.call(&words("ZADD z 0.1 a 2 b 3 c")).await;

    // With the others frozen, the pop cannot commit before its client has gone.
    let node = &cluster[leader(&cluster).await];
    let others = || cluster.iter().filter(|other| other.pid() != node.pid());
    for (pop, read, left) in [
        ("BLMPOP 0 1 q LEFT COUNT 2", "LRANGE q 0 -1", "a b c"),
        ("BRPOP q 0", "LRANGE q 0 -1", "a b c"),
        (
            "BZMPOP 0 1 z MIN COUNT 2",
            "ZRANGE z 0 -1 WITHSCORES",
            "a 0.1 b 2 c 3",
        ),
    ] {
        run(node, read).await;
        others().for_each(Node::freeze);
        let worker = node.block(pop).await;
        let mut half_closed = worker.into_stream();
        half_closed.shutdown().await.unwrap();
        others().for_each(Node::thaw);
        assert_eq!(Resp::over(half_closed).read_until_closed().await, []);
        assert_eq!(call(node, &words(read)).await, array(&words(left)), "{pop}");
    }
}

#[tokio::test]
async fn each_element_is_given_once_while_leaders_die() {
    const ROUNDS: usize = 3;
    const ELEMENTS: usize = 100;
    let cluster = Cluster::of(3).args(["--leader-timeout", "10min"]);
    let cluster = cluster.start_with_quorum().await;
    let mut taken = BTreeSet::new();
    for round in 0..ROUNDS {
        let leader = leader(&cluster).await;
        let followers = [1, 2].map(|step| &cluster[(leader + step) % 3]);
        let work = async |node: &Node| {
            let (mut worker, mut taken) = (node.resp().await, Vec::new());
            loop {
                match worker.call(&words("BRPOP q 0")).await {
                    reply if reply == array(&["q", "stop"]) => return taken,
                    Value::Array(reply) => taken.push(reply[1].clone()),
                    other => panic!("{other:?}"),
                }
            }
        };
        let feed = async {
            let mut feeder = followers[0].resp().await;
            for number in 0..ELEMENTS {
                let element = (round * ELEMENTS + number).to_string();
                let pushed = feeder.call(&["LPUSH", "q", &element]).await;
                assert!(matches!(pushed, Value::Integer(_)), "{pushed:?}");
                if number == ELEMENTS / 2 {
                    cluster[leader].kill();
                }
            }
            feeder.call(&words("LPUSH q stop stop stop stop")).await;
        };
        let workers = join_all(followers.into_iter().chain(followers).map(work));
        for element in tokio::join!(workers, feed).0.concat() {
            assert!(taken.insert(element));
        }
        cluster[leader].start().await;
        cluster.has_quorum().await;
    }
    assert_eq!(taken.len(), ROUNDS * ELEMENTS);
}

#[tokio::test]
async fn a_waiter_wakes_when_its_element_comes_in_a_snapshot() {
    let cluster = Cluster::of(3).args(["--snapshot-after", "256KiB", "--leader-timeout", "10min"]);
    let cluster = cluster.proxied().start_with_quorum().await;
    let leader = leader(&cluster).await;
    let (behind, leader) = ((leader + 1) % 3, &cluster[leader]);
    run(leader, "XGROUP CREATE s g $ MKSTREAM").await;
    run(leader, "XGROUP CREATECONSUMER s g c").await;
    run(&cluster[behind], "DBSIZE").await;
    let mut popper = cluster[behind].block("BZPOPMIN z 0").await;
    let mut consumer = (cluster[behind].block("XREADGROUP GROUP g c BLOCK 0 STREAMS s >")).await;
    // This one makes sure of the leader after they have, so they then only wait.
    run(&cluster[behind], "BLPOP none 0.05").await;

    cluster.proxy().inject(Links::Of(behind), Fault::Refuse);
    run(leader, "ZADD z 1 a").await;
    run(leader, "XADD s 1-0 a b").await;
    eventually("a snapshot", async || {
        fill(leader, 200, 50_000).await;
        leader.metric("belfry_raft_snapshot_bytes").await > 10e6
    })
    .await;
    cluster.proxy().heal();
    assert_eq!(popper.read().await, array(&["z", "a", "1"]));
    assert!(matches!(consumer.read().await, Value::Array(_)));
    let installed = cluster[behind].log_lines(&["catching up from the leader's snapshot"]);
    assert!(!installed.is_empty());
}
