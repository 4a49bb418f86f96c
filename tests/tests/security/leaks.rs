//! Names, events and secrets stay with those who may see them.

use std::os::unix::fs::MetadataExt;

use belfry_proto::v1::keyspace_client::KeyspaceClient;
use belfry_proto::v1::watch_request::Start;
use belfry_proto::v1::{ChannelsRequest, SubscribeRequest, WatchRequest};
use belfry_tests::{Value, array, belfry, bulk, http_exchange, ok, within};
use tokio::net::TcpStream;

use crate::users::{PASSWORD, Right, basic, guarded, is_error, login, request, request_by, words};

#[tokio::test]
async fn channel_names_are_shown_only_to_who_may_subscribe() {
    let cluster = guarded(2).start().await;
    let mut subscribers = Vec::new();
    for (node, suffix) in cluster.iter().zip(["-here", "-there"]) {
        for command in ["SUBSCRIBE", "SSUBSCRIBE"] {
            for name in ["open", "secret"] {
                let mut subscriber = login(node, "default").await;
                subscriber
                    .call(&[command, &format!("{name}{suffix}")])
                    .await;
                subscribers.push(subscriber);
            }
        }
    }
    let all = ["open-here", "open-there", "secret-here", "secret-there"];
    for (user, visible) in [("default", &all[..]), ("no-subscribe", &all[..2])] {
        for command in [
            "PUBSUB CHANNELS",
            "PUBSUB CHANNELS *e*",
            "PUBSUB SHARDCHANNELS",
        ] {
            let mut reply = login(&cluster[0], user).await.call(&words(command)).await;
            if let Value::Array(names) = &mut reply {
                names.sort();
            }
            assert_eq!(reply, array(visible), "{command} by {user}");
        }
        let call = request_by(user, ChannelsRequest::default());
        let response = cluster[0].pubsub().await.channels(call).await.unwrap();
        let mut names = response.into_inner().channels;
        names.sort();
        assert_eq!(names, visible);

        let stream = TcpStream::connect(cluster[0].http_address).await.unwrap();
        let headers = [
            ("Host", "localhost"),
            ("Authorization", &basic(user, PASSWORD)),
        ];
        let page = http_exchange(stream, "GET /status.json", &headers)
            .await
            .unwrap()
            .body;
        assert_eq!(
            all.into_iter()
                .filter(|name| page.contains(name))
                .collect::<Vec<_>>(),
            visible
        );
    }
}

/// Raises every kind of event on a secret key, and last one on an open key.
const CHANGES: [&str; 7] = [
    "SET secret x",
    "RENAME secret secret2",
    "HSET secret field x",
    "HPEXPIREAT secret 1 FIELDS 1 field",
    "MSET secret x secret2 x",
    "DEL secret secret2",
    "SET open-end x",
];

#[tokio::test]
async fn key_events_reach_only_who_may_read_the_key() {
    let flags = ["--notify-keyspace-events", "KEASTIVn"];
    let cluster = guarded(2).args(flags).start_with_quorum().await;
    for (user, sees_secrets) in [("no-write", true), ("no-read", false)] {
        let mut by_resp = login(&cluster[1], user).await;
        by_resp.call(&["SUBSCRIBE", "__keyevent@0__:del"]).await;
        by_resp.call(&["PSUBSCRIBE", "*"]).await;
        let everything = SubscribeRequest {
            patterns: vec!["*".into()],
            ..Default::default()
        };
        let response = cluster[1]
            .pubsub()
            .await
            .subscribe(request_by(user, everything))
            .await;
        let mut by_grpc = response.unwrap().into_inner();
        by_grpc.message().await.unwrap();

        let mut writer = login(&cluster[0], "default").await;
        assert_eq!(writer.call(&["FLUSHALL"]).await, ok());
        for reply in writer.pipeline(&CHANGES.map(words)).await {
            assert!(!matches!(reply, Value::Error(_)), "{reply:?}");
        }

        let (mut resp_text, mut grpc_text) = (String::new(), String::new());
        while !resp_text.contains("open-end") {
            resp_text += &text(&by_resp.read().await);
        }
        while !grpc_text.contains("open-end") {
            let response = within("an event", by_grpc.message()).await;
            grpc_text += &format!("{:?}", response.unwrap().unwrap());
        }
        for seen in [resp_text, grpc_text] {
            assert_eq!(seen.contains("secret"), sees_secrets, "{user}: {seen}");
            assert_eq!(seen.contains("field"), sees_secrets, "{user}: {seen}");
        }
    }
}

#[tokio::test]
async fn listings_and_watches_leave_out_keys_that_may_not_be_read() {
    let cluster = guarded(1).start_with_quorum().await;
    let mut keys = KeyspaceClient::new(cluster[0].grpc().await);
    let mut writer = login(&cluster[0], "default").await;
    for (user, sees_secrets) in [("no-write", true), ("no-read", false)] {
        writer
            .pipeline(&["FLUSHALL", "SET secret-old x"].map(words))
            .await;
        let mut reader = login(&cluster[0], user).await;
        // The last one is answered while the log is applied.
        for listing in [
            "KEYS *",
            "SCAN 0",
            "RANDOMKEY",
            "MULTI,DEL open,KEYS *,EXEC",
        ] {
            let commands: Vec<_> = listing.split(',').map(words).collect();
            let seen = text(&Value::Array(reader.pipeline(&commands).await));
            assert_eq!(seen.contains("secret"), sees_secrets, "{listing}: {seen}");
        }

        let everything = WatchRequest {
            prefix: true,
            start: Some(Start::Snapshot(true)),
            ..Default::default()
        };
        let watch = keys.watch(request_by(user, everything)).await;
        let (mut watch, mut seen) = (watch.unwrap().into_inner(), String::new());
        writer.pipeline(&CHANGES.map(words)).await;
        while !seen.contains("open-end") {
            let response = within("an event", watch.message()).await;
            seen += &format!("{:?}", response.unwrap().unwrap());
        }
        for name in ["secret", "secret-old", "secret2"] {
            assert_eq!(seen.contains(name), sees_secrets, "{user}: {seen}");
        }
    }
}

#[tokio::test]
async fn other_accounts_cannot_read_the_data_directory() {
    let cluster = guarded(1).start_with_quorum().await;
    // The log's own folder counts where the operator has made the directory.
    for folder in [cluster[0].data_dir(), cluster[0].data_dir().join("log")] {
        assert_eq!(folder.metadata().unwrap().mode() & 0o077, 0, "{folder:?}");
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Bulk(bytes) => String::from_utf8_lossy(bytes).into(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(" "),
        other => format!("{other:?}"),
    }
}

#[tokio::test]
async fn secrets_reach_no_log_reply_or_file() {
    const CLUSTER_SECRET: &str = "between-the-nodes-only";
    const TYPO: &str = "correct horse battery stable";
    let cluster = guarded(2).env("BELFRY_CLUSTER_SECRET", CLUSTER_SECRET);
    let cluster = cluster
        .args(["--log-level", "trace"])
        .start_with_quorum()
        .await;
    let node = &cluster[0];
    let mut admin = login(node, "default").await;
    let mut said = text(&admin.call(&["AUTH", TYPO]).await);
    for command in ["CONFIG GET *", "INFO everything", "CLIENT LIST"] {
        said += &text(&admin.call(&words(command)).await);
    }
    let headers = [
        basic("default", PASSWORD),
        basic("default", TYPO),
        format!("Bearer {TYPO}"),
    ];
    for header in &headers {
        let call = request(Some(header), ChannelsRequest::default());
        said += &format!("{:?}", node.pubsub().await.channels(call).await);
        for route in ["GET /metrics", "GET /status.json"] {
            let stream = TcpStream::connect(node.http_address).await.unwrap();
            let headers = [("Host", "localhost"), ("Authorization", header)];
            said += &http_exchange(stream, route, &headers).await.unwrap().body;
        }
    }
    let mut help = belfry();
    help.args(["serve", "--help"])
        .env("BELFRY_PASSWORD", PASSWORD);
    said += &String::from_utf8_lossy(&help.output().unwrap().stdout);
    for node in cluster.iter() {
        node.terminate().await;
        said += &node.log();
        said += &contents(&node.data_dir());
    }
    assert!(said.contains("BELFRY_PASSWORD") && said.contains("admitted a peer"));
    let secrets = [CLUSTER_SECRET, PASSWORD, TYPO].into_iter();
    for secret in secrets.chain(headers.iter().map(String::as_str)) {
        assert!(!said.contains(secret), "{secret}");
    }
}

fn contents(path: &std::path::Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries
            .map(|entry| contents(&entry.unwrap().path()))
            .collect(),
        Err(_) => String::from_utf8_lossy(&std::fs::read(path).unwrap()).into(),
    }
}

#[tokio::test]
async fn invalidations_name_only_readable_keys_and_reach_no_other_user() {
    let cluster = guarded(1).start_with_quorum().await;
    let mut reader = login(&cluster[0], &Right::Read.lacker()).await;
    let mut writer = login(&cluster[0], "default").await;
    let Value::Integer(id) = writer.call(&["CLIENT", "ID"]).await else {
        panic!("no id")
    };
    let redirect = format!("client tracking on redirect {id}");
    assert!(is_error(&reader.call(&words(&redirect)).await, "ERR"));

    reader.call(&["HELLO", "3"]).await;
    assert_eq!(reader.call(&words("client tracking on bcast")).await, ok());
    writer.call(&words("mset secret 1 open 1")).await;
    let expected = vec![bulk("invalidate"), array(&["open"])];
    assert_eq!(reader.read().await, Value::Push(expected));
}
