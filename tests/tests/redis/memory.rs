//! What keys and their history cost in resident memory.

use belfry_tests::{Cluster, Node, Resp, eventually, ok};

const MIB: u64 = 1 << 20;

async fn set_all(client: &mut Resp, keys: impl Iterator<Item = usize>, value: &str) {
    let names: Vec<_> = keys.map(|key| format!("key:{key:012}")).collect();
    for names in names.chunks(500.min(MIB as usize / value.len()).max(1)) {
        let pairs = names.iter().flat_map(|name| [name, value]);
        let command: Vec<_> = ["MSET"].into_iter().chain(pairs).collect();
        assert_eq!(client.call(&command).await, ok());
    }
}

async fn settles_below(node: &Node, limit: u64) {
    let what = format!("{} resident bytes to fall below {limit}", node.rss());
    eventually(&what, async || node.rss() < limit).await;
}

#[tokio::test]
async fn a_small_key_costs_at_most_half_as_much_again_as_in_redis() {
    const IN_REDIS: u64 = 77;
    let cluster = Cluster::of(1).start_with_quorum().await;
    let (node, value) = (&cluster[0], "v".repeat(16));
    let client = &mut node.resp().await;
    set_all(client, 0..70_000, &value).await;
    let before = node.rss();
    set_all(client, 70_000..300_000, &value).await;
    settles_below(node, before + 230_000 * IN_REDIS * 3 / 2).await;
}

#[tokio::test]
async fn overwritten_and_flushed_values_leave_only_the_history() {
    let cluster = Cluster::of(1).args(["--watch-history", "8MiB"]);
    let cluster = cluster.start_with_quorum().await;
    let (node, client) = (&cluster[0], &mut cluster[0].resp().await);
    set_all(client, 0..1000, "v").await;
    let limit = node.rss() + (8 + 16) * MIB;

    for (writes, bytes) in [(200_000, 128), (12, 5 * MIB as usize)] {
        set_all(client, std::iter::repeat_n(0, writes), &"v".repeat(bytes)).await;
        assert_eq!(client.call(&["FLUSHALL"]).await, ok());
        settles_below(node, limit).await;
    }
    set_all(client, 0..50_000, &"v".repeat(1000)).await;
    assert!(node.rss() > limit);
    assert_eq!(client.call(&["FLUSHALL"]).await, ok());
    settles_below(node, limit).await;
}
