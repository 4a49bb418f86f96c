//! Users and passwords change without a restart.

use std::fs;

use belfry_proto::v1::keyspace_client::KeyspaceClient;
use belfry_proto::v1::{PublishStreamRequest, SubscribeRequest, WatchRequest};
use belfry_tests::{Cluster, Node, Value, array, eventually, ok, within};
use nix::sys::signal::Signal;
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tonic::{Code, Streaming};

use crate::logins::metrics;
use crate::users::{PASSWORD, basic, is_error, login, request_by};

const ALL_RIGHTS: &str = "publish = ['*']\nsubscribe = ['*']\nread = ['*']\nadmin = true";

fn users(ann: &str) -> String {
    format!(
        "[default]\npassword = '{PASSWORD}'\n{ALL_RIGHTS}\n[ann]\npassword = '{PASSWORD}'\n{ann}"
    )
}

async fn start(ann: &str) -> (Cluster, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, users(ann)).unwrap();
    let flag = format!("--users-file={}", file.path().display());
    (Cluster::of(1).args([flag]).start_with_quorum().await, file)
}

async fn rewrite(node: &Node, file: &NamedTempFile, text: &str) {
    let reloads = || node.log_lines(&["reloaded the users"]).len();
    let before = reloads();
    fs::write(file, text).unwrap();
    eventually("a reload", async || reloads() > before).await;
}

async fn assert_ends<T>(mut stream: Streaming<T>) {
    let status = loop {
        match within("the end of a stream", stream.message()).await {
            Ok(response) => assert!(response.is_some()),
            Err(status) => break status,
        }
    };
    assert_eq!(status.code(), Code::Unavailable);
    assert!(status.message().contains("lost a right"), "{status}");
}

#[tokio::test]
async fn taking_anything_from_a_user_ends_all_that_it_has_open() {
    let (cluster, file) = start(ALL_RIGHTS).await;
    let node = &cluster[0];
    let mut bystander = login(node, "default").await;
    bystander.call(&["SUBSCRIBE", "c"]).await;
    let all = users(ALL_RIGHTS);
    let (others, ann) = all.split_at(all.find("[ann]").unwrap());
    let fewer_rights = users("subscribe = ['other']");
    let other_password = format!("{others}{}", ann.replace(PASSWORD, "new"));
    for (text, refusal) in [
        (&*fewer_rights, Code::PermissionDenied),
        (&other_password, Code::Unauthenticated),
        (others, Code::Unauthenticated),
    ] {
        let (mut idle, mut subscriber) = (login(node, "ann").await, login(node, "ann").await);
        subscriber.call(&["SUBSCRIBE", "c"]).await;
        // It keeps a subscription from an earlier login.
        let mut switched = login(node, "ann").await;
        switched
            .pipeline(&[["HELLO", "3"], ["SUBSCRIBE", "c"]])
            .await;
        assert_eq!(switched.call(&["AUTH", PASSWORD]).await, ok());
        let mut pubsub = node.pubsub().await;
        let subscribe = || {
            request_by(
                "ann",
                SubscribeRequest {
                    channels: vec!["c".into()],
                    ..Default::default()
                },
            )
        };
        let subscription = pubsub.subscribe(subscribe()).await.unwrap();
        let batches = request_by("ann", tokio_stream::pending::<PublishStreamRequest>());
        let publishing = pubsub.publish_stream(batches).await.unwrap();
        let mut keyspace = KeyspaceClient::new(node.grpc().await);
        let watch = keyspace
            .watch(request_by("ann", WatchRequest::default()))
            .await
            .unwrap();
        let mut tail = BufReader::new(TcpStream::connect(node.http_address).await.unwrap());
        let head = format!(
            "GET /tail?channel=c HTTP/1.0\r\nHost: localhost\r\nAuthorization: {}\r\n\r\n",
            basic("ann", PASSWORD)
        );
        tail.write_all(head.as_bytes()).await.unwrap();
        let mut events = String::new();
        while !events.contains("listening") {
            assert!(tail.read_line(&mut events).await.unwrap() > 0);
        }

        rewrite(node, &file, text).await;
        idle.read_until_closed().await;
        subscriber.read_until_closed().await;
        switched.read_until_closed().await;
        assert_ends(subscription.into_inner()).await;
        assert_ends(publishing.into_inner()).await;
        assert_ends(watch.into_inner()).await;
        within("the tail to end", tail.read_to_string(&mut events))
            .await
            .unwrap();
        assert!(events.contains("lost a right"), "{events}");
        let again = async {
            pubsub
                .subscribe(subscribe())
                .await?
                .into_inner()
                .message()
                .await
        };
        assert_eq!(again.await.unwrap_err().code(), refusal);
        eventually("one subscriber", async || {
            metrics(node).await.sum("belfry_subscribers") == 1.0
        })
        .await;
        rewrite(node, &file, &all).await;
    }
    login(node, "ann").await.call(&["PUBLISH", "c", "m"]).await;
    assert_eq!(bystander.read().await, array(&["message", "c", "m"]));
}

#[tokio::test]
async fn a_new_right_reaches_open_connections() {
    let (cluster, file) = start("").await;
    let mut ann = login(&cluster[0], "ann").await;
    assert!(is_error(&ann.call(&["PUBLISH", "c", "m"]).await, "NOPERM"));
    rewrite(&cluster[0], &file, &users("publish = ['c']")).await;
    assert_eq!(ann.call(&["PUBLISH", "c", "m"]).await, Value::Integer(0));
}

#[tokio::test]
async fn an_unusable_file_leaves_the_users_as_they_were() {
    let (cluster, file) = start("").await;
    let node = &cluster[0];
    let has_failed = async || metrics(node).await.sum("belfry_access_reload_failed");
    let mut ann = login(node, "ann").await;
    fs::write(&file, "").unwrap();
    node.logged(&["keeping the previous users", "at least one user"])
        .await;
    assert_eq!(has_failed().await, 1.0);
    assert!(is_error(&node.resp().await.call(&["PING"]).await, "NOAUTH"));

    rewrite(node, &file, &users("")).await;
    assert_eq!(has_failed().await, 0.0);
    node.signal(Signal::SIGHUP);
    eventually("a reload by signal", async || {
        node.log_lines(&["reloaded the users"]).len() == 2
    })
    .await;
    assert_eq!(ann.call(&["SELECT", "0"]).await, ok());
}
