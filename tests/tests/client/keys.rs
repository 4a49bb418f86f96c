use std::collections::HashMap;
use std::time::Duration;

use belfry_client::{ChangeKind, Error, KeyPipeline, Update, Watch, WriteOptions};
use belfry_tests::{Cluster, ok, within};

use crate::blocking::call;
use crate::{change, connect, update};

#[tokio::test]
async fn strings_and_hashes() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let client = connect(&*cluster).await.db(3);
    let if_absent = WriteOptions::new().if_absent();
    let if_present = WriteOptions::new().if_present();

    assert_eq!(client.set_with("s", "0", if_present).await, Ok(false));
    assert_eq!(client.set_with("s", "1", if_absent).await, Ok(true));
    assert_eq!(client.set_with("s", "2", if_absent).await, Ok(false));
    assert_eq!(client.get("s").await, Ok(Some("1".into())));
    assert_eq!(client.db(0).get("s").await, Ok(None));

    client
        .hash_set("h", [("a", "1"), ("b", "2")])
        .await
        .unwrap();
    let written = client.hash_set_with("h", [("a", "3")], if_absent).await;
    assert_eq!(written, Ok(false));
    assert_eq!(client.hash_get("h", "a").await, Ok(Some("1".into())));
    assert_eq!(client.hash_delete("h", ["a", "z"]).await, Ok(1));
    let rest = HashMap::from([("b".into(), "2".into())]);
    assert_eq!(client.hash_get_all("h").await, Ok(rest));

    assert!(matches!(client.get("h").await, Err(Error::Refused(_))));
    assert_eq!(client.delete(["s", "h", "z"]).await, Ok(2));

    let largest = vec![7; 16 << 20];
    client.set("s", &largest).await.unwrap();
    assert!(client.get("s").await.unwrap().unwrap() == largest);
}

#[tokio::test]
async fn lists_sets_and_sorted_sets_are_watched_and_deleted_but_not_read() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let client = connect(&*cluster).await;
    let mut watcher = client.watch(Watch::key("k")).await.unwrap();
    for (command, kind) in [
        ("RPUSH k a", ChangeKind::ListChanged),
        ("SADD k a", ChangeKind::SetChanged),
        ("ZADD k 1 a", ChangeKind::SortedSetChanged),
    ] {
        call(&cluster[0], command).await;
        assert_eq!(change(&mut watcher).await.kind(), kind);
        let mut pipeline = KeyPipeline::new();
        pipeline.get("k");
        let outcomes = [
            client.get("k").await.map(drop),
            client.hash_get_all("k").await.map(drop),
            client.hash_set("k", [("a", "1")]).await.map(drop),
            client.append("k", [("a", "1")]).await.map(drop),
            client.run(pipeline).await.unwrap().remove(0).map(drop),
        ];
        for outcome in outcomes {
            assert!(matches!(outcome, Err(Error::Refused(_))), "{outcome:?}");
        }
        assert_eq!(client.delete(["k"]).await, Ok(1));
        assert_eq!(change(&mut watcher).await.kind(), ChangeKind::Deleted);
    }
}

#[tokio::test]
async fn a_watch_starts_with_a_snapshot_or_after_a_revision() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let client = connect(&*cluster).await;
    client.set("k:old", "1").await.unwrap();

    let mut watcher = client
        .watch(Watch::prefix("k:").with_snapshot())
        .await
        .unwrap();
    assert_eq!(update(&mut watcher).await, Update::SnapshotStarted);
    let old = change(&mut watcher).await;
    assert_eq!([&old.key, &old.value], ["k:old", "1"]);
    assert_eq!((old.revision, watcher.position()), (0, None));
    let revision = 1;
    assert_eq!(
        update(&mut watcher).await,
        Update::SnapshotEnded { revision }
    );

    let position = watcher.position().unwrap();
    assert!(position.revision == revision && position.history != 0);

    // Less than a millisecond must not be taken for no expiry.
    let brief = WriteOptions::new().ttl(Duration::from_nanos(1));
    client.set("other", "").await.unwrap();
    client.set_with("k:new", "2", brief).await.unwrap();
    let set = change(&mut watcher).await;
    assert_eq!((set.kind(), &*set.key), (ChangeKind::Set, &b"k:new"[..]));
    while change(&mut watcher).await.kind() != ChangeKind::Expired {}

    let mut resumed = client
        .watch(Watch::key("k:new").after(position))
        .await
        .unwrap();
    assert_eq!(change(&mut resumed).await, set);
}

#[tokio::test]
async fn a_watch_that_would_miss_something_fails() {
    let cluster = Cluster::of(1).args(["--watch-history", "64KiB"]);
    let cluster = cluster.start_with_quorum().await;
    let client = connect(&*cluster).await;
    for _ in 0..8 {
        client.set("k", vec![0; 32 << 10]).await.unwrap();
    }
    let refusal = client.watch(Watch::key("k").after(1)).await;
    assert!(matches!(refusal, Err(Error::HistoryLost(_))), "{refusal:?}");

    let mut watcher = client.watch(Watch::key("k")).await.unwrap();
    let mut resp = cluster[0].resp().await;
    assert_eq!(resp.call(&["SWAPDB", "0", "1"]).await, ok());
    let last = within("the end", watcher.next()).await;
    assert!(matches!(last, Some(Err(Error::HistoryLost(_)))), "{last:?}");
    assert_eq!(watcher.next().await, None);
}

#[tokio::test]
async fn a_watch_does_not_resume_on_a_wiped_cluster() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let (node, client) = (&cluster[0], connect(&*cluster).await);
    let mut watcher = client.watch(Watch::prefix("")).await.unwrap();
    client.set("old", "").await.unwrap();
    change(&mut watcher).await;
    let position = watcher.position().unwrap();

    node.kill();
    node.wipe();
    node.start().await;
    let three_keys = ["MSET", "a", "", "b", "", "c", ""];
    assert_eq!(node.resp().await.call(&three_keys).await, ok());
    let live = within("the end", watcher.next()).await.unwrap().map(drop);
    let stored = client.watch(Watch::prefix("").after(position)).await;
    for outcome in [live, stored.map(drop)] {
        let Err(Error::HistoryLost(reason)) = outcome else {
            panic!("{outcome:?}");
        };
        assert!(reason.contains("from another cluster"), "{reason}");
    }
}

#[tokio::test]
async fn a_watch_whose_snapshot_is_read_too_slowly_ends() {
    let cluster = Cluster::of(1).args(["--keepalive", "2s"]);
    let cluster = cluster.start_with_quorum().await;
    let (mut resp, client) = (cluster[0].resp().await, connect(&*cluster).await);
    for key in 0..48 {
        resp.call(&["SETRANGE", &key.to_string(), "1000000", "x"])
            .await;
    }
    let watch = Watch::prefix("").with_snapshot();
    let mut watcher = client.watch(watch).await.unwrap();
    cluster[0].logged(&["snapshot was left unread"]).await;

    assert_eq!(update(&mut watcher).await, Update::SnapshotStarted);
    let end = loop {
        match within("the end", watcher.next()).await {
            Some(Ok(Update::Change(_))) => assert_eq!(watcher.position(), None),
            other => break other,
        }
    };
    let is_refusal = matches!(&end, Some(Err(Error::Refused(why))) if why.contains("left unread"));
    assert!(is_refusal, "{end:?}");
    assert_eq!(watcher.next().await, None);
}

#[tokio::test]
async fn a_pipeline_runs_each_operation_once_and_in_order() {
    let cluster = Cluster::of(1).start_with_quorum().await;
    let client = connect(&*cluster).await.db(3);
    let (plain, if_absent) = (WriteOptions::new(), WriteOptions::new().if_absent());
    let (changed, large) = (Ok(Some("".into())), "x".repeat(3 << 20));
    let mut pipeline = KeyPipeline::new();
    pipeline
        .get("s")
        .set("s", &large, if_absent)
        .set("s", "2", if_absent);
    // Enough to make the store pause.
    pipeline.get("s").get("s").delete("s").delete("s");
    pipeline
        .hash_set("h", "f", "1", plain)
        .hash_set("h", "f", "2", if_absent);
    pipeline.hash_get("h", "f").get("h").hash_delete("h", "f");
    let found = Ok(Some(large.into()));
    let wrong_type =
        Error::Refused("Operation against a key holding the wrong kind of value".into());
    let expected = [
        [Ok(None), changed.clone(), Ok(None), found.clone()],
        [found, changed.clone(), Ok(None), changed.clone()],
        [Ok(None), Ok(Some("1".into())), Err(wrong_type), changed],
    ];
    assert!(client.run(pipeline).await.unwrap() == expected.concat());

    let mut invalid = KeyPipeline::new();
    invalid
        .set("s", "1", plain)
        .set("s", "x".repeat(17 << 20), plain);
    assert!(matches!(client.run(invalid).await, Err(Error::Refused(_))));
    let mut read = KeyPipeline::new();
    read.get("s");
    assert_eq!(client.run(read).await, Ok(vec![Ok(None)]));
}
