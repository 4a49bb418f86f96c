//! The `Keyspace` gRPC service.

use belfry_proto::v1::keyspace_client::KeyspaceClient;
use belfry_proto::v1::watch_request::Start;
use belfry_proto::v1::{
    Condition, DeleteRequest, Event, Field, GetRequest, HashDeleteRequest, HashGetRequest,
    HashSetRequest, SetRequest, WatchRequest, WatchResponse,
};
use belfry_tests::{Cluster, Node, Value, bulk, ok, within};
use tonic::{Code, Status, Streaming};

use crate::run;

struct Watch {
    stream: Streaming<WatchResponse>,
    revision: Option<u64>,
    in_snapshot: bool,
}

impl Watch {
    async fn open(node: &Node, request: WatchRequest) -> Result<Self, Status> {
        let limit = match request.max_response_bytes {
            0 => 4 << 20,
            limit => limit as usize,
        };
        let mut client = KeyspaceClient::new(node.grpc().await).max_decoding_message_size(limit);
        let stream = client.watch(request).await?.into_inner();
        let mut watch = Self {
            stream,
            revision: None,
            in_snapshot: false,
        };
        assert_eq!(watch.next().await?, [], "the confirmation");
        Ok(watch)
    }

    async fn next(&mut self) -> Result<Vec<Event>, Status> {
        let response = within("a watch response", self.stream.message()).await?;
        let response = response.expect("a watch ends only with an error");
        assert!(response.revision >= self.revision);
        assert_eq!(response.revision.is_some(), response.history != 0);
        let ends_snapshot = self.in_snapshot && response.revision.is_some();
        assert_eq!(response.snapshot_end, ends_snapshot);
        self.in_snapshot = response.revision.is_none();
        assert!((response.events.iter()).all(|event| (event.revision == 0) == self.in_snapshot));
        self.revision = response.revision;
        Ok(response.events)
    }

    async fn take(&mut self, count: usize) -> Vec<Event> {
        let mut events = Vec::new();
        while events.len() < count {
            events.extend(self.next().await.unwrap());
        }
        events
    }

    async fn expect(&mut self, expected: &[&str]) -> Vec<Event> {
        let events = self.take(expected.len()).await;
        assert_eq!(events.iter().map(show).collect::<Vec<_>>(), expected);
        events
    }

    async fn snapshot(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        while self.revision.is_none() {
            events.extend(self.next().await.unwrap());
        }
        events
    }

    async fn failure(&mut self) -> Status {
        loop {
            if let Err(status) = self.next().await {
                return status;
            }
        }
    }
}

fn prefix(key: &'static str, start: Option<Start>) -> WatchRequest {
    WatchRequest {
        key: key.into(),
        prefix: true,
        start,
        ..WatchRequest::default()
    }
}

fn show(event: &Event) -> String {
    let text = |bytes: &[u8]| bytes.escape_ascii().to_string();
    let mut words = vec![
        format!("{:?}", event.kind()),
        event.name.clone(),
        text(&event.key),
        text(&event.value),
    ];
    words.extend(
        event
            .fields
            .iter()
            .map(|field| format!("{}={}", text(&field.name), text(&field.value))),
    );
    words.retain(|word| !word.is_empty());
    words.join(" ")
}

#[tokio::test]
async fn calls_share_keys_with_redis_clients() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let mut grpc = KeyspaceClient::new(cluster[0].grpc().await);
    let mut redis = cluster[1].resp().await;
    assert_eq!(redis.call(&["SELECT", "2"]).await, ok());
    let get = |key: &'static str| GetRequest {
        db: 2,
        key: key.into(),
        local: false,
    };

    let set = SetRequest {
        db: 2,
        key: "k".into(),
        value: "v".into(),
        ttl_ms: 9_000_000,
        condition: Condition::Absent.into(),
    };
    let first = grpc.set(set.clone()).await.unwrap().into_inner();
    let second = grpc.set(set).await.unwrap().into_inner();
    assert_eq!(
        (
            first.written,
            first.revision,
            second.written,
            second.revision
        ),
        (true, 1, false, 1)
    );
    assert_eq!(redis.call(&["APPEND", "k", "w"]).await, Value::Integer(2));
    let got = grpc.get(get("k")).await.unwrap().into_inner();
    assert_eq!((got.value, got.revision), (Some("vw".into()), 2));
    assert_eq!(
        redis.call(&["PEXPIRETIME", "k"]).await,
        Value::Integer(got.expires_at_ms.unwrap() as i64)
    );

    let fields = ["a", "b"]
        .map(|name| Field {
            name: name.into(),
            value: "1".into(),
        })
        .to_vec();
    let mut hash_set = HashSetRequest {
        db: 2,
        key: "h".into(),
        fields: fields.clone(),
        ..Default::default()
    };
    assert!(
        grpc.hash_set(hash_set.clone())
            .await
            .unwrap()
            .get_ref()
            .written
    );
    assert_eq!(redis.call(&["HGET", "h", "b"]).await, bulk("1"));
    let mut hash_get = HashGetRequest {
        db: 2,
        key: "h".into(),
        ..Default::default()
    };
    assert_eq!(
        grpc.hash_get(hash_get.clone())
            .await
            .unwrap()
            .get_ref()
            .fields,
        fields
    );
    let names = vec!["a".into(), "z".into()];
    hash_get.fields = names.clone();
    assert_eq!(
        grpc.hash_get(hash_get).await.unwrap().get_ref().fields,
        fields[..1]
    );
    let hash_delete = HashDeleteRequest {
        db: 2,
        key: "h".into(),
        fields: names,
    };
    assert_eq!(
        grpc.hash_delete(hash_delete)
            .await
            .unwrap()
            .get_ref()
            .deleted,
        1
    );
    hash_set.set_condition(Condition::Present);
    assert!(!grpc.hash_set(hash_set).await.unwrap().get_ref().written);

    assert_eq!(
        grpc.get(get("h")).await.unwrap_err().code(),
        Code::FailedPrecondition
    );
    assert_eq!(
        grpc.get(GetRequest { db: 16, ..get("k") })
            .await
            .unwrap_err()
            .code(),
        Code::InvalidArgument
    );
    let keys = vec!["k".into(), "h".into(), "z".into()];
    assert_eq!(
        grpc.delete(DeleteRequest { db: 2, keys })
            .await
            .unwrap()
            .get_ref()
            .deleted,
        2
    );
    assert_eq!(grpc.get(get("k")).await.unwrap().get_ref().value, None);
}

#[tokio::test]
async fn a_watch_gives_typed_events_without_any_flags() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let mut watch = Watch::open(&cluster[1], prefix("p", None)).await.unwrap();
    let exact = WatchRequest {
        prefix: false,
        ..prefix("p", None)
    };
    let mut exact = Watch::open(&cluster[2], exact).await.unwrap();
    let mut redis = cluster[0].resp().await;

    run(
        &mut redis,
        "SELECT 1; SET p elsewhere; SELECT 0; SET other 1",
    )
    .await;
    run(
        &mut redis,
        "SET p 1; INCR p; HSET ph a 1 b 2; HDEL ph a; RENAME ph pg; PEXPIRE p 1",
    )
    .await;
    let changes = [
        "Set set p 1",
        "Set incrby p 2",
        "FieldsSet hset ph a=1 b=2",
        "FieldsDeleted hdel ph a=",
        "Deleted rename_from ph",
        "HashReplaced rename_to pg b=2",
        "TtlChanged expire p",
        "Expired expired p",
    ];
    let events = watch.expect(&changes).await;
    assert!(events.iter().map(|event| event.revision).eq(3..=10));
    assert!(events[6].expires_at_ms.is_some());

    run(&mut redis, "HPEXPIRE pg 1 FIELDS 1 b").await;
    watch
        .expect(&[
            "FieldsTtlChanged hexpire pg b=2",
            "FieldsExpired hexpired pg b=",
            "Deleted del pg",
        ])
        .await;
    run(&mut redis, "FLUSHDB").await;
    exact
        .expect(&[
            changes[0],
            changes[1],
            changes[6],
            changes[7],
            "Flushed flushdb",
        ])
        .await;
    run(&mut redis, "SWAPDB 0 1").await;
    assert_eq!(watch.failure().await.code(), Code::OutOfRange);
}

#[tokio::test]
async fn a_stream_shows_as_changed_without_its_entries() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let mut redis = cluster[0].resp().await;
    run(&mut redis, "XADD ps 1 f v").await;
    let from_snapshot = prefix("p", Some(Start::Snapshot(true)));
    let mut watch = Watch::open(&cluster[0], from_snapshot).await.unwrap();
    let snapshot = watch.snapshot().await;
    assert_eq!(
        Vec::from_iter(snapshot.iter().map(show)),
        ["StreamChanged ps"]
    );
    run(
        &mut redis,
        "XGROUP CREATE ps g 0; XADD ps MAXLEN 1 2 f v; RENAME ps pt",
    )
    .await;
    let changes = [
        "StreamChanged xadd ps",
        "StreamChanged xtrim ps",
        "Deleted rename_from ps",
        "StreamChanged rename_to pt",
    ];
    watch.expect(&changes).await;
}

#[tokio::test]
async fn collections_show_as_changed_without_their_elements() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let mut redis = cluster[0].resp().await;
    run(&mut redis, "RPUSH pl a; SADD ps a; ZADD pz 1 a").await;
    let from_snapshot = prefix("p", Some(Start::Snapshot(true)));
    let mut watch = Watch::open(&cluster[0], from_snapshot).await.unwrap();
    let snapshot = watch.snapshot().await;
    assert_eq!(
        Vec::from_iter(snapshot.iter().map(show)),
        ["ListChanged pl", "SetChanged ps", "SortedSetChanged pz"]
    );
    run(&mut redis, "SADD ps a; LPOP pl; ZUNIONSTORE ps 1 pz").await;
    let changes = [
        "ListChanged lpop pl",
        "Deleted del pl",
        "SortedSetChanged zunionstore ps",
    ];
    watch.expect(&changes).await;
}

#[tokio::test]
async fn a_snapshot_joins_up_with_the_changes_after_it() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let mut redis = cluster[0].resp().await;
    run(&mut redis, "HSET ph a 1; SET other 1; SET pn 0").await;
    let writer = tokio::spawn(async move {
        for _ in 0..60 {
            redis.call(&["INCR", "pn"]).await;
        }
    });

    let mut watch = Watch::open(&cluster[1], prefix("p", Some(Start::Snapshot(true))))
        .await
        .unwrap();
    let snapshot = watch.snapshot().await;
    let [hash, counter] = &snapshot[..] else {
        panic!("{snapshot:?}")
    };
    assert_eq!(show(hash), "HashReplaced ph a=1");
    let seen: usize = str::from_utf8(&counter.value).unwrap().parse().unwrap();
    let rest: Vec<_> = (seen + 1..=60)
        .map(|n| format!("Set incrby pn {n}"))
        .collect();
    watch
        .expect(&rest.iter().map(String::as_str).collect::<Vec<_>>())
        .await;
    writer.await.unwrap();
}

#[tokio::test]
async fn a_watch_resumes_on_another_node_in_the_middle_of_a_command() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let mut watch = Watch::open(&cluster[1], prefix("", None)).await.unwrap();
    run(&mut cluster[0].resp().await, "MSET a 1 b 2 c 3").await;
    let first = watch.take(1).await[0].revision;
    cluster[1].terminate().await;
    assert_eq!(watch.failure().await.code(), Code::Unavailable);

    run(&mut cluster[0].resp().await, "DEL a").await;
    let mut watch = Watch::open(&cluster[2], prefix("", Some(Start::AfterRevision(first))))
        .await
        .unwrap();
    watch
        .expect(&["Set set b 2", "Set set c 3", "Deleted del a"])
        .await;
}

#[tokio::test]
async fn history_is_bounded_but_a_quiet_watch_keeps_up() {
    let cluster = Cluster::of(1)
        .args(["--watch-history", "64KiB"])
        .start_with_quorum()
        .await;
    let mut quiet = Watch::open(&cluster[0], prefix("quiet", None))
        .await
        .unwrap();
    let (mut redis, value) = (cluster[0].resp().await, "x".repeat(20_000));
    for _ in 0..20 {
        assert_eq!(redis.call(&["SET", "busy", &value]).await, ok());
    }
    for revision in [1, 1000] {
        let refused = Watch::open(
            &cluster[0],
            prefix("", Some(Start::AfterRevision(revision))),
        )
        .await;
        assert_eq!(
            refused.err().map(|status| status.code()),
            Some(Code::OutOfRange)
        );
    }
    while quiet.revision < Some(20) {
        assert_eq!(quiet.next().await.unwrap(), []);
    }
    run(&mut redis, "SET quiet 1").await;
    quiet.expect(&["Set set quiet 1"]).await;
}

#[tokio::test]
async fn every_response_fits_the_client() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let request = |start| WatchRequest {
        max_response_bytes: 64 << 10,
        ..prefix("", start)
    };
    let mut live = Watch::open(&cluster[0], request(None)).await.unwrap();
    let (mut redis, huge, large) = (
        cluster[0].resp().await,
        "x".repeat(70_000),
        "y".repeat(40_000),
    );
    redis.call(&["SET", "s", &huge]).await;
    redis
        .call(&["HSET", "h", "a", &large, "b", &large, "c", &huge])
        .await;

    let mut late = Watch::open(&cluster[0], request(Some(Start::Snapshot(true))))
        .await
        .unwrap();
    for events in [live.take(3).await, late.snapshot().await] {
        let [string, first, second] = &events[..] else {
            panic!("{} events", events.len())
        };
        assert!(string.value_omitted && first.continued && !second.continued);
        let fields = first.fields.iter().chain(&second.fields);
        let fields: Vec<_> = fields
            .map(|field| (field.value.len(), field.value_omitted))
            .collect();
        assert_eq!(fields, [(40_000, false), (40_000, false), (0, true)]);
    }
}
