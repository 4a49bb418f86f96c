//! Commands that wait for a key. They wait on this node, and write only when there is something to take.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use belfry_keyspace::flags::Flags;
use belfry_keyspace::{Blob, NEVER, Reader};
use belfry_raft::{Error, Pending, unix_time_ms};
use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use tokio::time::{Instant, sleep};

use crate::batch::{Batch, Client, Outcome};
use crate::keys::{Keys, Reads};
use crate::turns::{QueueId, queue_id};

const QUORUM_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A run of turns that give nothing, though no other node took anything, means that this node's
/// clock is ahead of the leader's. Each further one waits this much longer.
const EARLY_TURN_PAUSE: Duration = Duration::from_millis(10);
/// How long a node whose [turn](crate::turns) it is has to get its attempt to the leader. An item
/// lies that long only if that node's waiters have gone, and then only once.
const TURN: Duration = Duration::from_millis(2);

/// A waiter makes sure that its node has caught up only after this long, since on a busy queue it
/// has been served by then.
const CATCH_UP_DELAY: Duration = Duration::from_millis(5);

/// What a blocking command waits for.
pub trait Blocking: Send {
    fn keys(&self) -> &[&[u8]];

    fn timeout(&self) -> Option<Duration>;

    /// For a command that takes, how it does.
    fn taking(&self) -> Option<Taking>;

    /// Called once, before any other look at the keyspace.
    fn start(&mut self, _db: &mut Reader<'_>) {}

    /// How things stand with one of its keys.
    fn readiness(&self, db: &mut Reader<'_>, key: usize) -> Readiness;

    /// The flags and the array form of the command to run. It gives null if there is nothing.
    fn command(&self) -> (Flags, &[u8]);
}

#[derive(Clone)]
pub struct Taking {
    /// The name that it shares with those who compete for the same items.
    pub queue: Blob,
    /// The most that it takes of a key.
    pub count: u64,
    /// Otherwise it takes from the first key that has something.
    pub from_each_key: bool,
}

pub enum Readiness {
    /// It must run, whoever else waits: to fail, say.
    Now,
    /// It must run to fail, unless it has already begun to wait.
    WrongType,
    /// About so many, and at least one.
    Items(u64),
    /// Nothing before this Unix time in milliseconds, or [`NEVER`], unless the key changes.
    NotBefore(u64),
}

/// The readiness of all of a command's keys.
struct Look {
    must_run: bool,
    items: Vec<u64>,
    /// An item is there only if the leader's clock agrees with this node's.
    is_by_clock: bool,
    /// Until it is worth looking again, though nothing changes.
    delay: Option<Duration>,
}

impl Keys {
    /// Runs `command` once it has something to give, or gives `None` at its timeout. After `stop` it
    /// takes nothing more, and gives `None` unless its write had already left.
    pub async fn block(
        &self,
        db: u8,
        command: &mut impl Blocking,
        client: Client<'_>,
        reads: Reads,
        stop: impl Future<Output = ()>,
    ) -> Result<Option<Box<Outcome>>, Error> {
        let mut stop = pin!(stop);
        // It ends only a wait: however short it is, what is there already is taken.
        let mut timeout = pin!(after(command.timeout()));
        let taking = command.taking();
        let queue = (taking.as_ref()).map(|taking| queue_id(db, command.keys(), &taking.queue));
        let mut waiter = self.store.waiters.join(db, command.keys(), taking.clone());
        // What takes is decided in the log, and needs a fresh view only to be sure of waiting.
        let mut is_fresh = taking.is_none();
        if is_fresh {
            self.wait_until_fresh(reads).await?;
        }
        self.store.unlocked().await;
        self.with_reader(db, |reader| command.start(reader));
        let mut catching_up = pin!(Fuse::terminated());
        // The second says that it has found nothing, and the first that it has done so on a fresh view.
        let (mut is_waiting, mut has_missed) = (false, false);
        let (mut early_turns, mut first_seen) = (0_u32, None);
        loop {
            self.store.unlocked().await;
            let look = self.look(db, command, is_waiting);
            let courtesy = match queue.zip(taking.as_ref()).filter(|_| has_missed) {
                Some((queue, taking)) => self.courtesy(queue, taking, &look, &mut first_seen),
                None => None,
            };
            if look.must_run || courtesy.is_none() && waiter.take_turn(&look.items) {
                let (flags, encoded) = command.command();
                let mut batch = Batch::new(db, self.raft.level());
                batch.lend_key(flags, encoded);
                let outcome = match self.read_if_possible(&batch, reads).await? {
                    Some(outcome) => outcome,
                    None if stop.as_mut().now_or_never().is_some() => return Ok(None),
                    None => {
                        let pending = self.propose_attempt(&batch, client, queue);
                        // Only now, so that a node's waiters enter the log in their order.
                        waiter.wake_next(&look.items);
                        match self.settle(pending, stop.as_mut()).await? {
                            Some(outcome) => outcome,
                            None => return Ok(None),
                        }
                    }
                };
                if !outcome.is_null() {
                    return Ok(Some(outcome));
                }
                outcome.release_places();
                waiter.wait_again();
                (is_fresh, is_waiting, has_missed, first_seen) = (true, true, true, None);
                early_turns += u32::from(look.must_run || look.is_by_clock || taking.is_none());
                if early_turns > 3 {
                    tokio::select! {
                        () = &mut stop => return Ok(None),
                        () = &mut timeout => return Ok(None),
                        () = sleep(EARLY_TURN_PAUSE * (early_turns - 3).min(100)) => {}
                    }
                } else if timeout.as_mut().now_or_never().is_some() {
                    return Ok(None);
                }
                continue;
            }
            if !is_fresh && catching_up.is_terminated() {
                catching_up.set(self.catch_up_soon(command.timeout()).fuse());
            }
            (early_turns, is_waiting, has_missed) = (0, is_waiting || is_fresh, true);
            tokio::select! {
                biased;
                () = &mut stop => return Ok(None),
                caught_up = &mut catching_up, if !is_fresh => is_fresh = caught_up.map(|()| true)?,
                () = &mut timeout, if is_fresh && courtesy.is_none() => return Ok(None),
                () = waiter.signal.woken.notified() => {}
                () = after(courtesy.or(look.delay)) => {}
            }
            let is_in_doubt = waiter.signal.doubts_quorum.swap(false, Relaxed);
            is_fresh &= !is_in_doubt || reads == Reads::Local && taking.is_none();
        }
    }

    async fn catch_up_soon(&self, timeout: Option<Duration>) -> Result<(), Error> {
        let is_free = self.raft.status().borrow().members.len() < 2;
        if !is_free && timeout.is_none_or(|timeout| timeout > 2 * CATCH_UP_DELAY) {
            sleep(CATCH_UP_DELAY).await;
        }
        self.wait_until_fresh(Reads::Linearizable).await
    }

    pub(crate) fn with_reader<T>(&self, db: u8, read: impl FnOnce(&mut Reader<'_>) -> T) -> T {
        let call = self.call(db);
        // Under the lock, since a view would make a write that comes meanwhile copy what it changes.
        read(&mut self.store.keyspace().reader(call))
    }

    fn look(&self, db: u8, command: &impl Blocking, is_waiting: bool) -> Look {
        let (mut must_run, mut is_by_clock) = (false, false);
        let (mut items, mut delay) = (vec![0; command.keys().len()], None::<u64>);
        self.with_reader(db, |reader| {
            for (key, items) in items.iter_mut().enumerate() {
                match command.readiness(reader, key) {
                    Readiness::Now => must_run = true,
                    Readiness::WrongType => must_run |= !is_waiting,
                    Readiness::Items(count) => *items = count,
                    Readiness::NotBefore(NEVER) => {}
                    Readiness::NotBefore(time) => match time.saturating_sub(unix_time_ms()) {
                        0 => (*items, is_by_clock) = (1, true),
                        ms => delay = Some(delay.map_or(ms, |other| other.min(ms))),
                    },
                }
            }
        });
        Look {
            must_run,
            items,
            is_by_clock,
            delay: delay.map(Duration::from_millis),
        }
    }

    /// How much longer to leave the items to the nodes whose turn it is, if they would take them all.
    fn courtesy(
        &self,
        queue: QueueId,
        taking: &Taking,
        look: &Look,
        first_seen: &mut Option<Instant>,
    ) -> Option<Duration> {
        let ahead = self.store.turns.ahead_of(queue, self.seed);
        let theirs = taking.count.saturating_mul(ahead as u64);
        if !(1..=theirs).contains(&look.items.iter().sum()) {
            *first_seen = None;
            return None;
        }
        let now = Instant::now();
        let end = *first_seen.get_or_insert(now) + TURN * ahead as u32;
        end.checked_duration_since(now)
    }

    async fn read_if_possible(
        &self,
        batch: &Batch<'_>,
        reads: Reads,
    ) -> Result<Option<Box<Outcome>>, Error> {
        let reads = match reads {
            _ if batch.writes() => return Ok(None),
            Reads::Local => Reads::Local,
            _ => Reads::CaughtUp,
        };
        self.read(batch, Client::default(), reads).await
    }

    /// The outcome of an attempt, or `None` if `stop` has come and nothing was taken.
    async fn settle(
        &self,
        mut pending: Pending<Box<Outcome>>,
        stop: impl Future<Output = ()>,
    ) -> Result<Option<Box<Outcome>>, Error> {
        let outcome = tokio::select! {
            biased;
            outcome = &mut pending => outcome?,
            () = stop => {
                pending.withdraw();
                match pending.await {
                    Err(error) if error.is_unwritten() => return Ok(None),
                    Ok(outcome) if outcome.is_null() => {
                        outcome.release_places();
                        return Ok(None);
                    }
                    outcome => outcome?,
                }
            }
        };
        Ok(Some(self.resolve(outcome).await))
    }

    /// While anyone waits, checks that this node is still in touch with a quorum.
    pub async fn check_waiters(&self) {
        loop {
            sleep(QUORUM_CHECK_INTERVAL).await;
            if self.store.waiters.len() > 0 && self.raft.read_barrier().await.is_err() {
                self.store.waiters.doubt_quorum();
            }
        }
    }
}

/// Counts from now, and without a time never ends.
fn after(time: Option<Duration>) -> impl Future<Output = ()> {
    match time {
        Some(time) => sleep(time).left_future(),
        None => std::future::pending().right_future(),
    }
}
