//! Tells the peers what this node has subscribers for, and holds confirmations until they know.
//!
//! A peer trusts its table only under a lease, which comes with this node's acks and so behind all
//! additions made before it. A subscription therefore waits for each peer until that peer has the
//! addition or its lease has run out.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use belfry_proto::peer::BusInterest;
use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::oneshot;

use super::clock::at_most;
use super::frame::{Control, encode_control};
use super::interest::REMOVED;
use super::{Acks, InterestKey, Nanos};
use crate::Config;

/// The peer applies a frame under the lock that its publishers need.
const FRAME_CHANGES: usize = 8192;

/// The table of one link's sender, as this node knows it.
struct RemoteTable {
    id: u64,
    node: u64,
    limit: u64,
    state: State,
    sent_version: u64,
    acked_version: u64,
    /// The peer's time from which its latest lease runs, and this node's by which that has ended.
    lease: (Nanos, Nanos),
}

enum State {
    /// It needs the whole table.
    Empty,
    /// It lacks these changes.
    Current(Vec<u64>),
    /// The table is past its limit, so it takes this node to want everything.
    Overflowed,
    /// The link has ended, which the peer may not know.
    Closed,
}

struct Confirmation {
    version: u64,
    /// Every lease from before the addition has ended by then.
    deadline: Nanos,
    reply: oneshot::Sender<Vec<u64>>,
}

pub struct Announcer {
    lease: Nanos,
    /// How many names have each key. One with none stays for a while, in case it comes back.
    names: HashMap<InterestKey, u32>,
    /// The keys that lost their last name in this period and in the one before.
    unused: [Vec<InterestKey>; 2],
    period_end: Nanos,
    version: u64,
    tables: Vec<RemoteTable>,
    last_id: u64,
    /// A lease of this node's previous incarnation may last until then.
    inherited_lease: Nanos,
    confirmations: VecDeque<Confirmation>,
}

impl Announcer {
    pub fn new(config: &Config) -> Self {
        Self {
            lease: config.lease(),
            names: HashMap::default(),
            unused: Default::default(),
            period_end: 0,
            version: 0,
            tables: Vec::new(),
            last_id: 0,
            inherited_lease: at_most(config.lease()),
            confirmations: VecDeque::new(),
        }
    }

    /// A name has its first subscriber.
    pub fn add(&mut self, key: InterestKey) {
        match self.names.entry(key) {
            Entry::Occupied(names) => *names.into_mut() += 1,
            Entry::Vacant(names) => {
                names.insert(1);
                self.version += 1;
                self.queue(key.0);
            }
        }
    }

    /// A name has lost its last.
    pub fn remove(&mut self, key: InterestKey) {
        if let Some(names @ 1..) = self.names.get_mut(&key) {
            *names -= 1;
            if *names == 0 {
                self.unused[0].push(key);
            }
        }
    }

    /// Has the next [`Self::announce`] take a round trip, in which each peer sends all that it has.
    pub fn bump(&mut self) {
        self.version += 1;
    }

    /// The keys of this node's resumable subscriptions.
    pub fn resumable_keys(&self) -> impl Iterator<Item = InterestKey> {
        let used = self.names.iter().filter(|(_, names)| **names > 0);
        used.filter_map(|(key, _)| key.of_resumable())
    }

    fn queue(&mut self, change: u64) {
        for table in &mut self.tables {
            if let State::Current(changes) = &mut table.state {
                changes.push(change);
                // A link that does not take its changes costs no more than the table.
                if changes.len() > self.names.len() + FRAME_CHANGES {
                    table.state = State::Empty;
                }
            }
        }
    }

    /// What the confirmation of the subscriptions so far must wait for, if anything.
    pub fn announce(&mut self, now: Nanos) -> Option<Acks> {
        if self.is_known(self.version, now) {
            return None;
        }
        let (reply, acks) = Acks::pending();
        self.confirmations.push_back(Confirmation {
            version: self.version,
            deadline: now + at_most(self.lease),
            reply,
        });
        Some(acks)
    }

    fn is_known(&self, version: u64, now: Nanos) -> bool {
        now >= self.inherited_lease
            && (self.tables.iter())
                .all(|table| table.acked_version >= version || now >= table.lease.1)
    }

    fn release(&mut self, now: Nanos) {
        while let Some(first) = self.confirmations.front()
            && (now >= first.deadline || self.is_known(first.version, now))
            && let Some(confirmation) = self.confirmations.pop_front()
        {
            // The subscriber may have gone.
            let _ = confirmation.reply.send(Vec::new());
        }
    }

    /// To be called once every heartbeat interval.
    pub fn tick(&mut self, now: Nanos) {
        if now >= self.period_end {
            self.period_end = now + self.lease;
            self.unused.swap(0, 1);
            for key in std::mem::take(&mut self.unused[0]) {
                if self.names.get(&key) == Some(&0) {
                    self.names.remove(&key);
                    self.queue(key.0 | REMOVED);
                }
            }
            if self.names.len() < self.names.capacity() / 8 {
                self.names.shrink_to(2 * self.names.len());
            }
        }
        self.tables
            .retain(|table| !matches!(table.state, State::Closed) || now < table.lease.1);
        self.release(now);
    }

    pub fn has_inherited_lease(&self, now: Nanos) -> bool {
        now < self.inherited_lease
    }

    /// No peer can still hold a table of the previous incarnation.
    pub fn end_inherited_lease(&mut self, now: Nanos) {
        self.inherited_lease = 0;
        self.release(now);
    }

    /// `node` holds none of the tables that it had.
    pub fn forget(&mut self, node: u64, now: Nanos) {
        for table in self.tables.iter_mut().filter(|table| table.node == node) {
            table.lease.1 = 0;
        }
        self.release(now);
    }

    /// Starts a table for a new link, and returns its id.
    pub(super) fn open(&mut self, node: u64, limit: u64, now: Nanos) -> u64 {
        self.forget(node, now);
        self.last_id += 1;
        self.tables.push(RemoteTable {
            id: self.last_id,
            node,
            limit,
            state: State::Empty,
            sent_version: 0,
            acked_version: 0,
            lease: (0, 0),
        });
        self.last_id
    }

    pub(super) fn close(&mut self, id: u64) {
        if let Some(table) = find(&mut self.tables, id) {
            table.state = State::Closed;
        }
    }

    pub(super) fn acknowledged(&mut self, id: u64, version: u64, now: Nanos) {
        if let Some(table) =
            find(&mut self.tables, id).filter(|table| version > table.acked_version)
        {
            table.acked_version = version.min(table.sent_version);
            self.release(now);
        }
    }

    /// Appends the changes that the link's table lacks.
    pub(super) fn fill(&mut self, id: u64, out: &mut VecDeque<Bytes>) {
        let Some(table) = find(&mut self.tables, id) else {
            return;
        };
        let size = self.names.len() as u64;
        let (reset, changes) = match &mut table.state {
            State::Closed => return,
            State::Overflowed if size > table.limit - table.limit / 4 => (false, Vec::new()),
            _ if size > table.limit => {
                table.state = State::Overflowed;
                (true, Vec::new())
            }
            State::Current(changes) => (false, std::mem::take(changes)),
            State::Empty | State::Overflowed => {
                table.state = State::Current(Vec::new());
                (true, self.names.keys().map(|key| key.0).collect())
            }
        };
        if !reset && changes.is_empty() && table.sent_version == self.version {
            return;
        }
        table.sent_version = self.version;
        let is_current = matches!(table.state, State::Current(_));
        let frames = changes.len().div_ceil(FRAME_CHANGES).max(1);
        let mut pieces = changes.chunks(FRAME_CHANGES);
        out.extend((1..=frames).map(|number| {
            encode_control(Control::Interest(BusInterest {
                reset: reset && number == 1,
                changes: pieces.next().unwrap_or_default().to_vec(),
                complete: is_current && (!reset || number == frames),
                version: if number == frames { self.version } else { 0 },
            }))
        }));
    }

    /// Lets the peer trust its table for a while from `heard`, the time of its latest heartbeat, and
    /// returns until when. It must be written behind what [`Self::fill`] has just given.
    pub(super) fn grant_lease(&mut self, id: u64, heard: Nanos, now: Nanos) -> Nanos {
        match find(&mut self.tables, id).filter(|table| heard > table.lease.0) {
            Some(table) => {
                table.lease = (heard, now + at_most(self.lease));
                heard.saturating_add(self.lease)
            }
            None => 0,
        }
    }
}

fn find(tables: &mut [RemoteTable], id: u64) -> Option<&mut RemoteTable> {
    tables.iter_mut().find(|table| table.id == id)
}
