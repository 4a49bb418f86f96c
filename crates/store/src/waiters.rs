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
    pub(crate) fn join(&self, db: u8, keys: &[&[u8]], queue: Option<Blob>) -> Waiter<'_> {
        let mut table = self.0.lock();
        table.len += 1;
        table.next_ticket += 1;
        let mut waiter = Waiter {
            waiters: self,
            db: db.into(),
            keys: keys.iter().map(|&key| (key.into(), 0)).collect(),
            queue,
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
    queue: Option<Blob>,
    ticket: u64,
    pub signal: Arc<Signal>,
}

impl Waiter<'_> {
    /// Given how many `items` each key has, leaves the queues to take up to `wanted` of each if it
    /// is first in line for any.
    pub(crate) fn take_turn(&mut self, items: &[u64], wanted: u64) -> bool {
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
                queue.wake((items[at] > queue.reserved).into());
            });
        }
        has_turn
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
        for (at, (key, reserved)) in self.keys.iter_mut().enumerate() {
            let queues = keys.entry(Blob::clone(key)).or_default();
            let queue = queues.entry(self.queue.clone()).or_default();
            edit(queue, at, reserved);
            if queue.waiting.is_empty() && queue.reserved == 0 {
                queues.remove(&self.queue);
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
        let takes = self.queue.is_some();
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

    #[test]
    fn takers_go_in_order_and_no_more_of_them_than_there_are_items() {
        let all = Waiters::default();
        let join = |queue: Option<&[u8]>| all.join(0, &[b"k"], queue.map(Blob::from));
        let readers = [join(None), join(None)];
        let mut takers = Vec::from_iter((0..4).map(|_| join(Some(b"g"))));
        all.wake([(1, &b"k"[..]), (0, b"other")].into_iter());
        assert_eq!(woken(&readers), [false; 2]);
        all.wake([(0, &b"k"[..])].into_iter());
        assert_eq!(woken(&readers), [true; 2]);
        assert_eq!(woken(&takers), [true, false, false, false]);

        assert!(!takers[1].take_turn(&[3], 2));
        assert!(takers[0].take_turn(&[3], 2));
        assert_eq!(woken(&takers), [false, true, false, false]);
        assert!(takers[1].take_turn(&[3], 2));
        assert!(!takers[2].take_turn(&[3], 2));

        takers[1].wait_again();
        drop(takers.remove(0));
        assert_eq!(woken(&takers), [true, false, false]);
        drop((takers, readers));
        assert!(all.len() == 0 && all.0.lock().keys[0].is_empty());
    }
}
