//! Every command that the server itself lists.

use std::collections::BTreeSet;

use belfry_tests::{Node, Value, ok};

use crate::users::Right::{self, Admin, Publish, Read, Subscribe, Write};
use crate::users::{guarded, is_error, login, words};

/// The only commands that need no login.
const BEFORE_LOGIN: [&str; 4] = ["auth", "hello", "quit", "reset"];

/// Samples of every command, by the rights that they need. Where a command takes several names,
/// only one is a name that a user may be refused.
#[rustfmt::skip]
const SAMPLES: &[(&[Right], &[&str])] = &[
    (&[], &[
        "auth default x", "hello", "quit", "reset", "ping", "echo x", "select 1", "time", "info",
        "multi", "exec", "discard", "unwatch", "readonly", "readwrite",
        "pubsub numpat", "pubsub help", "module list", "module help",
        "cluster info", "cluster slots", "cluster shards", "cluster nodes", "cluster myid", "asking",
        "cluster keyslot secret", "cluster replicas x", "cluster slaves x", "cluster help",
        "unsubscribe secret", "punsubscribe *", "sunsubscribe secret",
        "client id", "client getname", "client setname x", "client setinfo lib-ver 1", "client info",
        "client reply on", "client help", "config get *", "config help",
        "client no-echo on", "client tracking off", "client caching yes", "client getredir", "client trackinginfo",
        "command", "command count", "command info get", "command list", "command help",
        "command getkeys get secret", "role", "slowlog help", "xgroup help", "xinfo help",
        "wait 0 0", "waitaof 0 0 0", "memory help",
        "eval return 0", "eval_ro return 0", "evalsha x 0", "evalsha_ro x 0",
        "script load return", "script exists x", "script kill", "script help",
        // These leave out what the user may not see, as `leaks` checks.
        "pubsub channels", "pubsub shardchannels", "keys *", "scan 0", "randomkey",
    ]),
    (&[Admin], &[
        "client list", "client kill id 999999", "config set notify-keyspace-events KEA",
        "client unblock 999999", "slowlog get", "slowlog len", "slowlog reset", "script flush",
    ]),
    (&[Publish], &["publish secret x", "spublish secret x"]),
    (&[Subscribe], &[
        "subscribe open secret", "ssubscribe open secret", "psubscribe open* *", "psubscribe ope?*",
        "pubsub numsub open secret", "pubsub shardnumsub open secret",
    ]),
    (&[Read], &[
        "get secret", "mget open secret", "strlen secret", "getrange secret 0 1", "substr secret 0 1",
        "exists open secret", "touch open secret", "type secret", "watch open secret",
        "dbsize", "digest secret", "bitfield_ro secret get u8 0", "memory usage secret",
        "eval return 2 open secret",
        "ttl secret", "pttl secret", "expiretime secret", "pexpiretime secret",
        "hget secret f", "hmget secret f", "hexists secret f", "hstrlen secret f", "hlen secret",
        "hkeys secret", "hvals secret", "hgetall secret", "hscan secret 0", "hrandfield secret",
        "httl secret fields 1 f", "hpttl secret fields 1 f",
        "hexpiretime secret fields 1 f", "hpexpiretime secret fields 1 f",
        "xlen secret", "xrange secret - +", "xrevrange secret + -", "xread streams open secret 0 0",
        "xpending secret g", "xinfo stream secret", "xinfo groups secret", "xinfo consumers secret g",
        "llen secret", "lindex secret 0", "lrange secret 0 1", "lpos secret x",
        "scard secret", "sismember secret x", "smismember secret x", "smembers secret", "sscan secret 0",
        "srandmember secret", "sunion open secret", "sinter open secret", "sdiff open secret",
        "sintercard 2 open secret", "zcard secret", "zscore secret x", "zmscore secret x",
        "zrank secret x", "zrevrank secret x", "zscan secret 0", "zrandmember secret",
        "zcount secret 0 1", "zlexcount secret - +", "zrange secret 0 1", "zrevrange secret 0 1",
        "zrangebyscore secret 0 1", "zrevrangebyscore secret 1 0", "zrangebylex secret - +",
        "zrevrangebylex secret + -", "zunion 2 open secret", "zinter 2 open secret",
        "zdiff 2 open secret", "zintercard 2 open secret",
    ]),
    (&[Write], &[
        "set secret x", "setnx secret x", "setex secret 9 x", "psetex secret 9 x", "append secret x",
        "setrange secret 0 x", "mset open x secret x", "msetnx open x secret x",
        "msetex 2 open x secret x", "del open secret", "unlink open secret",
        "flushdb", "flushall", "swapdb 0 1",
        "expire secret 9", "pexpire secret 9", "expireat secret 9", "pexpireat secret 9", "persist secret",
        "hset secret f x", "hmset secret f x", "hsetnx secret f x", "hdel secret f",
        "hsetex secret fields 1 f x", "hpersist secret fields 1 f",
        "hexpire secret 9 fields 1 f", "hpexpire secret 9 fields 1 f",
        "hexpireat secret 9 fields 1 f", "hpexpireat secret 9 fields 1 f",
        "xadd secret * f x", "xtrim secret maxlen 0", "xdel secret 1", "xdelex secret ids 1 1",
        "xsetid secret 1", "xcfgset secret idmp-maxsize 1", "xidmprecord secret p i 1",
        "xack secret g 1", "xackdel secret g ids 1 1", "xnack secret g fail ids 1 1",
        "xgroup create secret g 0", "xgroup setid secret g 0", "xgroup destroy secret g",
        "xgroup createconsumer secret g c", "xgroup delconsumer secret g c",
        "lpush secret x", "rpush secret x", "lpushx secret x", "rpushx secret x", "lset secret 0 x",
        "linsert secret before x y", "lrem secret 0 x", "ltrim secret 0 1", "sadd secret x", "srem secret x",
        "zadd secret 1 incr", "zrem secret x", "zremrangebyrank secret 0 1", "zremrangebyscore secret 0 1",
        "zremrangebylex secret - +",
    ]),
    // Each of these could tell a writer what a key holds.
    (&[Read, Write], &[
        "set secret x get", "set secret x ifeq y", "getset secret x", "getex secret", "getdel secret",
        "set secret x ifdeq 0123456789abcdef", "bitfield secret set u8 0 1",
        "delex secret ifeq y", "incr secret", "decr secret", "incrby secret 1", "decrby secret 1",
        "incrbyfloat secret 1", "rename secret open", "renamenx secret open", "copy secret open",
        "copy open secret", "rename open secret",
        "move secret 1", "hincrby secret f 1", "hincrbyfloat secret f 1",
        "hgetex secret fields 1 f", "hgetdel secret fields 1 f",
        "lpop secret", "rpop secret", "lmpop 2 open secret left", "lmove secret open left left",
        "lmove open secret left left", "rpoplpush secret open", "spop secret", "smove secret open x",
        "sunionstore open open secret", "sinterstore open secret", "sdiffstore secret open",
        "zadd secret xx incr 0 x", "zincrby secret 0 x", "zpopmin secret", "zpopmax secret",
        "zmpop 2 open secret min", "zrangestore open secret 0 1", "zunionstore open 2 open secret",
        "zinterstore secret 1 open", "zdiffstore open 1 secret",
        "xreadgroup group g c streams open secret > >", "xclaim secret g c 0 1", "xautoclaim secret g c 0 0",
        "blpop open secret 0.001", "brpop open secret 0.001", "blmpop 0.001 2 open secret left",
        "blmove secret open left left 0.001", "brpoplpush open secret 0.001",
        "bzpopmin open secret 0.001", "bzpopmax open secret 0.001", "bzmpop 0.001 2 open secret min",
        "xreadgroup noack noack group streams open streams secret >",
    ]),
];

fn samples() -> impl Iterator<Item = (&'static [Right], Vec<&'static str>)> {
    SAMPLES
        .iter()
        .flat_map(|(needs, commands)| commands.iter().map(|command| (*needs, words(command))))
}

/// The server's commands and `group|subcommand`s.
async fn listed(node: &Node) -> BTreeSet<String> {
    let Value::Array(names) = login(node, "default")
        .await
        .call(&["COMMAND", "LIST"])
        .await
    else {
        panic!("COMMAND LIST gave no list");
    };
    let text = |name| match name {
        Value::Bulk(name) => String::from_utf8(name).unwrap(),
        other => panic!("{other:?} is no name"),
    };
    names.into_iter().map(text).collect()
}

#[tokio::test]
async fn every_command_has_a_sample() {
    let cluster = guarded(1).start().await;
    let listed = listed(&cluster[0]).await;
    let mut unsampled = listed.clone();
    for (_, sample) in samples() {
        assert!(listed.contains(sample[0]), "{sample:?} is no command");
        unsampled.remove(sample[0]);
        unsampled.remove(&sample[..sample.len().min(2)].join("|"));
    }
    assert!(
        unsampled.is_empty(),
        "add {unsampled:?} to SAMPLES, under the rights that they take"
    );
}

#[tokio::test]
async fn every_command_wants_a_login() {
    let cluster = guarded(1).args(["--auth-timeout", "1h"]).start().await;
    let mut anonymous = cluster[0].resp().await;
    for (_, sample) in samples().filter(|(_, sample)| !BEFORE_LOGIN.contains(&sample[0])) {
        let reply = anonymous.call(&sample).await;
        let refusal = match sample[0] {
            "exec" => "EXECABORT Transaction discarded because of: NOAUTH",
            _ => "NOAUTH",
        };
        assert!(is_error(&reply, refusal), "{sample:?}: {reply:?}");
        anonymous
            .send_raw(format!("{}\r\n", sample.join(" ")).as_bytes())
            .await;
        assert_eq!(anonymous.read().await, reply, "inline {sample:?}");
    }
    assert!(is_error(&anonymous.call(&["HELLO", "3"]).await, "NOAUTH"));
}

#[tokio::test]
async fn every_command_wants_its_rights_and_no_others() {
    let cluster = guarded(1).start_with_quorum().await;
    for missing in Right::ALL {
        for (needs, sample) in samples() {
            let reply = login(&cluster[0], &missing.lacker())
                .await
                .call(&sample)
                .await;
            let context = format!("{sample:?} without {missing:?}: {reply:?}");
            assert_eq!(
                is_error(&reply, "NOPERM"),
                needs.contains(&missing),
                "{context}"
            );
            assert!(!is_error(&reply, "ERR wrong number"), "{context}");
        }
    }
}

#[tokio::test]
async fn a_transaction_is_no_way_around_a_right() {
    let cluster = guarded(1).start_with_quorum().await;
    for (needs, sample) in samples().filter(|(_, sample)| sample[0] != "watch") {
        for missing in needs {
            let mut connection = login(&cluster[0], &missing.lacker()).await;
            assert_eq!(connection.call(&["MULTI"]).await, ok());
            let refusal = match (
                connection.call(&sample).await,
                connection.call(&["EXEC"]).await,
            ) {
                // A mere question, which may as well be refused when it runs.
                (_, Value::Array(mut replies)) if sample[0] == "pubsub" => replies.remove(0),
                (queued, outcome) => {
                    assert!(is_error(&outcome, "EXECABORT"), "{sample:?}: {outcome:?}");
                    queued
                }
            };
            assert!(is_error(&refusal, "NOPERM"), "{sample:?}: {refusal:?}");
        }
    }
}

#[tokio::test]
async fn a_pipeline_is_no_way_around_a_right() {
    let cluster = guarded(1).start_with_quorum().await;
    for (missing, allowed, refused) in [
        (Publish, "publish open x", "publish secret x"),
        (Write, "set open x", "set secret x"),
        (Read, "get open", "get secret"),
    ] {
        let mut connection = login(&cluster[0], &missing.lacker()).await;
        let replies = connection
            .pipeline(&[allowed, refused, allowed].map(words))
            .await;
        let refusals: Vec<_> = replies
            .iter()
            .map(|reply| is_error(reply, "NOPERM"))
            .collect();
        assert_eq!(refusals, [false, true, false], "{replies:?}");
    }
}
