//! Subscriptions that outlive their node, and publishes that are sent again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use belfry_client::{Ack, Bytes};
use belfry_proto::v1::{NoticeKind, PublishRequest, SubscribeRequest, SubscribeResponse};
use belfry_tests::{Cluster, Node, eventually, eventually_some, full_size, ok, within};
use futures_util::future::{join_all, try_join_all};
use tonic::{Code, Status, Streaming};

use crate::builder;

/// A bare gRPC subscription, as any client could make.
struct Stream {
    responses: Streaming<SubscribeResponse>,
    cursor: Bytes,
    /// Payloads, each after its pattern if it has one, and `gap` for a gap.
    unread: std::collections::VecDeque<String>,
}

fn topics(channels: &[&'static str], patterns: &[&'static str]) -> SubscribeRequest {
    let names = |names: &[&'static str]| names.iter().copied().map(Bytes::from).collect();
    SubscribeRequest {
        channels: names(channels),
        patterns: names(patterns),
        resumable: true,
        ..Default::default()
    }
}

impl Stream {
    async fn try_open(
        node: &Node,
        request: impl tonic::IntoRequest<SubscribeRequest>,
    ) -> Result<Self, Status> {
        let mut responses = node.pubsub().await.subscribe(request).await?.into_inner();
        let first = within("the confirmation", responses.message())
            .await?
            .unwrap();
        assert!(first.confirmation.is_some() && !first.cursor.is_empty());
        Ok(Self {
            responses,
            cursor: first.cursor,
            unread: Default::default(),
        })
    }

    async fn open(node: &Node, request: &SubscribeRequest, cursor: &Bytes) -> Self {
        let request = SubscribeRequest {
            cursor: cursor.clone(),
            ..request.clone()
        };
        Self::try_open(node, request).await.unwrap()
    }

    async fn read_response(&mut self) {
        let response = within("a response", self.responses.message())
            .await
            .unwrap()
            .unwrap();
        match response.notice {
            Some(notice) => {
                assert_eq!(notice.kind(), NoticeKind::Gap);
                self.unread.push_back("gap".to_owned());
            }
            None => self.cursor = response.cursor,
        }
        let texts = response
            .messages
            .into_iter()
            .map(|it| [it.pattern.unwrap_or_default(), it.payload].concat());
        self.unread
            .extend(texts.map(|text| String::from_utf8(text).unwrap()));
    }

    async fn expect(&mut self, expected: &[&str]) {
        while self.unread.len() < expected.len() {
            self.read_response().await;
        }
        assert_eq!(Vec::from_iter(self.unread.drain(..)), expected);
    }
}

async fn publish(node: &Node, channel: &str, payload: &str) {
    node.resp().await.call(&["PUBLISH", channel, payload]).await;
}

#[tokio::test]
async fn a_cursor_goes_on_at_any_node_for_channels_patterns_key_events_and_transactions() {
    let cluster = Cluster::of(3)
        .args(["--notify-keyspace-events", "E$"])
        .start_with_quorum()
        .await;
    let request = topics(&["news", "__keyevent@0__:set"], &["n*"]);
    let mut writer = cluster[1].resp().await;
    let mut stream = Stream::open(&cluster[0], &request, &Bytes::new()).await;
    assert_eq!(writer.call(&["SET", "early", ""]).await, ok());
    stream.expect(&["early"]).await;
    for round in 0..6 {
        let cursor = stream.cursor.clone();
        drop(stream);
        let next = &cluster[(round + 1) % 3];
        publish(&cluster[round % 3], "other", "unwanted").await;
        publish(&cluster[round % 3], "news", "away").await;
        let commands: [&[&str]; 4] = [
            &["MULTI"],
            &["SET", "key", ""],
            &["PUBLISH", "notes", "logged"],
            &["EXEC"],
        ];
        writer.pipeline(&commands).await;
        next.resp().await.call(&["GET", "key"]).await;

        stream = Stream::open(next, &request, &cursor).await;
        while stream.unread.len() < 4 {
            stream.read_response().await;
        }
        // The copies of one message have no order, nor on a busy machine have an event and a publish.
        stream
            .unread
            .make_contiguous()
            .chunks_mut(2)
            .for_each(<[_]>::sort);
        stream.expect(&["away", "n*away", "key", "n*logged"]).await;
        publish(&cluster[2], "now", "live").await;
        stream.expect(&["n*live"]).await;
    }
    assert_eq!(cluster.metric("belfry_resumptions_total").await, 6.0);
}

#[tokio::test]
async fn a_cursor_older_than_the_history_gets_a_gap_first_and_a_quiet_one_does_not() {
    let cluster = Cluster::of(2)
        .args(["--resume-bytes", "64KiB"])
        .start()
        .await;
    let (busy, quiet) = (topics(&["busy"], &[]), topics(&["quiet"], &[]));
    let cursors = [&busy, &quiet].map(async |request| {
        Stream::open(&cluster[0], request, &Bytes::new())
            .await
            .cursor
    });
    let cursors = join_all(cursors).await;
    let large = "x".repeat(40_000);
    for payload in [&large, &large, "last"] {
        publish(&cluster[0], "busy", payload).await;
    }
    Stream::open(&cluster[1], &busy, &cursors[0])
        .await
        .expect(&["gap", &large, "last"])
        .await;
    assert!((40_000.0..65_536.0).contains(&cluster[1].metric("belfry_resume_history_bytes").await));
    publish(&cluster[0], "quiet", "only").await;
    Stream::open(&cluster[1], &quiet, &cursors[1])
        .await
        .expect(&["only"])
        .await;

    cluster[1].kill();
    cluster[1].start().await;
    Stream::open(&cluster[1], &quiet, &cursors[1])
        .await
        .expect(&["gap"])
        .await;
}

#[tokio::test]
async fn nothing_is_kept_once_no_resumable_subscription_is_left() {
    let cluster = Cluster::of(2).args(["--resume-age", "500ms"]).start().await;
    let kept = async || {
        publish(&cluster[0], "news", "x").await;
        cluster[1].metric("belfry_resume_history_bytes").await > 0.0
    };
    assert!(!kept().await);
    let stream = Stream::open(&cluster[0], &topics(&["news"], &[]), &Bytes::new()).await;
    eventually("a history", kept).await;
    drop(stream);
    eventually("no history", async || !kept().await).await;
}

#[tokio::test]
async fn a_bad_cursor_is_an_invalid_argument() {
    let (cluster, other) = tokio::join!(
        Cluster::of(1).start_with_quorum(),
        Cluster::of(1).start_with_quorum()
    );
    let request = topics(&["news"], &[]);
    let foreign = Stream::open(&other[0], &request, &Bytes::new())
        .await
        .cursor;
    let cases = [
        (foreign.slice(1..), "malformed"),
        (vec![0; 5000].into(), "longer than"),
        (foreign, "another cluster"),
    ];
    for (cursor, cause) in cases {
        let refused = Stream::try_open(
            &cluster[0],
            SubscribeRequest {
                cursor,
                ..request.clone()
            },
        )
        .await;
        let status = refused.err().expect("a refusal");
        assert!(
            status.code() == Code::InvalidArgument && status.message().contains(cause),
            "{status}"
        );
    }
}

#[tokio::test]
async fn a_replay_shows_only_the_keys_that_its_user_may_read() {
    let users = "[users.reader]\npassword = 'secret'\nsubscribe = ['*']\nread = ['open']\n";
    let config = format!("password = 'admin'\nnotify-keyspace-events = 'E$'\n{users}");
    let cluster = Cluster::of(1).config(config).start_with_quorum().await;
    let open = async |cursor: Bytes| {
        let mut request = tonic::Request::new(SubscribeRequest {
            cursor,
            ..topics(&[], &["*"])
        });
        let reader = "Basic cmVhZGVyOnNlY3JldA==";
        request
            .metadata_mut()
            .insert("authorization", reader.parse().unwrap());
        Stream::try_open(&cluster[0], request).await.unwrap()
    };
    let cursor = open(Bytes::new()).await.cursor;
    let commands: [&[&str]; 3] = [
        &["AUTH", "admin"],
        &["SET", "closed", ""],
        &["SET", "open", ""],
    ];
    assert_eq!(
        cluster[0].resp().await.pipeline(&commands).await,
        [ok(), ok(), ok()]
    );
    open(cursor).await.expect(&["*open"]).await;
}

#[tokio::test]
async fn a_request_sent_again_on_another_node_is_delivered_once_live_and_in_a_replay() {
    let cluster = Cluster::of(3).start().await;
    let request = topics(&["news"], &[]);
    let mut live = Stream::open(&cluster[2], &request, &Bytes::new()).await;
    let start = live.cursor.clone();
    for (node, number) in [(0, 1), (1, 1), (2, 1), (1, 2), (0, 2), (0, 3)] {
        let payload = number.to_string().into();
        let publish = PublishRequest {
            channel: "news".into(),
            payload,
            producer: 7,
            number,
            ..Default::default()
        };
        let response = cluster[node].pubsub().await.publish(publish).await.unwrap();
        assert!(
            response
                .metadata()
                .contains_key(belfry_proto::DEDUPLICATES_HEADER)
        );
    }
    live.expect(&["1", "2", "3"]).await;
    Stream::open(&cluster[1], &request, &start)
        .await
        .expect(&["1", "2", "3"])
        .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn subscribers_see_one_unbroken_stream_while_each_node_in_turn_is_killed() {
    let (rounds, subscribers) = if full_size() { (10, 100) } else { (2, 12) };
    let cluster = Cluster::of(3).alone().start_with_quorum().await;
    let connect = async |first: usize| {
        let nodes = (0..3).map(|step| &cluster[(first + step) % 3]);
        builder(nodes)
            .ack(Ack::Unspecified)
            .connect()
            .await
            .unwrap()
    };
    let longest_pause = Arc::new(AtomicU64::new(0));
    let mut progress = Vec::new();
    let mut readers = Vec::new();
    for number in 0..subscribers {
        let mut subscription = connect(number).await.subscribe("news").await.unwrap();
        let (next, longest_pause) = (
            Arc::new([const { AtomicU64::new(0) }; 3]),
            longest_pause.clone(),
        );
        progress.push(next.clone());
        readers.push(tokio::spawn(async move {
            let mut last: Option<Instant> = None;
            while let Some(delivery) = subscription.next().await {
                let text = delivery.expect("no notice").text().into_owned();
                let (publisher, number) = text.split_once(' ').unwrap();
                let expected = next[publisher.parse::<usize>().unwrap()].fetch_add(1, Relaxed);
                assert_eq!(number, expected.to_string(), "from publisher {publisher}");
                let pause = last
                    .replace(Instant::now())
                    .map_or(0, |last| last.elapsed().as_millis());
                longest_pause.fetch_max(pause as u64, Relaxed);
            }
        }));
    }
    let (is_over, mut publishers) = (Arc::new(AtomicBool::new(false)), Vec::new());
    for publisher in 0..3 {
        let (mut pipeline, is_over) = (connect(publisher).await.pipeline(), is_over.clone());
        publishers.push(tokio::spawn(async move {
            let mut sent = 0;
            while !is_over.load(Relaxed) {
                pipeline
                    .publish("news", format!("{publisher} {sent}"))
                    .await
                    .unwrap();
                sent += 1;
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            pipeline.flush().await.unwrap();
            sent
        }));
    }
    let counts = |next: &[AtomicU64; 3]| next.each_ref().map(|next| next.load(Relaxed));
    let all_reach = async |wanted: [u64; 3]| {
        let has_reached = |next: &Arc<[AtomicU64; 3]>| {
            counts(next)
                .iter()
                .zip(wanted)
                .all(|(next, wanted)| *next >= wanted)
        };
        eventually_some("every subscriber to go on", async || {
            assert!(
                !readers.iter().any(|reader| reader.is_finished()),
                "a subscriber has failed"
            );
            progress.iter().all(has_reached).then_some(())
        })
        .await;
    };
    for node in cluster.iter().cycle().take(3 * rounds) {
        all_reach(counts(&progress[0]).map(|count| count + 200)).await;
        node.kill();
        all_reach(counts(&progress[0]).map(|count| count + 50)).await;
        node.start().await;
    }
    is_over.store(true, Relaxed);
    let sent: [u64; 3] = try_join_all(publishers).await.unwrap().try_into().unwrap();
    all_reach(sent).await;
    assert!(progress.iter().all(|next| counts(next) == sent));
    println!(
        "published {sent:?}; longest pause {} ms",
        longest_pause.load(Relaxed)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crowd_that_resumes_at_once_shares_the_history() {
    const MISSED: usize = 100;
    let crowd = if full_size() { 10_000 } else { 200 };
    let cluster = Cluster::of(2).alone().start().await;
    let request = topics(&["news"], &[]);
    let cursor = Stream::open(&cluster[0], &request, &Bytes::new())
        .await
        .cursor;
    let payload = "x".repeat(128);
    cluster[0]
        .resp()
        .await
        .pipeline(&[["PUBLISH", "news", &payload]; MISSED])
        .await;
    let history = async || cluster[1].metric("belfry_resume_history_bytes").await;
    let (kept, before) = (history().await, cluster[1].rss());
    let connections = join_all((0..crowd / 100).map(|_| cluster[1].pubsub())).await;

    let started = Instant::now();
    let resumed = connections.iter().cycle().take(crowd).map(|connection| {
        let (mut connection, request) = (
            connection.clone(),
            SubscribeRequest {
                cursor: cursor.clone(),
                ..request.clone()
            },
        );
        tokio::spawn(async move {
            let mut responses = connection.subscribe(request).await.unwrap().into_inner();
            let mut received = 0;
            while received < MISSED {
                let response = responses.message().await.unwrap().unwrap();
                assert_eq!(response.notice, None);
                received += response.messages.len();
            }
            assert_eq!(received, MISSED);
            responses
        })
    });
    let _streams = within("all to be current", try_join_all(resumed))
        .await
        .unwrap();
    let growth = cluster[1].peak_rss().saturating_sub(before) / 1_000_000;
    println!(
        "{crowd} were current after {:.2?}; the node grew by {growth} MB",
        started.elapsed()
    );
    assert_eq!(history().await, kept);
}
