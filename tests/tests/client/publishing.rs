use belfry_client::{Ack, Error};
use belfry_tests::{Cluster, within};
use futures_util::future::join_all;

use crate::{builder, connect, delivery, text};

#[tokio::test]
async fn the_count_is_local_or_cluster_wide_as_asked() {
    let cluster = Cluster::of(2).start().await;
    let near = builder([&cluster[0]])
        .ack(Ack::Local)
        .connect()
        .await
        .unwrap();
    let far = connect([&cluster[1]]).await;
    let _subscriptions = [near.subscribe("c").await, far.psubscribe("c*").await];
    assert_eq!(near.publish("c", "").await, Ok(1));
    assert_eq!(far.publish("c", "").await, Ok(2));
    assert_eq!(far.subscribers("c").await, Ok(1));
    assert_eq!(far.channels("*").await.unwrap(), ["c"]);
}

#[tokio::test]
async fn concurrent_publishes_keep_their_order_and_their_own_answers() {
    let cluster = Cluster::of(1).args(["--max-payload", "2KiB"]).start().await;
    let client = connect(&*cluster).await;
    let mut heard = client.subscribe("heard").await.unwrap();

    // More than the client's queue holds.
    let publish = |number: usize| match number % 3 {
        0 => client.publish("heard", format!("{number:1000}")),
        1 => client.publish("unheard", String::new()),
        _ => client.publish("heard", "x".repeat(2049)),
    };
    let answers = within("answers", join_all((0..6_000).map(publish))).await;
    for (number, answers) in answers.chunks(3).enumerate() {
        assert!(
            matches!(answers, [Ok(1), Ok(0), Err(Error::Refused(_))]),
            "{answers:?}"
        );
        assert_eq!(text(&mut heard).await.trim(), (3 * number).to_string());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn pipelines_share_a_client_and_each_keeps_its_order() {
    const MESSAGES: u32 = 50_000;
    let cluster = Cluster::of(2).start().await;
    let client = connect([&cluster[0]]).await;
    let mut all = connect([&cluster[1]]).await.psubscribe("*").await.unwrap();

    let senders = [0, 1].map(|channel| {
        let mut pipeline = client.pipeline();
        tokio::spawn(async move {
            for number in 0..MESSAGES {
                pipeline.publish([channel], number.to_be_bytes()).await?;
            }
            pipeline.flush().await
        })
    });
    let mut expected = [0_u32; 2];
    while expected != [MESSAGES; 2] {
        let message = delivery(&mut all).await.unwrap();
        let next = &mut expected[usize::from(message.channel[0])];
        assert_eq!(*message.payload, next.to_be_bytes());
        *next += 1;
    }
    for sender in senders {
        assert_eq!(sender.await.unwrap(), Ok(MESSAGES.into()));
    }
}

#[tokio::test]
async fn a_pipeline_names_each_refused_message_and_goes_on() {
    let limits = ["--max-payload", "1KiB", "--max-command", "1MiB"];
    let cluster = Cluster::of(1).args(limits).start().await;
    let client = connect(&*cluster).await;
    let mut heard = client.subscribe("c").await.unwrap();

    // The node refuses the first large one by itself, and cannot even read the second.
    let mut pipeline = client.pipeline();
    let mut failures = Vec::new();
    for size in [1, 2 << 10, 2, 2 << 20, 3] {
        failures.extend(pipeline.publish("c", vec![0; size]).await.err());
    }
    let receivers = loop {
        match within("a flush", pipeline.flush()).await {
            Ok(receivers) => break receivers,
            Err(failure) => failures.push(failure),
        }
    };
    let refused = failures.iter().map(|failure| match failure.error {
        Error::Refused(_) => failure.messages.clone(),
        _ => panic!("{failure}"),
    });
    assert_eq!(refused.collect::<Vec<_>>(), [1..2, 3..4]);
    assert_eq!(receivers, 3);
    for size in 1..=3 {
        assert_eq!(text(&mut heard).await.len(), size);
    }
}

#[tokio::test]
async fn the_largest_payload_arrives_whole() {
    let cluster = Cluster::of(2).start().await;
    let client = connect([&cluster[0]]).await;
    let mut heard = connect([&cluster[1]]).await.subscribe("c").await.unwrap();
    let mut payload = Vec::from_iter(0..=255).repeat(1 << 16);

    assert_eq!(client.publish("c", &payload).await, Ok(1));
    assert!(delivery(&mut heard).await.unwrap().payload == payload);
    payload.push(0);
    let refusal = client.publish("c", &payload).await;
    assert!(matches!(refusal, Err(Error::Refused(_))), "{refusal:?}");
}

#[tokio::test]
async fn what_was_queued_is_sent_after_the_client_is_dropped() {
    let cluster = Cluster::of(1).start().await;
    let mut heard = connect(&*cluster).await.subscribe("c").await.unwrap();
    let mut pipeline = connect(&*cluster).await.pipeline();
    pipeline.publish("c", "last words").await.unwrap();
    drop(pipeline);
    assert_eq!(text(&mut heard).await, "last words");
}

#[tokio::test]
async fn a_client_that_outlives_its_runtime_fails_and_does_not_hang() {
    let cluster = Cluster::of(1).start().await;
    let connecting = builder(&*cluster).connect();
    let on_another_runtime = || tokio::runtime::Runtime::new().unwrap().block_on(connecting);
    let client = tokio::task::spawn_blocking(on_another_runtime).await;
    let client = client.unwrap().unwrap();
    let answer = within("an answer", client.publish("c", "")).await;
    assert!(matches!(answer, Err(Error::Unavailable(_))), "{answer:?}");
}
