//! Producers and a group's consumer on every node, which outlive its faults and record what they
//! were told.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use belfry_tests::*;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::entries::*;
use crate::support::*;

/// Many share each sync, so that blocks fill soon on a slow machine too.
const PRODUCERS: usize = 36;

#[derive(Default)]
struct Record {
    is_over: bool,
    next_number: usize,
    added: BTreeMap<Id, usize>,
    /// Who was handed each entry.
    delivered: BTreeMap<Id, String>,
    /// An ack was sent, whatever came of it.
    ack_sent: BTreeSet<Id>,
    acked: BTreeSet<Id>,
}

type Shared = Arc<Mutex<Record>>;

struct Client(SocketAddr, Option<Resp>);

impl Client {
    /// `None` if the outcome is a failure, or unknown.
    async fn call(&mut self, command: &[impl AsRef<[u8]>]) -> Option<Value> {
        if self.1.is_none() {
            self.1 = Resp::try_connect(self.0).await.ok();
        }
        let reply = async { self.1.as_mut()?.try_call(command).await.ok() }.await;
        match reply {
            Some(Value::Error(error)) => assert!(!error.starts_with("NOGROUP"), "{error}"),
            Some(reply) => return Some(reply),
            None => self.1 = None,
        }
        sleep(Duration::from_millis(20)).await;
        None
    }
}

async fn produce(mut client: Client, record: Shared) {
    while !record.lock().is_over {
        let (number, highest) = {
            let mut record = record.lock();
            record.next_number += 1;
            (record.next_number, record.added.keys().next_back().copied())
        };
        if let Some(reply) = client.call(&add_command(number)).await {
            let id = parse_id(&reply);
            assert!(Some(id) > highest, "{id:?} came after {highest:?}");
            assert_eq!(record.lock().added.insert(id, number), None, "{id:?}");
        }
        sleep(Duration::from_millis(40)).await;
    }
}

async fn consume(mut client: Client, name: String, record: Shared) {
    let read = ["XREADGROUP", "GROUP", "g", &name, "STREAMS", "s", ">"];
    while !record.lock().is_over {
        sleep(Duration::from_millis(20)).await;
        let Some(Value::Array(mut streams)) = client.call(&read).await else {
            continue;
        };
        let mut ids = Vec::new();
        for (id, number) in numbered(items(streams.remove(0)).remove(1)) {
            let earlier = record.lock().delivered.insert(id, name.clone());
            assert_eq!(earlier, None, "{id:?} also went to {name}");
            // The others stay pending.
            ids.extend((number % 5 != 0).then_some(id));
        }
        record.lock().ack_sent.extend(&ids);
        let mut ack = ["XACK", "s", "g"].map(str::to_owned).to_vec();
        ack.extend(ids.iter().copied().map(show_id));
        if !ids.is_empty()
            && let Some(count) = client.call(&ack).await
        {
            assert_eq!(count, Value::Integer(ids.len() as i64));
            record.lock().acked.extend(ids);
        }
    }
}

pub struct Workload {
    record: Shared,
    tasks: JoinSet<()>,
}

impl Workload {
    pub async fn start(cluster: &Cluster) -> Self {
        call(
            &cluster[0],
            &["XGROUP", "CREATE", "s", "g", "0", "MKSTREAM"],
        )
        .await;
        let (record, mut tasks) = (Shared::default(), JoinSet::new());
        for (index, node) in cluster.iter().enumerate() {
            let client = || Client(node.resp_address, None);
            for _ in 0..PRODUCERS / cluster.len() {
                tasks.spawn(produce(client(), record.clone()));
            }
            tasks.spawn(consume(client(), format!("c{index}"), record.clone()));
        }
        Self { record, tasks }
    }

    /// Waits until about so many more blocks of entries have been consumed.
    pub async fn advanced(&mut self, blocks: usize) {
        let goal = self.record.lock().delivered.len() + 128 * blocks;
        eventually("more entries", async || {
            self.tasks.try_join_next().transpose().unwrap();
            self.record.lock().delivered.len() >= goal
        })
        .await;
    }

    /// Stops, and holds every node to all that was answered.
    pub async fn check(self, cluster: &Cluster) {
        self.record.lock().is_over = true;
        within("the clients to stop", self.tasks.join_all()).await;
        let record = std::mem::take(&mut *self.record.lock());
        // A write whose outcome was unknown can no longer follow its node's next one.
        for node in cluster.iter() {
            call(node, &["SET", "settled", ""]).await;
        }
        let entries = read_all(&cluster[0]).await;
        assert!(entries.is_sorted_by(|a, b| a.0 < b.0));
        let numbers = BTreeSet::from_iter(entries.iter().map(|entry| entry.1));
        assert_eq!(numbers.len(), entries.len(), "an entry was added twice");
        let stored = BTreeMap::from_iter(entries.iter().copied());
        for (id, number) in &record.added {
            assert_eq!(stored.get(id), Some(number), "{id:?} was lost");
        }

        let pending = pending_on(&cluster[0]).await;
        for node in cluster.iter() {
            assert!(read_all(node).await == entries && pending_on(node).await == pending);
        }
        for (id, consumer) in &record.delivered {
            match pending.get(id) {
                Some(owner) => assert!(owner == consumer && !record.acked.contains(id), "{id:?}"),
                None => assert!(record.ack_sent.contains(id), "{id:?} is no longer pending"),
            }
        }
        let last_delivered = record.delivered.keys().next_back().unwrap();
        for (id, _) in stored.range(..last_delivered) {
            let is_taken = record.delivered.contains_key(id) || pending.contains_key(id);
            assert!(is_taken, "{id:?} was skipped");
        }

        let claim = ["XAUTOCLAIM", "s", "g", "heir", "0", "0", "COUNT", "100000"];
        let claimed = numbered(items(call(&cluster[0], &claim).await).remove(1));
        assert!(claimed.iter().map(|entry| &entry.0).eq(pending.keys()));
    }
}

/// Each pending entry's consumer.
async fn pending_on(node: &Node) -> BTreeMap<Id, String> {
    let rows = items(call(node, &["XPENDING", "s", "g", "-", "+", "1000000"]).await);
    let owned = rows.into_iter().map(items).map(|row| {
        assert_eq!(row[3], Value::Integer(1), "delivered twice: {row:?}");
        (parse_id(&row[0]), text(&row[1]).to_owned())
    });
    owned.collect()
}
