use std::ffi::OsStr;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use belfry_proto::v1::cluster_client::ClusterClient;
use belfry_proto::v1::{Role, StatusRequest, StatusResponse};
use belfry_tests::*;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::sleep;

pub const NOTIFY: [&str; 2] = ["--notify-keyspace-events", "EA"];

pub async fn status(node: &Node) -> StatusResponse {
    let mut client = ClusterClient::new(node.grpc().await);
    let response = within("the cluster's status", client.status(StatusRequest {})).await;
    response.unwrap().into_inner()
}

/// The index of the running node that leads.
pub async fn leader(cluster: &Cluster) -> usize {
    eventually_some("a leader", async || {
        for (index, node) in cluster.iter().enumerate() {
            if node.is_running() {
                let status = status(node).await;
                if status.leader_id == status.node_id {
                    return Some(index);
                }
            }
        }
        None
    })
    .await
}

/// Waits until every running node knows of this many members, and of as many voters as may be.
pub async fn has_members(cluster: &Cluster, count: usize) {
    for node in cluster.running() {
        eventually(&format!("{count} members"), async || {
            let members = status(node).await.members;
            let voters = members
                .iter()
                .filter(|member| member.role() != Role::Learner);
            members.len() == count && voters.count() == count.min(5)
        })
        .await;
    }
}

/// The reply to a command that is safe to repeat, once the node gives one that is no error.
pub async fn call(node: &Node, command: &[&str]) -> Value {
    let mut client = node.resp().await;
    eventually_some(command[0], async || {
        Some(client.call(command).await).filter(|reply| !matches!(reply, Value::Error(_)))
    })
    .await
}

pub fn error_of(reply: Value) -> String {
    match reply {
        Value::Error(message) => message,
        other => panic!("expected an error, got {other:?}"),
    }
}

/// A value that differs for each key.
pub fn value_of(number: usize, bytes: usize) -> String {
    format!("{number:08}").repeat(bytes / 8)
}

/// Sets `key:0` and so on.
pub async fn fill(node: &Node, keys: usize, bytes: usize) {
    let mut client = node.resp().await;
    let numbers: Vec<_> = (0..keys).collect();
    for numbers in numbers.chunks(16) {
        let set = |&number| {
            [
                "SET".into(),
                format!("key:{number}"),
                value_of(number, bytes),
            ]
        };
        let commands: Vec<[String; 3]> = numbers.iter().map(set).collect();
        for reply in client.pipeline(&commands).await {
            assert_eq!(reply, ok());
        }
    }
}

pub async fn assert_filled(node: &Node, keys: usize, bytes: usize) {
    call(node, &["DBSIZE"]).await;
    let mut client = node.resp().await;
    let numbers: Vec<_> = (0..keys).collect();
    for numbers in numbers.chunks(64) {
        let get = |number| ["GET".into(), format!("key:{number}")];
        let commands: Vec<[String; 2]> = numbers.iter().map(get).collect();
        for (&number, reply) in numbers.iter().zip(client.pipeline(&commands).await) {
            assert!(
                reply == bulk(value_of(number, bytes)),
                "key:{number} is wrong"
            );
        }
    }
}

/// Asserts that a publish on each running node reaches a subscriber on each.
pub async fn assert_pubsub_works(cluster: &Cluster) {
    let (mut subscribers, mut publishers) = (Vec::new(), Vec::new());
    for node in cluster.running() {
        subscribers.push(Subscriber::channel(node, Api::Resp, "everywhere").await);
        publishers.push(Publisher::connect(node, Api::Resp, "everywhere").await);
    }
    for publisher in &mut publishers {
        publisher.publish(10).await;
    }
    for subscriber in subscribers {
        subscriber.assert_complete(&publishers).await;
    }
}

/// Runs `belfry cluster ...`, and gives its standard output, or its standard error if it fails.
pub async fn cluster_command(args: &[&dyn AsRef<OsStr>]) -> Result<String, String> {
    let mut command = belfry();
    command.arg("cluster").args(args);
    run(command).await
}

pub async fn run(command: Command) -> Result<String, String> {
    let mut command = tokio::process::Command::from(command);
    let output = within("belfry to exit", command.kill_on_drop(true).output()).await;
    let output = output.unwrap();
    match output.status.success() {
        true => Ok(String::from_utf8(output.stdout).unwrap()),
        false => Err(String::from_utf8(output.stderr).unwrap()),
    }
}

/// Increments one key in the background. Every reply must be the next number.
pub struct Counter {
    count: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    task: JoinHandle<()>,
}

impl Counter {
    pub async fn start(node: &Node, key: &str) -> Self {
        let (count, stop) = (
            Arc::new(AtomicU64::new(0)),
            Arc::new(AtomicBool::new(false)),
        );
        let (mut client, key) = (node.resp().await, key.to_owned());
        let (counted, stopped) = (count.clone(), stop.clone());
        let task = tokio::spawn(async move {
            while !stopped.load(SeqCst) {
                let next = counted.load(SeqCst) + 1;
                assert_eq!(
                    client.call(&["INCR", &key]).await,
                    Value::Integer(next as i64)
                );
                counted.store(next, SeqCst);
                sleep(Duration::from_millis(5)).await;
            }
        });
        Self { count, stop, task }
    }

    pub async fn advanced(&self) {
        let goal = self.count.load(SeqCst) + 5;
        eventually("more increments", async || {
            assert!(!self.task.is_finished(), "an increment failed");
            self.count.load(SeqCst) >= goal
        })
        .await;
    }

    /// Gives the key's value.
    pub async fn stop(self) -> Value {
        self.advanced().await;
        self.stop.store(true, SeqCst);
        self.task.await.unwrap();
        bulk(self.count.load(SeqCst).to_string())
    }
}

/// The key events that one RESP subscriber gets, each as `"EVENT KEY"`.
pub struct Events(Arc<Mutex<Vec<String>>>);

impl Events {
    pub async fn on(node: &Node) -> Self {
        const PREFIX: &str = "__keyevent@0__:";
        let mut client = node.resp().await;
        client.call(&["PSUBSCRIBE", &format!("{PREFIX}*")]).await;
        let seen = Arc::new(Mutex::new(Vec::new()));
        let events = Self(seen.clone());
        tokio::spawn(async move {
            while let Ok(Value::Array(parts)) = client.try_read().await {
                let [_, _, Value::Bulk(channel), Value::Bulk(key)] = parts.as_slice() else {
                    panic!("not a message: {parts:?}");
                };
                let event = channel[PREFIX.len()..].escape_ascii();
                seen.lock().push(format!("{event} {}", key.escape_ascii()));
            }
        });
        events
    }

    pub fn seen(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    /// All that has come, once `event` has.
    pub async fn through(&self, event: &str) -> Vec<String> {
        eventually(event, async || {
            self.0.lock().iter().any(|seen| seen == event)
        })
        .await;
        self.seen()
    }
}

/// The folders in a node's data directory whose names start with `prefix`.
pub fn folders(node: &Node, prefix: &str) -> Vec<std::path::PathBuf> {
    let entries = std::fs::read_dir(node.data_dir()).unwrap().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    named.map(|entry| entry.path()).collect()
}

/// Waits until `/readyz` has this status and says `words`.
pub async fn readiness_becomes(node: &Node, status: u16, words: &str) {
    eventually(&format!("/readyz to be {status}: {words}"), async || {
        let response = node.try_get("/readyz").await;
        response.is_ok_and(|response| response.status == status && response.body.contains(words))
    })
    .await;
}

pub fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items,
        other => panic!("expected an array, got {other:?}"),
    }
}

/// Waits until a snapshot covers all that has been written so far. Snapshots must be frequent.
pub async fn snapshot_taken(node: &Node) {
    let (marker, path) = ("written last", node.data_dir().join("snapshot"));
    call(node, &["SET", marker, ""]).await;
    eventually("a snapshot", async || {
        call(node, &["SET", "filler", &"x".repeat(64 << 10)]).await;
        let snapshot = std::fs::read(&path).unwrap_or_default();
        String::from_utf8_lossy(&snapshot).contains(marker)
    })
    .await;
    call(node, &["DEL", marker, "filler"]).await;
}
