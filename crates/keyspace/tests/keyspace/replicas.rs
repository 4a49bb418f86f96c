//! Replicas must not be told apart by any reply, event or stored byte, whatever their past.

use belfry_keyspace::{Format, Keyspace, NotifyFlags};
use fastrand::Rng;

use crate::Node;

/// Everything that applying `line` shows to anyone.
fn observe(node: &mut Node, now: u64, line: &str) -> String {
    node.call.now = now;
    node.keyspace.expire(now, 3, &mut node.effects);
    let mut seen = format!("{:?}", node.run(line));
    for change in node.effects.changes.take().iter() {
        seen += &format!("\n{change:?}");
    }
    for notification in node.effects.notifications.iter() {
        notification.messages(|channel, payload| {
            seen += &format!(
                "\n{} {}",
                channel.concat().escape_ascii(),
                payload.escape_ascii()
            );
        });
    }
    node.effects.notifications.clear();
    seen
}

fn command(random: &mut Rng, is_growing: bool) -> String {
    let (name, ttl) = (random.usize(..200), random.u64(1..40) * 50);
    let (count, cursor) = (random.i32(-5..90), random.u32(..) >> random.u32(..32));
    match (random.u8(..14), is_growing) {
        (0..3, true) => format!("SET k{name} v"),
        (3, true) => format!("MSETEX 2 k{name} v k{ttl} v PX {ttl}"),
        (4..7, true) => format!("HSET h f{name} v"),
        (7, true) => format!("HPEXPIRE h {ttl} FIELDS 2 f{name} f{count}"),
        (0..4, false) => format!("DEL k{name} k{count}"),
        (4..8, false) => format!("HDEL h f{name} f{count}"),
        (8, _) => "KEYS *".into(),
        (9, _) => format!("SCAN {cursor}"),
        (10, _) => format!("HSCAN h {cursor} COUNT {count}"),
        (11, _) => "RANDOMKEY".into(),
        (12, _) => format!("HRANDFIELD h {count}"),
        _ => "HGETALL h".into(),
    }
}

#[test]
fn a_replica_restored_at_any_point_matches_one_that_applied_the_whole_log() {
    let mut random = Rng::with_seed(4);
    let mut original = Node::new();
    let flags = NotifyFlags::parse(b"KEASTIVnocm").unwrap();
    original.keyspace.set_notify_flags(flags);
    let mut now = 1000;
    for round in 0..60 {
        let format = [Format::Untagged, Format::Tagged][round % 2];
        let mut copy = Node::with(Keyspace::restore(&mut &original.snapshot(format)[..]).unwrap());
        // Tables cross the size at which they stop being one list, in both directions.
        for _ in 0..120 {
            now += random.u64(..3);
            let bias = [1, 9][usize::from(round % 12 < 6)];
            let is_growing = random.u8(..10) < bias;
            let line = command(&mut random, is_growing);
            let [seen, expected] = [&mut copy, &mut original].map(|n| observe(n, now, &line));
            assert_eq!(seen, expected, "{line}");
        }
        assert!(copy.snapshot(format) == original.snapshot(format));
    }
}

fn collection_command(random: &mut Rng, is_growing: bool) -> String {
    let (name, count) = (random.usize(..900), random.i32(-5..90));
    let cursor = random.u32(..) >> random.u32(..4);
    let mut names = |form: &str| -> String {
        let names = (0..20).map(|_| random.usize(..900));
        (names.map(|n| form.replace('#', &n.to_string()))).collect()
    };
    let (members, scored) = (names(" m# #"), names(" # m#"));
    match (random.u8(..14), is_growing) {
        (0..2, true) => format!("SADD s{members}"),
        (2..5, true) => format!("ZADD z{scored}"),
        (0..2, false) => format!("SPOP s {count}"),
        (2, false) => format!("ZPOPMAX z {count}"),
        (3, false) => format!("ZREM z{members}"),
        // The scores differ, so these names are in no order.
        (4, false) => format!("ZREMRANGEBYLEX z [m{name} (m{}", name + 50),
        (5, _) => format!("ZRANGE z [m{name} + BYLEX LIMIT 0 3"),
        (6, _) => format!("SSCAN s {cursor}"),
        (7, _) => format!("ZSCAN z {cursor}"),
        (8, _) => format!("SRANDMEMBER s {count}"),
        (9, _) => format!("ZRANDMEMBER z {count} WITHSCORES"),
        (10, _) => "SUNION t s".into(),
        (11, _) => "SDIFFSTORE t s t".into(),
        (12, _) => "ZUNIONSTORE u 3 z s t WEIGHTS 0.1 0.2 0.3".into(),
        _ => "SPOP s".into(),
    }
}

#[test]
fn restored_collections_match_those_that_were_built_by_the_log() {
    let (mut random, mut original) = (Rng::with_seed(5), Node::new());
    for round in 0..20 {
        let mut copy = original.restored();
        for _ in 0..60 {
            let line = collection_command(&mut random, round % 10 < 4);
            let [seen, expected] = [&mut copy, &mut original].map(|n| observe(n, 1000, &line));
            assert_eq!(seen, expected, "{line}");
        }
        assert_eq!(copy.keyspace.size(), original.keyspace.size());
        assert!(copy.snapshot(Format::Tagged) == original.snapshot(Format::Tagged));
    }
}

#[test]
fn random_picks_differ_from_one_entry_to_the_next() {
    let mut node = Node::new();
    (0..100).for_each(|n| _ = node.run(&format!("SET k{n} v")));
    node.take_changes();
    let picks = (2000..2100).map(|now| observe(&mut node, now, "RANDOMKEY"));
    assert!(std::collections::BTreeSet::from_iter(picks).len() > 40);
}

#[test]
fn keys_with_one_deadline_expire_by_database_and_name() {
    let mut node = Node::new();
    for (db, keys) in [(1, "a v 0 v"), (0, "c v b v")] {
        node.call.db = db;
        node.run(&format!("MSETEX 2 {keys} PX 5"));
    }
    node.take_changes();
    node.keyspace.expire(2000, 100, &mut node.effects);
    let expected = ["expired b", "expired c", "expired 0", "expired a"];
    assert_eq!(node.take_changes(), expected);
}

/// What is expected at level 2 is what Redis 8.8 does, and at level 1 what belfry 0.1.0 does.
#[test]
fn a_repeat_has_its_effect_in_redis_only_from_level_2() {
    for (line, sign) in [
        ("HGETEX h PXAT 1 FIELDS 2 x x", "Null"),
        ("HSETEX h PXAT 1 FIELDS 2 x 1 x 2", "hdel|1:x,1:x"),
        ("HEXPIRE h 9 NX NX FIELDS 1 x", "hexpire|1:x"),
        ("MSETEX 2 a 1 a 2 PXAT 1", "a expired"),
    ] {
        for level in [1, 2] {
            let mut node = Node::new();
            node.call.level = level;
            node.run("HSET h x 1 y 2");
            (node.keyspace).set_notify_flags(NotifyFlags::parse(b"KSA").unwrap());
            let seen = observe(&mut node, 1000, line);
            assert_eq!(seen.contains(sign), level == 2, "{line}: {seen}");
        }
    }
}
