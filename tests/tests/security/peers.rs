//! A node with the wrong secret or certificate can neither join, publish nor vote.

use std::net::SocketAddr;
use std::sync::Arc;

use belfry_proto::peer::CountsRequest;
use belfry_proto::peer::query_client::QueryClient;
use belfry_proto::v1::cluster_client::ClusterClient;
use belfry_proto::v1::{Member, Role, StatusRequest};
use belfry_tests::{Authority, Cluster, Node, Value, array, bulk, eventually, ok, within};
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tonic::transport::Endpoint;

const SECRET: &str = "between-the-nodes-only";
const COMMON: [&str; 2] = ["--publish-ack=cluster", "--leader-timeout=3s"];

fn flags(credentials: &[String]) -> Vec<String> {
    [&COMMON.map(String::from), credentials].concat()
}

fn secret(secret: &str) -> Vec<String> {
    vec![format!("--cluster-secret={secret}")]
}

async fn roles(node: &Node) -> Vec<Role> {
    let status = ClusterClient::new(node.grpc().await)
        .status(StatusRequest {})
        .await;
    status
        .unwrap()
        .get_ref()
        .members
        .iter()
        .map(Member::role)
        .collect()
}

async fn write(node: &Node) -> Value {
    node.resp().await.call(&["SET", "k", "v"]).await
}

async fn publish(node: &Node, payload: &str) -> Value {
    node.resp().await.call(&["PUBLISH", "c", payload]).await
}

/// Each refusal is followed by the same thing done with the `right` credentials, to show that it
/// was the credentials that mattered. A member logs `complaint`.
async fn assert_shut_out(right: &[String], wrong: &[String], complaint: &str) {
    let mut cluster = Cluster::of(2).args(flags(right)).start_with_quorum().await;
    let mut inside = cluster[0].resp().await;
    inside.call(&["SUBSCRIBE", "c"]).await;

    let third = cluster.add_stopped();
    cluster[third].settings.args = flags(wrong);
    cluster[third].start().await;
    cluster[0]
        .logged(&["refused a connection", complaint])
        .await;
    let mut outside = cluster[third].resp().await;
    outside.call(&["SUBSCRIBE", "c"]).await;
    assert_eq!(publish(&cluster[third], "forged").await, Value::Integer(1));
    assert_eq!(publish(&cluster[1], "real").await, Value::Integer(1));
    assert_eq!(inside.read().await, array(&["message", "c", "real"]));
    let counts = cluster[third]
        .resp()
        .await
        .call(&["PUBSUB", "NUMSUB", "c"])
        .await;
    assert_eq!(counts, Value::Array(vec![bulk("c"), Value::Integer(1)]));
    assert_eq!(roles(&cluster[0]).await.len(), 2);

    cluster[third].settings.args = flags(right);
    cluster[third].restart().await;
    eventually("the third node to vote", async || {
        let roles = roles(&cluster[0]).await;
        roles.len() == 3 && !roles.contains(&Role::Learner)
    })
    .await;
    eventually("a write", async || write(&cluster[third]).await == ok()).await;

    // It is a voter now, and the first node has no majority without it.
    cluster[third].kill();
    cluster[1].kill();
    cluster[third].settings.args = flags(wrong);
    cluster[third].start().await;
    let replies = tokio::join!(write(&cluster[0]), write(&cluster[third]));
    assert!(
        matches!(replies, (Value::Error(_), Value::Error(_))),
        "{replies:?}"
    );

    cluster[third].settings.args = flags(right);
    cluster[third].restart().await;
    eventually("a majority", async || write(&cluster[0]).await == ok()).await;
}

#[tokio::test]
async fn a_node_with_another_secret_is_shut_out() {
    assert_shut_out(
        &secret(SECRET),
        &secret("some-other-cluster's"),
        "secrets differ",
    )
    .await;
}

#[tokio::test]
async fn a_node_with_another_authoritys_certificate_is_shut_out() {
    let ours = Authority::generate();
    let (member, outsider) = (ours.issue(), Authority::generate().issue().trusting(&ours));
    assert_shut_out(&member.peer_flags(), &outsider.peer_flags(), "certificate").await;
}

#[tokio::test]
async fn each_credential_is_checked_by_itself() {
    let authority = Authority::generate();
    let (member, misnamed) = (authority.issue(), authority.issue_for("elsewhere.invalid"));
    let (tls, secret) = (member.peer_flags().to_vec(), secret(SECRET));
    let right = [tls.clone(), secret.clone()].concat();
    let other_name = [misnamed.peer_flags().to_vec(), secret.clone()].concat();
    let cases = [
        (tls, "secrets differ"),
        (secret, "this port wants TLS"),
        (other_name, "not valid for name"),
    ];
    let refused = cases.map(async |(wrong, complaint)| {
        let cluster = Cluster::of(2).node(0, |node| _ = node.args(&right));
        let cluster = cluster.node(1, |node| _ = node.args(&wrong)).build().await;
        cluster.iter().for_each(Node::spawn);
        cluster[0].logged(&[complaint]).await;
    });
    futures_util::future::join_all(refused).await;
}

#[tokio::test]
async fn the_peer_port_serves_no_plain_grpc() {
    let cluster = Cluster::of(1).args(secret(SECRET)).start().await;
    let endpoint = Endpoint::from_shared(format!("http://{}", cluster[0].peer_address)).unwrap();
    let mut queries = QueryClient::new(endpoint.connect_lazy());
    within("a refusal", queries.counts(CountsRequest::default()))
        .await
        .unwrap_err();
    cluster[0]
        .logged(&["refused a connection", "not a belfry node"])
        .await;
}

/// Relays to `target`, and keeps what passes either way.
async fn tap(listener: TcpListener, target: SocketAddr, wire: Arc<Mutex<Vec<u8>>>) {
    async fn copy(
        from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        wire: &Mutex<Vec<u8>>,
    ) {
        let mut chunks = tokio_util::io::ReaderStream::new(from);
        while let Some(Ok(chunk)) = chunks.next().await {
            wire.lock().extend(&chunk);
            if to.write_all(&chunk).await.is_err() {
                return;
            }
        }
    }
    while let Ok((mut dialer, _)) = listener.accept().await {
        let wire = wire.clone();
        tokio::spawn(async move {
            if let Ok(mut node) = TcpStream::connect(target).await {
                let (dialer, node) = (dialer.split(), node.split());
                tokio::select! {
                    () = copy(dialer.0, node.1, &wire) => {}
                    () = copy(node.0, dialer.1, &wire) => {}
                }
            }
        });
    }
}

/// What passes on the connections to one node of two, while a message goes to it.
async fn overheard(credentials: &[String]) -> String {
    let mut cluster = Cluster::of(2).args(flags(credentials)).build().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    cluster[1].advertised = listener.local_addr().unwrap();
    let peers: Vec<_> = cluster.iter().map(|node| node.advertised).collect();
    cluster
        .iter_mut()
        .for_each(|node| node.settings.peers = peers.clone());
    let wire = Arc::default();
    tokio::spawn(tap(listener, cluster[1].peer_address, Arc::clone(&wire)));
    cluster.start_stopped().await;
    cluster.has_quorum().await;
    let mut subscriber = cluster[1].resp().await;
    subscriber.call(&["SUBSCRIBE", "c"]).await;
    publish(&cluster[0], "the payload").await;
    assert_eq!(
        subscriber.read().await,
        array(&["message", "c", "the payload"])
    );
    String::from_utf8_lossy(&wire.lock()).into()
}

#[tokio::test]
async fn the_secret_never_crosses_the_wire_and_tls_hides_the_rest() {
    let plain = overheard(&secret(SECRET)).await;
    assert!(plain.contains("the payload") && !plain.contains(SECRET));
    let identity = Authority::generate().issue();
    let encrypted = overheard(&identity.peer_flags()).await;
    assert!(!encrypted.is_empty() && !encrypted.contains("the payload"));
}

#[tokio::test]
async fn the_secret_is_replaced_one_node_at_a_time() {
    const NEW: &str = "the-secret-that-follows";
    let mut cluster = Cluster::of(3)
        .args(flags(&secret(SECRET)))
        .start_with_quorum()
        .await;
    let both = [
        secret(NEW),
        vec![format!("--previous-cluster-secret={SECRET}")],
    ]
    .concat();
    for step in [both, secret(NEW)] {
        for index in 0..cluster.len() {
            cluster[index].settings.args = flags(&step);
            cluster[index].restart().await;
            cluster.linked().await;
            eventually("a write", async || write(&cluster[index]).await == ok()).await;
        }
    }
}

#[tokio::test]
async fn nodes_may_share_one_self_signed_certificate() {
    let identity = belfry_tests::Identity::self_signed(&["127.0.0.1"]);
    let cluster = Cluster::of(2)
        .args(identity.peer_flags())
        .start_with_quorum()
        .await;
    eventually("a write", async || write(&cluster[1]).await == ok()).await;
}
