//! Clients on every node, while the leader is killed again and again.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use belfry_tests::*;
use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};
use tokio::time::sleep;

use crate::support::*;

/// The last is only ever incremented, so its value counts its events.
const KEYS: [&str; 3] = ["a", "b", "count"];

/// `None` is a reply that never came.
#[derive(Clone, Debug)]
enum Step {
    Set(i64),
    Incr(Option<i64>),
    Get(i64),
}

#[derive(Clone, Debug)]
struct Registers;

impl Model for Registers {
    type State = i64;
    type Op = (&'static str, Step);
    type Metadata = ();

    fn partition_operations(history: &[Operation<Self>]) -> Vec<Vec<Operation<Self>>> {
        let of_key = |key| {
            history
                .iter()
                .filter(|call| call.op.0 == key)
                .cloned()
                .collect()
        };
        KEYS.map(of_key).into()
    }

    fn init() -> i64 {
        0
    }

    fn step(&value: &i64, (_, step): &Self::Op) -> (bool, i64) {
        match *step {
            Step::Set(new) => (true, new),
            Step::Incr(reply) => (reply.is_none_or(|reply| reply == value + 1), value + 1),
            Step::Get(reply) => (reply == value, value),
        }
    }
}

fn operation(
    key: &'static str,
    step: Step,
    call_time: i64,
    return_time: i64,
) -> Operation<Registers> {
    Operation {
        client_id: None,
        call_time,
        return_time,
        op: (key, step),
        metadata: None,
    }
}

fn number(reply: &Value) -> i64 {
    match reply {
        Value::Integer(number) => *number,
        Value::Bulk(digits) => str::from_utf8(digits).unwrap().parse().unwrap(),
        Value::Null => 0,
        other => panic!("not a number: {other:?}"),
    }
}

#[derive(Default)]
struct Record {
    history: Vec<Operation<Registers>>,
    /// The events of acknowledged writes to keys that are written just once.
    marks: Vec<String>,
}

/// One command, perhaps in a transaction or behind a publish.
struct Call {
    key: &'static str,
    /// With a placeholder for its reply. `None` sets a mark.
    step: Option<Step>,
    line: String,
    around: (&'static str, &'static str),
}

impl Call {
    fn random(random: &mut fastrand::Rng, mark: String) -> Self {
        let (key, value) = (
            KEYS[random.usize(..KEYS.len())],
            random.i64(1..1_000_000) * 1000,
        );
        let (step, line) = match random.u8(..6) {
            0 => (None, format!("SET {mark} 0")),
            1 if key != "count" => (Some(Step::Set(value)), format!("SET {key} {value}")),
            1..=3 => (Some(Step::Incr(None)), format!("INCR {key}")),
            _ => (Some(Step::Get(0)), format!("GET {key}")),
        };
        let arounds = [
            ("", ""),
            ("", ""),
            ("MULTI\r\n", "EXEC\r\n"),
            ("PUBLISH nobody x\r\n", ""),
        ];
        let around = random.choice(arounds).unwrap();
        Self {
            key,
            step,
            line,
            around,
        }
    }

    fn input(&self) -> String {
        format!("{}{}\r\n{}", self.around.0, self.line, self.around.1)
    }

    async fn reply(&self, client: &mut Resp) -> std::io::Result<Value> {
        for _ in 1..self.input().lines().count() {
            client.try_read().await?;
        }
        Ok(match client.try_read().await? {
            Value::Array(mut replies) => replies.remove(0),
            reply => reply,
        })
    }
}

/// One with an odd seed pipelines.
async fn client(seed: u64, address: SocketAddr, epoch: Instant, stop: Arc<AtomicBool>) -> Record {
    let (mut random, mut record) = (fastrand::Rng::with_seed(seed), Record::default());
    let now = || epoch.elapsed().as_nanos() as i64;
    let mut connection = None;
    for turn in 0.. {
        if stop.load(SeqCst) {
            break;
        }
        sleep(Duration::from_millis(random.u64(0..8))).await;
        let Some(client) = &mut connection else {
            connection = Resp::try_connect(address).await.ok();
            continue;
        };
        let depth = if seed.is_multiple_of(2) {
            1
        } else {
            random.usize(2..6)
        };
        let calls: Vec<_> = (0..depth)
            .map(|at| Call::random(&mut random, format!("mark:{seed}:{turn}:{at}")))
            .collect();
        let called = now();
        let input: String = calls.iter().map(Call::input).collect();
        let mut is_open = client.try_send_raw(input.as_bytes()).await.is_ok();
        let mut last_count = 0;
        for call in calls {
            let reply = match is_open {
                true => within("a reply", call.reply(client)).await.ok(),
                false => None,
            };
            is_open = reply.is_some();
            let reply = match reply {
                // The node promises that this one was not applied.
                Some(Value::Error(error)) if error.starts_with("CLUSTERDOWN") => continue,
                Some(Value::Error(error)) if error.starts_with("UNKNOWN") => None,
                Some(Value::Error(error)) => panic!("{}: {error}", call.line),
                reply => reply,
            };
            let returned = reply.as_ref().map_or(i64::MAX, |_| now());
            let step = match (call.step, reply) {
                (None, reply) => {
                    record
                        .marks
                        .extend(reply.map(|_| call.line.replace("SET", "set").replace(" 0", "")));
                    continue;
                }
                (Some(Step::Incr(_)), reply) => Step::Incr(reply.as_ref().map(number)),
                (Some(Step::Get(_)), Some(reply)) => Step::Get(number(&reply)),
                (Some(Step::Get(_)), None) => continue,
                (Some(set), _) => set,
            };
            // The checker lets a pipeline's commands take effect in any order, which they must not.
            if let ("count", Step::Incr(Some(count)) | Step::Get(count)) = (call.key, &step) {
                assert!(std::mem::replace(&mut last_count, *count) <= *count);
            }
            record
                .history
                .push(operation(call.key, step, called, returned));
        }
        if !is_open {
            connection = None;
        }
    }
    record
}

fn is_mark(event: &str) -> bool {
    event.starts_with("set mark:")
}

/// Lays the subscribers' overlapping stretches along one line, on which they must all agree.
fn merge(stretches: &[Events]) -> Vec<String> {
    let mut line = stretches[0].seen();
    for stretch in stretches[1..].iter().map(Events::seen) {
        let mark = stretch.iter().position(|event| is_mark(event)).unwrap();
        let place = line.iter().position(|event| *event == stretch[mark]);
        let start = place.expect("an overlap") - mark;
        let shared = stretch.len().min(line.len() - start);
        assert_eq!(line[start..][..shared], stretch[..shared]);
        line.extend_from_slice(&stretch[shared..]);
    }
    line
}

#[tokio::test]
async fn history_and_events_survive_the_deaths_of_leaders() {
    let cluster = Cluster::of(3).args(NOTIFY).start_with_quorum().await;
    let mut stretches = Vec::new();
    for node in cluster.iter() {
        stretches.push(Events::on(node).await);
    }
    let mut current = [0, 1, 2];
    let (epoch, stop) = (Instant::now(), Arc::new(AtomicBool::new(false)));
    let clients = (0..6).map(|seed| {
        let address = cluster[seed % 3].resp_address;
        tokio::spawn(client(seed as u64, address, epoch, stop.clone()))
    });
    let clients: Vec<_> = clients.collect();
    let more_marks = async |events: &Events| {
        let marks = || events.seen().iter().filter(|event| is_mark(event)).count();
        let goal = marks() + 20;
        eventually("more writes", async || marks() >= goal).await;
    };

    more_marks(&stretches[0]).await;
    for round in 0..if full_size() { 20 } else { 4 } {
        let victim = leader(&cluster).await;
        cluster[victim].kill();
        // A leader that is back at once stands again itself; otherwise the others elect one.
        if round % 4 != 3 {
            more_marks(&stretches[current[(victim + 1) % 3]]).await;
        }
        cluster[victim].start().await;
        current[victim] = stretches.len();
        stretches.push(Events::on(&cluster[victim]).await);
        more_marks(&stretches[current[victim]]).await;
    }
    stop.store(true, SeqCst);
    let mut all = Record::default();
    for client in clients {
        let record = client.await.unwrap();
        all.history.extend(record.history);
        all.marks.extend(record.marks);
    }
    assert_eq!(
        check_operations_timeout(&all.history, patience()),
        CheckResult::Ok
    );

    call(&cluster[0], &["SET", "end", ""]).await;
    for index in current {
        stretches[index].through("set end").await;
    }
    let mut times = BTreeMap::new();
    for event in merge(&stretches) {
        *times.entry(event).or_insert(0) += 1;
    }
    let marks = times.iter().filter(|(event, _)| is_mark(event));
    let once: BTreeSet<_> = marks.map(|(event, times)| (event, *times)).collect();
    assert!(
        once.iter().all(|(_, times)| *times == 1),
        "an event came twice"
    );
    assert!(
        all.marks.iter().all(|mark| times.contains_key(mark)),
        "an event was lost"
    );
    assert_eq!(
        times["incrby count"],
        number(&call(&cluster[0], &["GET", "count"]).await)
    );
    println!(
        "{} operations checked, {} marks",
        all.history.len(),
        all.marks.len()
    );
}

#[test]
fn the_model_rejects_a_stale_read_and_a_double_increment() {
    for second in [Step::Get(0), Step::Incr(Some(3))] {
        let history = [
            operation("a", Step::Incr(Some(1)), 0, 1),
            operation("a", second, 2, 3),
        ];
        assert_eq!(
            check_operations_timeout(&history, patience()),
            CheckResult::Illegal
        );
    }
}
