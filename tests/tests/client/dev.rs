//! `belfry dev`.

use std::ops::Range;

use belfry_client::Client;
use belfry_tests::{Resp, Value, belfry, ok, within};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::cli::{Running, run};
use crate::text;

/// Starts on free ports, below those of the harness, and gives the first.
async fn start(ports: Range<u16>, command: &mut Command) -> (Running, u16) {
    let is_free = |port: u16| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok();
    let all_free = |first: &u16| {
        [0, 1, 2, 3, 10, 20]
            .iter()
            .all(|kind| (0..3).all(|n| is_free(first + kind * 1000 + n)))
    };
    let port = ports.step_by(7).find(all_free).unwrap();
    let mut dev = Running::spawn(command.args(["--port", &port.to_string()]));
    let mut greeting = BufReader::new(dev.child.stdout.as_mut().unwrap()).lines();
    loop {
        let line = within("the greeting", greeting.next_line())
            .await
            .unwrap()
            .unwrap();
        if line.starts_with(&format!("  redis-cli -p {port} "))
            && line.ends_with("publish news hello")
        {
            return (dev, port);
        }
    }
}

async fn resp(port: u16) -> Resp {
    Resp::try_connect(([127, 0, 0, 1], port).into())
        .await
        .unwrap()
}

#[tokio::test]
async fn dev_runs_a_cluster_until_it_is_told_to_stop() {
    let (dev, port) = start(5000..5400, Command::from(belfry()).arg("dev")).await;
    let third = Client::connect(format!("127.0.0.1:{}", port + 1002))
        .await
        .unwrap();
    let mut news = third.subscribe("news").await.unwrap();
    resp(port).await.call(&["PUBLISH", "news", "hello"]).await;
    assert_eq!(text(&mut news).await, "hello");

    let Value::Bulk(nodes) = resp(port + 10_000).await.call(&["CLUSTER", "NODES"]).await else {
        panic!("no list of nodes");
    };
    let nodes = String::from_utf8(nodes).unwrap();
    let is_listed = |node| nodes.contains(&format!(" 127.0.0.1:{}@", port + 10_000 + node));
    assert!((0..3).all(is_listed), "{nodes}");

    let pid = Pid::from_raw(dev.child.id().unwrap() as i32);
    kill(pid, Signal::SIGINT).unwrap();
    assert_eq!(dev.finish().await.code, 0);
}

#[tokio::test]
async fn dev_takes_the_settings_of_serve_but_no_real_nodes_place() {
    let (data, real_data) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut command = Command::from(belfry());
    command
        .args(["dev", "--nodes=2", "--password=secret", "--data-dir"])
        .arg(data.path());
    command
        .env("BELFRY_MAX_PAYLOAD", "1kib")
        .env("BELFRY_PEERS", "127.0.0.1:1")
        .env("BELFRY_DATA_DIR", real_data.path());
    let (_dev, port) = start(5500..5900, &mut command).await;
    let mut second = resp(port + 1).await;
    assert!(matches!(second.call(&["PING"]).await, Value::Error(_)));
    assert_eq!(second.call(&["AUTH", "secret"]).await, ok());
    assert!(matches!(
        second.call(&["PUBLISH", "c", &"x".repeat(2000)]).await,
        Value::Error(_)
    ));
    assert!(data.path().join("node-2").is_dir());
    assert_eq!(real_data.path().read_dir().unwrap().count(), 0);

    let refused = run(
        Command::from(belfry()).args(["dev", "--peers=127.0.0.1:1"]),
        b"",
    )
    .await;
    assert!(
        refused.code == 1 && refused.err.contains("--peers"),
        "{refused:?}"
    );
}
