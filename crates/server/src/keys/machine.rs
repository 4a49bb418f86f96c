//! Applying the log. Each node tells its own subscribers of what it applies, so key events and the
//! publishes of a transaction never cross the bus, and have one order everywhere.

use std::io::{self, BufRead, Write};
use std::sync::Arc;

use belfry_broker::{Broker, Message, Missed, Origin, Pressure};
use belfry_config::User;
use belfry_keyspace::{
    Answer, Call, Changed, Effects, FieldsChanged, Keyspace, NotifyFlags, Watched,
};
use belfry_proto::v1::NoticeKind;
use belfry_raft::{Batch, Machine, Snapshot};
use prost::Message as _;

use super::request::{Done, Request, Step, Steps, Verdict};
use super::{Store, now_ms};
use crate::grpc::notice;

/// How many keys and fields one log entry expires at most. The leader proposes more as needed.
const EXPIRIES_PER_ENTRY: usize = 4096;
/// A transaction that has begun may pass the keyspace's limit by this much rather than fail halfway.
const TRANSACTION_ALLOWANCE: u64 = 256 << 20;

pub(super) struct KeyMachine {
    store: Arc<Store>,
    herald: Herald,
    /// Takes the replies that nobody on this node waits for.
    unheard: Box<Done>,
}

/// Tells this node's subscribers.
struct Herald {
    broker: Arc<Broker>,
    effects: Effects,
    is_silent: bool,
    told: Told,
}

/// Replicated counts, from which a node that skips entries knows what its subscribers missed.
#[derive(Clone, Copy, Default)]
struct Told {
    notifications: u64,
    publishes: u64,
}

impl Store {
    pub(crate) fn machine(self: &Arc<Self>, broker: Arc<Broker>) -> Box<dyn Machine> {
        Box::new(KeyMachine {
            store: Arc::clone(self),
            herald: Herald {
                broker,
                effects: Effects::default(),
                is_silent: true,
                told: Told::default(),
            },
            unheard: Done::new(Arc::new(User::unrestricted()), Answer::default()),
        })
    }

    fn announce_first_deadline(&self, deadline: u64) {
        (self.first_deadline)
            .send_if_modified(|known| deadline < std::mem::replace(known, deadline));
    }

    fn measure_expiries(&self, effects: &Effects) {
        let mut now = None;
        let mut observe = |deadline: u64| {
            let late = now.get_or_insert_with(now_ms).saturating_sub(deadline);
            self.expiry_delay.observe(late as f64 / 1000.0);
        };
        for change in &effects.changes {
            match &change.what {
                Changed::Expired(deadline) => observe(*deadline),
                Changed::Fields(FieldsChanged::Expired, fields) => {
                    fields.iter().for_each(|field| observe(field.deadline));
                }
                _ => {}
            }
        }
    }
}

impl Machine for KeyMachine {
    fn apply(&mut self, batch: Batch<'_>) {
        let Self {
            store,
            herald,
            unheard,
        } = self;
        // Held until all is told, so that whoever reads a value has been sent its events.
        let mut keyspace = store.keyspace.lock();
        herald.is_silent = batch.replay;
        keyspace.expire(batch.time_ms, EXPIRIES_PER_ENTRY, &mut herald.effects);
        drop(herald.notify());

        for proposal in batch.proposals {
            let Ok(request) = Request::decode(proposal.data.clone()) else {
                tracing::error!(
                    index = batch.index,
                    "skipping a malformed request in the log"
                );
                continue;
            };
            let waiting = proposal
                .local
                .as_mut()
                .and_then(|local| local.downcast_mut());
            let done = waiting.unwrap_or_else(|| {
                unheard.answer.discard();
                unheard.reply_ends.clear();
                unheard.pressure = Pressure::default();
                &mut **unheard
            });
            done.verdict = run(
                &mut keyspace,
                herald,
                &request,
                request.call(batch.time_ms),
                done,
            );
            done.pressure.merge(herald.notify());
            (done.revision, done.index, done.time_ms) =
                (keyspace.revision(), batch.index, batch.time_ms);
        }

        if !batch.replay {
            store.measure_expiries(&herald.effects);
        }
        store
            .history
            .lock()
            .record(herald.effects.changes.drain(..));
        store.announce_first_deadline(keyspace.first_deadline());
        drop(keyspace);
        store.applied.send_replace(batch.index);
        if !herald.effects.garbage.is_empty() {
            let garbage = std::mem::take(&mut herald.effects.garbage);
            tokio::task::spawn_blocking(move || drop(garbage));
        }
    }

    fn snapshot(&mut self) -> Box<dyn Snapshot> {
        Box::new(Frozen(
            self.herald.told,
            self.store.keyspace.lock().snapshot(),
        ))
    }

    fn restore(&mut self, input: &mut dyn BufRead, gap: bool) -> io::Result<()> {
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

        let told = Told {
            notifications,
            publishes,
        };
        let before = std::mem::replace(&mut self.herald.told, told);
        let missed = if publishes != before.publishes {
            Some(Missed::Anything)
        } else {
            (notifications != before.notifications)
                .then_some(Missed::Prefixed(&[b"__key", b"__subkey"]))
        };
        if let (true, Some(missed)) = (gap, missed) {
            let notice = notice(
                NoticeKind::Gap,
                "this node caught up by snapshot, and skipped key events",
            );
            self.herald.broker.report_gap(missed, None, &notice);
        }
        Ok(())
    }
}

fn run(
    keyspace: &mut Keyspace,
    herald: &mut Herald,
    request: &Request,
    mut call: Call,
    done: &mut Done,
) -> Verdict {
    keyspace.offer_seed(request.seed);
    if let Some(flags) = request.configured_flags {
        keyspace.configure_notify_flags(NotifyFlags(flags));
    }
    if let Some(flags) = request.set_flags {
        keyspace.set_notify_flags(NotifyFlags(flags));
    }
    if request.is_transaction {
        if keyspace.is_full(call.limits) && could_grow(request, call) {
            return Verdict::Full;
        }
        let watched: Vec<Watched> = request.watched.iter().map(Into::into).collect();
        if !keyspace.unchanged(&watched, call, &mut herald.effects) {
            return Verdict::Conflict;
        }
        call.limits.keyspace_bytes = call
            .limits
            .keyspace_bytes
            .saturating_add(TRANSACTION_ALLOWANCE);
    }

    let mut steps = Steps::new(&request.commands, request.is_transaction);
    while let Some((step, args)) = steps.next(&mut call, &done.answer) {
        match step {
            Step::Key(command) => {
                let visible = |key: &[u8]| done.user.may_read(key);
                keyspace.apply(
                    call,
                    command,
                    args,
                    &visible,
                    &mut done.answer,
                    &mut herald.effects,
                );
            }
            Step::Publish { shard } => {
                let (channel, payload) = (args[1], args[2]);
                let (receivers, pressure) = herald.publish(Message {
                    shard,
                    channel,
                    payload,
                });
                done.answer.integer(receivers as i64);
                done.pressure.merge(pressure);
            }
            Step::Select => continue,
        }
        done.finish_step(&steps);
    }
    Verdict::Ran
}

fn could_grow(request: &Request, mut call: Call) -> bool {
    let (mut steps, answer) = (Steps::new(&request.commands, true), Answer::default());
    while let Some((step, _)) = steps.next(&mut call, &answer) {
        if matches!(step, Step::Key(command) if command.grows()) {
            return true;
        }
    }
    false
}

impl Herald {
    /// Publishes the notifications so far.
    fn notify(&mut self) -> Pressure {
        let mut pressure = Pressure::default();
        let notifications = self.effects.notifications.drain(..);
        self.told.notifications += notifications.len() as u64;
        if notifications.len() == 0 || self.is_silent || self.broker.subscriptions() == 0 {
            return pressure;
        }
        for notification in notifications {
            let origin = Origin {
                key: Some(&notification.key),
                ..Origin::default()
            };
            notification.messages(|channel, payload| {
                let message = Message {
                    shard: false,
                    channel,
                    payload,
                };
                pressure.merge(self.broker.publish(&[message], origin, |_| ()));
            });
        }
        pressure
    }

    /// Publishes a transaction's message, after the events of the commands before it.
    fn publish(&mut self, message: Message<'_>) -> (u64, Pressure) {
        let (mut receivers, mut pressure) = (0, self.notify());
        self.told.publishes += 1;
        if !self.is_silent {
            pressure.merge(
                self.broker
                    .publish(&[message], Origin::default(), |count| receivers = count),
            );
        }
        (receivers, pressure)
    }
}

struct Frozen(Told, belfry_keyspace::Snapshot);

impl Snapshot for Frozen {
    fn write(self: Box<Self>, output: &mut dyn Write) -> io::Result<()> {
        let Self(told, keyspace) = *self;
        output.write_all(
            [told.notifications, told.publishes]
                .map(u64::to_le_bytes)
                .as_flattened(),
        )?;
        keyspace.write(output)
    }
}
