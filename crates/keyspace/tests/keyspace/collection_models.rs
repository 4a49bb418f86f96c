//! Random commands on collections of thousands, against plain models.

use std::collections::{BTreeMap, BTreeSet};

use belfry_keyspace::{Answer, View};
use belfry_resp::Value;
use fastrand::Rng;

use crate::{Node, bulk, split, value};

/// Enough for a tree of three levels.
const LARGE: usize = 5000;

/// Every fifth is too long to be packed, and every third of the others is an integer.
fn name(number: usize) -> String {
    match number {
        _ if number.is_multiple_of(5) => format!("{number:x<200}"),
        _ if number.is_multiple_of(3) => number.to_string(),
        _ => format!("m{number}"),
    }
}

fn names(random: &mut Rng, count: usize) -> Vec<String> {
    Vec::from_iter((0..count).map(|_| name(random.usize(..3 * LARGE))))
}

fn array<T: AsRef<[u8]>>(items: impl IntoIterator<Item = T>) -> Value {
    Value::Array(items.into_iter().map(bulk).collect())
}

fn count(count: usize) -> Value {
    Value::Integer(count as i64)
}

trait Model: Default {
    /// The command that lists the key `k`.
    const LISTING: &str;

    fn len(&self) -> usize;
    fn assert_listed(&self, listing: Value);
    /// Runs one random command on both. Any that it adds or removes are at most `most`.
    fn step(&mut self, node: &mut Node, random: &mut Rng, grows: bool, most: usize);
}

/// Grows the key and empties it twice. Views that are taken on the way must not change.
fn check<M: Model + Clone>(seed: u64) {
    let (mut node, mut random, mut model) = (Node::new(), Rng::with_seed(seed), M::default());
    let mut earlier: (View, M) = (node.keyspace.view(), model.clone());
    for goal in [LARGE, 0, 300, 0] {
        for step in 0.. {
            if model.len() >= goal && goal > 0 || model.len() + goal == 0 {
                break;
            }
            assert!(step < 100_000, "it never reached {goal}");
            let grows = (random.u8(..5) > 0) == (goal > 0);
            let most = [1, 3, 10 + model.len() / 20][random.usize(..3)];
            model.step(&mut node, &mut random, grows, most);
            if random.u8(..40) == 0 {
                let ((command, args), mut answer) = (split(M::LISTING), Answer::default());
                (earlier.0).read(node.call, command, &args, &|_| true, &mut answer);
                earlier.1.assert_listed(value(&mut answer.replies()));
                earlier = (node.keyspace.view(), model.clone());
            }
        }
        model.assert_listed(node.run(M::LISTING));
        assert_eq!(node.keyspace.size(), node.restored().keyspace.size());
    }
    assert_eq!(node.keyspace.size(), 0);
}

impl Model for Vec<String> {
    const LISTING: &str = "LRANGE k 0 -1";

    fn len(&self) -> usize {
        self.len()
    }

    fn assert_listed(&self, listing: Value) {
        assert!(listing == array(self));
    }

    fn step(&mut self, node: &mut Node, random: &mut Rng, grows: bool, most: usize) {
        let (new, len) = (names(random, most), self.len());
        let (at, most) = (random.usize(..len.max(1)), most.min(len));
        let (line, expected) = match (random.u8(..4), grows || len == 0) {
            (0, true) => {
                self.splice(..0, new.iter().rev().cloned());
                (format!("LPUSH k {}", new.join(" ")), count(self.len()))
            }
            (1, true) if len > 0 => {
                let pivot = self[at].clone();
                let first = self.iter().position(|it| *it == pivot).unwrap();
                self.insert(first + 1, new[0].clone());
                (
                    format!("LINSERT k AFTER {pivot} {}", new[0]),
                    count(len + 1),
                )
            }
            (2, true) if len > 0 => {
                self[at] = new[0].clone();
                (
                    format!("LSET k {at} {}", new[0]),
                    Value::Simple("OK".into()),
                )
            }
            (_, true) => {
                self.extend(new.iter().cloned());
                (format!("RPUSH k {}", new.join(" ")), count(self.len()))
            }
            (0, false) => (format!("LPOP k {most}"), array(self.drain(..most))),
            (1, false) => (
                format!("RPOP k {most}"),
                array(self.drain(len - most..).rev()),
            ),
            (2, false) => {
                let gone = self[at].clone();
                self.retain(|it| *it != gone);
                (format!("LREM k 0 {gone}"), count(len - self.len()))
            }
            (_, false) => {
                self.rotate_right(1);
                ("RPOPLPUSH k k".to_owned(), bulk(&self[0]))
            }
        };
        assert_eq!(node.run(&line), expected, "{line}");
        let range = node.run(&format!("LRANGE k {at} {}", at + 69));
        assert_eq!(range, array(self.iter().skip(at).take(70)));
    }
}

fn strings(reply: Value) -> Vec<String> {
    let text = |item| match item {
        Value::Bulk(bytes) => String::from_utf8(bytes).unwrap(),
        other => panic!("{other:?} is no string"),
    };
    match reply {
        Value::Array(items) => items.into_iter().map(text).collect(),
        other => panic!("{other:?} is no array"),
    }
}

impl Model for BTreeSet<String> {
    const LISTING: &str = "SMEMBERS k";

    fn len(&self) -> usize {
        self.len()
    }

    fn assert_listed(&self, listing: Value) {
        let mut members = strings(listing);
        members.sort();
        assert!(members.iter().eq(self));
    }

    fn step(&mut self, node: &mut Node, random: &mut Rng, grows: bool, most: usize) {
        let names = names(random, most);
        let words = names.join(" ");
        let known = names.iter().map(|name| count(self.contains(name).into()));
        let known = Value::Array(known.collect());
        assert_eq!(node.run(&format!("SMISMEMBER k {words}")), known);
        if grows {
            let added = names.into_iter().filter(|it| self.insert(it.clone()));
            assert_eq!(node.run(&format!("SADD k {words}")), count(added.count()));
        } else if random.bool() {
            let removed = names.iter().filter(|&name| self.remove(name)).count();
            assert_eq!(node.run(&format!("SREM k {words}")), count(removed));
        } else {
            let popped = strings(node.run(&format!("SPOP k {most}")));
            assert_eq!(popped.len(), most.min(self.len()));
            assert!(popped.iter().all(|member| self.remove(member)));
        }
    }
}

#[derive(Default, Clone)]
struct Scores {
    by_name: BTreeMap<String, i32>,
    order: Vec<(i32, String)>,
}

impl Scores {
    fn remove(&mut self, name: &str) -> bool {
        let old = self.by_name.remove_entry(name);
        let rank = old.map(|(name, score)| self.order.binary_search(&(score, name)).unwrap());
        rank.map(|rank| self.order.remove(rank)).is_some()
    }

    fn remove_ranks(&mut self, ranks: std::ops::Range<usize>) -> Value {
        let gone = self.order.drain(ranks);
        count(gone.filter_map(|(_, it)| self.by_name.remove(&it)).count())
    }

    fn below(&self, score: i32) -> usize {
        self.order.partition_point(|it| it.0 < score)
    }
}

impl Model for Scores {
    const LISTING: &str = "ZRANGE k 0 -1 WITHSCORES";

    fn len(&self) -> usize {
        self.order.len()
    }

    fn assert_listed(&self, listing: Value) {
        let pairs = (self.order.iter()).flat_map(|(score, it)| [it.clone(), score.to_string()]);
        assert!(listing == array(pairs));
    }

    fn step(&mut self, node: &mut Node, random: &mut Rng, grows: bool, most: usize) {
        let (names, len) = (names(random, most), self.len());
        let (at, score) = (random.usize(..len.max(1)), random.i32(-300..300));
        let (line, expected) = match (random.u8(..3), grows) {
            (kind, true) => {
                let mut line = "ZADD k".to_owned();
                for name in &names {
                    // A third share one score, across many leaves.
                    let score = if kind == 0 {
                        500
                    } else {
                        random.i32(-300..300)
                    };
                    self.remove(name);
                    self.by_name.insert(name.clone(), score);
                    let pair = (score, name.clone());
                    let rank = self.order.binary_search(&pair).unwrap_err();
                    self.order.insert(rank, pair);
                    line += &format!(" {score} {name}");
                }
                (line, count(self.len() - len))
            }
            (0, false) => {
                let removed = names.iter().filter(|name| self.remove(name)).count();
                (format!("ZREM k {}", names.join(" ")), count(removed))
            }
            (1, false) => {
                let removed = self.remove_ranks(at..len.min(at + most));
                (format!("ZREMRANGEBYRANK k {at} {}", at + most - 1), removed)
            }
            (_, false) => {
                let removed = self.remove_ranks(self.below(score + 1)..self.below(score + 4));
                (
                    format!("ZREMRANGEBYSCORE k ({score} {}", score + 3),
                    removed,
                )
            }
        };
        assert_eq!(node.run(&line), expected, "{line}");
        let highest = self.order[..self.below(score)].iter().rev().skip(2).take(5);
        let line = format!("ZRANGE k ({score} -inf BYSCORE REV LIMIT 2 5");
        assert_eq!(node.run(&line), array(highest.map(|it| &it.1)));
        if let Some((score, name)) = self.order.get(at) {
            let expected = Value::Array(vec![count(at), bulk(score.to_string())]);
            assert_eq!(node.run(&format!("ZRANK k {name} WITHSCORE")), expected);
        }
    }
}

#[test]
fn a_list_agrees_with_a_vector() {
    (0..3).for_each(check::<Vec<String>>);
}

#[test]
fn a_set_agrees_with_a_tree() {
    (0..3).for_each(check::<BTreeSet<String>>);
}

#[test]
fn a_sorted_set_agrees_with_a_map_and_a_sorted_vector() {
    (0..3).for_each(check::<Scores>);
}

#[test]
fn a_scan_sees_once_each_member_that_stays() {
    for (add, remove, scan, step) in [
        ("SADD k", "SREM", "SSCAN", 1),
        ("ZADD k 1", "ZREM", "ZSCAN", 2),
    ] {
        let mut node = Node::new();
        (0..2000).for_each(|n| _ = node.run(&format!("{add} {}", name(n))));
        let (mut cursor, mut seen) = ("0".to_owned(), Vec::new());
        for round in 0..1000 {
            let Value::Array(mut reply) = node.run(&format!("{scan} k {cursor} COUNT 7")) else {
                panic!("{scan} gave no array");
            };
            seen.extend(strings(reply.remove(1)).into_iter().step_by(step));
            cursor = strings(Value::Array(reply)).remove(0);
            if cursor == "0" {
                assert!(round > 200, "{scan} paid no heed to the count");
                break;
            }
            node.run(&format!("{add} {}", name(2000 + round)));
            node.run(&format!("{remove} k {}", name(round)));
        }
        let distinct = BTreeSet::from_iter(&seen);
        assert_eq!((cursor.as_str(), distinct.len()), ("0", seen.len()));
        assert!((1000..2000).all(|n| distinct.contains(&name(n))));
    }
}
