//! Who waits for which keys, on this node.
//!
//! Those who only read are all woken by a change. Those who take stand in a queue, of which only the
//! first is woken. It reserves what it will take and wakes the next, so that no more of them write
//! than there are items.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use belfry_keyspace::{Blob, DATABASES, ReadyKeys};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::blocking::Taking;

#[derive(Default)]
pub(crate) struct Waiters(Mutex<Table>);

#[derive(Default)]
struct Table {
    /// Each key's queues by their names. The readers' has none.
    keys: [HashMap<Blob, HashMap<Option<Blob>, Queue>>; DATABASES],
    next_ticket: u64,
    len: usize,
}

#[derive(Default)]
struct Queue {
    /// By ticket, and so by arrival.
    waiting: BTreeMap<u64, Arc<Signal>>,
    /// What those who have left it to write will take.
    reserved: u64,
}

#[derive(Default)]
pub(crate) struct Signal {
    pub woken: Notify,
    /// This node may be cut off, and would then never wake the waiter.
    pub doubts_quorum: AtomicBool,
}

impl Queue {
    fn wake(&self, count: usize) {
        let first = self.waiting.values().take(count);
        first.for_each(|signal| signal.woken.notify_one());
    }
}

fn wake_queues(queues: &HashMap<Option<Blob>, Queue>) {
    for (name, queue) in queues {
        queue.wake(if name.is_some() { 1 } else { usize::MAX });
    }
}

impl Waiters {
    pub(crate) fn len(&self) -> usize {
        self.0.lock().len
    }

    pub(crate) fn waits_for_any(&self, db: u8, keys: &[&[u8]]) -> bool {
        let waited_for = &self.0.lock().keys[usize::from(db)];
        keys.iter().any(|&key| waited_for.contains_key(key))
    }

    pub(crate) fn wake_ready(&self, ready: &ReadyKeys) {
        if ready.all {
            self.wake_all();
        } else if !ready.is_empty() {
            self.wake(ready.iter());
        }
    }

    fn wake<'a>(&self, keys: impl Iterator<Item = (u8, &'a [u8])>) {
        let table = self.0.lock();
        keys.take_while(|_| table.len > 0)
            .filter_map(|(db, key)| table.keys[usize::from(db)].get(key))
            .for_each(wake_queues);
    }

    pub(crate) fn wake_all(&self) {
        let table = self.0.lock();
        let keys = table.keys.iter().flat_map(HashMap::values);
        keys.for_each(wake_queues);
    }

    pub(crate) fn doubt_quorum(&self) {
        let table = self.0.lock();
        let keys = table.keys.iter().flat_map(HashMap::values);
        let queues = keys.flat_map(HashMap::values);
        for signal in queues.flat_map(|queue| queue.waiting.values()) {
            signal.doubts_quorum.store(true, Relaxed);
            signal.woken.notify_one();
        }
    }

    /// Joins the end of a queue of each key.
    pub(crate) fn join(&self, db: u8, keys: &[&[u8]], taking: Option<Taking>) -> Waiter<'_> {
        let mut table = self.0.lock();
        table.len += 1;
        table.next_ticket += 1;
        let mut waiter = Waiter {
            waiters: self,
            db: db.into(),
            keys: keys.iter().map(|&key| (key.into(), 0)).collect(),
            taking,
            ticket: table.next_ticket,
            signal: Arc::default(),
        };
        waiter.stand(&mut table);
        waiter
    }
}

pub(crate) struct Waiter<'a> {
    waiters: &'a Waiters,
    db: usize,
    /// Each with what this waiter has reserved of it.
    keys: Vec<(Blob, u64)>,
    taking: Option<Taking>,
    ticket: u64,
    pub signal: Arc<Signal>,
}

impl Waiter<'_> {
    /// Given how many `items` each key has, says whether to run. One that takes must be first in
    /// line for some of them, and then leaves the queues.
    pub(crate) fn take_turn(&mut self, items: &[u64]) -> bool {
        let has_items = items.iter().any(|&items| items > 0);
        let Some(taking) = self.taking.as_ref().filter(|_| has_items) else {
            return has_items;
        };
        let (mut wanted, from_each_key) = (taking.count, taking.from_each_key);
        let (mut table, ticket) = (self.waiters.0.lock(), self.ticket);
        let mut has_turn = false;
        self.each_queue(&mut table, |queue, at, _| {
            has_turn |= queue.waiting.keys().next() == Some(&ticket) && items[at] > queue.reserved;
        });
        if has_turn {
            self.each_queue(&mut table, |queue, at, reserved| {
                *reserved = items[at].saturating_sub(queue.reserved).min(wanted);
                queue.reserved += *reserved;
                queue.waiting.remove(&ticket);
                if *reserved > 0 && !from_each_key {
                    wanted = 0;
                }
            });
        }
        has_turn
    }

    /// Wakes the next in line for each key of which some of the `items` are not reserved.
    pub(crate) fn wake_next(&mut self, items: &[u64]) {
        let (mut table, takes) = (self.waiters.0.lock(), self.taking.is_some());
        self.each_queue(&mut table, |queue, at, _| {
            queue.wake((takes && items[at] > queue.reserved).into());
        });
    }

    /// Goes back to its place after a turn that gave nothing.
    pub(crate) fn wait_again(&mut self) {
        let waiters = self.waiters;
        self.stand(&mut waiters.0.lock());
    }

    fn stand(&mut self, table: &mut Table) {
        let (ticket, signal) = (self.ticket, Arc::clone(&self.signal));
        self.each_queue(table, |queue, _, reserved| {
            queue.reserved -= std::mem::take(reserved);
            queue.waiting.insert(ticket, Arc::clone(&signal));
        });
    }

    /// Calls `edit` with each key's queue, its place in `keys`, and what is reserved of it.
    fn each_queue(&mut self, table: &mut Table, mut edit: impl FnMut(&mut Queue, usize, &mut u64)) {
        let keys = &mut table.keys[self.db];
        let name = self
            .taking
            .as_ref()
            .map(|taking| Blob::clone(&taking.queue));
        for (at, (key, reserved)) in self.keys.iter_mut().enumerate() {
            let queues = keys.entry(Blob::clone(key)).or_default();
            let queue = queues.entry(name.clone()).or_default();
            edit(queue, at, reserved);
            if queue.waiting.is_empty() && queue.reserved == 0 {
                queues.remove(&name);
                if queues.is_empty() {
                    keys.remove(key);
                }
            }
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        let (mut table, ticket) = (self.waiters.0.lock(), self.ticket);
        let takes = self.taking.is_some();
        table.len -= 1;
        self.each_queue(&mut table, |queue, _, reserved| {
            queue.reserved -= *reserved;
            queue.waiting.remove(&ticket);
            queue.wake(takes.into());
        });
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn woken(waiters: &[Waiter]) -> Vec<bool> {
        let is_woken = |waiter: &Waiter| waiter.signal.woken.notified().now_or_never().is_some();
        waiters.iter().map(is_woken).collect()
    }

    fn taking(queue: &[u8], count: u64) -> Taking {
        Taking {
            queue: queue.into(),
            count,
            from_each_key: false,
        }
    }

    #[test]
    fn a_pop_leaves_its_other_keys_to_the_next() {
        let all = Waiters::default();
        let mut takers = [(); 3].map(|()| all.join(0, &[b"a", b"b"], Some(taking(b"", 1))));
        let turns = takers.each_mut().map(|taker| taker.take_turn(&[1, 1]));
        assert_eq!(turns, [true, true, false]);
    }

    #[test]
    fn takers_go_in_order_and_no_more_of_them_than_there_are_items() {
        let all = Waiters::default();
        let join = |queue: Option<&[u8]>| all.join(0, &[b"k"], queue.map(|name| taking(name, 2)));
        let readers = [join(None), join(None)];
        let mut takers = Vec::from_iter((0..4).map(|_| join(Some(b"g"))));
        all.wake([(1, &b"k"[..]), (0, b"other")].into_iter());
        assert_eq!(woken(&readers), [false; 2]);
        all.wake([(0, &b"k"[..])].into_iter());
        assert_eq!(woken(&readers), [true; 2]);
        assert_eq!(woken(&takers), [true, false, false, false]);

        assert!(!takers[1].take_turn(&[3]));
        assert!(takers[0].take_turn(&[3]));
        takers[0].wake_next(&[3]);
        assert_eq!(woken(&takers), [false, true, false, false]);
        assert!(takers[1].take_turn(&[3]));
        assert!(!takers[2].take_turn(&[3]));

        takers[1].wait_again();
        drop(takers.remove(0));
        assert_eq!(woken(&takers), [true, false, false]);
        drop((takers, readers));
        assert!(all.len() == 0 && all.0.lock().keys[0].is_empty());
    }
}
