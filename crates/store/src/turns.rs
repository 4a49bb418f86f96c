//! Which node's waiters go first.
//!
//! The leader's waiters hear of an item first, and would always get it. But every node sees in the
//! log whose attempts came too late, and lets those nodes go first the next time. This is a
//! courtesy and not replicated state: the log alone decides who takes what.

use std::hash::BuildHasher;
use std::num::NonZeroU64;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use parking_lot::Mutex;

/// Past these, what is known is forgotten, which costs some node one turn.
const MOST_QUEUES: usize = 4096;
const MOST_NODES: usize = 8;

/// Stands for a set of keys and the name of the queue that waits on them, alike on all nodes.
pub(crate) type QueueId = NonZeroU64;

pub(crate) fn queue_id(db: u8, keys: &[&[u8]], queue: &[u8]) -> QueueId {
    let hash = |key| FixedState::default().hash_one((db, key, queue));
    // Workers name the same keys in different orders.
    let sum = keys.iter().map(hash).fold(0, u64::wrapping_add);
    QueueId::MIN | sum
}

/// For each queue, the nodes that have come too late since they last took something, in order.
#[derive(Default)]
pub(crate) struct Turns(Mutex<HashMap<QueueId, Vec<u64>>>);

impl Turns {
    /// Notes an attempt in the log.
    pub(crate) fn record(&self, queue: QueueId, node: u64, has_taken: bool) {
        let mut queues = self.0.lock();
        if !has_taken {
            if queues.len() >= MOST_QUEUES {
                queues.clear();
            }
            let owed = queues.entry(queue).or_default();
            if !owed.contains(&node) && owed.len() < MOST_NODES {
                owed.push(node);
            }
        } else if let Some(owed) = queues.get_mut(&queue) {
            // Those ahead of it have let their turn pass, so their waiters may be gone.
            owed.drain(..owed.len().min(place(owed, node) + 1));
            if owed.is_empty() {
                queues.remove(&queue);
            }
        }
    }

    /// How many nodes go before `node`.
    pub(crate) fn ahead_of(&self, queue: QueueId, node: u64) -> usize {
        let queues = self.0.lock();
        queues.get(&queue).map_or(0, |owed| place(owed, node))
    }
}

fn place(owed: &[u64], node: u64) -> usize {
    owed.iter().take_while(|&&other| other != node).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_that_came_too_late_go_first_and_are_waited_for_once() {
        let (turns, queue) = (Turns::default(), queue_id(0, &[b"a", b"b"], b"list"));
        assert_eq!(queue, queue_id(0, &[b"b", b"a"], b"list"));
        let ahead = || [1, 2, 3].map(|node| turns.ahead_of(queue, node));
        for (node, has_taken) in [(1, true), (3, false), (2, false), (3, false)] {
            turns.record(queue, node, has_taken);
        }
        assert_eq!(ahead(), [2, 1, 0]);
        assert_eq!(turns.ahead_of(queue_id(1, &[b"a", b"b"], b"list"), 1), 0);
        turns.record(queue, 3, true);
        assert_eq!(ahead(), [1, 0, 1]);
        turns.record(queue, 1, true);
        assert!(turns.0.lock().is_empty());
    }
}
