use belfry_tests::{Cluster, Node, patience};
use redis::{Commands, Connection};

fn connect(node: &Node, protocol: &str) -> Connection {
    let url = format!(
        "redis://:s3cret@{}/2?protocol={protocol}",
        node.resp_address
    );
    let connection = redis::Client::open(url).unwrap().get_connection().unwrap();
    connection.set_read_timeout(Some(patience())).unwrap();
    connection
}

#[tokio::test]
async fn redis_rs_publishes_subscribes_and_stores_across_nodes() -> redis::RedisResult<()> {
    let cluster = Cluster::of(3).args(["--password", "s3cret"]);
    let cluster = cluster.start_with_quorum().await;
    for protocol in ["resp2", "resp3"] {
        let mut sender = connect(&cluster[0], protocol);
        let mut connection = connect(&cluster[1], protocol);
        let mut listener = connection.as_pubsub();
        listener.subscribe("news")?;
        listener.psubscribe("news.*")?;

        let _: u64 = sender.publish("news", b"\xff\0")?;
        let mut transaction = redis::pipe();
        transaction
            .atomic()
            .set("latest", protocol)
            .publish("news.eu", "two");
        transaction.exec(&mut sender)?;

        let (first, second) = (listener.get_message()?, listener.get_message()?);
        assert_eq!(first.get_payload_bytes(), b"\xff\0");
        assert_eq!(second.get_channel_name(), "news.eu");
        assert_eq!(second.get_pattern::<String>()?, "news.*");
        // This leaves subscriber mode.
        drop(listener);
        assert_eq!(connection.get::<_, String>("latest")?, protocol);
    }
    Ok(())
}
