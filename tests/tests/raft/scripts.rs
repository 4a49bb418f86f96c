//! Scripts across a cluster: what all nodes know and compute, and what needs no quorum.

use belfry_tests::*;
use tempfile::TempDir;

use crate::support::*;

const PUBLISH: &str = "return redis.call('publish', ARGV[1], ARGV[2])";
/// Stores all that could differ between two runs of Lua.
const UNSTEADY: &str = "
    local seen, keyed, weak = {}, {}, setmetatable({}, {__mode = 'v'})
    for i = 1, 30 do keyed[i % 2 == 0 and {} or function() return i end] = i end
    for key, i in pairs(keyed) do seen[#seen + 1] = i .. tostring(key) end
    for i = 1, tonumber(ARGV[1]) do weak[i] = {('x'):rep(i % 900)} end
    for i in pairs(weak) do seen[1] = i end
    redis.call('sadd', 'set', math.random(1e9), math.random(1e9), math.random(1e9))
    local time = redis.call('time')
    return redis.call('append', 'seen', cjson.encode({
        seen, math.random(), time, os.clock(), collectgarbage('count'), redis.call('spop', 'set'),
        redis.call('srandmember', 'set'), redis.call('keys', '*'), tostring(coroutine.create(function() end)),
    }))";

fn text(reply: Value) -> String {
    match reply {
        Value::Bulk(bytes) => String::from_utf8(bytes).unwrap(),
        other => panic!("{other:?} is no text"),
    }
}

async fn load(node: &Node, source: &str) -> String {
    text(call(node, &["SCRIPT", "LOAD", source]).await)
}

#[tokio::test]
async fn replicas_stay_identical_whatever_their_lua_has_run_before() {
    let cluster = Cluster::of(3)
        .args(["--snapshot-after", "64KiB"])
        .node(1, |node| _ = node.args(["--max-script-memory", "300KiB"]))
        .start_with_quorum()
        .await;
    let sha = load(&cluster[0], UNSTEADY).await;
    let mut undone = 0;
    for round in 0..36 {
        let mut connection = cluster[round % 3].resp().await;
        let size = (round * 137).to_string();
        if let Value::Error(error) = connection.call(&["EVALSHA", &sha, "0", &size]).await {
            undone += usize::from(error.contains("max-script-memory"));
        }
        if round % 12 == 11 {
            fill(&cluster[0], 40, 1024).await;
            cluster[round / 12].restart().await;
            cluster.has_quorum().await;
        }
    }
    assert!((1..=12).contains(&undone), "{undone} were undone");
    let seen = text(call(&cluster[0], &["GET", "seen"]).await);
    assert!(seen.matches("thread: ").count() >= 18, "{seen}");
    let members = call(&cluster[0], &["SMEMBERS", "set"]).await;
    for node in &cluster[1..] {
        assert_eq!(text(call(node, &["GET", "seen"]).await), seen);
        assert_eq!(call(node, &["SMEMBERS", "set"]).await, members);
    }
}

#[tokio::test]
async fn scripts_are_known_on_every_node_after_restarts_and_in_a_backup() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let sources = [
        "return 1",
        "return redis.call('exists', 'none') + 2",
        "return 3",
    ];
    let mut shas = vec![load(&cluster[0], sources[0]).await];
    for source in &sources[1..] {
        call(&cluster[0], &["EVAL", source, "0"]).await;
        let hash = ["EVAL", "return redis.sha1hex(ARGV[1])", "0", source];
        shas.push(text(call(&cluster[0], &hash).await));
    }
    let assert_known = async || {
        for node in cluster.iter() {
            call(node, &["GET", "none"]).await;
            for (sha, expected) in shas.iter().zip(1..) {
                let reply = call(node, &["EVALSHA", sha, "0"]).await;
                assert_eq!(reply, Value::Integer(expected));
            }
        }
    };
    assert_known().await;
    cluster.iter().for_each(Node::kill);
    cluster.start_stopped().await;
    assert_known().await;

    let folder = TempDir::new().unwrap();
    let (backup, node) = (
        folder.path().join("backup"),
        cluster[1].grpc_address.to_string(),
    );
    cluster_command(&[&"backup", &backup, &"--node", &node])
        .await
        .unwrap();
    cluster.iter().for_each(Node::wipe);
    let data_dir = cluster[2].data_dir();
    cluster_command(&[&"restore", &backup, &"--data-dir", &data_dir])
        .await
        .unwrap();
    cluster.start_stopped().await;
    has_members(&cluster, 3).await;
    assert_known().await;

    call(&cluster[0], &["SCRIPT", "FLUSH"]).await;
    let exists = call(&cluster[1], &["SCRIPT", "EXISTS", &shas[0]]).await;
    assert_eq!(exists, Value::Array(vec![Value::Integer(0)]));
}

#[tokio::test]
async fn a_script_that_only_publishes_needs_no_quorum() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let sha = load(&cluster[0], PUBLISH).await;
    cluster[1..].iter().for_each(Node::kill);
    let (mut subscriber, mut client) = (cluster[0].resp().await, cluster[0].resp().await);
    subscriber.call(&["SUBSCRIBE", "news"]).await;
    let (unknown, long) = (
        format!("{PUBLISH} "),
        format!("for i = 1, 1e6 do end {PUBLISH}"),
    );
    for [name, script] in [["EVAL", &unknown], ["EVALSHA", &sha], ["EVAL", &long]] {
        let command = [name, script, "0", "news", script];
        assert_eq!(client.call(&command).await, Value::Integer(1));
        let replies = client
            .pipeline(&[&["MULTI"][..], &command, &["EXEC"]])
            .await;
        assert_eq!(replies[2], Value::Array(vec![Value::Integer(1)]));
        for _ in 0..2 {
            assert_eq!(subscriber.read().await, array(&["message", "news", script]));
        }
    }
    let writing = format!("redis.call('set', 'k', 1) {PUBLISH}");
    let error = error_of(client.call(&["EVAL", &writing, "0", "news", "never"]).await);
    assert!(
        error.starts_with("CLUSTERDOWN") || error.starts_with("UNKNOWN"),
        "{error}"
    );
    client.call(&["PUBLISH", "news", "last"]).await;
    assert_eq!(subscriber.read().await, array(&["message", "news", "last"]));
}

#[tokio::test]
async fn an_endless_script_changes_nothing_and_holds_up_neither_messages_nor_the_leader() {
    const ENDLESS: &str = "redis.call('set', 'k', 'changed') redis.call('publish', 'news', 'never')
        while true do pcall(function() while true do end end) end";
    let cluster = Cluster::of(3)
        .args(NOTIFY)
        .args(["--threads", "1", "--max-script-instructions", "400000000"])
        .alone()
        .start_with_quorum()
        .await;
    call(&cluster[0], &["SET", "k", "kept"]).await;
    load(&cluster[0], PUBLISH).await;
    call(&cluster[2], &["GET", "k"]).await;
    let (term, events) = (
        status(&cluster[0]).await.term,
        Events::on(&cluster[2]).await,
    );
    let (mut subscriber, mut publisher) = (cluster[1].resp().await, cluster[0].resp().await);
    subscriber.call(&["SUBSCRIBE", "news"]).await;
    for script in [ENDLESS, "while true do end"] {
        let mut client = cluster[0].resp().await;
        let running = tokio::spawn(async move { client.call(&["EVAL", script, "0"]).await });
        let mut delivered = 0;
        while !running.is_finished() {
            publisher.call(&["EVAL", PUBLISH, "0", "news", "on"]).await;
            assert_eq!(subscriber.read().await, array(&["message", "news", "on"]));
            delivered += 1;
        }
        assert!(
            delivered > 20,
            "only {delivered} messages passed the script"
        );
        // A busy machine may take longer over it than a write waits.
        let error = error_of(running.await.unwrap());
        assert!(
            error.contains("max-script-instructions") || error.starts_with("UNKNOWN"),
            "{error}"
        );
    }
    for node in cluster.iter() {
        assert_eq!(call(node, &["GET", "k"]).await, bulk("kept"));
        assert_eq!(status(node).await.term, term);
    }
    call(&cluster[0], &["DEL", "k"]).await;
    assert_eq!(events.through("del k").await, ["del k"]);
}

#[tokio::test]
async fn a_script_reads_a_streams_sealed_blocks_on_every_node() {
    const COPY: &str = "local first = redis.call('xrange', 's', '-', '+', 'count', 1)[1][2][2]
        if ARGV[1] then redis.call('set', 'first', first) end return first";
    let cluster = Cluster::of(3).start_with_quorum().await;
    let (mut client, first) = (cluster[0].resp().await, value_of(0, 100_000));
    for number in 0..8 {
        client
            .call(&["XADD", "s", "*", "f", &value_of(number, 100_000)])
            .await;
    }
    cluster[1].restart().await;
    assert_eq!(
        text(call(&cluster[0], &["EVAL", COPY, "0", "store"]).await),
        first
    );
    for node in cluster.iter() {
        assert_eq!(text(call(node, &["GET", "first"]).await), first);
        assert_eq!(text(call(node, &["EVAL_RO", COPY, "0"]).await), first);
    }
}

#[tokio::test]
async fn work_on_a_long_string_counts_towards_the_limits() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let mut client = cluster[0].resp().await;
    client.call(&["SETRANGE", "long", "1000000", "x"]).await;
    for (turns, command, limit) in [
        (10_000, "'append', 'long', 'y'", "max-script-memory"),
        (10_000, "'setrange', 'long', i, 'y'", "max-script-memory"),
        (1000, "'incr', 'long'", "max-script-instructions"),
        (
            1000,
            "'set', 'long', 1, 'ifeq', 2",
            "max-script-instructions",
        ),
    ] {
        let script = format!("for i = 1, {turns} do redis.pcall({command}) end");
        let error = error_of(client.call(&["EVAL", &script, "0"]).await);
        assert!(error.contains(limit), "{command}: {error}");
    }
    assert_eq!(
        client.call(&["STRLEN", "long"]).await,
        Value::Integer(1_000_001)
    );
}
