//! Replicas that are fed one log.

mod scripts;

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use belfry_broker::{Broker, Format, Limits, Message, Namespace, Origin, Pressure, Subscriber};
use belfry_keyspace::{Answer, Command, NotifyFlags, STREAM_LEVEL};
use belfry_raft::{CommittedEntry, Proposal, SnapshotInfo, StateMachine};
use belfry_resp::put_command;
use bytes::Bytes;
use fastrand::Rng;

use crate::machine::KeyMachine;
use crate::request::Request;
use crate::steps::{Step, Steps};
use crate::{Batch, Outcome, PublishSink, Store};

struct Local(Arc<Broker>);

impl PublishSink for Local {
    fn publish(
        &self,
        _: &[u8],
        _: u64,
        _: u32,
        messages: &[Message<'_>],
        counted: &mut dyn FnMut(u64),
    ) -> Pressure {
        self.0.publish(messages, Origin::default(), counted)
    }

    fn keeps_events(&self) -> bool {
        false
    }

    fn notify(&self, _: u64, _: u32, messages: &[Message<'_>], origin: Origin<'_>) -> Pressure {
        self.0.publish(messages, origin, |_| ())
    }

    fn applied(&self, _: u64, _: bool) {}
}

struct Replica {
    machine: KeyMachine,
    subscriber: Subscriber,
}

impl Replica {
    fn new() -> Self {
        let plenty = 1 << 30;
        let broker = Broker::new(Limits {
            name: plenty,
            pattern: plenty,
            payload: plenty,
            subscriptions: plenty,
            total_subscriptions: plenty,
            backlog: plenty,
            total_backlog: plenty,
            min_read_rate: plenty,
        });
        let mut subscriber = broker.connect(([127, 0, 0, 1], 1).into(), Format::Resp2);
        subscriber.subscribe(Namespace::Pattern, b"*").unwrap();
        let sink = Arc::new(Local(Arc::clone(&broker)));
        let machine = Store::new(1 << 20, 0).machine(broker, sink, Vec::new());
        Self {
            machine,
            subscriber,
        }
    }

    /// The replies, if a client waits for them here, and the events.
    fn apply(&mut self, index: u64, level: u32, data: &Bytes, is_heard: bool) -> (String, Vec<u8>) {
        let local = is_heard.then(Box::<Outcome>::default);
        let mut proposals = [Proposal {
            data: data.clone(),
            local,
        }];
        let entry = CommittedEntry {
            index,
            time_ms: 1000 + index * 10,
            level,
            replay: false,
            proposals: &mut proposals,
        };
        self.machine.apply(entry).unwrap();
        let outcome = proposals[0].local.take().unwrap_or_default();
        let replies = format!(
            "{:?} {}",
            Vec::from_iter(outcome.answer.replies()),
            outcome.unrun
        );
        let (outbox, mut events) = (self.subscriber.outbox(), Vec::new());
        while let Poll::Ready(Ok(taken)) = outbox.poll_take(&mut Context::from_waker(Waker::noop()))
        {
            events.extend(taken.slices().flatten());
        }
        outbox.written(events.len());
        (replies, events)
    }

    fn snapshot(&mut self, level: u32) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.machine.snapshot(level).write(&mut bytes).unwrap();
        bytes
    }
}

fn encode(line: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    put_command(&mut bytes, &Vec::from_iter(line.split(' ')));
    bytes
}

/// A key command's flags and array form.
fn random_command(random: &mut Rng, level: u32) -> (u16, Vec<u8>) {
    let (key, hash, ms) = (random.u8(..200), random.u8(..3), random.u16(1..400));
    let fields = |random: &mut Rng, value| {
        String::from_iter((0..20).map(|_| format!(" f{}{value}", random.u8(..))))
    };
    let line = match random.u8(..if level < STREAM_LEVEL { 20 } else { 30 }) {
        0..4 => format!("SET k{key} {ms}"),
        4..6 => format!("SET k{key} v PX {ms}"),
        6 => format!("INCR k{key}"),
        7 => format!("GET k{key}"),
        8 => format!("RENAME k{key} k{ms}"),
        9 => format!("COPY h{hash} k{key} REPLACE"),
        10..13 => format!("HSET h{hash}{}", fields(random, " v")),
        13 => format!("HDEL h{hash}{}", fields(random, "")),
        14 => format!("HPEXPIRE h{hash} {ms} FIELDS 20{}", fields(random, "")),
        15 => format!("HGETALL h{hash}"),
        16 => format!("HRANDFIELD h{hash} 5 WITHVALUES"),
        17 => format!("HSCAN h{hash} 0"),
        20.. => random_stream_command(random),
        18 | 19 => random
            .choice(["KEYS *", "SCAN 0", "RANDOMKEY", "SWAPDB 0 1"])
            .unwrap()
            .into(),
    };
    let words = Vec::from_iter(line.split(' ').map(str::as_bytes));
    (Command::of(&words).unwrap().flags, encode(&line))
}

fn random_stream_command(random: &mut Rng) -> String {
    let (s, c, n) = (random.u8(..2), random.u8(..3), random.u8(1..60));
    let ids = String::from_iter((0..5).map(|_| format!(" 1-{}", random.u8(..))));
    match random.u8(..20) {
        0..5 => format!("XADD s{s} 1-* f {n}"),
        5 => format!("XADD auto IDMP p{c} {n} MAXLEN 30 * f v"),
        6 => format!("XGROUP CREATE s{s} g 0 MKSTREAM"),
        7 | 8 => format!("XREADGROUP GROUP g c{c} COUNT 3 STREAMS s{s} >"),
        9 => format!("XREADGROUP GROUP g c{c} COUNT 3 CLAIM {n} STREAMS s{s} >"),
        10 => format!("XREADGROUP GROUP g c{c} STREAMS s{s} 0"),
        11 => format!("XACK s{s} g{ids}"),
        12 => format!("XNACK s{s} g FAIL IDS 5{ids}"),
        13 => format!("XACKDEL s{s} g ACKED IDS 5{ids}"),
        14 => format!("XCLAIM s{s} g c{c} 0{ids} IDLE {n}"),
        15 => format!("XAUTOCLAIM s{s} g c{c} {n} 0 COUNT 2"),
        16 => format!("XTRIM s{s} DELREF MAXLEN 1{n}"),
        17 => format!("XDEL s{s}{ids}"),
        18 => "XINFO STREAM auto".into(),
        _ => format!("XINFO STREAM s{s} FULL"),
    }
}

/// Adds whatever the batch says that it takes.
fn random_request(random: &mut Rng, level: u32) -> Request {
    let mut batch = Batch::new(random.u8(..2), level);
    for _ in 0..random.usize(1..30) {
        let (flags, command) = random_command(random, level);
        match random.u8(..10) {
            0 if batch.takes_group(flags, 0) => {
                batch.begin_transaction(false);
                batch.add_key(flags, &command);
                batch.add_unwatch();
                batch.add_publish(&encode("PUBLISH news committed"));
                batch.end_transaction();
            }
            1 if !batch.is_empty() => _ = batch.add_publish(&encode("PUBLISH news between")),
            2 if !batch.is_empty() => batch.add_select(&encode("SELECT 1")),
            3 if batch.is_mixed() => batch.add_watch(&encode("WATCH h0")),
            _ if batch.takes_key(flags, 0) => batch.add_key(flags, &command),
            _ => {}
        }
    }
    request_for(&batch, random.u64(1..))
}

fn request_for(batch: &Batch<'_>, seed: u64) -> Request {
    Request {
        commands: batch.remaining().to_vec().into(),
        keyspace_bytes: 1 << 30,
        value_bytes: 1 << 20,
        name_bytes: 64,
        seed,
        set_flags: Some(NotifyFlags::parse(b"KEAmnS").unwrap().0),
        ..Request::of(batch)
    }
}

#[tokio::test]
async fn three_replicas_give_the_same_replies_events_and_snapshots() {
    for (seed, level) in [(1, 1), (2, 2), (3, 2)] {
        let mut random = Rng::with_seed(seed);
        let [mut first, mut restarting, mut unheard] = [(); 3].map(|()| Replica::new());
        let mut heard = 0;
        for index in 1..=150 {
            let data = prost::Message::encode_to_vec(&random_request(&mut random, level)).into();
            let (replies, events) = first.apply(index, level, &data, true);
            let (same_replies, same_events) = restarting.apply(index, level, &data, true);
            assert_eq!(replies, same_replies, "seed {seed}, entry {index}");
            assert!(events == same_events && events == unheard.apply(index, level, &data, false).1);
            heard += events.len();
            if index % 25 == 0 {
                let snapshot = first.snapshot(level);
                assert!(
                    snapshot == restarting.snapshot(level) && snapshot == unheard.snapshot(level)
                );
                restarting = Replica::new();
                let from = SnapshotInfo {
                    index,
                    level,
                    gap: false,
                };
                restarting
                    .machine
                    .restore(&mut &snapshot[..], from)
                    .unwrap();
            }
        }
        assert!(heard > 10_000);
    }
}

#[test]
fn at_the_first_level_a_request_holds_only_what_the_first_release_applies() {
    let mut random = Rng::with_seed(1);
    for _ in 0..1000 {
        let request = random_request(&mut random, 1);
        assert_eq!(request.level, 0);
        let mut steps = Steps::new(&request.commands, false);
        steps.in_transaction = true;
        while let Some(step) = steps.next(&Answer::default()) {
            let may_be_in_transaction = matches!(step, Step::Publish(_) | Step::Select(_));
            assert!(
                matches!(step, Step::Key(_)) || request.is_transaction && may_be_in_transaction
            );
        }
    }
}
