//! Reading flags and files. Variables are tested on real processes.

use std::time::Duration;

use belfry_config::{PublishAck, Settings};

use crate::{assert_refused, command, file, load, path, resolve};

#[test]
fn values_are_read_as_people_write_them() {
    let settings = load(
        r#"
        max-payload = "1.5 MiB"
        max-name = 2_048
        max-keyspace = "2gb"
        replay-age = "1m 30s"
        max-connections = "12"
        publish-ack = "Cluster"
        resp = "[::1]:0"
        peers = ["a:1", "[::1]:2", "A:1"]
        "#,
    );
    assert_eq!(settings.max_payload, 3 << 19);
    assert_eq!(settings.max_name, 2048);
    assert_eq!(settings.max_keyspace, 2_000_000_000);
    assert_eq!(settings.replay_age, Duration::from_secs(90));
    assert_eq!(settings.max_connections, 12);
    assert_eq!(settings.publish_ack, PublishAck::Cluster);
    assert_eq!(settings.resp.to_string(), "[::1]:0");
    assert_eq!(settings.peers, ["a:1", "[::1]:2"]);
}

#[test]
fn a_flag_overrides_the_file_and_an_earlier_flag() {
    let flags = ["--threads", "1", "--threads=2", "--peers", "c:3, d:4,"];
    let settings = resolve(&flags, "threads = 3\nkeepalive = '1s'\npeers = ['a:1']").unwrap();
    assert_eq!(settings.threads, Some(2));
    assert_eq!(settings.keepalive, Duration::from_secs(1));
    assert_eq!(settings.peers, ["c:3", "d:4"]);
}

#[test]
fn a_secret_and_its_file_are_one_setting() {
    let password = |settings: Result<Settings, _>| settings.unwrap().password.unwrap();
    let secret = file("\u{feff}from a file \r\n");
    let from_file = resolve(&["--password-file", path(&secret)], "password = 'x'");
    assert_eq!(password(from_file).expose(), "from a file ");
    let from_flag = resolve(&["--password", "-x"], "password-file = '/missing'");
    assert_eq!(password(from_flag).expose(), "-x");
    assert_refused(
        "password = 'x'\npassword-file = 'y'",
        "FILE, line 2: password-file: give password or password-file, not both",
    );
}

#[test]
fn an_empty_or_missing_secret_is_no_open_door() {
    let blank = file("\n");
    let error = resolve(&["--password-file", path(&blank)], "").unwrap_err();
    assert_eq!(error, format!("{}: must not be empty", path(&blank)));
    assert_refused("password = ''", "FILE, line 1: password: must not be empty");
    assert_refused(
        "password-file = '/missing'",
        "FILE, line 1: password-file: cannot read /missing: ",
    );
}

#[test]
fn a_bom_and_crlf_change_neither_values_nor_line_numbers() {
    assert_eq!(load("\u{feff}threads = 2\r\n\r\n").threads, Some(2));
    assert_refused(
        "\u{feff}# é\r\n\r\nthreads = 0\r\n",
        "FILE, line 3: threads: ",
    );
}

#[test]
fn a_mistake_is_named_by_key_and_line() {
    for (line, problem) in [
        ("max-paylod = 1", "max-paylod: unknown key"),
        (
            "max_payload = 1",
            "max_payload: unknown key: write it as max-payload",
        ),
        ("max-payload = '16 bananas'", "max-payload: expected a size"),
        ("max-payload = 16MiB", "max-payload: invalid TOML"),
        ("max-payload = -1", "max-payload: expected a size"),
        (
            "max-keyspace = '99999999EiB'",
            "max-keyspace: expected a size",
        ),
        ("replay-age = 30", "replay-age: expected a duration"),
        ("keepalive = '9999years'", "keepalive: expected a duration"),
        ("resp = 6379", "resp: expected an address"),
        ("peers = ['a']", "peers: expected HOST:PORT, got \"a\""),
        ("peers = ['http://a:1']", "peers: expected HOST:PORT"),
        ("http-hosts = ['a:80']", "http-hosts: expected a host name"),
        ("log-format = 'xml'", "log-format: expected text or json"),
        ("data-dir = { a = 1 }", "data-dir: unexpected table"),
        ("threads = 2", "threads: invalid TOML: duplicate key"),
        ("data-dir = ['a', 'b']", "data-dir: unexpected array"),
        (
            "notify-keyspace-events = 'K?'",
            "notify-keyspace-events: Invalid event class",
        ),
        ("[users]", "users: expected at least one user"),
        ("[[users]]", "users: expected a table"),
        ("[users.ann]", "ann: this user needs a password"),
        ("users.'a:b'.password = 'x'", "a:b: a user name must not"),
        ("users.ann.pubish = ['*']", "pubish: unknown key"),
    ] {
        let toml = format!("threads = 1\n{line}\n");
        assert_refused(&toml, &format!("FILE, line 2: {problem}"));
    }
    let error = resolve(&["--keepalive", "soon"], "").unwrap_err();
    assert!(error.starts_with("--keepalive: expected a duration"));
}

#[test]
fn secrets_show_in_neither_debug_output_nor_errors() {
    let settings = load(
        "password = 'hunter2'\ncluster-secret = 'hunter2hunter2hunter2'\n\
         users.ann.password = 'hunter2'",
    );
    let policy = belfry_config::Policy::new(&settings);
    assert!(!format!("{settings:?} {policy:?}").contains("hunter2"));
    for toml in [
        "password = hunter2",
        "password = 'hunter2",
        "password 'hunter2='",
        "pasword = 'hunter2'",
        "cluster-secret = 'hunter2'",
        "users = 'hunter2'",
        "users.ann = 'hunter2'",
        "users.ann = { password = 'hunter2', admin = 3 }",
    ] {
        let error = resolve(&[], toml).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn help_shows_every_flag_with_its_variable() {
    let help = command().term_width(0).render_long_help().to_string();
    for key in Settings::keys() {
        let variable = key.to_uppercase().replace('-', "_");
        assert!(help.contains(&format!("--{key} ")), "{key}");
        assert!(help.contains(&format!("[env: BELFRY_{variable}]")), "{key}");
    }
}
