//! Settings that are refused together.

use crate::{assert_refused, load};

const SECRET: &str = "cluster-secret = '0123456789abcdef'";
const PEER_TLS: &str = "peer-tls-cert = 'c'\npeer-tls-key = 'k'\npeer-tls-ca = 'ca'";

#[test]
fn client_listeners_leave_loopback_only_when_guarded() {
    for key in ["resp", "grpc", "http"] {
        for address in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1"] {
            let listener = format!("{key} = '{address}'");
            let refusal = format!("{key} = {address} would be open to anyone");
            assert_refused(&format!("{listener}\n{SECRET}"), &refusal);
            for guard in [
                "password = 'x'",
                "users.a.password = 'x'",
                "allow-anonymous = true",
            ] {
                load(&format!("{listener}\n{guard}"));
            }
        }
        for address in ["127.9.9.9:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            load(&format!("{key} = '{address}'"));
        }
    }
}

#[test]
fn the_peer_listener_leaves_loopback_only_when_guarded() {
    let listener = "peer = '192.0.2.1:1'\nallow-anonymous = true";
    assert_refused(listener, "peer = 192.0.2.1:1 would let anyone");
    load(&format!("{listener}\n{SECRET}"));
    load(&format!("{listener}\n{PEER_TLS}"));
}

#[test]
fn contradictions_are_refused() {
    let shared_ca = format!("{PEER_TLS}\ntls-cert = 'c'\ntls-key = 'k'\ntls-client-ca = 'ca'");
    for (toml, refusal) in [
        (
            "cluster-secret = 'short'",
            "cluster-secret must be at least 16",
        ),
        (
            &format!("peer = '0.0.0.0:1'\n{SECRET}"),
            "other nodes cannot dial",
        ),
        (
            "password = 'x'\nallow-anonymous = true",
            "allow-anonymous would let",
        ),
        (
            "password = 'x'\nusers.default.password = 'y'",
            "password and users.default",
        ),
        (
            "previous-cluster-secret = '0123456789abcdef'",
            "previous-cluster-secret needs",
        ),
        (
            &format!("{SECRET}\nprevious-cluster-secret = 'short'"),
            "previous-cluster-secret must be",
        ),
        ("[users.default]", "users.default has no password"),
        ("tls-cert = 'c'", "tls-cert and tls-key go together"),
        ("tls-client-ca = 'c'", "tls-client-ca needs"),
        ("peer-tls-ca = 'c'", "peer-tls-cert, peer-tls-key and"),
        (&shared_ca, "peer-tls-ca is also tls-client-ca"),
        (
            "max-backlog = '1MiB'",
            "max-payload (16.0 MiB) must not exceed max-backlog (1.0 MiB)",
        ),
        (
            "max-command = '1MiB'",
            "max-payload (16.0 MiB) must not exceed max-command",
        ),
        (
            "max-total-input = '1MiB'",
            "max-command (64.0 MiB) must not exceed max-total-input",
        ),
        (
            "max-total-backlog = '1MiB'",
            "max-backlog (32.0 MiB) must not exceed max-total",
        ),
    ] {
        assert_refused(toml, refusal);
    }
}

#[test]
fn space_that_hides_in_a_secret_gets_a_warning() {
    assert_eq!(load(r#"password = "two words\r\n""#).warnings(), [""; 0]);
    for password in ["x ", " x", r"x\n  \n", r"two\u00a0words"] {
        let warnings = load(&format!(r#"users.ann.password = "{password}""#)).warnings();
        assert!(
            warnings[0].starts_with("the password of ann has space"),
            "{warnings:?}"
        );
    }
}
