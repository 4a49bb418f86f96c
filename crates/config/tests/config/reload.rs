//! Users that change while a node runs.

use std::fs;

use belfry_config::{Policy, Reloader, Settings, SettingsArgs};
use clap::FromArgMatches;

use crate::{command, file, load, path};

fn reloader(flags: &[&str]) -> Reloader {
    let args = SettingsArgs::from_arg_matches(&command().get_matches_from(flags)).unwrap();
    Reloader::new(args, Settings::default()).unwrap()
}

fn password(settings: &Settings) -> &str {
    settings.password.as_ref().unwrap().expose()
}

#[test]
fn a_change_is_taken_once_it_has_settled() {
    let secret = file("one");
    let mut reloader = reloader(&["--password-file", path(&secret)]);
    assert!(reloader.poll().is_none() && reloader.poll().is_none());
    for text in ["tw", "\u{feff}two\r\n"] {
        fs::write(&secret, text).unwrap();
        assert!(reloader.poll().is_none());
    }
    assert_eq!(password(reloader.poll().unwrap().unwrap()), "two");
    assert!(reloader.poll().is_none());
}

#[test]
fn a_bad_change_is_reported_once_and_changes_nothing() {
    let (config, secret) = (file("password = 'one'"), file(""));
    let mut reloader = reloader(&["--config", path(&config)]);
    for (text, problem) in [
        ("", "would let anyone in"),
        (
            "allow-anonymous = true\n[users.default]",
            "users.default has no password",
        ),
        ("password = 'two", "invalid TOML"),
        (
            &format!("password-file = '{}'", path(&secret)),
            "must not be empty",
        ),
    ] {
        fs::write(&config, text).unwrap();
        assert!(reloader.poll().is_none());
        let error = reloader.poll().unwrap().unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
        assert!(reloader.poll().is_none());
        assert_eq!(password(reloader.settings()), "one");
    }
    fs::write(&secret, "two").unwrap();
    assert!(reloader.poll().is_none());
    assert_eq!(password(reloader.poll().unwrap().unwrap()), "two");
}

#[test]
fn a_pipe_is_read_only_once() {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"piped\n").unwrap();
    drop(writer);
    let mut reloader = reloader(&[
        "--password-file",
        &format!("/dev/fd/{}", reader.as_raw_fd()),
    ]);
    assert_eq!(password(reloader.reload().unwrap()), "piped");
}

#[test]
fn a_user_is_revoked_exactly_when_something_is_taken_away() {
    let ann = |fields: &str| {
        load(&format!(
            "users.bob.password = 'b'\nusers.ann = {{ {fields} }}"
        ))
    };
    let before = "password = 'a', read = ['a*', '*z'], admin = true";
    for (after, is_revoked) in [
        (before, false),
        (
            "password = 'a', read = ['*z', 'a*', 'b*'], admin = true",
            false,
        ),
        ("password = 'a', read = ['*'], admin = true", false),
        ("password = 'a', read = ['ab*', '*z'], admin = true", true),
        (
            "password = 'a', read = ['a*'], write = ['*'], admin = true",
            true,
        ),
        ("password = 'a', read = ['a*', '*z']", true),
        ("password = 'x', read = ['a*', '*z'], admin = true", true),
    ] {
        let mut policy = Policy::new(&ann(before));
        let user = policy.authenticate(Some(b"ann"), b"a").unwrap();
        assert_eq!(
            policy.update(&ann(after)).len(),
            usize::from(is_revoked),
            "{after}"
        );
        assert_eq!(user.is_revoked(), is_revoked, "{after}");
        let has_gained = after.contains("'b*'") || after.contains("read = ['*']");
        assert_eq!(user.may_read(b"b1"), has_gained, "{after}");
        policy.update(&load("users.bob.password = 'b'"));
        assert!(user.is_revoked(), "{after}");
    }
}

#[test]
fn a_first_password_revokes_anonymous_clients() {
    let mut policy = Policy::new(&load(""));
    let anonymous = policy.anonymous().unwrap();
    assert!(policy.update(&load("")).is_empty());
    policy.update(&load("password = 'x'"));
    assert!(anonymous.is_revoked() && policy.anonymous().is_none());
}
