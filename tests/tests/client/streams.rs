//! The `Streams` service, through the Rust client, the command line and the generated client.

use std::time::Duration;

use belfry_client::{Client, Consume, Entry, Error, Field, Read};
use belfry_proto::v1::streams_client::StreamsClient;
use belfry_proto::v1::{AppendRequest, AppendStreamRequest, NewEntry};
use belfry_resp::Value;
use belfry_tests::{Cluster, eventually, within};
use futures_util::{Stream, StreamExt, stream};
use serde_json::json;
use tonic::Code;

use crate::blocking::call;
use crate::cli::{command, run};
use crate::connect;

async fn fill(client: &Client, numbers: std::ops::Range<u32>) {
    let mut appender = client.appender("s", None);
    for number in numbers {
        appender.append([("n", number.to_string())]).await.unwrap();
    }
    within("the appends", appender.flush()).await.unwrap();
}

async fn next(entries: &mut (impl Stream<Item = Result<Entry, Error>> + Unpin)) -> (u32, Entry) {
    let entry = within("an entry", entries.next()).await.unwrap().unwrap();
    let number = str::from_utf8(entry.get("n").unwrap()).unwrap().parse();
    (number.unwrap(), entry)
}

async fn pending(client: &Client) -> u64 {
    client.stream_info("s").await.unwrap().groups[0].pending
}

#[tokio::test]
async fn an_appender_a_reader_and_a_consumer_outlive_their_node() {
    const ENTRIES: u32 = 20_000;
    let cluster = Cluster::of(3).start_with_quorum().await;
    let client = connect(&*cluster).await;
    let is_used = |node: &&belfry_tests::Node| client.node() == Some(node.grpc_address.to_string());
    let used = cluster.iter().find(is_used).unwrap();
    let mut reader = client.read(Read::stream("s").only_new()).await.unwrap();
    let consume = Consume::new("s", "g", "c").redeliver_after(Duration::MAX);
    let mut consumer = client.consume(consume.max_unacked(300)).await.unwrap();

    let take_all = async {
        for expected in 0..ENTRIES {
            assert_eq!(next(&mut reader).await.0, expected);
            let (number, entry) = next(&mut consumer).await;
            assert_eq!(number, expected);
            consumer.ack(entry.id);
            if number == 1000 {
                used.kill();
            }
        }
    };
    tokio::join!(fill(&client, 0..ENTRIES), take_all);
    consumer.flush().await.unwrap();
    let info = client.stream_info("s").await.unwrap();
    assert_eq!((info.length, info.groups[0].pending), (ENTRIES.into(), 0));
}

#[tokio::test]
async fn a_consumer_holds_no_more_than_it_may_and_what_it_leaves_goes_to_another() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let client = connect(&*cluster).await;
    fill(&client, 0..5).await;
    let join = async |name, redeliver_after| {
        let consume = Consume::new("s", "g", name).redeliver_after(redeliver_after);
        client.consume(consume.max_unacked(2)).await.unwrap()
    };
    let mut dying = join("dying", Duration::MAX).await;
    let (_, first) = next(&mut dying).await;
    dying.release(first.id);
    assert_eq!(next(&mut dying).await.0, 1);
    let (number, again) = next(&mut dying).await;
    assert_eq!((number, again.earlier_deliveries), (0, 1));
    dying.flush().await.unwrap();
    assert_eq!(pending(&client).await, 2);
    drop(dying);

    let mut heir = join("heir", Duration::from_millis(200)).await;
    let mut deliveries = [None; 5];
    while deliveries.contains(&None) {
        let (number, entry) = next(&mut heir).await;
        deliveries[number as usize].get_or_insert(entry.earlier_deliveries);
        heir.ack(entry.id);
    }
    assert_eq!(deliveries, [2, 1, 0, 0, 0].map(Some));
    heir.close().await.unwrap();
    assert_eq!(pending(&client).await, 0);

    fill(&client, 5..6).await;
    let mut leaving = join("leaving", Duration::MAX).await;
    assert_eq!(next(&mut leaving).await.0, 5);
    leaving.close().await.unwrap();
    let mut last = join("last", Duration::MAX).await;
    assert_eq!(next(&mut last).await.0, 5);
    call(&cluster[0], "DEL s").await;
    let ending = within("the end", last.next()).await;
    assert!(matches!(ending, Some(Err(Error::Refused(_)))), "{ending:?}");
}

#[tokio::test]
async fn a_consumer_that_is_behind_costs_one_write_for_each_window() {
    const WINDOW: u32 = 100;
    const WINDOWS: u32 = 40;
    let cluster = Cluster::of(1).start_with_quorum().await;
    let client = connect(&*cluster).await;
    fill(&client, 0..WINDOW * WINDOWS).await;
    let log_length = async || cluster[0].metrics().await.sum("belfry_raft_last_index");
    let before = log_length().await;
    let consume = Consume::new("s", "g", "c").redeliver_after(Duration::MAX);
    let mut consumer = client.consume(consume.max_unacked(WINDOW)).await.unwrap();
    for window in 0..WINDOWS {
        let mut ids = Vec::new();
        for expected in window * WINDOW..(window + 1) * WINDOW {
            let (number, entry) = next(&mut consumer).await;
            assert_eq!(number, expected);
            ids.push(entry.id);
        }
        assert_eq!(pending(&client).await, u64::from(WINDOW));
        ids.into_iter().for_each(|id| consumer.ack(id));
    }
    consumer.close().await.unwrap();
    assert_eq!(pending(&client).await, 0);
    let writes = log_length().await - before;
    assert!(writes < 1.5 * f64::from(WINDOWS), "{writes} writes");
}

#[tokio::test]
async fn a_repeated_request_appends_nothing_and_a_refused_one_fails_alone() {
    let cluster = Cluster::of(1).args(["--max-payload", "1KiB"]);
    let cluster = cluster.start_with_quorum().await;
    call(&cluster[0], "SET text x").await;
    let request = |key: &'static str, sequence, sizes: &[usize]| {
        let entry = |&size: &usize| {
            let (name, value) = ("f".into(), vec![0; size].into());
            let fields = vec![Field { name, value }];
            NewEntry { fields }
        };
        let append = Some(AppendRequest {
            key: key.into(),
            entries: sizes.iter().map(entry).collect(),
            producer: "p".into(),
            sequence,
            ..Default::default()
        });
        AppendStreamRequest { append }
    };
    let requests = [
        request("s", 1, &[1; 300]),
        request("s", 1, &[1; 300]),
        request("s", 2, &[1, 2000]),
        request("text", 3, &[1, 1]),
        request("s", 4, &[]),
        request("s", 5, &[1]),
    ];
    let mut service = StreamsClient::new(cluster[0].grpc().await);
    let responses = service.append_stream(stream::iter(requests)).await.unwrap();
    let responses: Vec<_> = responses.into_inner().map(Result::unwrap).collect().await;
    let codes = responses.iter().map(|response| Code::from(response.code));
    let (bad, wrong_type) = (Code::InvalidArgument, Code::FailedPrecondition);
    let expected = [Code::Ok, Code::Ok, bad, wrong_type, bad, Code::Ok];
    assert!(codes.eq(expected), "{responses:?}");
    assert_eq!(responses[0].id, responses[1].id);
    assert!(
        responses[2]
            .reason
            .contains("entry 1 is larger than max-payload")
    );
    assert_eq!(call(&cluster[0], "XLEN s").await, Value::Integer(301));
}

#[tokio::test]
async fn a_read_of_sealed_blocks_ends_at_the_end_and_a_trim_shortens_it() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let client = connect(&*cluster).await;
    let mut appender = client.appender("s", Some(3000));
    for number in 0..10_000 {
        let fields = [("n", number.to_string()), ("pad", "x".repeat(1000))];
        appender.append(fields).await.unwrap();
    }
    let last = appender.flush().await.unwrap();
    let info = client.stream_info("s").await.unwrap();
    assert!((3000..6000).contains(&info.length), "{info:?}");
    assert_eq!(last.unwrap().to_string(), info.last_id);
    let mut reader = client.read(Read::stream("s")).await.unwrap();
    let mut consumer = client.consume(Consume::new("s", "g", "c")).await.unwrap();
    for expected in 10_000 - info.length as u32..10_000 {
        assert_eq!(next(&mut reader).await.0, expected);
        let (number, entry) = next(&mut consumer).await;
        assert_eq!(number, expected);
        consumer.ack(entry.id);
    }
    assert_eq!(within("the end", reader.next()).await, None);
}

#[tokio::test]
async fn the_command_line_adds_reads_consumes_and_describes() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let stream = async |line: &str, input: &[u8]| {
        let args = Vec::from_iter(["stream"].into_iter().chain(line.split(' ')));
        run(&mut command(&cluster[0], &args), input).await
    };
    let added = stream("add s item \x1bbell count -2", b"").await;
    let id = String::from_utf8(added.out).unwrap();
    let lines = stream("add s --json", b"\xef\xbb\xbfone\r\n\xff\nthree").await;
    assert_eq!(lines.json()[0]["added"], 3);

    let read = stream("read s --count 1", b"").await;
    let expected = format!("{} item=\\x1bbell count=-2\n", id.trim());
    assert_eq!(String::from_utf8(read.out).unwrap(), expected);
    let rest = format!("read s --json --after {}", id.trim());
    let rest = stream(&rest, b"").await.json();
    assert_eq!(rest.len(), 3);
    assert_eq!(rest[0]["fields"], json!([{"name": "data", "value": "one"}]));
    assert_eq!(rest[1]["fields"][0]["value_base64"], "/w==");

    for expected in [&rest[0], &rest[2]] {
        let consumed = stream("consume s g c --count 2 --json", b"").await;
        assert_eq!((consumed.code, &consumed.json()[1]), (0, expected));
    }
    let info = &stream("info s --json", b"").await.json()[0];
    let group = &info["groups"][0];
    assert_eq!(
        [&info["length"], &group["lag"], &group["pending"]],
        [4, 0, 0]
    );
    for (line, complaint) in [("info none", "no such stream"), ("add s a", "no value")] {
        let failed = stream(line, b"").await;
        assert!(
            failed.code == 1 && failed.err.contains(complaint),
            "{failed:?}"
        );
    }
}

#[tokio::test]
async fn metrics_name_few_streams_and_keep_names_as_text() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let (node, client) = (&cluster[0], connect(&*cluster).await);
    for number in 0..50 {
        client
            .append(format!("s{number}"), [("a", "b")])
            .await
            .unwrap();
    }
    let key = "a\"}\\";
    for line in ["XADD KEY * a b"; 3].into_iter().chain([
        "XGROUP CREATE KEY g\n 0",
        "XREADGROUP GROUP g\n c COUNT 1 STREAMS KEY >",
    ]) {
        call(node, &line.replace("KEY", key)).await;
    }
    let is_pending = async || node.metric("belfry_streams_oldest_pending_seconds").await > 0.0;
    eventually("a pending entry", is_pending).await;
    let metrics = node.metrics().await;
    assert_eq!(metrics.sum("belfry_streams"), 51.0);
    assert_eq!(metrics.sum("belfry_streams_entries"), 53.0);
    assert_eq!(metrics.0.matches("belfry_stream_length{").count(), 20);
    let lag = r#"belfry_group_lag{db="0",stream="a\"}\\",group="g\\n"} 2"#;
    assert!(metrics.0.contains(lag), "{}", metrics.0);
}
