use belfry_client::{Error, Message, Notice, Topics};
use belfry_tests::{Cluster, eventually, within};
use futures_util::future::try_join_all;
use tokio::sync::mpsc;

use crate::{connect, delivery, text};

#[tokio::test]
async fn a_message_names_its_channel_and_pattern() {
    let cluster = Cluster::of(1).start().await;
    let client = connect(&*cluster).await;
    let topics = Topics::new().channel(b"\xff").pattern("a.*");
    let mut heard = client.subscribe_to(topics).await.unwrap();

    for (channel, pattern) in [(&b"\xff"[..], None), (b"a.1", Some("a.*"))] {
        client.publish(channel, b"\0\r\n").await.unwrap();
        let expected = Message {
            channel: channel.into(),
            pattern: pattern.map(Into::into),
            payload: "\0\r\n".into(),
        };
        assert_eq!(delivery(&mut heard).await, Ok(expected));
    }
    let too_long = client.subscribe("c".repeat(9000)).await;
    assert!(matches!(too_long, Err(Error::Refused(_))), "{too_long:?}");
}

#[tokio::test]
async fn unsubscribing_takes_effect_at_once_and_dropping_soon() {
    let cluster = Cluster::of(1).start().await;
    let client = connect(&*cluster).await;
    for unread in 0..10 {
        let subscription = client.subscribe("c").await.unwrap();
        for _ in 0..unread {
            assert_eq!(client.publish("c", "").await, Ok(1));
        }
        within("unsubscribing", subscription.unsubscribe()).await;
        assert_eq!(client.publish("c", "").await, Ok(0));
    }
    drop(client.subscribe("c").await.unwrap());
    eventually("no subscriber", async || {
        client.subscribers("c").await == Ok(0)
    })
    .await;
}

#[tokio::test]
async fn a_callback_gets_messages_in_order_until_it_unsubscribes() {
    let cluster = Cluster::of(1).start().await;
    let client = connect(&*cluster).await;
    let (report, mut reports) = mpsc::channel(1);
    let subscription = client.subscribe("c").await.unwrap();
    let callback = subscription.with_callback(move |delivery| {
        let report = report.clone();
        async move { report.send(delivery.unwrap().payload).await.unwrap() }
    });
    for payload in ["1", "2", "3"] {
        client.publish("c", payload).await.unwrap();
    }
    for payload in ["1", "2", "3"] {
        assert_eq!(within("a call", reports.recv()).await.unwrap(), payload);
    }
    within("unsubscribing", callback.unsubscribe()).await;
    assert_eq!(client.publish("c", "4").await, Ok(0));
    assert_eq!(reports.recv().await, None);
}

#[tokio::test]
async fn unread_subscriptions_hold_up_nothing_and_go_on_after_a_gap() {
    let limits = [
        "--max-payload",
        "1MiB",
        "--max-backlog",
        "2MiB",
        "--resume-bytes",
        "1MiB",
    ];
    let cluster = Cluster::of(1).args(limits).start().await;
    let client = connect(&*cluster).await;
    // Together their windows pass what HTTP/2 clients usually allow a connection.
    let unread = try_join_all((0..8).map(|_| client.subscribe("c"))).await;
    let mut read = client.subscribe("c").await.unwrap();

    let padding = " ".repeat(100_000);
    for number in 0..100 {
        let payload = format!("{number}{padding}");
        within("a publish", client.publish("c", &payload))
            .await
            .unwrap();
        assert!(text(&mut read).await == payload);
    }
    let mut unread = unread.unwrap();
    for subscription in &mut unread {
        let mut number = 0;
        let notice = loop {
            match delivery(subscription).await {
                Ok(message) => assert_eq!(message.text().trim(), number.to_string()),
                Err(notice) => break notice,
            }
            number += 1;
        };
        assert!(matches!(notice, Notice::Gap(_)), "{notice}");
    }
    assert_eq!(client.publish("c", "again").await, Ok(9));
    while text(&mut unread[0]).await != "again" {}
}

#[tokio::test]
async fn a_subscription_that_falls_behind_catches_up_from_the_history() {
    let limits = ["--max-payload", "1MiB", "--max-backlog", "2MiB"];
    let cluster = Cluster::of(1).args(limits).start().await;
    let client = connect(&*cluster).await;
    let mut unread = client.subscribe("c").await.unwrap();
    let payload = |number| format!("{number:100}").repeat(1000);
    for number in 0..100 {
        client.publish("c", payload(number)).await.unwrap();
    }
    for number in 0..100 {
        assert!(text(&mut unread).await == payload(number));
    }
    assert!(cluster[0].metric("belfry_resumptions_total").await > 0.0);
}

#[tokio::test]
async fn a_client_holds_more_subscriptions_than_a_connection_has_streams() {
    let cluster = Cluster::of(1).start().await;
    let client = connect(&*cluster).await;
    let mut all = Vec::new();
    while all.len() < 10_100 {
        let some = try_join_all((0..100).map(|_| client.subscribe("c")));
        all.extend(within("subscriptions", some).await.unwrap());
    }
    assert_eq!(client.publish("c", "to all").await, Ok(10_100));
    for subscription in &mut all {
        assert_eq!(text(subscription).await, "to all");
    }
    drop(all);
    eventually("no subscriber", async || {
        client.publish("c", "").await.unwrap() == 0
    })
    .await;
}
