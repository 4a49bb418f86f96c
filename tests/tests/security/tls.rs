//! TLS on the client listeners.

use std::fs;

use belfry_proto::v1::PublishRequest;
use belfry_proto::v1::pub_sub_client::PubSubClient;
use belfry_tests::{
    Authority, Cluster, Identity, Metrics, Node, Resp, Value, array, bulk, eventually,
    http_exchange, within,
};
use tonic::transport::{self, Certificate, ClientTlsConfig, Endpoint};

async fn start(flags: impl IntoIterator<Item = String>) -> Cluster {
    let cluster = Cluster::of(1).args(flags).build().await;
    cluster[0].spawn();
    cluster[0].listening().await;
    cluster
}

/// Whether RESP, gRPC and HTTP serve a client that trusts `authority` and shows `own`.
async fn served(node: &Node, authority: &Authority, own: Option<&Identity>) -> [bool; 3] {
    let resp = async {
        let tls = authority.connect(node.resp_address, own).await.ok()?;
        Some(Resp::over(tls).try_call(&["ECHO", "hi"]).await.ok()? == bulk("hi"))
    };
    let grpc = async {
        let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority.pem()));
        if let Some(own) = own {
            tls = tls.identity(transport::Identity::from_pem(
                own.pem("cert"),
                own.pem("key"),
            ));
        }
        let endpoint = Endpoint::from_shared(format!("https://{}", node.grpc_address)).unwrap();
        let channel = endpoint.tls_config(tls).unwrap().connect().await.ok()?;
        Some(
            PubSubClient::new(channel)
                .publish(PublishRequest::default())
                .await
                .is_ok(),
        )
    };
    let http = async {
        let tls = authority.connect(node.http_address, own).await.ok()?;
        let response = http_exchange(tls, "GET /metrics", &[("Host", "127.0.0.1")]).await;
        Some(response.ok()?.status == 200)
    };
    let outcomes = within("three answers", async { tokio::join!(resp, grpc, http) }).await;
    <[_; 3]>::from(outcomes).map(|outcome| outcome == Some(true))
}

#[tokio::test]
async fn every_client_listener_speaks_tls_and_nothing_else() {
    let authority = Authority::generate();
    let server = authority.issue();
    // As saved on Windows.
    for part in ["cert", "key"] {
        let text = format!("\u{feff}{}", server.pem(part).replace('\n', "\r\n"));
        fs::write(server.path(part), text).unwrap();
    }
    let cluster = start(server.server_flags()).await;
    let node = &cluster[0];
    assert_eq!(served(node, &authority, None).await, [true; 3]);

    assert!(node.resp().await.try_call(&["PING"]).await.is_err());
    assert!(node.try_get("/healthz").await.is_err());
    let mut plain = PubSubClient::new(
        Endpoint::from_shared(node.grpc_url())
            .unwrap()
            .connect_lazy(),
    );
    assert!(plain.publish(PublishRequest::default()).await.is_err());
}

#[tokio::test]
async fn large_messages_arrive_whole_over_tls() {
    let authority = Authority::generate();
    let server = authority.issue();
    let cluster = start(server.server_flags()).await;
    let connect = async || {
        Resp::over(
            authority
                .connect(cluster[0].resp_address, None)
                .await
                .unwrap(),
        )
    };
    let (mut subscriber, mut publisher) = (connect().await, connect().await);
    subscriber.call(&["SUBSCRIBE", "c"]).await;
    // Past TLS's own buffer and the socket's, so that a missing flush would strand the tail.
    for size in [1, 20_000, 8 << 20] {
        let payload = "x".repeat(size);
        assert_eq!(
            publisher.call(&["PUBLISH", "c", &payload]).await,
            Value::Integer(1)
        );
        assert!(subscriber.read().await == array(&["message", "c", &payload]));
    }
}

#[tokio::test]
async fn clients_need_a_certificate_from_the_client_authority() {
    let (servers, clients) = (Authority::generate(), Authority::generate());
    let server = servers.issue().trusting(&clients);
    let flags = server.server_flags().into_iter();
    let cluster = start(flags.chain([server.flag("tls-client-ca", "ca")])).await;
    for (own, expected) in [
        (Some(clients.issue()), true),
        (Some(servers.issue()), false),
        (None, false),
    ] {
        assert_eq!(
            served(&cluster[0], &servers, own.as_ref()).await,
            [expected; 3]
        );
    }
    let probe = servers
        .connect(cluster[0].http_address, None)
        .await
        .unwrap();
    let response = http_exchange(probe, "GET /healthz", &[]).await.unwrap();
    assert_eq!(response.status, 200);
}

#[tokio::test]
async fn certificates_are_reloaded_without_dropping_connections() {
    let (old, new) = (Authority::generate(), Authority::generate());
    let (server, renewed) = (old.issue(), new.issue());
    let cluster = start(server.server_flags()).await;
    let node = &cluster[0];
    let mut veteran = Resp::over(old.connect(node.resp_address, None).await.unwrap());

    server.replace("cert", &renewed);
    eventually("the half-renewed pair to be noticed", async || {
        assert_eq!(served(node, &old, None).await, [true; 3]);
        !node
            .log_lines(&["keeping the previous", "another certificate's key"])
            .is_empty()
    })
    .await;

    server.replace("key", &renewed);
    eventually("the new certificate", async || {
        served(node, &new, None).await == [true; 3]
    })
    .await;
    assert_eq!(served(node, &old, None).await, [false; 3]);
    assert_eq!(
        veteran.call(&["ECHO", "still here"]).await,
        bulk("still here")
    );
}

#[tokio::test]
async fn a_certificate_outside_its_dates_does_not_replace_a_good_one() {
    const START_OF_2100: f64 = 4_102_444_800.0;
    let authority = Authority::generate();
    let server = authority.issue_between(2020, 2100);
    let cluster = start(server.server_flags()).await;
    let node = &cluster[0];
    let expiry = async || {
        let tls = authority.connect(node.http_address, None).await.unwrap();
        let response = http_exchange(tls, "GET /metrics", &[("Host", "127.0.0.1")]).await;
        Metrics(response.unwrap().body).sum_where(
            "belfry_tls_certificate_expiry_seconds",
            &[("setting", "tls-cert")],
        )
    };
    let renew = |from, until| {
        let renewed = authority.issue_between(from, until);
        server.replace("cert", &renewed);
        server.replace("key", &renewed);
    };
    for (from, until, problem) in [
        (2020, 2021, "it expired at 2021-01-01T00:00:00Z"),
        (2200, 2300, "it is not valid before 2200-01-01T00:00:00Z"),
    ] {
        renew(from, until);
        eventually(problem, async || {
            assert_eq!(expiry().await, START_OF_2100);
            !node
                .log_lines(&["keeping the previous", problem])
                .is_empty()
        })
        .await;
        assert_eq!(served(node, &authority, None).await, [true; 3]);
    }
    renew(2020, 2101);
    eventually("the new expiry", async || {
        expiry().await == START_OF_2100 + 365.0 * 86_400.0
    })
    .await;
}
