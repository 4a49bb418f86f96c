//! Pipelined publishes, whose deliveries are cut from the commands themselves.

use belfry_resp::{Value, put_command};
use belfry_tests::{Cluster, array, bulk};

#[tokio::test]
async fn any_pipeline_of_publishes_is_delivered_byte_for_byte() {
    let cluster = Cluster::of(1).start().await;
    let (mut resp2, mut resp3) = (cluster[0].resp().await, cluster[0].resp().await);
    resp3.call(&["HELLO", "3"]).await;
    for subscriber in [&mut resp2, &mut resp3] {
        let commands = ["SUBSCRIBE", "SSUBSCRIBE"].map(|name| [[name, ""], [name, "news"]]);
        subscriber.pipeline(commands.as_flattened()).await;
    }
    let mut random = fastrand::Rng::with_seed(1);
    let (mut input, mut deliveries) = (Vec::new(), Vec::new());
    for _ in 0..300 {
        let (names, kind) = [
            (["PUBLISH", "publish"], "message"),
            (["SPUBLISH", "sPublish"], "smessage"),
        ][random.usize(..2)];
        let channel = ["", "news"][random.usize(..2)];
        for _ in 0..random.usize(1..20) {
            let length = [0, 9, 10, 10, 10, 1000][random.usize(..6)];
            let payload = String::from_iter((0..length).map(|_| random.alphanumeric()));
            put_command(&mut input, &[names[random.usize(..2)], channel, &payload]);
            let ignored: [&[u8]; 2] = [b"*0\r\n", b"\r\n"];
            input.extend(*ignored.get(random.usize(..30)).unwrap_or(&&[][..]));
            deliveries.push([kind.to_owned(), channel.to_owned(), payload]);
        }
    }
    let mut publisher = cluster[0].resp().await;
    publisher.send_raw(&input).await;
    for delivery in &deliveries {
        assert_eq!(publisher.read().await, Value::Integer(2));
        assert_eq!(resp2.read().await, array(delivery));
        let push = Value::Push(delivery.iter().map(bulk).collect());
        assert_eq!(resp3.read().await, push);
    }
}
