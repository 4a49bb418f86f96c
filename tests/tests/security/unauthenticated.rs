//! What a connection can do before it has authenticated, and what a web page can do.

use std::net::SocketAddr;

use belfry_proto::v1::PublishRequest;
use belfry_tests::{Cluster, Value, array, bulk, ok, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::Code;
use tonic::codegen::{Service, http};

use crate::users::{PASSWORD, guarded, is_error, login, request_by};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// All that the node says to `bytes` before it hangs up.
async fn last_words(address: SocketAddr, bytes: &[u8]) -> Vec<u8> {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let (mut reader, mut writer) = stream.split();
    let mut answer = Vec::new();
    // Either may fail, since closing with unread input is a reset.
    let exchange = async { tokio::join!(writer.write_all(bytes), reader.read_to_end(&mut answer)) };
    let _ = within("the node to hang up", exchange).await;
    answer
}

#[tokio::test]
async fn an_unauthenticated_connection_is_dropped_at_the_deadline_on_every_port() {
    let cluster = guarded(1).args(["--auth-timeout", "4s"]).start().await;
    let node = &cluster[0];
    let mut member = login(node, "default").await;
    let mut former_member = login(node, "default").await;
    former_member.call(&["RESET"]).await;
    let mut guesser = node.resp().await;
    tokio::join!(
        last_words(node.resp_address, b""),
        last_words(node.grpc_address, b""),
        last_words(node.grpc_address, HTTP2_PREFACE),
        last_words(node.http_address, b""),
        last_words(node.http_address, b"GET / HTTP/1.1\r\n"),
        last_words(node.peer_address, b""),
        former_member.read_until_closed(),
        within("a busy guesser to be dropped too", async {
            while guesser.try_call(&["AUTH", "guess"]).await.is_ok()
                && guesser.try_call(&["RESET"]).await.is_ok()
            {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
        }),
    );
    assert_eq!(member.call(&["ECHO", "here"]).await, bulk("here"));
}

#[tokio::test]
async fn an_unauthenticated_resp_client_may_send_only_small_commands() {
    let cluster = guarded(1).args(["--auth-timeout", "1h"]).start().await;
    let node = &cluster[0];
    for (bytes, problem) in [
        ("*11\r\n", "unauthenticated multibulk length"),
        (
            "*2\r\n$4\r\nAUTH\r\n$16385\r\n",
            "unauthenticated bulk length",
        ),
        (&"x".repeat(20_000), "too big inline request"),
    ] {
        let mut client = node.resp().await;
        client.send_raw(bytes.as_bytes()).await;
        let error = Value::Error(format!("ERR Protocol error: {problem}"));
        assert_eq!(client.read_until_closed().await, [error]);
    }
    // The limits lift within the very write that authenticates.
    let large = "x".repeat(100_000);
    let replies = node
        .resp()
        .await
        .pipeline(&[["AUTH", PASSWORD], ["ECHO", &large]])
        .await;
    assert!(replies == [ok(), bulk(large)]);
}

#[tokio::test]
async fn an_unauthenticated_grpc_client_is_read_only_a_little() {
    const PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0ping!!!!";
    let cluster = guarded(1).args(["--auth-timeout", "4s"]).start().await;
    let node = &cluster[0];
    // Each ping that is read gets an answer of its own size.
    let answer = last_words(
        node.grpc_address,
        &[HTTP2_PREFACE, &PING.repeat(20_000)].concat(),
    )
    .await;
    assert!(answer.len() < 40_000, "{} bytes", answer.len());

    let large = PublishRequest {
        payload: vec![0; 1 << 20].into(),
        ..Default::default()
    };
    let refusal = node
        .pubsub()
        .await
        .publish(large.clone())
        .await
        .unwrap_err();
    assert_eq!(refusal.code(), Code::Unauthenticated);
    node.pubsub()
        .await
        .publish(request_by("default", large))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_wrong_password_changes_nothing() {
    let cluster = guarded(1).start().await;
    let mut connection = cluster[0].resp().await;
    for attempt in [
        &["AUTH", "x"][..],
        &["AUTH", "nobody", PASSWORD],
        &["HELLO", "3", "AUTH", "default", ""],
    ] {
        assert!(is_error(&connection.call(attempt).await, "WRONGPASS"));
        assert!(is_error(&connection.call(&["PING"]).await, "NOAUTH"));
    }
    let hello = connection
        .call(&["HELLO", "3", "AUTH", "no-admin", PASSWORD])
        .await;
    assert!(matches!(hello, Value::Map(_)), "{hello:?}");
    assert!(is_error(
        &connection.call(&["AUTH", "default", "x"]).await,
        "WRONGPASS"
    ));
    assert!(is_error(
        &connection.call(&["CLIENT", "LIST"]).await,
        "NOPERM"
    ));
}

#[tokio::test]
async fn http_sent_to_the_resp_port_runs_nothing() {
    let cluster = Cluster::of(1).start().await;
    let node = &cluster[0];
    let mut subscriber = node.resp().await;
    subscriber.call(&["SUBSCRIBE", "c"]).await;
    for head in [
        "POST / HTTP/1.1\r\nHost: localhost",
        "GET /key HTTP/1.1\r\nHost: localhost",
        "OPTIONS / HTTP/1.1",
        "host: localhost",
    ] {
        let request = format!("{head}\r\n\r\nPUBLISH c forged\r\n");
        assert_eq!(last_words(node.resp_address, request.as_bytes()).await, b"");
    }
    node.resp().await.call(&["PUBLISH", "c", "real"]).await;
    assert_eq!(subscriber.read().await, array(&["message", "c", "real"]));
}

#[tokio::test]
async fn the_grpc_port_refuses_what_a_web_page_can_send() {
    let cluster = Cluster::of(1).start().await;
    let mut channel = cluster[0].grpc().await;
    for (content_type, status) in [("text/plain", 415), ("application/grpc+proto", 200)] {
        let request =
            http::Request::post("/belfry.v1.PubSub/Publish").header("content-type", content_type);
        std::future::poll_fn(|context| channel.poll_ready(context))
            .await
            .unwrap();
        let response = channel
            .call(request.body(Default::default()).unwrap())
            .await;
        assert_eq!(response.unwrap().status(), status);
    }
}
