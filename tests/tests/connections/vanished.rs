//! Clients whose host stops answering. A filter on the test's own socket drops all that reaches it.

#![cfg(target_os = "linux")]

use std::time::Instant;

use belfry_proto::v1::SubscribeRequest;
use belfry_tests::{Cluster, Node, Resp, Value, array, eventually};
use socket2::{SockFilter, SockRef};
use tokio::net::TcpStream;

/// Classic BPF for `return 0`.
const DROP_ALL: SockFilter = SockFilter::new(0x06, 0, 0, 0);

async fn subscriber(node: &Node, channel: &str) -> TcpStream {
    let mut connection = node.resp().await;
    connection.call(&["SUBSCRIBE", channel]).await;
    connection.into_stream()
}

fn vanish(socket: &TcpStream) {
    SockRef::from(socket).attach_filter(&[DROP_ALL]).unwrap();
}

/// Waits until `channel` has no subscriber. Left to TCP, that would take a quarter of an hour.
async fn is_dropped(node: &Node, channel: &str) {
    let (mut observer, since) = (node.resp().await, Instant::now());
    eventually(channel, async || {
        observer.call(&["PUBSUB", "CHANNELS", channel]).await == Value::Array(Vec::new())
    })
    .await;
    println!("{channel}: dropped after {:?}", since.elapsed());
}

#[tokio::test]
async fn a_vanished_subscriber_is_closed_and_a_paused_one_is_not() {
    let cluster = Cluster::of(1).args(["--keepalive=2s"]).start().await;
    let node = &cluster[0];
    let mut publisher = node.resp().await;
    let (paused, full) = (
        subscriber(node, "paused").await,
        subscriber(node, "full").await,
    );
    // More than the sockets hold, so that these two have closed windows.
    let payload = "x".repeat(12 << 20);
    for channel in ["paused", "full"] {
        publisher.call(&["PUBLISH", channel, &payload]).await;
    }

    let idle = subscriber(node, "idle").await;
    vanish(&idle);
    is_dropped(node, "idle").await;

    let in_flight = subscriber(node, "in-flight").await;
    vanish(&in_flight);
    publisher.call(&["PUBLISH", "in-flight", "hello"]).await;
    is_dropped(node, "in-flight").await;
    let address = in_flight.local_addr().unwrap().to_string();
    node.logged(&["closing a client", "stopped answering", &address])
        .await;

    vanish(&full);
    is_dropped(node, "full").await;

    // By now it has been paused for three times as long as a vanished one lasts.
    assert_eq!(
        publisher.call(&["PUBLISH", "paused", "more"]).await,
        Value::Integer(1)
    );
    let mut paused = Resp::over(paused);
    assert!(paused.read().await == array(&["message", "paused", &payload]));
    assert_eq!(paused.read().await, array(&["message", "paused", "more"]));
}

#[tokio::test]
async fn a_grpc_client_must_answer_pings() {
    let cluster = Cluster::of(1).args(["--keepalive=3s"]).start().await;
    let node = &cluster[0];
    let request = SubscribeRequest {
        channels: vec!["c".into()],
        ..Default::default()
    };
    let mut live = node
        .pubsub()
        .await
        .subscribe(request)
        .await
        .unwrap()
        .into_inner();
    live.message().await.unwrap();
    for _ in 0..2 {
        // Its kernel answers, but no HTTP/2 library does.
        let mut silent = Resp::try_connect(node.grpc_address).await.unwrap();
        silent
            .send_raw(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0")
            .await;
        let (mut silent, mut sink) = (silent.into_stream(), tokio::io::sink());
        belfry_tests::within(
            "the node to hang up",
            tokio::io::copy(&mut silent, &mut sink),
        )
        .await
        .unwrap();
    }
    assert_eq!(
        node.resp().await.call(&["PUBLISH", "c", ""]).await,
        Value::Integer(1)
    );
}
