//! Failed logins are logged, counted and slowed, and good clients still get in.

use std::time::{Duration, Instant};

use belfry_proto::v1::PublishRequest;
use belfry_tests::{Metrics, Node, http_exchange, ok};
use futures_util::future::join_all;
use tokio::net::TcpStream;
use tonic::Code;

use crate::users::{PASSWORD, basic, guarded, is_error, login, request, request_by, words};

pub async fn get(node: &Node, path: &str, authorization: &str) -> belfry_tests::HttpResponse {
    let stream = TcpStream::connect(node.http_address).await.unwrap();
    let headers = [("Host", "localhost"), ("Authorization", authorization)];
    http_exchange(stream, &format!("GET {path}"), &headers)
        .await
        .unwrap()
}

pub async fn metrics(node: &Node) -> Metrics {
    Metrics(
        get(node, "/metrics", &basic("default", PASSWORD))
            .await
            .body,
    )
}

/// Whether each port lets `default` in with `password`, and how long it took to say.
async fn try_all_ports(node: &Node, password: &str) -> [(bool, Duration); 3] {
    let (start, header) = (Instant::now(), basic("default", password));
    let resp = async {
        (
            node.resp().await.call(&["AUTH", password]).await == ok(),
            start.elapsed(),
        )
    };
    let grpc = async {
        let call = request(Some(&header), PublishRequest::default());
        (
            node.pubsub().await.publish(call).await.is_ok(),
            start.elapsed(),
        )
    };
    let http = async {
        (
            get(node, "/metrics", &header).await.status == 200,
            start.elapsed(),
        )
    };
    tokio::join!(resp, grpc, http).into()
}

#[tokio::test]
async fn a_failed_login_is_logged_and_counted_on_every_port() {
    let cluster = guarded(1).start().await;
    let node = &cluster[0];
    assert!(
        try_all_ports(node, "a wrong guess")
            .await
            .iter()
            .all(|(is_in, _)| !is_in)
    );
    node.resp()
        .await
        .call(&["AUTH", "a misplaced password", "x"])
        .await;
    // Asking without credentials is no failed login.
    assert_eq!(node.get("/metrics").await.status, 401);

    let metrics = metrics(node).await;
    for (listener, count) in [("resp", 2.0), ("grpc", 1.0), ("http", 1.0)] {
        node.logged(&[
            "a login failed",
            listener,
            "address=127.0.0.1:",
            "user=default",
        ])
        .await;
        let labels = [("listener", listener)];
        assert_eq!(
            metrics.sum_where("belfry_failed_logins_total", &labels),
            count
        );
    }
    assert!(!node.log().contains("wrong guess") && !node.log().contains("misplaced"));
}

#[tokio::test]
async fn guessing_slows_every_answer_but_locks_nobody_out() {
    // Well below the second that is due, which fades with time.
    const SLOWED: Duration = Duration::from_millis(300);
    let cluster = guarded(1).args(["--auth-timeout=10m"]).start().await;
    let node = &cluster[0];
    let mut established = login(node, "default").await;
    let guesses = (0..150).map(async |guess| {
        node.resp()
            .await
            .call(&["AUTH", &format!("guess {guess}")])
            .await
    });
    assert!(
        join_all(guesses)
            .await
            .iter()
            .all(|reply| is_error(reply, "WRONGPASS"))
    );
    assert!(node.log_lines(&["a login failed"]).len() <= 70);

    for (password, expected) in [("one more", false), (PASSWORD, true)] {
        for (is_in, waited) in try_all_ports(node, password).await {
            assert!(
                is_in == expected && waited >= SLOWED,
                "{password}: {waited:?}"
            );
        }
    }
    assert_eq!(established.call(&["SELECT", "0"]).await, ok());

    // One connection cannot guess in parallel, and its right password is checked only once.
    let (client, start) = (node.pubsub().await, Instant::now());
    let guesses = (0..4).map(async |guess| {
        let call = request(Some(&format!("Bearer {guess}")), PublishRequest::default());
        client.clone().publish(call).await.unwrap_err().code()
    });
    assert_eq!(join_all(guesses).await, [Code::Unauthenticated; 4]);
    assert!(start.elapsed() >= 4 * SLOWED);
    let calls = (0..1000).map(async |_| {
        client
            .clone()
            .publish(request_by("default", PublishRequest::default()))
            .await
    });
    let calls = belfry_tests::within("a thousand calls", join_all(calls)).await;
    assert!(calls.iter().all(Result::is_ok));
}

#[tokio::test]
async fn each_denial_is_logged_and_counted_once() {
    let cluster = guarded(1).start_with_quorum().await;
    let node = &cluster[0];
    for (right, command, name) in [
        ("publish", "PUBLISH secret\nforged m", "secret\\nforged"),
        ("subscribe", "SUBSCRIBE open secret", "secret"),
        ("read", "MGET open secret", "secret"),
        ("write", "DEL open secret", "secret"),
        ("write", "FLUSHALL", "flushall"),
        ("admin", "CLIENT LIST", "client|list"),
    ] {
        let user = format!("no-{right}");
        assert!(is_error(
            &login(node, &user).await.call(&words(command)).await,
            "NOPERM"
        ));
        node.logged(&[
            "permission denied",
            &format!("user={user} right={right} on=\"{name}\""),
        ])
        .await;
    }
    let denied = node
        .pubsub()
        .await
        .publish(request_by("no-publish", PublishRequest::default()))
        .await;
    assert_eq!(denied.unwrap_err().code(), Code::PermissionDenied);
    assert_eq!(
        get(node, "/status.json", &basic("no-admin", PASSWORD))
            .await
            .status,
        403
    );

    // Keys that are merely left out of a listing are not denials, and a flood does not fill the log.
    login(node, "default")
        .await
        .call(&["SET", "secret", ""])
        .await;
    let mut reader = login(node, "no-read").await;
    reader.call(&["KEYS", "*"]).await;
    reader.pipeline(&[["GET", "secret"]; 1000]).await;
    assert_eq!(
        metrics(node).await.sum("belfry_permission_denials_total"),
        1008.0
    );
    assert!(node.log_lines(&["permission denied"]).len() <= 70);
}

#[tokio::test]
async fn a_pipeline_of_guesses_ends_at_the_deadline() {
    let cluster = guarded(1).args(["--auth-timeout=4s"]).start().await;
    let mut guesser = cluster[0].resp().await;
    guesser
        .send_raw(&b"*2\r\n$4\r\nAUTH\r\n$1\r\nx\r\n".repeat(500))
        .await;
    assert!(guesser.read_until_closed().await.len() < 100);
}

#[tokio::test]
async fn an_outdated_password_holds_up_no_other_login_on_a_shared_connection() {
    let cluster = guarded(1).args(["--auth-timeout=10m"]).start().await;
    let client = cluster[0].pubsub().await;
    // One after the other, these would take four minutes.
    let outdated = (0..300).map(async |_| {
        let call = request(Some("Bearer outdated"), PublishRequest::default());
        client.clone().publish(call).await.unwrap_err()
    });
    let good = async {
        client
            .clone()
            .publish(request_by("default", PublishRequest::default()))
            .await
    };
    let both = async { tokio::join!(biased; join_all(outdated), good) };
    belfry_tests::within("all the answers", both)
        .await
        .1
        .unwrap();
}
