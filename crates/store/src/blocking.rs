//! Commands that wait for a key. They wait on this node, and write only when there is something to take.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use belfry_keyspace::flags::Flags;
use belfry_keyspace::{Blob, NEVER, Reader, Reply};
use belfry_raft::{Error, unix_time_ms};
use bytes::Bytes;
use futures_util::FutureExt;
use tokio::time::sleep;

use crate::batch::{Batch, Client, Outcome};
use crate::keys::{Keys, Reads};

const QUORUM_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Turns that give nothing are usual when nodes compete. A run of them means that this node's clock
/// is ahead of the leader's, and each further one waits this much longer.
const EMPTY_TURN_PAUSE: Duration = Duration::from_millis(10);

/// The leader's waiters hear of an item first, and would always get it. So a waiter gives each of a
/// few rivals this long to take what is scarce.
const RIVAL_PAUSE: Duration = Duration::from_millis(5);
const MOST_RIVALS: u32 = 4;

/// What a blocking command waits for.
pub trait Blocking: Send {
    fn keys(&self) -> &[&[u8]];

    fn timeout(&self) -> Option<Duration>;

    /// For a command that takes: the name that it shares with those who compete for the same
    /// items, and how many it takes of each key.
    fn queue(&self) -> Option<(Blob, u64)>;

    /// Called once, before any other look at the keyspace.
    fn start(&mut self, db: &mut Reader<'_>);

    /// How things stand with one of its keys.
    fn readiness(&self, db: &mut Reader<'_>, key: usize) -> Readiness;

    /// How many waiters, on any node, have a better right to the next items.
    fn rivals(&self, db: &mut Reader<'_>) -> u32;

    /// The flags and the array form of the command to run. It gives null if there is nothing.
    fn command(&self) -> (Flags, &[u8]);
}

pub enum Readiness {
    /// It must run, whoever else waits: to fail, say.
    Now,
    /// About so many, and at least one.
    Items(u64),
    /// Nothing until this Unix time in milliseconds, or [`NEVER`], unless the key changes.
    NotBefore(u64),
}

fn is_empty(outcome: &Outcome) -> bool {
    let first = outcome.answer.replies().next();
    matches!(first, Some(Reply::Null | Reply::NullArray))
}

impl Keys {
    /// Runs `command` once it has something to give, or gives `None` at its timeout. After `stop` it
    /// takes nothing more, and gives `None` unless its write had already left.
    pub async fn block(
        &self,
        db: u8,
        command: &mut impl Blocking,
        reads: Reads,
        stop: impl Future<Output = ()>,
    ) -> Result<Option<Box<Outcome>>, Error> {
        let mut stop = pin!(stop);
        // It ends only a wait: however short it is, what is there already is taken.
        let mut timeout = pin!(match command.timeout() {
            Some(time) => sleep(time).left_future(),
            None => std::future::pending().right_future(),
        });
        let (queue, wanted) = command.queue().unzip();
        let mut waiter = self.store.waiters.join(db, command.keys(), queue);
        // What takes is decided in the log, and needs a fresh view only to be sure of waiting.
        let mut is_fresh = wanted.is_none();
        let view = self.view(if is_fresh { reads } else { Reads::CaughtUp });
        command.start(&mut view.await?.reader(self.call(db), &|_| true));
        let (mut empty_turns, mut was_woken) = (0_u32, false);
        loop {
            let (must_run, items, due) = self.look(db, command);
            let is_scarce = |wanted| (1..=wanted).contains(&items.iter().sum::<u64>());
            if std::mem::take(&mut was_woken) && !must_run && wanted.is_some_and(is_scarce) {
                let rivals = self.rivals(db, command).min(MOST_RIVALS);
                if rivals > 0 {
                    sleep(RIVAL_PAUSE * rivals).await;
                    continue;
                }
            }
            let has_turn = must_run
                || match wanted {
                    Some(wanted) => waiter.take_turn(&items, wanted),
                    None => items.iter().any(|&items| items > 0),
                };
            if has_turn {
                let (flags, encoded) = command.command();
                let mut batch = Batch::new(db, self.raft.level());
                batch.lend_key(flags, encoded);
                let Some(outcome) = self.attempt(&batch, reads, stop.as_mut()).await? else {
                    return Ok(None);
                };
                if !is_empty(&outcome) {
                    return Ok(Some(outcome));
                }
                waiter.wait_again();
                (is_fresh, empty_turns) = (true, empty_turns + 1);
                if empty_turns > 3 {
                    tokio::select! {
                        () = &mut stop => return Ok(None),
                        () = &mut timeout => return Ok(None),
                        () = sleep(EMPTY_TURN_PAUSE * (empty_turns - 3).min(100)) => {}
                    }
                }
            } else if !std::mem::replace(&mut is_fresh, true) {
                self.view(Reads::Linearizable).await?;
            } else {
                empty_turns = 0;
                let delay = Duration::from_millis(due.saturating_sub(unix_time_ms()));
                tokio::select! {
                    biased;
                    () = &mut stop => return Ok(None),
                    () = &mut timeout => return Ok(None),
                    () = waiter.signal.woken.notified() => was_woken = true,
                    () = sleep(delay), if due != NEVER => {}
                }
                let is_in_doubt = waiter.signal.doubts_quorum.swap(false, Relaxed);
                is_fresh = !is_in_doubt || reads == Reads::Local && wanted.is_none();
            }
        }
    }

    /// Whether the command must run, how many items each key has, and when to look again.
    fn look(&self, db: u8, command: &impl Blocking) -> (bool, Vec<u64>, u64) {
        let view = self.store.keyspace().view();
        let mut reader = view.reader(self.call(db), &|_| true);
        let (mut must_run, mut items, mut due) = (false, vec![0; command.keys().len()], NEVER);
        for (key, items) in items.iter_mut().enumerate() {
            match command.readiness(&mut reader, key) {
                Readiness::Now => must_run = true,
                Readiness::Items(count) => *items = count,
                Readiness::NotBefore(time) => due = due.min(time),
            }
        }
        (must_run, items, due)
    }

    fn rivals(&self, db: u8, command: &impl Blocking) -> u32 {
        if self.raft.status().borrow().members.len() < 2 {
            return 0;
        }
        let view = self.store.keyspace().view();
        command.rivals(&mut view.reader(self.call(db), &|_| true))
    }

    async fn attempt(
        &self,
        batch: &Batch<'_>,
        reads: Reads,
        mut stop: impl Future<Output = ()> + Unpin,
    ) -> Result<Option<Box<Outcome>>, Error> {
        let reads = match reads {
            Reads::Local => Reads::Local,
            _ => Reads::CaughtUp,
        };
        if !batch.writes()
            && let Some(outcome) = self.read(batch, Client::default(), reads).await?
        {
            return Ok(Some(outcome));
        }
        // Lets the connection notice a hang-up that has already arrived.
        tokio::task::yield_now().await;
        if (&mut stop).now_or_never().is_some() {
            return Ok(None);
        }
        let mut pending = self.propose(batch, Client::default(), Bytes::new());
        let outcome = tokio::select! {
            biased;
            outcome = &mut pending => outcome?,
            () = stop => {
                pending.withdraw();
                match pending.await {
                    Err(error) if error.is_unwritten() => return Ok(None),
                    Ok(outcome) if is_empty(&outcome) => return Ok(None),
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
