//! Applying the log. Each node tells its own subscribers of what it applies, so key events
//! never cross the bus, and have one order everywhere.

use std::io::{self, BufRead, Write};
use std::sync::Arc;

use belfry_broker::{Broker, Pressure};
use belfry_keyspace::{Block, BlockId, Format, Keyspace};
use belfry_raft::{CommittedEntry, MAX_LEVEL, Snapshot, SnapshotInfo, StateMachine};
use prost::Message as _;

use crate::apply::{apply_request, too_new};
use crate::batch::Outcome;
use crate::events::{EventCounts, EventPublisher, PublishSink};
use crate::request::Request;
use crate::scripts::{CacheSnapshot, ScriptCache, ScriptRunner};
use crate::store::Store;
use crate::turns::QueueId;

/// How many keys and fields one log entry expires at most. The leader proposes more as needed.
const EXPIRIES_PER_ENTRY: usize = 4096;
/// An entry's replies are all built before any is sent. Past this, only small ones are.
const REPLY_BYTES_PER_ENTRY: usize = 256 << 20;
const SMALL_REPLY_BYTES: usize = 64 << 10;
/// More than a cluster keeps up for long, and few enough for revisions to stay exact in JSON.
const REVISIONS_PER_MS: u64 = 2000;

pub struct KeyMachine {
    store: Arc<Store>,
    events: EventPublisher,
    scripts: ScriptRunner,
    /// Takes the replies that nobody on this node waits for.
    unheard: Outcome,
}

impl Store {
    /// `gap_notice` is sent to the gRPC subscribers whose events a snapshot makes this node skip.
    pub fn machine(
        self: &Arc<Self>,
        broker: Arc<Broker>,
        publishes: Arc<dyn PublishSink>,
        gap_notice: Vec<u8>,
    ) -> KeyMachine {
        KeyMachine {
            store: Arc::clone(self),
            events: EventPublisher::new(Arc::clone(self), broker, publishes, gap_notice),
            scripts: ScriptRunner::new(Arc::clone(self)),
            unheard: Outcome::default(),
        }
    }

    fn announce_first_deadline(&self, deadline: u64) {
        (self.first_deadline)
            .send_if_modified(|known| deadline < std::mem::replace(known, deadline));
    }
}

impl StateMachine for KeyMachine {
    type Local = Box<Outcome>;

    fn apply(&mut self, entry: CommittedEntry<'_, Self::Local>) -> io::Result<()> {
        let Self {
            store,
            events,
            scripts,
            unheard,
        } = self;
        // Held until all is told, so that whoever reads a value has been sent its events.
        let mut keyspace = store.keyspace.lock();
        events.begin_entry(entry.index, entry.replay);
        scripts.begin_entry(entry.index, entry.time_ms);
        if keyspace.first_deadline() < entry.time_ms {
            scripts.end_run();
        }
        keyspace.expire(entry.time_ms, EXPIRIES_PER_ENTRY, &mut events.effects);
        drop(events.notify());

        let mut reply_room = REPLY_BYTES_PER_ENTRY;
        for proposal in entry.proposals {
            events.effects.source = proposal.data.clone();
            let request = Request::decode(proposal.data.clone()).map_err(|_| too_new())?;
            if request.level > MAX_LEVEL {
                return Err(too_new());
            }
            let outcome = proposal.local.as_deref_mut().unwrap_or_else(|| {
                unheard.answer.discard();
                unheard.scripts.clear();
                unheard.script_bytes = 0;
                unheard.pressure = Pressure::default();
                unheard
            });
            outcome.answer.room = reply_room.max(SMALL_REPLY_BYTES);
            events.spare(outcome.spared);
            apply_request(
                &mut keyspace,
                events,
                scripts,
                &request,
                entry.time_ms,
                outcome,
            )?;
            reply_room = reply_room.saturating_sub(outcome.answer.size() + outcome.script_bytes);
            if let Some(queue) = QueueId::new(request.queue) {
                store.turns.record(queue, request.seed, !outcome.is_null());
            }
            if request.starts_history {
                scripts.end_run();
                events.record();
                keyspace.skip_to_revision(entry.time_ms * REVISIONS_PER_MS);
                store.history.lock().skip_to(keyspace.revision());
            }
            outcome.pressure.merge(events.notify());
            (outcome.revision, outcome.time_ms) = (keyspace.revision(), entry.time_ms);
        }

        if !events.effects.sealed.is_empty() {
            scripts.end_run();
        }
        events.spare(None);
        events.effects.source = bytes::Bytes::new();
        store.waiters.wake_ready(&events.effects.ready);
        events.effects.ready.clear();
        events.record();
        store.announce_first_deadline(keyspace.first_deadline());
        drop(keyspace);
        events.end_entry();
        store.applied.send_replace(entry.index);
        Ok(())
    }

    fn snapshot(&mut self, level: u32) -> Box<dyn Snapshot> {
        Box::new(StoreSnapshot(
            self.events.counts,
            self.store.keyspace.lock().snapshot(Format::at_level(level)),
            self.store.scripts.read().snapshot(),
        ))
    }

    fn restore(&mut self, input: &mut dyn BufRead, from: SnapshotInfo) -> io::Result<()> {
        let SnapshotInfo { index, gap, .. } = from;
        let mut counts = [[0; 8]; 2];
        input.read_exact(counts.as_flattened_mut())?;
        let [notifications, publishes] = counts.map(u64::from_le_bytes);
        self.scripts.end_run();
        let restored = Keyspace::restore(input)?;
        *self.store.scripts.write() = ScriptCache::restore(input)?;
        self.events.effects.sealed = restored.view().blocks().cloned().collect();

        self.store
            .announce_first_deadline(restored.first_deadline());
        let mut keyspace = self.store.keyspace.lock();
        let forgotten = self.store.history.lock().skip_to(restored.revision());
        let old = std::mem::replace(&mut *keyspace, restored);
        self.store.tracking.flush();
        drop(keyspace);
        drop((old, forgotten));

        let counts = EventCounts {
            notifications,
            publishes,
        };
        if gap {
            self.events.report_gap(counts);
        }
        self.events.counts = counts;
        self.events.skip_to(index);
        self.store.waiters.wake_all();
        self.store.applied.send_replace(index);
        Ok(())
    }

    fn take_blocks(&mut self) -> Vec<Block> {
        std::mem::take(&mut self.events.effects.sealed)
    }
}

struct StoreSnapshot(EventCounts, belfry_keyspace::Snapshot, CacheSnapshot);

impl Snapshot for StoreSnapshot {
    fn blocks(&self) -> Vec<BlockId> {
        self.1.view().blocks().map(Block::id).collect()
    }

    fn write(self: Box<Self>, output: &mut dyn Write) -> io::Result<()> {
        let Self(counts, keyspace, scripts) = *self;
        output.write_all(
            [counts.notifications, counts.publishes]
                .map(u64::to_le_bytes)
                .as_flattened(),
        )?;
        keyspace.write(output)?;
        scripts.write(output)
    }
}
