use std::sync::atomic::{AtomicI64, Ordering::SeqCst};

use belfry_raft::{Role, unix_time_ms};

use crate::support::*;

const DAY: i64 = 86_400_000;

/// How far each node's clock is ahead.
static ERRORS: [AtomicI64; 5] = [const { AtomicI64::new(0) }; 5];

fn clock<const NODE: usize>() -> u64 {
    unix_time_ms().saturating_add_signed(ERRORS[NODE].load(SeqCst))
}

/// By how many days the log's time of a write is ahead.
async fn days_ahead(node: &Node) -> i64 {
    node.write("write").await.unwrap();
    (node.log_time_ms() as i64 - unix_time_ms() as i64 + DAY / 2).div_euclid(DAY)
}

/// At level 1, so the stamps alone must do it.
#[tokio::test]
async fn a_leaders_wrong_clock_never_reaches_the_log() {
    let mut nodes = [1; 3].map(Node::new);
    let seeds = nodes.each_ref().map(|node| node.options.address.clone());
    for (node, clock) in nodes.iter_mut().zip([clock::<0>, clock::<1>, clock::<2>]) {
        (node.options.seeds, node.options.clock) = (seeds.to_vec(), clock);
        node.start();
    }
    for node in &nodes {
        assert_eq!(days_ahead(node).await, 0);
    }
    let is_leader = |node: &Node| node.status().role == Role::Leader;
    let leader = nodes.iter().position(is_leader).unwrap_or(0);
    for days in [30, 0, -30, 0] {
        ERRORS[leader].store(days * DAY, SeqCst);
        for node in &nodes {
            let before = node.log_time_ms();
            assert_eq!(days_ahead(node).await, 0);
            assert!(node.log_time_ms() >= before);
        }
        assert!(nodes[leader].raft().now_ms().abs_diff(unix_time_ms()) < DAY as u64);
    }
    ERRORS[..3]
        .iter()
        .for_each(|error| error.store(2 * DAY, SeqCst));
    assert_eq!(days_ahead(&nodes[0]).await, 2);
}

/// Nodes of the first release never take the time back, so at level 1 nobody may.
#[tokio::test]
async fn from_level_2_the_logs_time_comes_back_with_the_clocks() {
    for (level, clock, days_after) in [(1, clock::<3> as fn() -> u64, 30), (2, clock::<4>, 0)] {
        let (mut node, error) = (Node::new(level), &ERRORS[2 + level as usize]);
        node.options.clock = clock;
        node.start();
        error.store(30 * DAY, SeqCst);
        assert_eq!(days_ahead(&node).await, 30);
        error.store(0, SeqCst);
        assert_eq!(days_ahead(&node).await, days_after);
    }
}
