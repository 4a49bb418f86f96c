//! The health service, as balancers use it: without a password.

use belfry_tests::{Cluster, Node, eventually, within};
use tonic::Streaming;
use tonic_health::pb::health_check_response::ServingStatus::{self, NotServing, Serving};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::raw::{Connection, read_to_end};

const GUARDED: [&str; 2] = ["--password=secret", "--auth-timeout=4s"];

async fn watch(node: &Node, service: &str) -> Streaming<HealthCheckResponse> {
    let (mut client, service) = (HealthClient::new(node.grpc().await), service.to_owned());
    client
        .watch(HealthCheckRequest { service })
        .await
        .unwrap()
        .into_inner()
}

async fn next(watch: &mut Streaming<HealthCheckResponse>) -> ServingStatus {
    within("a status", watch.message())
        .await
        .unwrap()
        .unwrap()
        .status()
}

async fn check(connection: &Connection) -> Result<(), h2::Error> {
    let response = connection.call("grpc.health.v1.Health/Check", &()).await?;
    assert_eq!(read_to_end(response).await.1, "0");
    Ok(())
}

/// Waits until the node has closed a new connection for not logging in.
async fn outlast_auth_timeout(node: &Node) {
    node.resp().await.read_until_closed().await;
}

#[tokio::test]
async fn connections_that_only_ask_for_health_stay_open() {
    let cluster = Cluster::of(1).args(GUARDED).start().await;
    let node = &cluster[0];
    let (mut watch, checker) = (watch(node, "").await, Connection::open(node, 65_535).await);
    assert_eq!(next(&mut watch).await, Serving);
    // Far more bytes than the node reads of other connections without a login.
    for _ in 0..2000 {
        check(&checker).await.unwrap();
    }
    outlast_auth_timeout(node).await;
    outlast_auth_timeout(node).await;
    check(&checker).await.unwrap();

    let (status, last) = tokio::join!(node.terminate(), next(&mut watch));
    assert_eq!((status.success(), last), (true, NotServing));
    assert_eq!(node.log_lines(&["gave up on clients"]), [""; 0]);
}

#[tokio::test]
async fn they_cannot_use_up_max_connections() {
    let cluster = Cluster::of(1)
        .args(GUARDED)
        .args(["--max-connections=8"])
        .start()
        .await;
    let mut checkers = Vec::new();
    for _ in 0..6 {
        let checker = Connection::open(&cluster[0], 65_535).await;
        check(&checker).await.unwrap();
        checkers.push(checker);
    }
    eventually("only a quarter of the limit to stay", async || {
        let mut open = 0;
        for checker in &checkers {
            open += usize::from(check(checker).await.is_ok());
        }
        open == 2
    })
    .await;
}

#[tokio::test]
async fn only_the_keyspace_needs_a_quorum_to_be_healthy() {
    let cluster = Cluster::of(2).start_with_quorum().await;
    let mut keys = watch(&cluster[0], "belfry.v1.Keyspace").await;
    while next(&mut keys).await != Serving {}
    cluster[1].kill();
    assert_eq!(next(&mut keys).await, NotServing);
    for service in ["", "belfry.v1.PubSub", "belfry.v1.Cluster"] {
        assert_eq!(next(&mut watch(&cluster[0], service).await).await, Serving);
    }
    cluster[1].start().await;
    assert_eq!(next(&mut keys).await, Serving);
}
