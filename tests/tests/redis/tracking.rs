//! Client-side caching.

use std::collections::HashMap;

use belfry_tests::*;

use crate::run;

async fn tracker(node: &Node, options: &str) -> Resp {
    let mut client = node.resp().await;
    run(
        &mut client,
        &format!("HELLO 3; CLIENT TRACKING ON{options}"),
    )
    .await;
    client
}

fn invalidation(keys: &[&str]) -> Value {
    Value::Push(vec![bulk("invalidate"), array(keys)])
}

fn flush() -> Value {
    Value::Push(vec![bulk("invalidate"), Value::Null])
}

async fn id(client: &mut Resp) -> i64 {
    match client.call(&["CLIENT", "ID"]).await {
        Value::Integer(id) => id,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn each_mode_hears_of_its_keys_from_another_node() {
    let cluster = Cluster::of(3).start_with_quorum().await;
    let mut writer = cluster[0].resp().await;
    let cases: [(_, _, &[_]); 6] = [
        ("", "GET a; MGET b x; HGET c f", &["a", "b", "c"]),
        (" OPTIN", "GET a; CLIENT CACHING YES; GET b; GET c", &["b"]),
        (
            " OPTIN",
            "CLIENT CACHING YES; MULTI; PTTL a; GET b; EXEC; GET c",
            &["a", "b"],
        ),
        (" OPTOUT", "GET a; CLIENT CACHING NO; GET b", &["a"]),
        (" OPTOUT", "CLIENT CACHING NO; PUBLISH p x; GET b", &["b"]),
        (" BCAST PREFIX a PREFIX c", "PING", &["a", "c"]),
    ];
    for (options, reads, expected) in cases {
        let mut client = tracker(&cluster[1], options).await;
        run(&mut client, reads).await;
        run(&mut writer, "MSET a 1 b 1 c 1").await;
        assert_eq!(client.read().await, invalidation(expected), "{reads}");
        if !options.contains("BCAST") {
            run(&mut writer, "MSET a 2 b 2 c 2").await;
        }
        run(
            &mut writer,
            "SELECT 1; SET z 1; SELECT 0; SWAPDB 0 1; FLUSHALL",
        )
        .await;
        assert_eq!(client.read().await, flush(), "a key is invalidated once");
    }
}

#[tokio::test]
async fn own_writes_follow_the_read_unless_noloop_spares_them() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let mut client = tracker(&cluster[0], "").await;
    assert_eq!(
        run(&mut client, "GET k; SET k 1").await,
        [Value::Null, ok()]
    );
    assert_eq!(client.read().await, invalidation(&["k"]));

    run(&mut client, "CLIENT TRACKING ON NOLOOP").await;
    let replies = run(&mut client, "SET k 2; GET k; SET k 3; GET e").await;
    assert_eq!(replies, [ok(), bulk("2"), ok(), Value::Null]);
    run(&mut cluster[0].resp().await, "SET k 4").await;
    assert_eq!(client.read().await, invalidation(&["k"]));

    // An expiry is nobody's own write.
    assert_eq!(client.call(&["SET", "e", "1", "PX", "1"]).await, ok());
    assert_eq!(client.read().await, invalidation(&["e"]));

    run(&mut client, "GET k; RESET").await;
    let info = client.call(&["INFO"]).await;
    let Value::Bulk(info) = info else { panic!() };
    let info = String::from_utf8(info).unwrap();
    assert!(info.contains("tracking_clients:0\r") && info.contains("tracking_total_keys:0\r"));
}

#[tokio::test]
async fn a_blocked_client_still_hears_and_its_reply_is_not_left_cached() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let (mut client, mut writer) = (tracker(&cluster[0], "").await, cluster[0].resp().await);
    (client.send_raw(b"GET k\r\nXREAD BLOCK 0 STREAMS s 0\r\n")).await;
    assert_eq!(client.read().await, Value::Null);
    run(&mut writer, "SET k 1").await;
    assert_eq!(client.read().await, invalidation(&["k"]));
    run(&mut writer, "XADD s * f v").await;
    assert!(matches!(client.read().await, Value::Map(_)));
    assert_eq!(client.read().await, invalidation(&["s"]));
}

#[tokio::test]
async fn a_redirect_reaches_a_subscriber_on_the_same_node_only() {
    let cluster = Cluster::of(2).start_with_quorum().await;
    let (mut listener, mut writer) = (cluster[0].resp().await, cluster[1].resp().await);
    let (target, elsewhere) = (id(&mut listener).await, id(&mut writer).await);
    run(&mut listener, "SUBSCRIBE __redis__:invalidate").await;
    let mut client = tracker(&cluster[0], &format!(" REDIRECT {target}")).await;
    let elsewhere = [
        "CLIENT",
        "TRACKING",
        "ON",
        "REDIRECT",
        &elsewhere.to_string(),
    ];
    assert!(matches!(client.call(&elsewhere).await, Value::Error(_)));

    run(&mut client, "GET a; GET b").await;
    run(&mut writer, "SET a 1").await;
    let message = [bulk("message"), bulk("__redis__:invalidate"), array(&["a"])];
    assert_eq!(listener.read().await, Value::Array(message.into()));

    drop(listener);
    eventually("the listener's end", async || {
        let info = client.call(&["CLIENT", "TRACKINGINFO"]).await;
        matches!(info, Value::Map(info) if info[1] == array(&["on", "broken_redirect"]))
    })
    .await;
    run(&mut writer, "SET b 1").await;
    let broken = vec![bulk("tracking-redir-broken"), Value::Integer(target)];
    assert_eq!(client.read().await, Value::Push(broken));
}

#[tokio::test]
async fn past_the_limit_the_oldest_key_is_invalidated() {
    let cluster = Cluster::of(1).args(["--max-tracked-keys", "2"]);
    let cluster = cluster.start_with_quorum().await;
    let mut client = tracker(&cluster[0], "").await;
    run(&mut client, "GET b; GET a; GET c").await;
    assert_eq!(client.read().await, invalidation(&["b"]));
}

#[tokio::test]
async fn a_node_that_is_cut_off_flushes_its_clients_caches() {
    let cluster = Cluster::of(3).proxied().start_with_quorum().await;
    let mut client = tracker(&cluster[0], "").await;
    run(&mut client, "GET k").await;
    cluster.proxy().inject(Links::Of(0), Fault::Stall);
    assert_eq!(client.read().await, flush());
}

/// A reader keeps a cache by the rules while writes race its reads.
#[tokio::test(flavor = "multi_thread")]
async fn no_stale_value_stays_cached() {
    const KEYS: [&str; 4] = ["a", "b", "c", "d"];
    let cluster = Cluster::of(3).start_with_quorum().await;
    for options in ["", " BCAST"] {
        let mut client = tracker(&cluster[1], options).await;
        let mut writer = cluster[2].resp().await;
        let mut cache = HashMap::new();
        for round in 0..200 {
            let (key, value) = (KEYS[round % KEYS.len()], format!("{round}{options}"));
            let set = ["SET", key, &value];
            let (_, read) = tokio::join!(writer.call(&set), get(&mut client, &mut cache, key));
            cache.insert(key.to_owned(), read);
            // A linearizable read, whose reply comes after the write's invalidation.
            get(&mut client, &mut cache, "other").await;
            assert!(cache.get(key).is_none_or(|cached| *cached == bulk(&value)));
        }
    }
}

async fn get(client: &mut Resp, cache: &mut HashMap<String, Value>, key: &str) -> Value {
    client.send(&["GET", key]).await;
    loop {
        match client.read().await {
            Value::Push(push) => cache.retain(|key, _| match &push[1] {
                Value::Array(keys) => !keys.contains(&bulk(key)),
                _ => false,
            }),
            reply => return reply,
        }
    }
}
