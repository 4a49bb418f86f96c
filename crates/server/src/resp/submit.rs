//! A plan's batch on its way through the store, and the replies that come back.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::{Duration, Instant};

use belfry_broker::Subscriber;
use belfry_keyspace::{Cursor, Reply};
use belfry_raft::Error;
use belfry_store::{Batch, Client, Outcome as Applied, Reads, of_a_read};
use bytes::Bytes;

use super::error::{Failure, Outcome};
use super::render::render;
use super::session::Session;
use super::tracking::Tracking;
use crate::access;

/// A client that has closed its side may still read, or may want no reply. But once its write has
/// waited this long it has more likely given up, and may repeat the write elsewhere.
const HUNG_UP_PATIENCE: Duration = Duration::from_secs(1);

/// What is known of a client that sends no more. It is set by the task that waits on it.
#[derive(Default)]
pub(super) struct HangUp {
    pub has_happened: AtomicBool,
    /// Since then a batch has failed, and so no later one is tried.
    has_failed: AtomicBool,
}

impl HangUp {
    pub(super) async fn happened(&self) {
        poll_fn(|_| match self.has_happened.load(Relaxed) {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }

    async fn given_up(&self, since: Instant) {
        self.happened().await;
        tokio::time::sleep_until((since + HUNG_UP_PATIENCE).into()).await;
    }
}

/// How the store tells a connection's own events and invalidations from others'.
pub(super) fn store_client<'a>(
    subscriber: &'a Subscriber,
    tracking: &Option<Box<Tracking>>,
) -> Client<'a> {
    Client {
        outbox: (subscriber.count() > 0).then(|| subscriber.outbox()),
        spared: tracking.as_ref().and_then(|tracking| tracking.spared()),
        ..Client::default()
    }
}

pub(super) struct Submission<'s, 'a> {
    pub batch: &'s mut Batch<'a>,
    pub hang_up: &'s HangUp,
    /// Of the commands that ran last. An error is that of all the rest.
    result: Option<Result<Box<Applied>, Error>>,
    cursor: Cursor,
    /// How many of the result's places have been passed.
    places: usize,
    /// Spent waiting for the store.
    pub time: Duration,
}

impl<'s, 'a> Submission<'s, 'a> {
    pub(super) fn new(batch: &'s mut Batch<'a>, hang_up: &'s HangUp) -> Self {
        Self {
            batch,
            hang_up,
            result: None,
            cursor: Cursor::default(),
            places: 0,
            time: Duration::ZERO,
        }
    }

    /// Whether the next reply takes another [`submit`](Self::submit).
    #[inline]
    pub(super) fn is_used_up(&self) -> bool {
        match &self.result {
            None => true,
            Some(Ok(applied)) => self.cursor == applied.answer.end(),
            Some(Err(_)) => false,
        }
    }

    pub(super) fn is_next_null(&self) -> bool {
        matches!(&self.result, Some(Ok(applied)) if applied.is_null_at(self.cursor))
    }

    /// Runs the rest of the batch, or as much of it as the store takes at once.
    pub(super) async fn submit(&mut self, session: &mut Session) {
        self.relieve(session).await;
        session.flush();
        let started = Instant::now();
        let result = self.run(session, started).await;
        let time = started.elapsed();
        self.time += time;
        session.log_if_slow(self.batch.remaining(), time);
        match &result {
            Ok(applied) => {
                self.batch.advance(applied);
                session.confirm_logged(applied.published);
            }
            Err(_) => {
                self.batch.abandon();
                (self.hang_up.has_failed).store(self.hang_up.has_happened.load(Relaxed), Relaxed);
            }
        }
        (self.result, self.cursor, self.places) = (Some(result), Cursor::default(), 0);
    }

    async fn run(&self, session: &mut Session, started: Instant) -> Result<Box<Applied>, Error> {
        if self.hang_up.has_failed.load(Relaxed) {
            return Err(Error::NoQuorum);
        }
        let visible = session.user().ok().and_then(access::key_filter);
        let (node, outbox, batch) = (&session.node, session.subscriber.outbox(), &*self.batch);
        let client = Client {
            visible: visible.as_ref(),
            watched: session
                .watches
                .as_ref()
                .map_or(&[], |watches| &watches.keys),
            ..store_client(&session.subscriber, &session.tracking)
        };
        if !batch.writes() {
            let reads = match session.reads {
                _ if batch.has_watch() => Reads::Linearizable,
                Reads::Linearizable if self.result.is_some() => Reads::CaughtUp,
                reads => reads,
            };
            let read = node.keys.read(batch, client, reads);
            if let Some(answered) = session.output.during(outbox, read).await? {
                return Ok(answered);
            }
        }
        // The peers then have the earlier publishes before the events of these commands.
        session.output.released(outbox).await;
        let token = match batch.publishes() {
            true => {
                node.prepare_logged_publishes(session.publish_position)
                    .await
            }
            false => Bytes::new(),
        };
        let mut pending = node.keys.propose(batch, client, token);
        let applied = tokio::select! {
            biased;
            result = &mut pending => result,
            () = self.hang_up.given_up(started) => {
                pending.withdraw();
                pending.await
            }
        };
        Ok(node.keys.resolve(applied?).await)
    }

    /// Waits for the subscribers that the last commands found to be behind.
    pub(super) async fn relieve(&mut self, session: &mut Session) {
        if let Some(Ok(applied)) = &mut self.result
            && !applied.pressure.is_none()
        {
            session.release_messages();
            let relieved = Box::pin(std::mem::take(&mut applied.pressure).relieve());
            session
                .output
                .during(session.subscriber.outbox(), relieved)
                .await;
        }
    }

    /// The result, and the cursor at the next reply in it.
    #[inline]
    fn next(&mut self, session: &mut Session) -> Outcome<(&Applied, &mut Cursor)> {
        match self
            .result
            .as_ref()
            .expect("a batch is submitted before its replies are read")
        {
            Ok(applied) => {
                if applied.places.get(self.places) == Some(&self.cursor) {
                    self.places += 1;
                    session.output.add_place();
                }
                Ok((applied, &mut self.cursor))
            }
            Err(error) if self.batch.writes() => Err(error.clone().into()),
            Err(error) => Err(of_a_read(error.clone()).into()),
        }
    }

    /// Writes the reply to a key command.
    #[inline]
    pub(super) fn render(&mut self, session: &mut Session) -> Outcome {
        let (applied, cursor) = self.next(session)?;
        let mut after = *cursor;
        if let Some(Reply::Error(error)) = applied.answer.read(&mut after) {
            *cursor = after;
            return Err(error.clone().into());
        }
        render(&applied.answer, cursor, &mut session.replies);
        Ok(())
    }

    /// Writes the reply to a script.
    pub(super) fn script(&mut self, session: &mut Session) -> Outcome {
        let (applied, cursor) = self.next(session)?;
        match applied.answer.read(cursor) {
            Some(Reply::Integer(place)) => {
                session.reply_to_script(&applied.scripts[place as usize])
            }
            _ => Err(Failure::Stop),
        }
    }

    pub(super) fn read(&mut self, session: &mut Session) -> Outcome<Reply<'_>> {
        let (applied, cursor) = self.next(session)?;
        applied.answer.read(cursor).ok_or(Failure::Stop)
    }

    pub(super) fn integer(&mut self, session: &mut Session) -> Outcome<i64> {
        match self.read(session)? {
            Reply::Integer(value) => Ok(value),
            _ => Err(Failure::Stop),
        }
    }

    /// The receivers of a publish, or `None` if it surely has not gone through the log.
    pub(super) fn published(&mut self, session: &mut Session) -> Outcome<Option<i64>> {
        match &self.result {
            Some(Err(error)) if error.is_unwritten() => Ok(None),
            Some(Err(error)) => Err(error.clone().into()),
            _ => Ok(match self.read(session)? {
                Reply::Integer(receivers) => Some(receivers),
                _ => None,
            }),
        }
    }
}
