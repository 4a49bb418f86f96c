//! Messages that go out one at a time, in sends that many connections share.

use belfry_tests::{Cluster, array};
use futures_util::future::join_all;

/// The sleepers' sockets fill in the middle of a message, and their own tasks take over from there.
#[tokio::test]
async fn subscribers_that_pause_or_vanish_hold_up_nobody_and_lose_nothing() {
    let cluster = Cluster::of(1).args(["--threads", "2"]).start().await;
    let mut subscribers = Vec::new();
    for _ in 0..12 {
        let mut subscriber = cluster[0].resp().await;
        subscriber.call(&["SUBSCRIBE", "news"]).await;
        subscribers.push(subscriber);
    }
    let (mut sleepers, mut vanishing) = (subscribers.split_off(9), subscribers.split_off(6));
    let payloads = Vec::from_iter((0..700).map(|number| format!("{number:>12000}")));
    let mut publisher = cluster[0].resp().await;
    for (number, payload) in payloads.iter().enumerate() {
        publisher.call(&["PUBLISH", "news", payload]).await;
        for subscriber in &mut subscribers {
            assert_eq!(
                subscriber.read().await,
                array(&["message", "news", payload])
            );
        }
        if number % 100 == 0 {
            vanishing.pop();
        }
    }
    join_all(sleepers.iter_mut().map(async |sleeper| {
        for payload in &payloads {
            assert_eq!(sleeper.read().await, array(&["message", "news", payload]));
        }
        assert_eq!(sleeper.call(&["PING"]).await, array(&["pong", ""]));
    }))
    .await;
}
