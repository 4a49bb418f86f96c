//! A follower that was down, and a leader that leaves.

use std::time::Duration;

use belfry_tests::*;

use crate::support::*;

#[tokio::test]
async fn a_follower_catches_up_from_the_log_without_an_election_or_old_events() {
    let cluster = Cluster::of(3)
        .args(NOTIFY)
        .proxied()
        .alone()
        .start_with_quorum()
        .await;
    let leader = leader(&cluster).await;
    let (follower, term) = ((leader + 1) % 3, status(&cluster[leader]).await.term);
    cluster[follower].kill();
    fill(&cluster[leader], 500, 64).await;

    // Cut off, it misses a write after the subscription too. That one is news.
    cluster.proxy().inject(Links::Of(follower), Fault::Refuse);
    cluster[follower].start().await;
    let events = Events::on(&cluster[follower]).await;
    call(&cluster[leader], &["SET", "new", ""]).await;
    cluster.proxy().heal();

    assert_eq!(events.through("set new").await, ["set new"]);
    assert_filled(&cluster[follower], 500, 64).await;
    assert_eq!(status(&cluster[follower]).await.term, term);
}

#[tokio::test]
async fn a_follower_catches_up_by_snapshot_while_all_else_goes_on() {
    const INSTALLING: &str = "catching up from the leader's snapshot";
    const VALUE_BYTES: usize = 50_000;
    let (keys, snapshot_after) = if full_size() {
        (10_000, "64MiB")
    } else {
        (200, "256KiB")
    };
    let cluster = Cluster::of(3)
        .args(["--snapshot-after", snapshot_after])
        .proxied()
        .alone();
    let cluster = cluster.start_with_quorum().await;
    let leader = leader(&cluster).await;
    let to_follower = Links::To((leader + 1) % 3);
    let (follower, other) = (&cluster[(leader + 1) % 3], &cluster[(leader + 2) % 3]);
    let (leader, term) = (&cluster[leader], status(&cluster[leader]).await.term);
    let subscriber = Subscriber::channel(other, Api::Resp, "load").await;
    let flood = Publisher::connect(leader, Api::Resp, "load")
        .await
        .flood(1, Duration::from_millis(2));
    let counter = Counter::start(other, "count").await;

    follower.kill();
    eventually("a snapshot of all the keys", async || {
        fill(leader, keys, VALUE_BYTES).await;
        leader.metric("belfry_raft_snapshot_bytes").await > (keys * VALUE_BYTES) as f64
    })
    .await;
    // The snapshot stops half way, so whatever waited for it would wait for ever.
    let half = (keys * VALUE_BYTES / 2) as u64;
    cluster.proxy().inject(to_follower, Fault::StallAfter(half));
    follower.spawn();
    follower.listening().await;
    eventually("a part of the snapshot", async || {
        let files = std::fs::read_dir(follower.data_dir()).unwrap().flatten();
        let mut unfinished = files.filter(|file| {
            file.file_name()
                .to_string_lossy()
                .starts_with("unfinished-")
        });
        unfinished.any(|file| file.metadata().is_ok_and(|file| file.len() > half / 2))
    })
    .await;
    cluster.linked().await;
    assert_pubsub_works(&cluster).await;
    counter.advanced().await;
    follower.logged(&["not ready", "has not caught up"]).await;
    assert_eq!(follower.get("/readyz").await.status, 503);
    assert_eq!(follower.log_lines(&[INSTALLING]), [""; 0]);

    let late_subscriber = Subscriber::channel(follower, Api::Resp, "late").await;
    let late_flood = Publisher::connect(follower, Api::Resp, "late")
        .await
        .flood(1, Duration::from_millis(2));
    cluster.proxy().heal();
    follower.logged(&[INSTALLING]).await;
    follower.ready().await;

    assert_eq!(
        counter.stop().await,
        call(follower, &["GET", "count"]).await
    );
    let (publisher, late_publisher) = (flood.stop().await, late_flood.stop().await);
    subscriber.assert_complete([&publisher]).await;
    late_subscriber.assert_complete([&late_publisher]).await;
    assert_filled(follower, keys, VALUE_BYTES).await;
    assert_eq!(status(follower).await.term, term);

    follower.kill();
    follower.start().await;
    assert_filled(follower, keys, VALUE_BYTES).await;
}

#[tokio::test]
async fn a_leader_that_is_stopped_hands_over_and_no_write_fails() {
    let cluster = Cluster::of(3).alone().start_with_quorum().await;
    for round in 0..3 {
        let leader = leader(&cluster).await;
        let counter = Counter::start(&cluster[(leader + 1) % 3], &format!("count:{round}")).await;
        counter.advanced().await;
        let hand_overs = || {
            cluster[leader]
                .log_lines(&["handed over the leadership"])
                .len()
        };
        let before = hand_overs();
        assert!(cluster[leader].terminate().await.success());
        assert!(hand_overs() > before, "it left before it had a successor");
        counter.stop().await;
        cluster[leader].start().await;
        cluster.has_quorum().await;
    }
}
