//! Where settings come from, and how a node refuses to start.

use std::net::TcpListener;

use belfry_tests::{Authority, Node, Settings, belfry, ok};

use crate::users::is_error;

fn node(args: &[&str]) -> Node {
    let mut settings = Settings::default();
    settings.args(args);
    Node::new(settings)
}

/// Asserts that the node fails, having printed one line with all of `parts`.
async fn assert_refuses(node: Node, parts: &[&str]) {
    node.spawn();
    let status = node.exited().await;
    let log = node.log();
    assert!(matches!(status.code(), Some(1 | 2)), "{status}: {log}");
    assert_eq!(log.lines().count(), 1, "{log}");
    assert_eq!(node.log_lines(parts).len(), 1, "no {parts:?} in {log}");
}

#[tokio::test]
async fn an_unguarded_listener_beyond_loopback_is_refused() {
    for (flag, remedy) in [
        ("--resp", "--password"),
        ("--resp-cluster", "--password"),
        ("--resp-sentinel", "--password"),
        ("--grpc", "--password"),
        ("--http", "--allow-anonymous"),
        ("--peer", "--cluster-secret"),
    ] {
        assert_refuses(node(&[flag, "0.0.0.0:0"]), &[&flag[2..], "anyone", remedy]).await;
    }
}

#[tokio::test]
async fn a_taken_port_is_named() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    for flag in [
        "--resp",
        "--resp-cluster",
        "--resp-sentinel",
        "--grpc",
        "--http",
        "--peer",
    ] {
        assert_refuses(node(&[flag, &address]), &[flag, &address, "in use"]).await;
    }
}

#[tokio::test]
async fn a_bad_value_is_named_with_its_source() {
    assert_refuses(node(&["--max-payload", "lots"]), &["--max-payload", "lots"]).await;

    let mut by_variable = node(&[]);
    by_variable.settings.env("BELFRY_REPLAY_AGE", "30");
    assert_refuses(by_variable, &["BELFRY_REPLAY_AGE", "such as 30s"]).await;

    let mut by_file = node(&[]);
    by_file.settings.config = Some("\nthreds = 2".into());
    assert_refuses(by_file, &["belfry.toml, line 2: threds: unknown key"]).await;
}

#[tokio::test]
async fn unusable_tls_files_are_named() {
    let authority = Authority::generate();
    let (one, other) = (authority.issue(), authority.issue());
    for (cert, key, problem) in [
        (
            one.flag("tls-cert", "absent"),
            one.flag("tls-key", "key"),
            "No such file",
        ),
        (
            one.flag("tls-cert", "key"),
            one.flag("tls-key", "key"),
            "expected PEM certificates",
        ),
        (
            one.flag("tls-cert", "cert"),
            one.flag("tls-key", "cert"),
            "private key",
        ),
        (
            one.flag("tls-cert", "cert"),
            other.flag("tls-key", "key"),
            "another certificate's key",
        ),
    ] {
        let folder = one.path("").display().to_string();
        assert_refuses(node(&[&cert, &key]), &[&folder, problem]).await;
    }
}

#[test]
fn an_unknown_flag_is_named() {
    let output = belfry()
        .args(["serve", "--max-paylod", "1"])
        .output()
        .unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2));
    assert!(
        error.contains("'--max-paylod'") && error.contains("'--max-payload'"),
        "{error}"
    );
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    for (flags, variable, winner) in [
        (&["--password", "flag"][..], "variable", "flag"),
        (&[], "variable", "variable"),
        (&[], "", "file"),
    ] {
        let mut node = node(flags);
        node.settings.config = Some("password = 'file'".into());
        node.settings.env("BELFRY_PASSWORD", variable);
        node.start().await;
        for password in ["flag", "variable", "file"] {
            let reply = node.resp().await.call(&["AUTH", password]).await;
            assert_eq!(reply == ok(), password == winner, "{password} for {winner}");
            assert_eq!(is_error(&reply, "WRONGPASS"), password != winner);
        }
    }
}

#[tokio::test]
async fn the_variables_that_kubernetes_injects_are_ignored() {
    let mut node = node(&[]);
    for service in ["BELFRY", "BELFRY_PEERS", "BELFRY_HTTP"] {
        for suffix in ["PORT", "SERVICE_HOST", "SERVICE_PORT_RESP", "PORT_6379_TCP"] {
            node.settings
                .env(&format!("{service}_{suffix}"), "tcp://127.0.0.1:1");
        }
    }
    node.start().await;
    assert_eq!(node.get("/healthz").await.status, 200);
    assert_eq!(node.log_lines(&["is ignored"]), [""; 0]);
}

#[tokio::test]
async fn an_expired_certificate_is_refused() {
    let expired = Authority::generate().issue_between(2020, 2021);
    for flags in [&expired.server_flags()[..], &expired.peer_flags()] {
        let flags: Vec<_> = flags.iter().map(String::as_str).collect();
        assert_refuses(node(&flags), &["cert for TLS", "expired at 2021-01-01"]).await;
    }
}

#[tokio::test]
async fn the_log_says_what_guards_the_node() {
    let open = node(&[]);
    open.spawn();
    open.logged(&[
        "passwords=off",
        " tls=off",
        "cluster_secret=off",
        "peer_tls=off",
    ])
    .await;

    let identity = Authority::generate().issue();
    let mut guarded = node(&["--password=x", "--cluster-secret=0123456789abcdef"]);
    guarded
        .settings
        .args(identity.server_flags())
        .args(identity.peer_flags());
    guarded.spawn();
    guarded
        .logged(&[
            "passwords=required",
            " tls=on",
            "cluster_secret=on",
            "peer_tls=mutual",
        ])
        .await;
}

#[tokio::test]
async fn a_misspelt_variable_is_named_whether_or_not_the_node_starts() {
    for flags in [&[][..], &["--resp", "0.0.0.0:0"]] {
        let mut node = node(flags);
        node.settings.env("BELFRY_PASWORD", "hunter2");
        node.spawn();
        node.logged(&["BELFRY_PASWORD is ignored", "BELFRY_PASSWORD?"])
            .await;
        assert!(!node.log().contains("hunter2"));
    }
}
