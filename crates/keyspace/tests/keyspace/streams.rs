//! What the comparison with Redis cannot show: clocks, limits, sealed blocks and memory.

use std::collections::{BTreeMap, HashMap};

use belfry_keyspace::{Answer, BLOCK_BYTES, Format, Keyspace, Stream};
use belfry_resp::Value;
use fastrand::Rng;

use crate::{Node, bulk, split, value};

impl Node {
    fn stream<R>(&self, read: impl FnOnce(&Stream) -> R) -> R {
        let view = self.keyspace.view();
        read(view.entries(0).get(b"s").unwrap().value.stream().unwrap())
    }

    fn take_ready(&mut self) -> String {
        let keys = self.effects.ready.iter();
        let mut ready: Vec<_> = keys
            .map(|(_, key)| key.escape_ascii().to_string())
            .collect();
        ready.extend(self.effects.ready.all.then(|| "all".to_owned()));
        self.effects.ready.clear();
        ready.join(" ")
    }
}

fn elements(reply: Value) -> Vec<Value> {
    match reply {
        Value::Array(elements) => elements,
        other => panic!("{other:?} is no array"),
    }
}

/// The entries in a reply to a read of one stream.
fn entries_read(reply: Value) -> Vec<Value> {
    elements(elements(reply).remove(1))
}

fn entry(ms: u64, text: &str) -> Value {
    let fields = Value::Array(vec![bulk("f"), bulk(text)]);
    Value::Array(vec![bulk(format!("{ms}-0")), fields])
}

#[test]
fn ids_follow_the_clock_and_never_go_back() {
    let mut node = Node::new();
    for (now, id) in [(7, "7-0"), (7, "7-1"), (9, "9-0"), (3, "9-1")] {
        node.call.now = now;
        assert_eq!(node.run("XADD s MAXLEN 0 * f v"), bulk(id));
        node = node.restored();
    }
    node.call.now = 3;
    let top = u64::MAX;
    node.run(&format!("XADD s 9-{top} f v"));
    assert_eq!(node.run("XADD s * f v"), bulk("10-0"));
    node.run(&format!("XADD s {top}-{top} f v"));
    assert!(node.refusal("XADD s * f v").contains("exhausted"));
}

#[test]
fn a_stream_whose_blocks_are_on_disk_reads_like_a_sorted_map() {
    let (mut random, mut node) = (Rng::with_seed(5), Node::new());
    let (mut model, mut disk) = (BTreeMap::new(), HashMap::new());
    let (mut top, mut cold_reads) = (0, 0);
    for _ in 0..1500 {
        let ms = top - random.u64(..=top.min(40));
        match random.u8(..20) {
            0..12 => {
                top += random.u64(1..3);
                let length = *random
                    .choice(&[0, 9, 9, 30_000, 30_000, 30_000, BLOCK_BYTES])
                    .unwrap();
                let text = format!("{top}{}", ".".repeat(length));
                node.run(&format!("XADD s {top} f {text}"));
                model.insert(top, text);
            }
            12..16 => {
                let ms = *random.choice(&[ms, top]).unwrap();
                let deleted = model.remove(&ms).is_some().into();
                assert_eq!(node.run(&format!("XDEL s {ms}")), Value::Integer(deleted));
            }
            16 => {
                node.run(&format!("XTRIM s MINID {ms}"));
                model = model.split_off(&ms);
            }
            17 if let Some((&last, _)) = model.last_key_value() => {
                // Only this lets the ids of deleted entries be used again.
                node.run(&format!("XSETID s {top} MAXDELETEDID 0-1"));
                assert_eq!(
                    node.run(&format!("XSETID s {last}")),
                    Value::Simple("OK".into())
                );
                top = last;
            }
            18 => node = node.restored(),
            _ => {}
        }
        for block in node.effects.sealed.drain(..) {
            disk.insert(block.id(), block.unstored().unwrap());
        }
        let expected = model.range(ms..).map(|(&ms, text)| entry(ms, text));
        let (line, expected): (_, Vec<_>) = match random.bool() {
            true => (
                format!("XRANGE s {ms} + COUNT 4"),
                expected.take(4).collect(),
            ),
            false => (
                format!("XREVRANGE s + {ms} COUNT 4"),
                expected.rev().take(4).collect(),
            ),
        };
        let ((command, args), mut answer) = (split(&line), Answer::default());
        (node.keyspace.view()).read(node.call, command, &args, &|_| true, &mut answer);
        cold_reads += usize::from(!answer.is_resolved());
        answer.resolve(&mut [], |block| Ok(disk[&block.id()].clone()));
        assert!(
            value(&mut answer.replies()) == Value::Array(expected),
            "{line}"
        );
        assert_eq!(node.run("XLEN s"), Value::Integer(model.len() as i64));
    }
    assert!(cold_reads > 100);
    node.run("DEL s");
    assert_eq!(node.keyspace.size(), 0);
}

#[test]
fn sealed_entries_take_next_to_no_room_in_memory_or_in_a_snapshot() {
    let mut node = Node::new();
    let line = format!("XADD s * f {}", "v".repeat(128));
    // The dearest case: every entry has a millisecond of its own.
    for now in 1..=100_000 {
        node.call.now = now;
        node.run(&line);
    }
    assert!(node.stream(Stream::sealed_bytes) > 12_000_000);
    let most = 2 * 100_000 + BLOCK_BYTES * 3 / 2;
    assert!(node.keyspace.size() < most as u64);
    assert!(node.snapshot(Format::Tagged).len() < most);
    assert_eq!(node.restored().keyspace.size(), node.keyspace.size());
    assert_eq!(node.run("XTRIM s MAXLEN 1"), Value::Integer(99_999));
    assert_eq!(node.stream(Stream::sealed_bytes), 0);
    assert!(node.keyspace.size() < 1024);
}

#[test]
fn a_short_stream_keeps_neither_its_trimmed_entries_nor_a_block() {
    let mut node = Node::new();
    for _ in 0..10_000 {
        node.run(&format!("XADD s MAXLEN 10 * f {}", "v".repeat(100)));
        assert!(node.keyspace.size() < 5000);
    }
    assert!(node.effects.sealed.is_empty());
    assert_eq!(elements(node.run("XRANGE s - +")).len(), 10);
}

#[test]
fn a_group_read_takes_no_more_than_its_reply_can_hold() {
    let mut node = Node::new();
    node.run("XGROUP CREATE s g 0 MKSTREAM");
    let line = format!("XADD s * f {}", "v".repeat((1 << 20) - 1));
    (0..130).for_each(|_| _ = node.run(&line));
    assert!(
        node.refusal("XRANGE s - +")
            .contains("would pass the limit")
    );
    assert_eq!(entries_read(node.run("XREAD STREAMS s 0")).len(), 16);
    for pending in [16, 32] {
        assert_eq!(
            entries_read(node.run("XREADGROUP GROUP g c STREAMS s >")).len(),
            16
        );
        assert_eq!(
            elements(node.run("XPENDING s g"))[0],
            Value::Integer(pending)
        );
    }
    assert_eq!(
        entries_read(node.run("XREADGROUP GROUP g c STREAMS s 0")).len(),
        16
    );
    assert_eq!(
        elements(node.run("XAUTOCLAIM s g d 0 0"))[0],
        bulk("1000-16")
    );
}

#[test]
fn limits_refuse_appends_and_leave_the_ways_to_make_room() {
    let mut node = Node::new();
    let (half, name) = ("v".repeat(1 << 19), "n".repeat(65));
    let refusal = node.refusal(&format!("XADD s * a {half} b {half}"));
    assert!(
        refusal.contains("max-payload is 1048576 bytes"),
        "{refusal}"
    );
    assert_eq!(node.run("EXISTS s"), Value::Integer(0));
    node.run("XGROUP CREATE s g 0 MKSTREAM");
    (1..=20).for_each(|ms| _ = node.run(&format!("XADD s {ms} f v")));
    for line in [
        format!("XGROUP CREATE s {name} 0"),
        format!("XGROUP CREATECONSUMER s g {name}"),
        format!("XREADGROUP GROUP g {name} STREAMS s >"),
        format!("XAUTOCLAIM s g {name} 0 0"),
        format!("XADD s IDMP p {name} * f v"),
    ] {
        assert!(node.refusal(&line).contains("max-name"), "{line}");
    }

    node.call.limits.disk_low = true;
    assert!(node.refusal("XADD s * f v").contains("disk"));
    node.call.limits.keyspace_bytes = node.keyspace.size();
    assert!(node.refusal("XADD s * f v").starts_with("OOM"));
    let take = "XREADGROUP GROUP g c COUNT 5 STREAMS s >";
    assert_eq!(entries_read(node.run(take)).len(), 5);
    assert!(node.refusal(take).starts_with("OOM"));
    assert_eq!(
        entries_read(node.run("XREADGROUP GROUP g c STREAMS s 0")).len(),
        5
    );
    assert_eq!(node.run("XACK s g 1 2 3 4 5"), Value::Integer(5));
    assert_eq!(entries_read(node.run(take)).len(), 5);
    assert_eq!(node.run("XTRIM s MAXLEN 0"), Value::Integer(20));
}

#[test]
fn an_entry_can_be_claimed_once_it_has_been_idle_for_long_enough() {
    let mut node = Node::new();
    node.run("XGROUP CREATE s g 0 MKSTREAM");
    for ms in 1..=4 {
        node.call.now = 1000 * ms;
        node.run(&format!("XADD s {ms} f v"));
        node.run("XREADGROUP GROUP g dead STREAMS s >");
    }
    node.run("XDEL s 1");
    let claimable = node.stream(|stream| stream.oldest_claimable_ms(stream.group(b"g").unwrap()));
    assert_eq!(claimable, Some(2000));
    for (due, line) in [
        (12_000, "XREADGROUP GROUP g c CLAIM 10000 STREAMS s >"),
        (13_000, "XCLAIM s g c 10000 3"),
        (14_000, "XAUTOCLAIM s g c 10000 2"),
    ] {
        for now in [due - 1, due] {
            node.call.now = now;
            node.run(line);
            let owned = elements(node.run("XPENDING s g - + 9 c")).len() as u64;
            assert_eq!(owned, now / 1000 - 11, "{line} at {now}");
        }
    }
}

#[test]
fn a_repeated_append_adds_nothing_until_its_record_expires() {
    let mut node = Node::new();
    let first = node.run("XADD s IDMP p once * f v");
    let size = node.keyspace.size();
    (0..50).for_each(|n| _ = node.run(&format!("XADD s MAXLEN 0 IDMPAUTO gone{n} * f v")));
    node = node.restored();
    node.call.now = 100_999;
    let revision = node.keyspace.revision();
    assert_eq!(node.run("XADD s IDMP p once * f v"), first);
    assert_eq!(node.keyspace.revision(), revision);
    node.call.now = 101_000;
    assert_eq!(node.run("XADD s IDMP p once * f v"), bulk("101000-0"));
    (0..30).for_each(|_| _ = node.run("XADD s MAXLEN 1 * f v"));
    assert!(
        node.keyspace.size() < size + 500,
        "producers that have gone are forgotten"
    );
}

#[test]
fn blocked_readers_hear_of_whatever_may_end_their_wait() {
    let mut node = Node::new();
    for (line, ready) in [
        ("XGROUP CREATE s g 0 MKSTREAM", ""),
        ("XADD s 1 f v", "s"),
        ("XREADGROUP GROUP g c STREAMS s >", ""),
        ("XNACK s g FAIL IDS 1 1", "s"),
        ("XACK s g 1", ""),
        ("XGROUP SETID s g 0", "s"),
        ("XGROUP DESTROY s g", "s"),
        ("COPY s t", "t"),
        ("RENAME t u", "t u"),
        ("SET u v", "u"),
        ("DEL s u", "s"),
        ("SWAPDB 0 1", "all"),
    ] {
        node.run(line);
        assert_eq!(node.take_ready(), ready, "{line}");
    }
    node.run("XADD s 1 f v");
    node.run("PEXPIRE s 5");
    node.take_ready();
    node.keyspace.expire(2000, 1, &mut node.effects);
    assert_eq!(node.take_ready(), "s");
}

#[test]
fn a_snapshot_keeps_the_stream_as_it_was_and_format_1_refuses_it() {
    let mut node = Node::new();
    node.run("XGROUP CREATE s g 0 MKSTREAM");
    (1..=600).for_each(|ms| _ = node.run(&format!("XADD s {ms} f v")));
    node.run("XREADGROUP GROUP g c STREAMS s >");
    let (snapshot, info) = (
        node.keyspace.snapshot(Format::Tagged),
        "XINFO STREAM s FULL COUNT 0",
    );
    let before = node.run(info);
    for line in [
        "XACK s g 300",
        "XADD s 601 f v",
        "XAUTOCLAIM s g d 0 0",
        "XTRIM s MAXLEN 9",
    ] {
        node.run(line);
    }
    let mut bytes = Vec::new();
    snapshot.write(&mut bytes).unwrap();
    assert_eq!(
        Node::with(Keyspace::restore(&mut &bytes[..]).unwrap()).run(info),
        before
    );
    assert!(
        node.keyspace
            .snapshot(Format::Untagged)
            .write(&mut bytes)
            .is_err()
    );
}
