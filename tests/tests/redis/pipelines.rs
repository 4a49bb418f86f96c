//! A pipeline of any mix gives what its commands give one at a time, and shares log entries.

use belfry_resp::put_command;
use belfry_tests::{Cluster, Node, Resp, Value, bulk, full_size, ok};
use fastrand::Rng;

use crate::run;

fn encode(line: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    put_command(&mut bytes, &Vec::from_iter(line.split(' ')));
    bytes
}

/// Input that gets one reply.
fn random_input(random: &mut Rng, in_transaction: &mut bool) -> Vec<u8> {
    let (key, other, n) = (random.u8(..4), random.u8(..4), random.u16(..1000));
    let channel = random.choice(["own", "news", "nobody"]).unwrap();
    let line = match random.u8(..48) {
        0..6 => format!("SET k{key} {n}"),
        6..9 => format!("INCR k{key}"),
        9..13 => format!("GET k{key}"),
        13 => format!("DEL k{key} k{other}"),
        14 => format!("HSET k{key} f{other} {n}"),
        15 => format!("HGETALL k{key}"),
        16 => format!("RENAME k{key} k{other}"),
        17 => format!("KEYS k{key}"),
        // Enough to make the store pause in the middle of a batch.
        18 => "MGET large large".into(),
        19..26 => format!("PUBLISH {channel} {n}"),
        26 => format!("SPUBLISH {channel} {n}"),
        27 => format!("ECHO {n}"),
        28 => format!("SELECT {}", random.choice([0, 0, 1, 99]).unwrap()),
        29 | 30 => format!("WATCH k{key}"),
        31 => "UNWATCH".into(),
        32 => {
            let names = random.choice(["SUBSCRIBE own", "PSUBSCRIBE __keyspace*"]);
            format!(
                "{}{}",
                random.choice(["", "", "UN"]).unwrap(),
                names.unwrap()
            )
            .replace("UNP", "PUN")
        }
        33 => format!("PUBSUB NUMSUB {channel}"),
        34 => random
            .choice(["NOSUCH", "GET", "EXEC now", "DISCARD", "MULTI"])
            .unwrap()
            .into(),
        35 => format!(
            "CONFIG SET notify-keyspace-events {}",
            random.choice(["KEA", "KEAmn", "K$"]).unwrap()
        ),
        36 if !*in_transaction => {
            let silenced = random.choice(["INCR k0", "PUBLISH own quiet"]).unwrap();
            return ["CLIENT REPLY SKIP", silenced, "PING"].map(encode).concat();
        }
        36..40 => "PING".into(),
        _ => if *in_transaction { "EXEC" } else { "MULTI" }.into(),
    };
    match line.as_str() {
        "MULTI" => *in_transaction = true,
        "EXEC" | "EXEC now" | "DISCARD" => *in_transaction = false,
        _ => {}
    }
    match random.u8(..5) {
        0 => format!("{line}\r\n").into(),
        _ => encode(&line),
    }
}

fn is_message(frame: &Value) -> bool {
    matches!(frame, Value::Push(parts) if parts[0] == bulk("message") || parts[0] == bulk("pmessage"))
}

async fn read_replies(client: &mut Resp, count: usize, frames: &mut Vec<Value>) {
    for _ in 0..count {
        while is_message(frames.push_mut(client.read().await)) {}
    }
}

async fn listener(node: &Node, pattern: &str) -> Resp {
    let mut listener = node.resp().await;
    listener.call(&["PSUBSCRIBE", pattern]).await;
    listener
}

/// The sender's frames, what a subscriber beside it hears, and the publishes on the last node.
async fn play(cluster: &Cluster, at: usize, inputs: &[Vec<u8>], depth: usize) -> [Vec<Value>; 3] {
    let mut sender = cluster[at].resp().await;
    let reset =
        "CONFIG SET notify-keyspace-events KEA; FLUSHALL; SETRANGE large 1100000 x; HELLO 3";
    run(&mut sender, reset).await;
    let mut listeners = [
        listener(&cluster[at], "*").await,
        listener(&cluster[(at + 1) % cluster.len()], "n*").await,
    ];
    let mut frames = Vec::new();
    for inputs in inputs.chunks(depth) {
        sender.send_raw(&inputs.concat()).await;
        read_replies(&mut sender, inputs.len(), &mut frames).await;
    }
    sender
        .send_raw(&["RESET", "PUBLISH news end"].map(encode).concat())
        .await;
    read_replies(&mut sender, 2, &mut frames).await;
    let mut heard = [Vec::new(), Vec::new()];
    for (listener, heard) in listeners.iter_mut().zip(&mut heard) {
        while !matches!(heard.push_mut(listener.read().await), Value::Array(parts) if parts[3] == bulk("end"))
        {
        }
        listener.call(&["RESET"]).await;
    }
    let [near, far] = heard;
    [frames, near, far]
}

async fn compare(cluster: Cluster, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let (mut random, mut in_transaction) = (Rng::with_seed(seed), false);
        let inputs: Vec<_> = (0..120)
            .map(|_| random_input(&mut random, &mut in_transaction))
            .collect();
        let at = seed as usize % cluster.len();
        let expected = play(&cluster, at, &inputs, 1).await;
        for depth in [inputs.len(), random.usize(2..20)] {
            let got = play(&cluster, at, &inputs, depth).await;
            for (who, (got, expected)) in got.iter().zip(&expected).enumerate() {
                let same = got.iter().zip(expected).take_while(|(a, b)| a == b).count();
                let show = |frames: &[Value]| format!("{:.300}", format!("{:?}", frames.get(same)));
                assert!(
                    got == expected,
                    "seed {seed}, depth {depth}, client {who}, frame {same}: {} is not {}",
                    show(got),
                    show(expected)
                );
            }
        }
    }
}

#[tokio::test]
async fn a_random_pipeline_is_the_same_as_one_command_at_a_time() {
    let seeds = if full_size() { 200 } else { 12 };
    compare(Cluster::of(1).start_with_quorum().await, 0..seeds).await;
    compare(
        Cluster::of(3).start_with_quorum().await,
        1000..1000 + seeds / 2,
    )
    .await;
}

#[tokio::test]
async fn any_mix_shares_log_entries() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let mut client = cluster[1].resp().await;
    run(&mut client, "HELLO 3; SUBSCRIBE quiet; SET k 0").await;
    for (input, replies) in [
        (b"SET k v\r\n".to_vec(), 1),
        (
            ["MULTI", "SET k v", "PUBLISH news v", "EXEC"]
                .map(encode)
                .concat(),
            4,
        ),
        (
            ["WATCH k", "GET k", "MULTI", "SET k v", "EXEC"]
                .map(encode)
                .concat(),
            5,
        ),
        (["SET k v", "PUBLISH news v"].map(encode).concat(), 2),
        (
            ["SET k v", "PING", "NOSUCH", "SELECT 1", "GET k"]
                .map(encode)
                .concat(),
            5,
        ),
    ] {
        let before = cluster[1].metric("belfry_raft_applied_index").await;
        client.send_raw(&input.repeat(200)).await;
        read_replies(&mut client, replies * 200, &mut Vec::new()).await;
        let entries = cluster[1].metric("belfry_raft_applied_index").await - before;
        assert!(
            entries <= 10.0,
            "{entries} entries for {}",
            input.escape_ascii()
        );
    }
}

#[tokio::test]
async fn pipelined_counts_see_the_subscriptions_before_them() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let (mut client, mut far) = (cluster[0].resp().await, cluster[1].resp().await);
    run(&mut far, "SUBSCRIBE a; SSUBSCRIBE b").await;
    let round =
        "PUBSUB NUMSUB a b; SUBSCRIBE a; PUBSUB NUMSUB a; PUBSUB SHARDNUMSUB b; UNSUBSCRIBE a";
    run(&mut client, "HELLO 3").await;
    let counts = |pairs: &[(&str, i64)]| {
        Value::Array(
            pairs
                .iter()
                .flat_map(|&(name, count)| [bulk(name), Value::Integer(count)])
                .collect(),
        )
    };
    for replies in run(&mut client, &[round; 50].join("; ")).await.chunks(5) {
        assert_eq!(replies[0], counts(&[("a", 1), ("b", 0)]));
        assert_eq!(replies[2..4], [counts(&[("a", 2)]), counts(&[("b", 1)])]);
    }
}

#[tokio::test]
async fn an_argument_past_the_limit_gets_an_error_at_once_and_the_connection_goes_on() {
    let cluster = Cluster::of(1)
        .args(["--max-payload", "64KiB"])
        .start_with_quorum()
        .await;
    let mut client = cluster[0].resp().await;
    let refusal = Value::Error("ERR argument is larger than max-payload (65536 bytes)".into());
    let command = encode(&format!("SET k {} EX 100", "x".repeat(1 << 20)));
    assert_eq!(client.call(&["MULTI"]).await, ok());
    client.send_raw(&command[..100]).await;
    assert_eq!(client.read().await, refusal);
    client.send_raw(&command[100..]).await;
    let large = "x".repeat(65537);
    let commands: [&[&str]; 4] = [
        &["EXEC"],
        &["PUBLISH", "a", "b"],
        &["PUBLISH", "a", &large],
        &["EXISTS", "k"],
    ];
    let aborted =
        Value::Error("EXECABORT Transaction discarded because of previous errors.".into());
    assert_eq!(
        client.pipeline(&commands).await,
        [aborted, Value::Integer(0), refusal, Value::Integer(0)]
    );
}
