//! The data behind the status page.

use belfry_tests::{Api, Cluster, Node, Publisher, eventually_some, ok, within};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::net::TcpStream;

use crate::access::{ADMIN, HOST, USERS, get};

struct Tail(Lines<BufReader<TcpStream>>);

impl Tail {
    async fn open(node: &Node, query: &str) -> Self {
        Self::open_with(node, query, "").await
    }

    async fn open_with(node: &Node, query: &str, headers: &str) -> Self {
        let mut stream = TcpStream::connect(node.http_address).await.unwrap();
        let request = format!("GET /tail?{query} HTTP/1.0\r\nHost: localhost\r\n{headers}\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut tail = Self(BufReader::new(stream).lines());
        assert_eq!(tail.next().await.0, "listening");
        tail
    }

    async fn next(&mut self) -> (String, Value) {
        loop {
            let name = self.field("event: ").await;
            if name != "cursor" {
                return (name, self.field("data: ").await.parse().unwrap());
            }
        }
    }

    async fn field(&mut self, prefix: &str) -> String {
        within(prefix, async {
            loop {
                let line = self.0.next_line().await.unwrap().expect("an open stream");
                if let Some(value) = line.strip_prefix(prefix) {
                    return value.to_owned();
                }
            }
        })
        .await
    }
}

#[tokio::test]
async fn channels_are_counted_across_nodes_and_shown_only_to_those_who_may_subscribe() {
    let cluster = Cluster::of(2).config(USERS).start().await;
    let mut connections = Vec::new();
    for (node, channel) in [(0, "open.b"), (1, "open.b"), (1, "open.a"), (1, "closed")] {
        let mut connection = cluster[node].resp().await;
        assert_eq!(connection.call(&["AUTH", "x"]).await, ok());
        connection.call(&["SUBSCRIBE", channel]).await;
        connections.push(connection);
    }
    let expected = json!([
        {"name": "open.b", "subscribers": 2},
        {"name": "open.a", "subscribers": 1},
    ]);
    let status = eventually_some("both nodes' channels", async || {
        let body = get(&cluster[0], "/status.json", &[HOST, ADMIN]).await.body;
        assert!(!body.contains("closed"));
        let status: Value = body.parse().unwrap();
        (status["channels"] == expected).then_some(status)
    });
    assert_eq!(status.await["nodes"].as_array().unwrap().len(), 2);

    for query in ["channel=closed", "pattern=*"] {
        let refused = get(&cluster[0], &format!("/tail?{query}"), &[HOST, ADMIN]).await;
        let expected = "event: ended\ndata: \"No permissions to access a channel\"\n\n";
        assert_eq!(refused.body, expected);
    }
}

#[tokio::test]
async fn the_tail_shows_a_sample_and_counts_the_rest() {
    let cluster = Cluster::of(1).start().await;
    let mut tail = Tail::open(&cluster[0], "pattern=a*").await;
    let command: [&[u8]; 3] = [b"PUBLISH", b"a\xff", b"\n\nevent: forged\n"];
    cluster[0].resp().await.call(&command).await;
    let (_, message) = tail.next().await;
    assert_eq!(message["channel"], "a\u{fffd}");
    assert_eq!(message["payload"], "\n\nevent: forged\n");

    const FLOOD: u64 = 20_000;
    let publisher = Publisher::connect(&cluster[0], Api::Resp, "a").await;
    publisher.payload_size(600).publish(FLOOD).await;
    let (mut shown, mut skipped) = (0, 0);
    while shown + skipped < FLOOD {
        match tail.next().await {
            (name, count) if name == "skipped" => skipped += count.as_u64().unwrap(),
            (_, message) => {
                assert_eq!(message["size"], 600);
                assert_eq!(message["payload"].as_str().unwrap().chars().count(), 512);
                shown += 1;
            }
        }
    }
    assert_eq!(shown + skipped, FLOOD);
    assert!(shown > 0 && skipped > shown);
}

#[tokio::test]
async fn the_tail_goes_on_at_another_node_after_its_last_event() {
    let cluster = Cluster::of(2).start().await;
    let mut publisher = cluster[1].resp().await;
    let mut tail = Tail::open(&cluster[0], "channel=news").await;
    publisher.call(&["PUBLISH", "news", "before"]).await;
    assert_eq!(tail.next().await.1["payload"], "before");
    let last_id = format!("Last-Event-ID: {}\r\n", tail.field("id: ").await);
    cluster[0].kill();
    publisher.call(&["PUBLISH", "news", "meanwhile"]).await;
    let mut tail = Tail::open_with(&cluster[1], "channel=news", &last_id).await;
    assert_eq!(tail.next().await.1["payload"], "meanwhile");
}
