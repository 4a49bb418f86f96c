//! Runs the protocol of three nodes through faults chosen by a seed, then heals the network and
//! checks that every message arrived once and in order, and before its answer, or that its loss was
//! reported.
//!
//! `SEEDS=17..18 cargo test -p belfry-bus --test simulation` repeats one run.

mod checks;
mod connection;
mod history;
mod node;
mod observer;
mod roaming;
mod world;

use std::ops::Range;
use std::{env, panic};

use checks::Outcome;
use world::{Faults, World};

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SEEDS") else {
        return 0..1000;
    };
    let (from, to) = text.split_once("..").expect("SEEDS is FROM..TO");
    from.parse().expect("a seed")..to.parse().expect("a seed")
}

fn simulate(faults: Faults) -> Outcome {
    let mut total = Outcome::default();
    for seed in seeds() {
        let run = panic::AssertUnwindSafe(|| World::new(seed, faults).run(&mut total));
        panic::catch_unwind(run)
            .unwrap_or_else(|_| panic!("repeat with SEEDS={seed}..{}", seed + 1));
    }
    println!("{total:?}");
    assert!(total.delivered > 0 && total.replays > 0);
    total
}

#[test]
fn resets_and_new_names_lose_nothing_and_alarm_nobody() {
    let outcome = simulate(Faults {
        renames: true,
        ..Faults::default()
    });
    assert!(outcome.spared > 0);
    assert_eq!(
        (outcome.aimed_gaps, outcome.total_gaps, outcome.lost_peers),
        (0, 0, 0)
    );
}

#[test]
fn partitions_within_the_ring_and_full_tables_leave_no_gap() {
    let outcome = simulate(Faults {
        partitions: true,
        small_tables: true,
        ..Faults::default()
    });
    assert_eq!((outcome.aimed_gaps, outcome.total_gaps), (0, 0));
    assert!(outcome.lost_peers > 0);
}

#[test]
fn a_crash_with_healthy_links_alarms_nobody() {
    let outcome = simulate(Faults {
        healthy_crashes: true,
        ..Faults::default()
    });
    assert_eq!((outcome.aimed_gaps, outcome.total_gaps), (0, 0));
    assert!(outcome.lost_peers > 0);
}

#[test]
fn what_a_crashed_node_owed_is_reported() {
    let outcome = simulate(Faults {
        partitions: true,
        restarts: true,
        ..Faults::default()
    });
    assert!(outcome.aimed_gaps == 0 && outcome.total_gaps > 0);
}

#[test]
fn the_same_holds_among_mixed_versions() {
    let outcome = simulate(Faults {
        partitions: true,
        restarts: true,
        mixed_versions: true,
        ..Faults::default()
    });
    assert!(outcome.aimed_gaps == 0 && outcome.total_gaps > 0);
}

#[test]
fn an_overflow_is_reported_by_channel() {
    let outcome = simulate(Faults {
        partitions: true,
        small_ring: true,
        ..Faults::default()
    });
    assert_eq!(outcome.total_gaps, 0);
    assert!(outcome.aimed_gaps > 0);
}

#[test]
fn everything_at_once_is_delivered_or_reported() {
    let outcome = simulate(Faults {
        renames: true,
        partitions: true,
        restarts: true,
        small_ring: true,
        small_tables: true,
        removals: true,
        ..Faults::default()
    });
    assert!(outcome.aimed_gaps > 0 && outcome.total_gaps > 0 && outcome.lost_peers > 0);
}

#[test]
fn moving_subscribers_miss_nothing_in_a_crash_with_healthy_links() {
    let outcome = simulate(Faults {
        healthy_crashes: true,
        roaming: true,
        ..Faults::default()
    });
    // Only the node that crashes has a history that begins late.
    assert!(outcome.resumptions > 0 && outcome.roaming_gaps[1..] == [0, 0]);
}

fn move_subscribers(small_ring: bool) {
    let outcome = simulate(Faults {
        partitions: true,
        restarts: true,
        small_ring,
        roaming: true,
        ..Faults::default()
    });
    assert!(outcome.resumptions > 0 && outcome.roaming_gaps.iter().sum::<usize>() > 0);
}

#[test]
fn moving_subscribers_get_each_answered_message_once_or_are_told() {
    move_subscribers(false);
}

#[test]
fn moving_subscribers_are_told_of_an_overflow() {
    move_subscribers(true);
}
