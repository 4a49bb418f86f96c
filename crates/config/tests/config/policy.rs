//! Passwords and rights.

use std::sync::Arc;

use belfry_config::{AuthError, Policy, User};
use belfry_glob::Glob;

use crate::{file, load, path, resolve};

fn name(outcome: Result<Arc<User>, AuthError>) -> Result<String, AuthError> {
    outcome.map(|user| user.name().to_owned())
}

fn ann(rights: &str) -> Arc<User> {
    let policy = Policy::new(&load(&format!("[users.ann]\npassword = 'x'\n{rights}")));
    policy.authenticate(Some(b"ann"), b"x").unwrap()
}

#[test]
fn without_passwords_the_default_user_behaves_as_in_redis() {
    let policy = Policy::new(&load(""));
    let user = policy.anonymous().unwrap();
    assert!(user.is_admin() && user.may_publish(b"") && user.writes_all_keys());
    let auth = |user| name(policy.authenticate(user, b"anything"));
    assert_eq!(auth(None), Err(AuthError::NoPasswordConfigured));
    assert_eq!(auth(Some(b"default")), Ok("default".into()));
    assert_eq!(auth(Some(b"nobody")), Err(AuthError::WrongPassword));
}

#[test]
fn each_password_opens_only_its_own_user() {
    let policy = Policy::new(&load("password = 'root'\nusers.ann.password = 'a:b'"));
    assert!(policy.anonymous().is_none());
    for (header, user) in [
        ("Bearer root", Some("default")),
        ("Basic ZGVmYXVsdDpyb290", Some("default")), // default:root
        ("Basic OnJvb3Q=", Some("default")),         // :root
        ("basic YW5uOmE6Yg==", Some("ann")),         // ann:a:b
        ("Basic YW5uOnJvb3Q=", None),                // ann:root
        ("Bearer a:b", None),
        ("Bearer roo", None),
        ("Bearer ", None),
        ("Basic !", None),
        ("Digest root", None),
        ("", None),
    ] {
        let expected = user.map(String::from).ok_or(AuthError::WrongPassword);
        let (user, password) = belfry_config::credentials(header.as_bytes()).unwrap_or_default();
        let outcome = policy.authenticate(Some(&user), &password);
        assert_eq!(name(outcome), expected, "{header}");
    }
}

#[test]
fn named_users_alone_disable_the_default_user() {
    let users = file("[ann]\npassword = 'x'");
    for flags in [
        ["--users-file", path(&users)],
        ["--users", "ann = { password = 'x' }"],
    ] {
        let policy = Policy::new(&resolve(&flags, "").unwrap());
        assert!(policy.anonymous().is_none());
        assert_eq!(
            name(policy.authenticate(None, b"x")),
            Err(AuthError::WrongPassword)
        );
        assert_eq!(
            name(policy.authenticate(Some(b"ann"), b"x")),
            Ok("ann".into())
        );
    }
}

#[test]
fn anonymous_clients_can_have_limited_rights() {
    let settings = load("allow-anonymous = true\nusers.default.subscribe = ['news.*']");
    let guest = Policy::new(&settings).anonymous().unwrap();
    assert!(guest.may_subscribe(b"news.1"));
    assert!(!guest.may_publish(b"news.1") && !guest.is_admin());
}

#[test]
fn each_right_stands_alone() {
    let keys = ["publish", "subscribe", "read", "write"];
    for key in keys {
        let user = ann(&format!("{key} = ['a,*', 'b']"));
        let checks = [
            User::may_publish,
            User::may_subscribe,
            User::may_read,
            User::may_write,
        ];
        for (other, check) in keys.into_iter().zip(checks) {
            assert_eq!(check(&user, b"a,1") && check(&user, b"b"), other == key);
            assert!(!check(&user, b"a") && !check(&user, b"bb"));
        }
        assert!(!user.is_admin() && !user.reads_all_keys() && !user.writes_all_keys());
    }
    let admin = ann("admin = true");
    assert!(admin.is_admin() && !admin.may_read(b"a") && !admin.may_subscribe(b"a"));
}

#[test]
fn a_pattern_is_allowed_inside_a_grant() {
    let user = ann("subscribe = ['news.*', 'log.*.error']");
    for pattern in [
        "news.*",
        "news.[ab]*",
        "news.1",
        "log.*.error",
        "log.db.error",
    ] {
        assert!(user.may_psubscribe(pattern.as_bytes()), "{pattern}");
    }
    for pattern in ["*", "news*", "news?*", "log.*", "log.*.error*"] {
        assert!(!user.may_psubscribe(pattern.as_bytes()), "{pattern}");
    }
}

/// Every string of up to three of these characters.
fn words(alphabet: &str) -> Vec<String> {
    let mut words = vec![String::new()];
    for _ in 0..3 {
        let extended = |word: &String| {
            alphabet
                .chars()
                .map(|c| format!("{word}{c}"))
                .collect::<Vec<_>>()
        };
        words = words
            .iter()
            .flat_map(extended)
            .chain([String::new()])
            .collect();
    }
    words
}

#[test]
fn an_allowed_pattern_never_matches_a_forbidden_channel() {
    let (patterns, channels) = (words("a*?[^\\"), words("ab*?[\\"));
    let mut allowed = 0;
    for grant in &patterns {
        let user = ann(&format!("subscribe = ['{grant}']"));
        for pattern in patterns
            .iter()
            .filter(|one| user.may_psubscribe(one.as_bytes()))
        {
            let glob = Glob::new(pattern.as_bytes()).unwrap();
            let leaks = |name: &&String| {
                glob.matches(name.as_bytes()) && !user.may_subscribe(name.as_bytes())
            };
            assert_eq!(channels.iter().find(leaks), None, "{pattern} under {grant}");
            allowed += 1;
        }
    }
    assert!(allowed > patterns.len());
}
