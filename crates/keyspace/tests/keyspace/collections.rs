//! What lists, sets and sorted sets do besides answering: limits, watches and waking readers.

use std::cell::Cell;

use belfry_keyspace::Answer;
use belfry_resp::Value;

use crate::{Node, bulk, split, value};

fn with_each_type(count: usize) -> Node {
    let mut node = Node::new();
    for (command, score) in [("RPUSH l", ""), ("SADD s", ""), ("ZADD z", " 1")] {
        let members: String = (0..count).map(|n| format!("{score} m{n}")).collect();
        node.run(&format!("{command}{members}"));
    }
    node
}

#[test]
fn a_list_or_sorted_set_that_grows_or_arrives_is_ready() {
    for (line, expected) in [
        ("LPUSH l x", "l"),
        ("RPUSH new x", "new"),
        ("LINSERT l BEFORE m0 x", "l"),
        ("LMOVE l new LEFT LEFT", "new"),
        ("RENAME l new", "new"),
        ("COPY z new", "new"),
        ("MOVE z 1", "z"),
        ("ZADD z 1 x", "z"),
        ("ZINCRBY new 1 x", "new"),
        ("ZUNIONSTORE new 1 s", "new"),
        ("ZRANGESTORE new z 0 0", "new"),
        ("LPOP l", ""),
        ("LPUSHX new x", ""),
        ("ZADD z 2 m0", ""),
        ("SADD s x", ""),
    ] {
        let mut node = with_each_type(2);
        node.effects.ready.clear();
        node.run(line);
        let ready = Vec::from_iter(node.effects.ready.iter().map(|(_, key)| key));
        assert_eq!(ready.join(&b' '), expected.as_bytes(), "{line}");
    }
}

#[test]
fn only_a_change_aborts_a_transaction_that_watches() {
    for (source, unchanged, changed) in [
        ("l", ["LREM k 0 x", "LPOP k 0"], "LSET k 0 x"),
        ("s", ["SADD k m0", "SMOVE k k m0"], "SPOP k"),
        (
            "z",
            ["ZADD k 1 m0", "ZREMRANGEBYSCORE k 2 3"],
            "ZADD k 2 m0",
        ),
    ] {
        let mut node = with_each_type(2);
        assert!(node.survives(["LPOP k", "ZADD k XX 1 x", "SINTERSTORE k none"]));
        assert!(!node.survives(["RPUSH k x", "LPOP k"]));
        node.run(&format!("COPY {source} k"));
        assert!(node.survives(unchanged), "{unchanged:?}");
        assert!(!node.survives([changed]), "{changed}");
    }
}

#[test]
fn a_full_keyspace_takes_no_more_but_can_be_emptied() {
    let mut node = with_each_type(100);
    node.call.limits.keyspace_bytes = node.keyspace.size() + 1000;
    for line in [
        "SUNIONSTORE to s",
        "ZDIFFSTORE to 1 z",
        "ZRANGESTORE to z 0 -1",
    ] {
        assert!(node.refusal(line).starts_with("OOM"), "{line}");
    }
    assert_eq!(node.run("ZUNIONSTORE z 2 z s"), Value::Integer(100));

    node.call.limits.keyspace_bytes = node.keyspace.size();
    for line in ["RPUSH l x", "LSET l 0 x", "SADD s x", "ZADD z 1 x"] {
        assert!(node.refusal(line).starts_with("OOM"), "{line}");
    }
    assert_eq!(node.run("LMOVE l taken LEFT LEFT"), bulk("m0"));
    node.call.limits.keyspace_bytes /= 2;
    for line in ["LMOVE l taken LEFT LEFT", "SMOVE s to m0"] {
        assert!(node.refusal(line).starts_with("OOM"), "{line}");
    }
    for line in [
        "LPOP l 99",
        "LTRIM taken 1 0",
        "SPOP s 100",
        "ZPOPMIN z 100",
    ] {
        node.run(line);
    }
    assert_eq!(node.keyspace.size(), 0);
}

#[test]
fn a_pop_that_is_too_large_to_be_sent_removes_nothing() {
    let (mut node, mebibytes) = (Node::new(), Answer::MAX >> 20);
    let push = format!("RPUSH l {}", "x".repeat(1 << 20));
    let (command, args) = split(&push);
    for _ in 0..mebibytes {
        let (answer, effects) = (&mut Answer::default(), &mut node.effects);
        (node.keyspace).apply(node.call, command, &args, &|_| true, answer, effects);
    }
    assert!(node.refusal("LPOP l 1000").contains("nothing was removed"));
    assert_eq!(node.run("LLEN l"), Value::Integer(mebibytes as i64));
}

#[test]
fn long_reads_and_the_freeing_of_large_values_are_handed_off() {
    thread_local!(static WAS_LONG: Cell<bool> = const { Cell::new(false) });
    let mut node = with_each_type(20_000);
    let view = node.keyspace.view().with_long_reads(|read| {
        WAS_LONG.set(true);
        read();
    });
    for (long, short) in [
        ("LRANGE l 0 -1", "LRANGE l 0 99"),
        ("LPOS l m19999", "LPOS l m1 MAXLEN 10"),
        ("SMEMBERS s", "SINTER s none"),
        ("SINTERCARD 2 s s", "SDIFF none s"),
        ("SSCAN s 0 COUNT 99999", "SSCAN s 0"),
        ("ZRANGEBYSCORE z 1 1", "ZRANGEBYSCORE z 1 1 LIMIT 10000 9"),
        ("ZUNION 2 z s", "ZCOUNT z 1 1"),
        ("ZRANDMEMBER z 20000", "ZRANDMEMBER z 0"),
    ] {
        for (line, is_long) in [(long, true), (short, false)] {
            let ((command, args), mut answer) = (split(line), Answer::default());
            view.read(node.call, command, &args, &|_| true, &mut answer);
            assert_eq!(WAS_LONG.take(), is_long, "{line}");
            assert!(value(&mut answer.replies()) == node.run(line), "{line}");
        }
    }
    node.run("DEL l s z");
    assert_eq!(node.effects.garbage.len(), 3);
}
