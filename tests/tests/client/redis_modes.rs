//! The cluster-mode and Sentinel ports, through redis-rs and by hand.

use std::net::SocketAddr;

use belfry_tests::{Cluster, Node, Resp, Value, array, bulk, eventually, ok, patience};
use redis::cluster::ClusterClient;
use redis::sentinel::{SentinelClient, SentinelNodeConnectionInfo, SentinelServerType};
use redis::{Commands, RedisConnectionInfo, RedisResult};

const PASSWORD: &str = "s3cret";

async fn connect(address: SocketAddr) -> Resp {
    let mut connection = Resp::try_connect(address).await.unwrap();
    connection.call(&["AUTH", PASSWORD]).await;
    connection
}

async fn text(address: SocketAddr, command: &[&str]) -> String {
    match connect(address).await.call(command).await {
        Value::Bulk(text) => String::from_utf8(text).unwrap(),
        other => format!("{other:?}"),
    }
}

async fn guarded() -> Cluster {
    let cluster = Cluster::of(3).args(["--password", PASSWORD]);
    cluster.start_with_quorum().await
}

/// Waits until each of `live` shares the slots among just those, and gives the one with slot 0.
async fn settled<'a>(live: &[&'a Node]) -> &'a Node {
    let address = |node: &Node| format!(" {}@", node.cluster_address);
    let mut first = None;
    eventually("the live nodes to agree", async || {
        let mut firsts = Vec::new();
        for node in live {
            let nodes = text(node.cluster_address, &["CLUSTER", "NODES"]).await;
            let is_listed = |node: &&Node| nodes.contains(&address(node));
            if nodes.lines().count() != live.len() || !live.iter().all(is_listed) {
                return false;
            }
            let line = nodes.lines().find(|it| it.contains("connected 0")).unwrap();
            firsts.push(live.iter().position(|node| line.contains(&address(node))));
        }
        first = firsts[0];
        firsts.iter().all(|other| *other == first)
    })
    .await;
    live[first.unwrap()]
}

fn without<'a>(nodes: &[&'a Node], gone: &Node) -> Vec<&'a Node> {
    let others = nodes
        .iter()
        .filter(|it| it.resp_address != gone.resp_address);
    others.copied().collect()
}

fn urls(addresses: impl Iterator<Item = SocketAddr>) -> Vec<String> {
    let url = |address| format!("redis://:{PASSWORD}@{address}/?protocol=resp3");
    addresses.map(url).collect()
}

#[tokio::test]
async fn redis_rs_in_cluster_mode_outlives_a_node() -> RedisResult<()> {
    let cluster = guarded().await;
    let mut live = Vec::from_iter(cluster.iter());
    settled(&live).await;
    let client = ClusterClient::builder(urls(live.iter().map(|node| node.cluster_address)));
    let client = client.connection_timeout(patience()).build()?;
    for (round, count) in [("before", 50), ("after", 100)] {
        if round == "after" {
            settled(&live).await.kill();
            live.retain(|node| node.is_running());
            settled(&live).await;
        }
        // A blocking connection does not read the slots again when a node refuses it.
        let mut blocking = client.get_connection()?;
        let keys = Vec::from_iter((0..50).map(|number| format!("{round}:{number}")));
        for key in &keys {
            eventually(key, async || blocking.set::<_, _, ()>(key, key).is_ok()).await;
        }
        let mut listener = connect(live[1].cluster_address).await;
        listener.call(&["SSUBSCRIBE", round]).await;
        let _: u64 = blocking.spublish(round, "hello")?;
        assert_eq!(listener.read().await, array(&["smessage", round, "hello"]));
        assert_eq!(redis::cmd("DBSIZE").query::<usize>(&mut blocking)?, count);
        assert_eq!(blocking.mget::<_, Vec<String>>(&keys)?, keys);
        assert_eq!(blocking.keys::<_, Vec<String>>("*")?.len(), count);
        let mut numsub = redis::cmd("PUBSUB");
        let counts: Vec<(String, u64)> =
            numsub.arg("SHARDNUMSUB").arg(round).query(&mut blocking)?;
        assert_eq!(counts, [(round.to_owned(), 1)]);
        // It has no scan of a cluster: an application asks each node.
        let mut scanned = 0;
        for url in urls(live.iter().map(|node| node.cluster_address)) {
            let mut node = redis::Client::open(url)?.get_connection()?;
            scanned += node.scan::<String>()?.count();
        }
        assert_eq!(scanned, count);
    }
    Ok(())
}

#[tokio::test]
async fn redis_rs_follows_the_sentinels_down_to_the_last_node() -> RedisResult<()> {
    let cluster = guarded().await;
    let mut live = Vec::from_iter(cluster.iter());
    let login = RedisConnectionInfo::default().set_password(PASSWORD);
    let mut client = SentinelClient::build(
        urls(live.iter().map(|node| node.sentinel_address)),
        "mymaster".to_owned(),
        Some(SentinelNodeConnectionInfo::default().set_redis_connection_info(login)),
        SentinelServerType::Master,
    )?;
    settled(&live).await;
    let _: () = client.get_connection()?.set("kept", "value")?;
    while live.len() > 1 {
        settled(&live).await.kill();
        live.retain(|node| node.is_running());
        settled(&live).await;
        let mut listener = connect(live[0].resp_address).await;
        listener.call(&["SUBSCRIBE", "news"]).await;
        let mut master = client.get_connection()?;
        let _: u64 = master.publish("news", "on")?;
        assert_eq!(listener.read().await, array(&["message", "news", "on"]));
        if live.len() > 1 {
            eventually("the key", async || {
                master.get("kept") == Ok("value".to_owned())
            })
            .await;
        }
    }
    Ok(())
}

#[tokio::test]
async fn switch_master_names_a_service_that_only_the_stopped_node_was_asked_for() {
    let cluster = guarded().await;
    let live = Vec::from_iter(cluster.iter());
    let old = settled(&live).await;
    let live = without(&live, old);
    let words = |node: &Node| node.resp_address.to_string().replace(':', " ");
    let mut asker = connect(old.sentinel_address).await;
    let named = asker
        .call(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", "Any"])
        .await;
    assert_eq!(named, array(&Vec::from_iter(words(old).split(' '))));

    let mut listener = connect(live[0].sentinel_address).await;
    listener.call(&["PSUBSCRIBE", "*"]).await;
    let mut application = connect(live[0].resp_address).await;
    application
        .call(&["PUBLISH", "+switch-master", "not a Sentinel's"])
        .await;
    application.call(&["PSUBSCRIBE", "*"]).await;
    old.terminate().await;
    let new = settled(&live).await;
    for service in ["Any", "mymaster"] {
        let switch = format!("{service} {} {}", words(old), words(new));
        let expected = array(&["pmessage", "*", "+switch-master", &switch]);
        assert_eq!(listener.read().await, expected);
    }
    assert_eq!(application.call(&["PING"]).await, array(&["pong", ""]));
}

#[tokio::test]
async fn a_client_that_has_not_heard_of_a_returned_node_still_gets_the_totals() {
    let cluster = guarded().await;
    let all = Vec::from_iter(cluster.iter());
    let mut writer = connect(all[0].cluster_address).await;
    assert_eq!(writer.call(&["MSET", "a", "1", "b", "2"]).await, ok());
    for is_frozen in [false, true] {
        let away = settled(&all).await;
        let known = without(&all, away);
        match is_frozen {
            true => away.freeze(),
            false => away.kill(),
        }
        settled(&known).await;
        match is_frozen {
            true => away.thaw(),
            false => away.start().await,
        }
        assert_ne!(settled(&all).await.resp_address, away.resp_address);
        cluster.has_quorum().await;
        eventually("one of the known nodes to count the keys", async || {
            let mut sizes = Vec::new();
            for node in known.iter().chain([&away]) {
                sizes.push(connect(node.cluster_address).await.call(&["DBSIZE"]).await);
            }
            sizes[..2].sort();
            sizes == [0, 2, 0].map(Value::Integer)
        })
        .await;
    }
}

#[tokio::test]
async fn each_port_says_what_it_is_and_needs_the_password() {
    let cluster = Cluster::of(1).args(["--password", PASSWORD]).start().await;
    let node = &cluster[0];
    let disabled = Value::Error("ERR This instance has cluster support disabled".into());
    let mut standalone = connect(node.resp_address).await;
    for subcommand in ["SLOTS", "SHARDS", "NODES", "INFO", "MYID"] {
        assert_eq!(standalone.call(&["CLUSTER", subcommand]).await, disabled);
    }
    let probe = text(node.resp_address, &["SENTINEL", "MASTERS"]).await;
    assert!(probe.contains("unknown command"), "{probe}");
    for (address, mode) in [
        (node.resp_address, "standalone"),
        (node.cluster_address, "cluster"),
        (node.sentinel_address, "sentinel"),
    ] {
        let info = text(address, &["INFO"]).await;
        assert!(info.contains(&format!("redis_mode:{mode}\r\n")), "{info}");
        assert_eq!(info.contains("cluster_enabled:1"), mode == "cluster");
        let hello = connect(address).await.call(&["HELLO", "3"]).await;
        assert!(matches!(hello, Value::Map(fields) if fields.contains(&bulk(mode))));
        let refusal = Resp::try_connect(address)
            .await
            .unwrap()
            .call(&["INFO"])
            .await;
        assert!(matches!(refusal, Value::Error(text) if text.starts_with("NOAUTH")));
    }
}

#[tokio::test]
async fn an_anonymous_sentinel_client_gets_addresses_and_nothing_else() {
    let flags = ["--password", PASSWORD, "--sentinel-anonymous=true"];
    let cluster = Cluster::of(1).args(flags).start().await;
    let mut client = Resp::try_connect(cluster[0].sentinel_address)
        .await
        .unwrap();
    let masters = client.call(&["SENTINEL", "MASTERS"]).await;
    assert!(matches!(masters, Value::Array(masters) if masters.len() == 1));
    for refused in [
        &["GET", "key"][..],
        &["PUBLISH", "news", "hello"],
        &["CLIENT", "LIST"],
        &["SENTINEL", "FAILOVER", "mymaster"],
        &["SENTINEL", "MASTER", "two words"],
        &["SENTINEL"],
        &["SUBSCRIBE"],
        &["SUBSCRIBE", &"x".repeat(257)],
    ] {
        let reply = client.call(refused).await;
        assert!(matches!(reply, Value::Error(_)), "{refused:?}: {reply:?}");
    }
    client.send_raw(b"PING\r\n*0\r\n*99999\r\n").await;
    let last = client.read_until_closed().await;
    assert!(
        matches!(last[..], [Value::Simple(_), Value::Error(_)]),
        "{last:?}"
    );
}
