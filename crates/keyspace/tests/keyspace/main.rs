//! What needs a clock, a snapshot or a lot of keys. Replies are covered by the transcripts.

mod collection_models;
mod collections;
mod replicas;
mod storage;
mod streams;

use std::collections::BTreeSet;

use belfry_keyspace::{
    Answer, Call, Command, Effects, Format, Keyspace, Limits, NotifyFlags, Reply,
};
use belfry_resp::{DoubleText, Value};

struct Node {
    keyspace: Keyspace,
    call: Call,
    effects: Effects,
}

impl Node {
    fn new() -> Self {
        let mut keyspace = Keyspace::default();
        keyspace.offer_seed(7);
        Self::with(keyspace)
    }

    fn with(keyspace: Keyspace) -> Self {
        let limits = Limits {
            keyspace_bytes: 1 << 30,
            value_bytes: 1 << 20,
            name_bytes: 64,
            disk_low: false,
        };
        let (db, now) = (0, 1000);
        Self {
            keyspace,
            call: Call {
                db,
                now,
                limits,
                level: 2,
            },
            effects: Effects::default(),
        }
    }

    fn snapshot(&self, format: Format) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.keyspace.snapshot(format).write(&mut bytes).unwrap();
        bytes
    }

    fn restored(&self) -> Self {
        Self::with(Keyspace::restore(&mut &self.snapshot(Format::Tagged)[..]).unwrap())
    }

    fn run(&mut self, line: &str) -> Value {
        let (command, args) = split(line);
        let (mut answer, effects) = (Answer::default(), &mut self.effects);
        (self.keyspace).apply(self.call, command, &args, &|_| true, &mut answer, effects);
        value(&mut answer.replies())
    }

    /// The reply, and whether it may stand.
    fn read(&self, line: &str) -> (Value, bool) {
        let (command, args) = split(line);
        let mut answer = Answer::default();
        let settled =
            (self.keyspace.view()).read(self.call, command, &args, &|_| true, &mut answer);
        (value(&mut answer.replies()), settled)
    }

    fn refusal(&mut self, line: &str) -> String {
        match self.run(line) {
            Value::Error(text) => text,
            other => panic!("{line} got {other:?}"),
        }
    }

    fn take_changes(&mut self) -> Vec<String> {
        (self.effects.changes.take().iter())
            .map(|change| format!("{} {}", change.name, change.key.escape_ascii()))
            .collect()
    }

    /// Whether a transaction that watches `k` goes ahead after `lines`.
    fn survives(&mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
        let watched = [self.keyspace.view().watch(0, b"k")];
        for line in lines {
            self.run(line.as_ref());
        }
        let mut other = self.restored();
        let verdict = (other.keyspace).unchanged(&watched, self.call, &mut other.effects);
        let here = (self.keyspace).unchanged(&watched, self.call, &mut self.effects);
        assert_eq!(verdict, here, "a node that caught up by snapshot disagrees");
        verdict
    }
}

fn value<'a>(replies: &mut impl Iterator<Item = Reply<'a>>) -> Value {
    let reply = replies.next().unwrap();
    let mut elements = |count| (0..count).map(|_| value(replies)).collect();
    match reply {
        Reply::Ok => Value::Simple("OK".into()),
        Reply::Status(word) => Value::Simple(word.into()),
        Reply::Integer(number) => Value::Integer(number),
        Reply::Data(data) => Value::Bulk(data.into()),
        Reply::Null | Reply::NullArray => Value::Null,
        Reply::Id(id) => bulk(id.to_string()),
        Reply::Entry(entry) => {
            let fields = Value::Array(entry.fields().map(bulk).collect());
            Value::Array(vec![bulk(entry.id.to_string()), fields])
        }
        Reply::Double(score) => bulk(DoubleText::new(score).as_bytes()),
        Reply::Array(count) | Reply::Set(count) => Value::Array(elements(count)),
        Reply::Map(pairs) | Reply::Pairs(pairs) | Reply::Streams(pairs) => {
            Value::Array(elements(pairs * 2))
        }
        Reply::Error(error) => Value::Error(format!("{} {error}", error.code())),
    }
}

fn split(line: &str) -> (&'static Command, Vec<&[u8]>) {
    let args: Vec<_> = line.split(' ').map(str::as_bytes).collect();
    (Command::of(&args).unwrap(), args)
}

fn bulk(text: impl AsRef<[u8]>) -> Value {
    Value::Bulk(text.as_ref().to_vec())
}

#[test]
fn keys_and_fields_expire_in_deadline_order_and_never_early() {
    let mut node = Node::new();
    node.run("SET late v PX 40");
    node.run("HSETEX h PX 10 FIELDS 1 first v");
    node.run("HSETEX h PX 30 FIELDS 1 second v");
    node.call.db = 5;
    node.run("SET between v PX 20");
    node.take_changes();

    node.keyspace.expire(1010, 100, &mut node.effects);
    assert!(node.take_changes().is_empty());
    node.keyspace.expire(2000, 2, &mut node.effects);
    assert_eq!(node.take_changes(), ["hexpired h", "expired between"]);
    node.keyspace.expire(2000, 100, &mut node.effects);
    assert_eq!(node.take_changes(), ["hexpired h", "del h", "expired late"]);
    assert_eq!(node.keyspace.size(), 0);
}

#[test]
fn reads_hide_what_has_expired_and_writes_remove_it_first() {
    let mut node = Node::new();
    node.run("SET k 5 PX 10");
    node.run("HSETEX gone PX 10 FIELDS 1 f v");
    node.run("HSETEX h PX 10 FIELDS 1 f v");
    node.run("HSET h stays v");
    node.take_changes();
    assert_eq!(node.read("GET k"), (bulk("5"), true));

    node.call.now += 11;
    assert_eq!(node.read("GET k"), (Value::Null, false));
    assert_eq!(node.read("EXISTS gone"), (Value::Integer(0), false));
    assert_eq!(node.read("HLEN h"), (Value::Integer(1), false));
    assert_eq!(node.read("KEYS *").0, Value::Array(vec![bulk("h")]));
    assert_eq!(node.run("INCR k"), Value::Integer(1));
    assert_eq!(node.take_changes(), ["expired k", "incrby k"]);
}

#[test]
fn a_miss_goes_through_the_log_only_when_it_is_announced() {
    let mut node = Node::new();
    assert!(node.read("GET k").1);
    (node.keyspace).set_notify_flags(NotifyFlags::parse(b"Km").unwrap());
    assert!(!node.read("GET k").1);
}

#[test]
fn a_scan_that_moves_between_nodes_sees_every_lasting_key() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut first = Node::new();
    (0..6000).for_each(|n| _ = first.run(&format!("SET k{n} v")));
    // Deleting after the copy on one node and before it on the other gives the tries unlike shapes.
    (1000..6000).for_each(|n| _ = first.run(&format!("DEL k{n}")));
    let mut nodes = [first.restored(), first];

    let (mut seen, mut cursor, mut calls) = (BTreeSet::new(), "0".to_owned(), 0);
    while calls == 0 || cursor != "0" {
        calls += 1;
        let Value::Array(reply) = nodes[calls % 2].run(&format!("SCAN {cursor}")) else {
            panic!("not an array");
        };
        let [Value::Bulk(next), Value::Array(keys)] = &reply[..] else {
            panic!("not a page");
        };
        cursor = String::from_utf8(next.clone()).unwrap();
        assert!(cursor.parse::<u32>().is_ok());
        seen.extend(keys.iter().cloned());
        for _ in 0..50 {
            let n = random.usize(1000..3000);
            let churn = [format!("SET k{n} v"), format!("DEL k{n}")];
            (nodes.iter_mut()).for_each(|node| _ = node.run(&churn[calls / 20 % 2]));
        }
    }
    assert!(calls > 10);
    assert!((0..1000).all(|n| seen.contains(&bulk(format!("k{n}")))));
}

#[test]
fn a_snapshot_keeps_the_moment_it_was_taken() {
    let mut node = Node::new();
    for n in 0..500 {
        node.run(&format!("SET k{n} {n} PX {}", 100 + n));
        node.run(&format!("HSETEX h PX {} FIELDS 1 f{n} {n}", 50 + n));
    }
    let (size, stats) = (node.keyspace.size(), node.keyspace.stats(0));
    let snapshot = node.keyspace.snapshot(Format::Tagged);
    for line in ["INCR k1", "DEL k2", "HSET h f3 new", "FLUSHALL"] {
        node.run(line);
    }

    let mut bytes = Vec::new();
    snapshot.write(&mut bytes).unwrap();
    let mut copy = Node::with(Keyspace::restore(&mut &bytes[..]).unwrap());
    assert_eq!(
        (copy.keyspace.size(), copy.keyspace.stats(0)),
        (size, stats)
    );
    assert_eq!(copy.keyspace.revision(), 1000);
    assert_eq!(copy.keyspace.first_deadline(), 1050);
    assert_eq!(
        copy.run("MGET k1 k2"),
        Value::Array(vec![bulk("1"), bulk("2")])
    );
    assert_eq!(copy.run("HGET h f3"), bulk("3"));
    assert!(Keyspace::restore(&mut &bytes[..bytes.len() - 1]).is_err());
}

#[test]
fn a_string_changed_in_parts_reads_like_a_plain_one() {
    let mut random = fastrand::Rng::with_seed(2);
    let (mut node, mut model) = (Node::new(), Vec::new());
    for round in 0..300 {
        let data = random
            .alphabetic()
            .to_string()
            .repeat(random.usize(1..=round * 60 + 1));
        let offset = random.usize(..=model.len().min(60_000) + round * 40);
        node.run(&format!("SETRANGE k {offset} {data}"));
        model.resize(model.len().max(offset + data.len()), 0);
        model[offset..][..data.len()].copy_from_slice(data.as_bytes());
        if round % 50 == 49 {
            node = node.restored();
        }
        let from = random.usize(..model.len());
        assert_eq!(
            node.run(&format!("GETRANGE k {from} -1")),
            bulk(&model[from..])
        );
    }
    assert_eq!(node.run("GET k"), bulk(&model));
}

#[test]
fn appending_to_a_large_string_does_not_copy_it() {
    let mut node = Node::new();
    node.run("SETRANGE k 1000000 x");
    node.take_changes();
    node.run("APPEND k y");
    let appended = node.effects.changes.take();
    assert!(appended.size() < 20_000);
    node.run("DEL k");
    assert!(
        node.effects.changes.size() > 1_000_000,
        "only the change of the APPEND holds it now"
    );
}

#[test]
fn watch_sees_every_kind_of_change() {
    let mut node = Node::new();
    assert!(node.survives(["SET other 1", "DEL other", "FLUSHALL"]));
    assert!(!node.survives(["SET k 1", "DEL k"]));
    assert!(!node.survives(["SET k 1", "FLUSHDB"]));
    assert!(!node.survives(["SET k 1"]));
    assert!(!node.survives(["DEL k", "SET k 1"]));
    assert!(!node.survives(["SWAPDB 0 1", "SWAPDB 1 0"]));
    assert!(!node.survives(["EXPIRE k 100"]));
    assert!(!node.survives(["RENAME k other"]));
    node.run("HSET k f v");
    assert!(node.survives(["HDEL k none", "HSETNX k f w", "HPERSIST k FIELDS 1 f"]));
    assert!(!node.survives(["HPEXPIRE k 10 FIELDS 1 f"]));

    let watched = [node.keyspace.view().watch(0, b"k")];
    node.call.now += 11;
    assert!(!(node.keyspace).unchanged(&watched, node.call, &mut node.effects));

    let crowd = (0..66_000).map(|n| format!("SET {n} v"));
    assert!(!node.survives(["SET k 1".into(), "DEL k".into()].into_iter().chain(crowd)));
}

#[test]
fn a_full_keyspace_refuses_growth_until_there_is_room() {
    let mut node = Node::new();
    node.call.limits.keyspace_bytes = 10_000;
    node.run("SETRANGE big 6000 x");
    assert!(node.refusal("COPY big twin").starts_with("OOM"));
    node.run("SETRANGE more 6000 x");
    assert!(node.refusal("SET k v").starts_with("OOM"));
    assert!(node.refusal("HSET h f v").starts_with("OOM"));
    assert_eq!(node.run("DEL big"), Value::Integer(1));
    assert_eq!(node.run("HSET h f v"), Value::Integer(1));
}

#[test]
fn names_values_and_replies_are_bounded() {
    let mut node = Node::new();
    let long = "x".repeat(65);
    for line in [format!("MSET k v {long} v"), format!("HSET h f v {long} v")] {
        assert!(node.refusal(&line).contains("max-name is 64 bytes"));
    }
    assert!(
        node.refusal("SETRANGE k 1048576 x")
            .contains("maximum allowed size")
    );
    assert_eq!(node.run("DBSIZE"), Value::Integer(0));
    assert!(
        node.refusal("HRANDFIELD h -9999999999")
            .contains("out of range")
    );

    node.run("SETRANGE k 1048575 x");
    let mget = format!("MGET{}", " k".repeat(100_000));
    let ((command, args), mut answer) = (split(&mget), Answer::default());
    answer.discard();
    (node.keyspace.view()).read(node.call, command, &args, &|_| true, &mut answer);
    let too_large = belfry_keyspace::Error::ReplyTooLarge(Answer::MAX);
    assert!(answer.replies().eq([Reply::Error(&too_large)]));
}

#[test]
fn settings_set_the_flags_only_when_they_change() {
    let [configured, chosen, edited] =
        ["KEA", "Kg", "Ex"].map(|t| NotifyFlags::parse(t.as_bytes()).unwrap());
    let mut node = Node::new();
    node.keyspace.configure_notify_flags(configured);
    assert_eq!(node.keyspace.notify_flags(), configured);
    node.keyspace.set_notify_flags(chosen);
    let mut restarted = node.restored().keyspace;
    restarted.configure_notify_flags(configured);
    assert_eq!(restarted.notify_flags(), chosen);
    restarted.configure_notify_flags(edited);
    assert_eq!(restarted.notify_flags(), edited);
}

#[test]
fn a_lack_of_room_for_replies_fails_a_read_but_loses_no_value() {
    let mut node = Node::new();
    node.run("SET k value");
    let [read, taken] = ["GET k", "GETDEL k"].map(|line| {
        let (command, args) = split(line);
        let mut answer = Answer::default();
        answer.room = 1;
        (node.keyspace).apply(
            node.call,
            command,
            &args,
            &|_| true,
            &mut answer,
            &mut node.effects,
        );
        value(&mut answer.replies())
    });
    assert!(matches!(read, Value::Error(_)), "{read:?}");
    assert_eq!(taken, Value::Bulk(b"value".into()));
}
