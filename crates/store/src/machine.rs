//! Applying the log. Each node tells its own subscribers of what it applies, so key events and the
//! publishes of a transaction never cross the bus, and have one order everywhere.

use std::io::{self, BufRead, Write};
use std::sync::Arc;

use belfry_broker::{Broker, Message, Pressure};
use belfry_config::User;
use belfry_keyspace::{Answer, Call, Format, Keyspace, NotifyFlags, Watched};
use belfry_raft::{CommittedEntry, Snapshot, SnapshotInfo, StateMachine};
use prost::Message as _;

use crate::Store;
use crate::events::{EventCounts, EventPublisher};
use crate::request::{Done, Request, Step, Steps, Verdict};

/// How many keys and fields one log entry expires at most. The leader proposes more as needed.
const EXPIRIES_PER_ENTRY: usize = 4096;
/// A transaction that has begun may pass the keyspace's limit by this much rather than fail halfway.
const TRANSACTION_ALLOWANCE: u64 = 256 << 20;
/// Changes keep old values alive, and only the history bounds that, so they go there in good time.
const UNRECORDED_BYTES: usize = 1 << 20;
/// An entry's replies are all built before any is sent. Past this, only small ones are.
const REPLY_BYTES_PER_ENTRY: usize = 256 << 20;
const SMALL_REPLY_BYTES: usize = 64 << 10;
/// More than a cluster keeps up for long, and few enough for revisions to stay exact in JSON.
const REVISIONS_PER_MS: u64 = 2000;

pub struct KeyMachine {
    store: Arc<Store>,
    events: EventPublisher,
    /// Takes the replies that nobody on this node waits for.
    unheard: Box<Done>,
}

impl Store {
    /// `gap_notice` is sent to the gRPC subscribers whose events a snapshot makes this node skip.
    pub fn machine(self: &Arc<Self>, broker: Arc<Broker>, gap_notice: Vec<u8>) -> KeyMachine {
        KeyMachine {
            store: Arc::clone(self),
            events: EventPublisher::new(Arc::clone(self), broker, gap_notice),
            unheard: Done::new(Arc::new(User::unrestricted()), Answer::default()),
        }
    }

    fn announce_first_deadline(&self, deadline: u64) {
        (self.first_deadline)
            .send_if_modified(|known| deadline < std::mem::replace(known, deadline));
    }
}

impl StateMachine for KeyMachine {
    /// `None` where no reply is wanted.
    type Local = Option<Box<Done>>;

    fn apply(&mut self, batch: CommittedEntry<'_, Self::Local>) -> io::Result<()> {
        let Self {
            store,
            events,
            unheard,
        } = self;
        // Held until all is told, so that whoever reads a value has been sent its events.
        let mut keyspace = store.keyspace.lock();
        events.is_replay = batch.replay;
        keyspace.expire(batch.time_ms, EXPIRIES_PER_ENTRY, &mut events.effects);
        drop(events.notify());

        let mut reply_room = REPLY_BYTES_PER_ENTRY;
        for proposal in batch.proposals {
            events.effects.source = proposal.data.clone();
            let request = Request::decode(proposal.data.clone()).map_err(|_| too_new())?;
            let waiting = proposal.local.as_mut().and_then(Option::as_deref_mut);
            let done = waiting.unwrap_or_else(|| {
                unheard.answer.discard();
                unheard.reply_ends = Vec::new();
                unheard.pressure = Pressure::default();
                &mut **unheard
            });
            done.answer.room = reply_room.max(SMALL_REPLY_BYTES);
            done.verdict = run(
                &mut keyspace,
                events,
                &request,
                request.call(batch.time_ms),
                done,
            )?;
            reply_room = reply_room.saturating_sub(done.answer.bytes.len());
            if request.starts_history {
                events.record();
                keyspace.skip_to_revision(batch.time_ms * REVISIONS_PER_MS);
                store.history.lock().skip_to(keyspace.revision());
            }
            done.pressure.merge(events.notify());
            (done.revision, done.index, done.time_ms) =
                (keyspace.revision(), batch.index, batch.time_ms);
        }

        events.effects.source = bytes::Bytes::new();
        events.record();
        store.announce_first_deadline(keyspace.first_deadline());
        drop(keyspace);
        store.applied.send_replace(batch.index);
        Ok(())
    }

    fn snapshot(&mut self, level: u32) -> Box<dyn Snapshot> {
        Box::new(StoreSnapshot(
            self.events.counts,
            self.store.keyspace.lock().snapshot(Format::at_level(level)),
        ))
    }

    fn restore(&mut self, input: &mut dyn BufRead, from: SnapshotInfo) -> io::Result<()> {
        let SnapshotInfo { index, gap, .. } = from;
        let mut counts = [[0; 8]; 2];
        input.read_exact(counts.as_flattened_mut())?;
        let [notifications, publishes] = counts.map(u64::from_le_bytes);
        let restored = Keyspace::restore(input)?;

        self.store
            .announce_first_deadline(restored.first_deadline());
        let mut keyspace = self.store.keyspace.lock();
        let forgotten = self.store.history.lock().skip_to(restored.revision());
        let old = std::mem::replace(&mut *keyspace, restored);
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
        self.store.applied.send_replace(index);
        Ok(())
    }
}

fn run(
    keyspace: &mut Keyspace,
    events: &mut EventPublisher,
    request: &Request,
    mut call: Call,
    done: &mut Done,
) -> io::Result<Verdict> {
    keyspace.offer_seed(request.seed);
    if let Some(flags) = request.configured_flags {
        keyspace.configure_notify_flags(NotifyFlags(flags));
    }
    if let Some(flags) = request.set_flags {
        keyspace.set_notify_flags(NotifyFlags(flags));
    }
    if request.is_transaction {
        if has_step(request, call, |step| matches!(step, Step::Unknown)) {
            return Err(too_new());
        }
        let grows = |step| matches!(step, Step::Key(command) if command.grows());
        if keyspace.is_full(call.limits) && has_step(request, call, grows) {
            return Ok(Verdict::Full);
        }
        let watched: Vec<Watched> = request.watched.iter().map(Into::into).collect();
        if !keyspace.unchanged(&watched, call, &mut events.effects) {
            return Ok(Verdict::Conflict);
        }
        call.limits.keyspace_bytes = call
            .limits
            .keyspace_bytes
            .saturating_add(TRANSACTION_ALLOWANCE);
    }

    let mut steps = Steps::new(&request.commands, request.is_transaction);
    loop {
        steps.look_ahead(keyspace, call.db);
        let Some((step, args)) = steps.next(&mut call, &done.answer) else {
            return Ok(Verdict::Ran);
        };
        match step {
            Step::Key(command) => {
                let visible = |key: &[u8]| done.user.may_read(key);
                keyspace.apply(
                    call,
                    command,
                    args,
                    &visible,
                    &mut done.answer,
                    &mut events.effects,
                );
            }
            Step::Publish { shard } => {
                let (channel, payload) = (args[1], args[2]);
                let (receivers, pressure) = events.publish(Message {
                    shard,
                    channel,
                    payload,
                });
                done.answer.integer(receivers as i64);
                done.pressure.merge(pressure);
            }
            Step::Select => continue,
            Step::Unknown => return Err(too_new()),
        }
        done.finish_step(&steps);
        if events.effects.changes.size() > UNRECORDED_BYTES {
            events.record();
        }
    }
}

fn too_new() -> io::Error {
    io::Error::other("the log has a command from a newer belfry; upgrade this node")
}

fn has_step(request: &Request, mut call: Call, wanted: impl Fn(Step) -> bool) -> bool {
    let (mut steps, answer) = (Steps::new(&request.commands, true), Answer::default());
    while let Some((step, _)) = steps.next(&mut call, &answer) {
        if wanted(step) {
            return true;
        }
    }
    false
}

struct StoreSnapshot(EventCounts, belfry_keyspace::Snapshot);

impl Snapshot for StoreSnapshot {
    fn write(self: Box<Self>, output: &mut dyn Write) -> io::Result<()> {
        let Self(counts, keyspace) = *self;
        output.write_all(
            [counts.notifications, counts.publishes]
                .map(u64::to_le_bytes)
                .as_flattened(),
        )?;
        keyspace.write(output)
    }
}
