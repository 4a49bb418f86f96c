//! Who gets an answer from the HTTP port.

use belfry_tests::{Cluster, HttpResponse, Node, http_exchange, within};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

/// The user `admin` may subscribe to `open.*` only. Each password is `x`.
pub const USERS: &str = r#"
    users.admin = { password = "x", admin = true, subscribe = ["open.*"] }
    users.scraper = { password = "x" }
    users.default = { password = "x", publish = ["*"], subscribe = ["*"] }
"#;
pub const ADMIN: (&str, &str) = ("Authorization", "Basic YWRtaW46eA==");
const SCRAPER: (&str, &str) = ("Authorization", "Basic c2NyYXBlcjp4");
const WRONG: (&str, &str) = ("Authorization", "Basic YWRtaW46eQ==");
pub const HOST: (&str, &str) = ("Host", "localhost:8379");

pub async fn get(node: &Node, path: &str, headers: &[(&str, &str)]) -> HttpResponse {
    let stream = TcpStream::connect(node.http_address).await.unwrap();
    let request = format!("GET {path}");
    let response = within(path, http_exchange(stream, &request, headers)).await;
    response.unwrap()
}

#[tokio::test]
async fn metrics_need_a_user_and_the_page_an_admin() {
    let cluster = Cluster::of(1).config(USERS).start().await;
    for (path, expected) in [
        ("/healthz", [200, 200, 200, 200]),
        ("/readyz", [200, 200, 200, 200]),
        ("/metrics", [401, 401, 200, 200]),
        ("/", [401, 401, 403, 200]),
        ("/main.js", [401, 401, 403, 200]),
        ("/status.json", [401, 401, 403, 200]),
        ("/tail?channel=closed", [401, 401, 403, 200]),
    ] {
        let askers: [&[_]; 4] = [&[HOST], &[HOST, WRONG], &[HOST, SCRAPER], &[HOST, ADMIN]];
        for (headers, status) in askers.into_iter().zip(expected) {
            let response = get(&cluster[0], path, headers).await;
            assert_eq!(response.status, status, "{path} with {headers:?}");
            assert_eq!(response.header("www-authenticate").is_some(), status == 401);
            let policy = response.header("content-security-policy").unwrap();
            assert!(policy.starts_with("default-src 'none'"));
        }
    }
}

#[tokio::test]
async fn only_the_nodes_own_names_and_pages_are_served() {
    let cluster = Cluster::of(1).args(["--http-hosts", "belfry.example"]);
    let cluster = cluster.start().await;
    let status = async |path, headers: &[_]| get(&cluster[0], path, headers).await.status;
    for path in ["/", "/status.json", "/metrics"] {
        for host in ["LOCALHOST", "127.0.0.1:1", "[::1]:1", "Belfry.Example:443"] {
            assert_eq!(status(path, &[("Host", host)]).await, 200, "{host}");
        }
        for host in [
            "other.example",
            "localhost.example",
            "127.0.0.1.example",
            "",
        ] {
            assert_eq!(status(path, &[("Host", host)]).await, 403, "{host}");
        }
        assert_eq!(status(path, &[]).await, 403);
        for (header, expected) in [
            (("Origin", "http://localhost:8379"), 200),
            (("Origin", "https://belfry.example"), 200),
            (("Origin", "http://localhost:3000"), 403),
            (("Origin", "http://other.example"), 403),
            (("Origin", "null"), 403),
            (("Sec-Fetch-Site", "same-origin"), 200),
            (("Sec-Fetch-Site", "same-site"), 403),
            (("Sec-Fetch-Site", "cross-site"), 403),
        ] {
            assert_eq!(status(path, &[HOST, header]).await, expected, "{header:?}");
        }
    }
    let link = [
        HOST,
        ("Sec-Fetch-Site", "cross-site"),
        ("Sec-Fetch-Dest", "document"),
    ];
    assert_eq!(status("/", &link).await, 200);
    assert_eq!(status("/tail?pattern=*", &link).await, 403);
    assert_eq!(status("/readyz", &[("Host", "other.example")]).await, 200);
}

#[tokio::test]
async fn idle_connections_are_bounded_and_shut_out_no_probe() {
    let cluster = Cluster::of(1).args(["--auth-timeout=1h"]).start().await;
    let mut idle = JoinSet::new();
    for _ in 0..100 {
        let mut connection = TcpStream::connect(cluster[0].http_address).await.unwrap();
        idle.spawn(async move { connection.read_u8().await });
    }
    while idle.len() > 64 {
        let read = within("a connection to be closed", idle.join_next()).await;
        assert!(read.unwrap().unwrap().is_err());
    }
    assert_eq!(cluster[0].get("/readyz").await.status, 200);
}
