//! Every HTTP route.

use belfry_tests::{Node, within};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::users::{PASSWORD, Right, basic, guarded};

const PROBES: [&str; 3] = ["/healthz", "/readyz", "/readyz/quorum"];
const HOST: &str = "Host: localhost\r\n";

/// A router cannot list its routes, so they are the paths quoted in the files that build it.
fn routes() -> Vec<&'static str> {
    let sources = [
        include_str!("../../../crates/server/src/http/mod.rs"),
        include_str!("../../../crates/server/src/http/assets.rs"),
    ];
    let quoted = sources
        .into_iter()
        .flat_map(|source| source.split('"').skip(1).step_by(2));
    let routes: Vec<_> = quoted.filter(|text| text.starts_with('/')).collect();
    assert!(
        ["/", "/metrics", "/healthz"]
            .iter()
            .all(|route| routes.contains(route))
    );
    routes
}

/// Reads no further than the status, since a tail never ends.
async fn status(node: &Node, route: &str, headers: &str) -> u16 {
    let mut stream = TcpStream::connect(node.http_address).await.unwrap();
    let request = format!("GET {route}?channel=open HTTP/1.1\r\n{headers}\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut start = *b"HTTP/1.1 200";
    within(route, stream.read_exact(&mut start)).await.unwrap();
    String::from_utf8_lossy(&start[9..]).parse().unwrap()
}

fn authorization(user: &str, password: &str) -> String {
    format!("Authorization: {}\r\n", basic(user, password))
}

#[tokio::test]
async fn every_route_but_the_probes_wants_a_login_and_its_right() {
    let cluster = guarded(1).start_with_quorum().await;
    for route in routes() {
        let status =
            async |login: &str| status(&cluster[0], route, &format!("{HOST}{login}")).await;
        let is_probe = PROBES.contains(&route);
        for credentials in ["", &authorization("default", "wrong")] {
            assert_eq!(
                status(credentials).await,
                if is_probe { 200 } else { 401 },
                "{route}"
            );
        }
        for missing in Right::ALL {
            let is_refused = missing == Right::Admin && !is_probe && route != "/metrics";
            let status = status(&authorization(&missing.lacker(), PASSWORD)).await;
            assert_eq!(
                status,
                if is_refused { 403 } else { 200 },
                "{route} without {missing:?}"
            );
        }
    }
}

#[tokio::test]
async fn no_route_but_the_probes_serves_another_sites_page() {
    let cluster = guarded(1).start().await;
    // The browser adds the operator's password by itself.
    let login = authorization("default", PASSWORD);
    for route in routes().into_iter().filter(|route| !PROBES.contains(route)) {
        for headers in [
            "Host: rebound.example\r\n",
            "Host: localhost\r\nOrigin: http://other.example\r\n",
            "Host: localhost\r\nSec-Fetch-Site: cross-site\r\n",
        ] {
            let status = status(&cluster[0], route, &format!("{headers}{login}")).await;
            assert_eq!(status, 403, "{route} with {headers:?}");
        }
    }
}
