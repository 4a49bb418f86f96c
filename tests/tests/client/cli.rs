use std::process::Stdio;

use belfry_tests::{Cluster, Node, Ports, belfry, eventually, within};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};

use crate::{connect, delivery, text};

pub fn command(node: &Node, args: &[&str]) -> Command {
    let mut command = Command::from(belfry());
    command
        .args(args)
        .env("BELFRY_CLIENT_NODE", node.grpc_address.to_string());
    command
}

#[derive(Debug)]
pub struct Finished {
    pub code: i32,
    pub out: Vec<u8>,
    pub err: String,
}

impl Finished {
    pub fn json(&self) -> Vec<Value> {
        let lines = str::from_utf8(&self.out).unwrap().lines();
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }
}

pub struct Running {
    pub child: Child,
    notices: BufReader<ChildStderr>,
}

impl Running {
    pub fn spawn(command: &mut Command) -> Self {
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn().unwrap();
        let notices = BufReader::new(child.stderr.take().unwrap());
        Self { child, notices }
    }

    /// A `sub` or `watch` that has said that it is live.
    pub async fn live(node: &Node, args: &[&str]) -> Self {
        let mut running = Self::spawn(&mut command(node, args));
        let notice = running.notice().await;
        assert!(
            matches!(&*notice, "belfry: subscribed\n" | "belfry: watching\n"),
            "{notice}"
        );
        running
    }

    pub async fn notice(&mut self) -> String {
        let mut line = String::new();
        let read = within("a notice", self.notices.read_line(&mut line)).await;
        assert!(read.unwrap() > 0, "the command ended");
        line
    }

    pub async fn finish(mut self) -> Finished {
        let mut err = String::new();
        let both = async {
            tokio::join!(
                self.child.wait_with_output(),
                self.notices.read_to_string(&mut err)
            )
        };
        let output = within("the command to end", both).await.0.unwrap();
        Finished {
            code: output.status.code().unwrap(),
            out: output.stdout,
            err,
        }
    }
}

pub async fn run(command: &mut Command, input: &[u8]) -> Finished {
    let mut running = Running::spawn(command);
    let mut stdin = running.child.stdin.take().unwrap();
    // The command may rightly stop before it has read everything.
    let feed = async move { drop(stdin.write_all(input).await) };
    tokio::join!(feed, running.finish()).1
}

#[tokio::test]
async fn sub_prints_readable_lines_json_or_raw_bytes() {
    let cluster = Cluster::of(2).start().await;
    let sub = async |flags: &[&str]| {
        let args = [&["sub", "a", "-p", "b*", "--count", "2"], flags].concat();
        Running::live(&cluster[1], &args).await
    };
    let (readable, json, raw) = (
        sub(&[]).await,
        sub(&["--json"]).await,
        sub(&["--raw"]).await,
    );

    let first = run(
        &mut command(
            &cluster[0],
            &["pub", "--ack=cluster", "a", "é \"1\"\n\x1b\u{9b}"],
        ),
        b"",
    )
    .await;
    assert_eq!((first.code, &*first.out, &*first.err), (0, &b"3\n"[..], ""));
    run(
        &mut command(&cluster[0], &["pub", "b1", "--whole"]),
        b"\xff\r\n",
    )
    .await;

    let readable = readable.finish().await;
    assert_eq!((readable.code, &*readable.err), (0, ""));
    let expected = "a: é \"1\"\\n\\x1b\\xc2\\x9b\nb1: \\xff\\r\\n\n";
    assert_eq!(str::from_utf8(&readable.out), Ok(expected));
    assert_eq!(
        raw.finish().await.out,
        b"\xc3\xa9 \"1\"\n\x1b\xc2\x9b\n\xff\r\n\n"
    );
    let json = json.finish().await;
    assert!(!json.out.contains(&0x9b));
    let expected = [
        json!({"channel": "a", "payload": "é \"1\"\n\x1b\u{9b}"}),
        json!({"channel": "b1", "pattern": "b*", "payload_base64": "/w0K"}),
    ];
    assert_eq!(json.json(), expected);
}

#[tokio::test]
async fn lines_pass_through_pub_and_sub_however_they_were_saved() {
    let cluster = Cluster::of(2).start().await;
    let lines: Vec<_> = (0..50_000).map(|number| "x".repeat(number % 30)).collect();
    let clean = lines.join("\n") + "\n";
    for input in [clean.clone(), format!("\u{feff}{}", lines.join("\r\n"))] {
        let sub = Running::live(&cluster[1], &["sub", "c", "--raw", "-c", "50000"]).await;
        let mut publish = command(&cluster[0], &["pub", "c"]);
        let (published, heard) = tokio::join!(run(&mut publish, input.as_bytes()), sub.finish());
        assert_eq!(published.code, 0, "{published:?}");
        assert!(heard.out == clean.as_bytes());
    }
}

#[tokio::test]
async fn pub_reports_a_bad_line_at_once_and_publishes_the_others() {
    let cluster = Cluster::of(1).args(["--max-payload", "1KiB"]).start().await;
    let mut heard = connect(&*cluster).await.subscribe("c").await.unwrap();
    let long = "x".repeat(2000);

    let mut running = Running::spawn(&mut command(&cluster[0], &["pub", "c"]));
    let mut stdin = running.child.stdin.take().unwrap();
    stdin
        .write_all(format!("1\n{long}\n").as_bytes())
        .await
        .unwrap();
    assert!(running.notice().await.starts_with("belfry: line 2: "));
    stdin.write_all(b"3").await.unwrap();
    drop(stdin);
    let finished = running.finish().await;
    assert_eq!(
        (finished.code, &*finished.err),
        (1, "belfry: 1 of 3 lines failed\n")
    );

    // An endless line is refused without waiting for its end.
    let mut limited = command(&cluster[0], &["pub", "c", "--max-payload", "1KiB"]);
    let mut running = Running::spawn(&mut limited);
    let mut stdin = running.child.stdin.take().unwrap();
    stdin
        .write_all(format!("4\n{long}").as_bytes())
        .await
        .unwrap();
    let finished = running.finish().await;
    assert!(
        finished.code == 1 && finished.err.contains("line 2"),
        "{finished:?}"
    );

    for expected in ["1", "3", "4"] {
        assert_eq!(text(&mut heard).await, expected);
    }
    assert_eq!(run(limited.arg("--whole"), long.as_bytes()).await.code, 1);
    run(&mut limited, &long.as_bytes()[..1024]).await;
    assert_eq!(delivery(&mut heard).await.unwrap().payload.len(), 1024);
}

#[tokio::test]
async fn sub_tells_of_a_gap_and_ends_quietly_on_a_closed_pipe() {
    let cluster = Cluster::of(1).start().await;
    let mut restarted = Running::live(&cluster[0], &["sub", "a"]).await;
    cluster[0].restart().await;
    while !restarted.notice().await.contains("may have been missed") {}

    let client = connect(&*cluster).await;
    for format in ["--raw", "--json"] {
        let mut sub = Running::live(&cluster[0], &["sub", "b", format]).await;
        drop(sub.child.stdout.take());
        // Another test's child may hold the pipe open for a moment, between fork and exec.
        eventually("the command to end", async || {
            client.publish("b", vec![b'x'; 100_000]).await.unwrap();
            sub.child.try_wait().unwrap().is_some()
        })
        .await;
        let finished = sub.finish().await;
        assert_eq!((finished.code, &*finished.err), (0, ""));
    }
}

#[tokio::test]
async fn watch_prints_a_snapshot_and_changes_and_resumes() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let client = connect(&*cluster).await.db(1);
    client.set("k1", "old").await.unwrap();
    let args = ["watch", "k", "--prefix", "--db", "1"];
    let watch = Running::live(
        &cluster[0],
        &[&args[..], &["--snapshot", "-c", "4"]].concat(),
    )
    .await;
    client
        .hash_set("k2", [("a", "1"), ("b", "2")])
        .await
        .unwrap();
    client.hash_delete("k2", ["a"]).await.unwrap();
    client.set("k1", b"\xff").await.unwrap();

    let expected = "0 snapshot k1 old\n2 hset k2 a=1 b=2\n3 hdel k2 a\n4 set k1 \\xff\n";
    let finished = watch.finish().await;
    assert_eq!(str::from_utf8(&finished.out), Ok(expected));
    let (_, history) = finished.err.trim_end().split_once("ends at 1@").unwrap();
    let at = |revision: u64| format!("{revision}@{history}");
    let json = async |flags: &[&str]| {
        let args = [&args[..], &["--json"], flags].concat();
        run(&mut command(&cluster[0], &args), b"").await
    };
    let expected = [
        json!({"revision": 3, "position": at(3), "event": "hdel", "kind": "fields_deleted",
               "key": "k2", "fields": [{"name": "a"}]}),
        json!({"revision": 4, "position": at(4), "event": "set", "kind": "set", "key": "k1",
               "value_base64": "/w=="}),
    ];
    for after in ["2", &at(2)] {
        assert_eq!(json(&["--after", after, "-c", "2"]).await.json(), expected);
    }

    let foreign = json(&["--after", "2@1234"]).await;
    let [gap] = &foreign.json()[..] else {
        panic!("{foreign:?}");
    };
    assert_eq!((foreign.code, &gap["event"]), (1, &json!("gap")));
    assert!(foreign.err.contains("from another cluster"), "{foreign:?}");
}

#[tokio::test]
async fn watch_prints_its_notices_as_json_records() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let node = &cluster[0];
    node.resp().await.call(&["SET", "k", "v"]).await;
    let mut watch = Running::live(node, &["watch", "k", "--snapshot", "--json"]).await;
    let mut lines = BufReader::new(watch.child.stdout.take().unwrap()).lines();
    let mut record = async || -> Value {
        let line = within("a record", lines.next_line()).await;
        serde_json::from_str(&line.unwrap().unwrap()).unwrap()
    };
    assert_eq!(record().await, json!({"event": "snapshot_start"}));
    let row = json!({"event": "snapshot", "kind": "set", "key": "k", "value": "v"});
    assert_eq!(record().await, row);
    let end = record().await;
    assert_eq!(end["event"], "snapshot_end");
    assert!(end["position"].as_str().unwrap().starts_with("1@"));

    node.kill();
    assert_eq!(record().await["event"], "reconnecting");
    node.wipe();
    node.start().await;
    assert_eq!(record().await["event"], "reconnected");
    while record().await["event"] != "gap" {}
    let finished = watch.finish().await;
    assert_eq!((finished.code, finished.err.lines().count()), (1, 1));
}

#[tokio::test]
async fn exit_codes_and_errors_are_conventional() {
    let belfry = async |args: &[&str]| run(Command::from(belfry()).args(args), b"").await;
    let version = format!("belfry {}\n", env!("CARGO_PKG_VERSION"));
    assert_eq!(belfry(&["--version"]).await.out, version.as_bytes());
    let completions = belfry(&["completions", "bash"]).await;
    assert!(
        str::from_utf8(&completions.out)
            .unwrap()
            .contains("--password-file")
    );
    assert_eq!(belfry(&["sub"]).await.code, 2);

    let ports = Ports::claim();
    let nowhere = ports.address(0).to_string();
    for (node, advice) in [
        (&*nowhere, "belfry dev"),
        ("redis://localhost", "HOST:PORT"),
    ] {
        let failed = belfry(&["pub", "c", "m", "--node", node]).await;
        assert_eq!(
            (failed.code, failed.out.len(), failed.err.lines().count()),
            (1, 0, 1)
        );
        assert!(
            failed.err.contains(node) && failed.err.contains(advice),
            "{failed:?}"
        );
    }
}
