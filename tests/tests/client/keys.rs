use std::collections::HashMap;
use std::time::Duration;

use belfry_client::{ChangeKind, Error, Update, Watch, WriteOptions};
use belfry_tests::{Cluster, ok, within};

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
    let revision = old.revision;
    assert_eq!(
        update(&mut watcher).await,
        Update::SnapshotEnded { revision }
    );

    // Less than a millisecond must not be taken for no expiry.
    let brief = WriteOptions::new().ttl(Duration::from_nanos(1));
    client.set("other", "").await.unwrap();
    client.set_with("k:new", "2", brief).await.unwrap();
    let set = change(&mut watcher).await;
    assert_eq!((set.kind(), &*set.key), (ChangeKind::Set, &b"k:new"[..]));
    while change(&mut watcher).await.kind() != ChangeKind::Expired {}

    let mut resumed = client
        .watch(Watch::key("k:new").after(revision))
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
