//! `MULTI`, `EXEC`, `DISCARD` and `WATCH`.
//!
//! `EXEC` first runs the key commands as one job, and then walks the queue: it copies the job's
//! replies and runs the other commands. If the job goes through the log it takes the publishes
//! along, so that they happen exactly when it commits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use belfry_config::PublishAck;
use belfry_keyspace::{Answer, Blob, Watched};
use belfry_resp::split_command;
use belfry_store::{Done, Job, Reads, Verdict};
use foldhash::HashSet;

use super::commands::pubsub;
use super::dispatch::permit;
use super::error::{Failure, Outcome};
use super::pipeline::Batch;
use super::session::Session;
use super::table::{self, Arguments, Command, Handler};
use crate::access;

/// What a watched key costs besides its name.
const WATCH_OVERHEAD: usize = 128;

#[derive(Default)]
pub(super) struct Transaction {
    /// The queued commands, end to end, as they were sent.
    encoded: Vec<u8>,
    commands: usize,
    has_keys: bool,
    writes: bool,
    subscribes: bool,
    unsubscribes: bool,
    /// How many messages it publishes, and their payloads' bytes.
    publishes: (u64, u64),
    /// A command was refused, so `EXEC` will run nothing.
    is_spoiled: bool,
}

#[derive(Default)]
pub(super) struct Watches {
    keys: Vec<Watched>,
    known: HashSet<(u8, Blob)>,
    bytes: usize,
}

impl Transaction {
    pub(super) fn commands(&self) -> usize {
        self.commands
    }

    /// Whether messages that arrive while it runs must come before its reply, not after.
    pub(super) fn only_unsubscribes(&self) -> bool {
        self.unsubscribes && !self.subscribes
    }

    pub(super) fn spoil(&mut self) {
        self.is_spoiled = true;
        self.encoded = Vec::new();
    }

    /// The queued commands that `wanted` picks, end to end.
    fn pick(&self, wanted: impl Fn(&Command) -> bool) -> Vec<u8> {
        let (mut picked, mut rest, mut arguments) = (Vec::new(), &self.encoded[..], Vec::new());
        while let Some(after) = split_command(rest, &mut arguments) {
            if table::named(arguments[0]).is_some_and(&wanted) {
                picked.extend_from_slice(&rest[..rest.len() - after.len()]);
            }
            rest = after;
        }
        picked
    }
}

/// What the connection holds for its next `EXEC`.
pub(super) fn pending_bytes(session: &Session) -> usize {
    let queued = session
        .transaction
        .as_ref()
        .map_or(0, |open| open.encoded.len());
    queued + session.watches.as_ref().map_or(0, |watches| watches.bytes)
}

fn check_room(session: &Session, more: usize) -> Outcome {
    let most = session.node.settings.max_command;
    if pending_bytes(session) + more > most {
        return Err(Failure::new(format!(
            "ERR transaction is larger than max-command ({most} bytes)"
        )));
    }
    Ok(())
}

/// Adds a command, whose encoded form is `raw`, to the open transaction.
pub(super) fn queue(
    session: &mut Session,
    command: &Command,
    arguments: Arguments<'_>,
    raw: &[u8],
) -> Outcome {
    let room = check_room(session, raw.len());
    let transaction = session.transaction.get_or_insert_default();
    room.inspect_err(|_| transaction.spoil())?;
    if !transaction.is_spoiled {
        transaction.encoded.extend_from_slice(raw);
    }
    transaction.commands += 1;
    match command.handler {
        Handler::Key(command) => {
            transaction.has_keys = true;
            transaction.writes |= command.writes();
        }
        Handler::Publish { .. } => {
            let (messages, bytes) = transaction.publishes;
            transaction.publishes = (messages + 1, bytes + arguments[2].len() as u64);
        }
        _ if command.has(table::SUBSCRIBES) => transaction.subscribes = true,
        _ => transaction.unsubscribes |= command.has(table::CONFIRMS),
    }
    session.replies.simple("QUEUED");
    Ok(())
}

pub(super) fn multi(session: &mut Session, _: Arguments<'_>) -> Outcome {
    if session.transaction.is_some() {
        return Err(Failure::new("ERR MULTI calls can not be nested"));
    }
    session.transaction = Some(Box::default());
    session.replies.ok();
    Ok(())
}

pub(super) fn discard(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    let transaction = session.transaction.take();
    transaction.ok_or_else(|| Failure::new("ERR DISCARD without MULTI"))?;
    unwatch(session, arguments)
}

pub(super) fn unwatch(session: &mut Session, _: Arguments<'_>) -> Outcome {
    session.watches = None;
    session.replies.ok();
    Ok(())
}

pub(super) async fn watch(session: &mut Session, arguments: Arguments<'_>) -> Outcome {
    if session.transaction.is_some() {
        return Err(Failure::new("ERR WATCH inside MULTI is not allowed"));
    }
    let (db, keys) = (session.db, &arguments[1..]);
    let cost = |key: &&[u8]| key.len() + WATCH_OVERHEAD;
    for key in keys {
        access::read(session.user()?, key)?;
    }
    (session.node.keys.limits).check_names(keys.iter().copied())?;
    check_room(session, keys.iter().map(cost).sum())?;

    let view = session.node.keys.view(Reads::Linearizable).await?;
    let watches = session.watches.get_or_insert_default();
    for key in keys {
        let watched = view.watch(db, key);
        if watches.known.insert((db, Arc::clone(&watched.key))) {
            watches.keys.push(watched);
            watches.bytes += cost(key);
        }
    }
    session.replies.ok();
    Ok(())
}

pub(super) async fn exec(session: &mut Session, _: Arguments<'_>) -> Outcome {
    let transaction = session.transaction.take();
    let transaction = transaction.ok_or_else(|| Failure::new("ERR EXEC without MULTI"))?;
    let watched = session
        .watches
        .take()
        .map_or(Vec::new(), |watches| watches.keys);
    if transaction.is_spoiled {
        return Err(Failure::new(
            "EXECABORT Transaction discarded because of previous errors.",
        ));
    }
    let logged = transaction.writes || !watched.is_empty();
    if !logged && !transaction.has_keys {
        return reply(session, &transaction, |_| None).await;
    }

    let in_job = |command: &Command| match command.handler {
        Handler::Key(_) => true,
        Handler::Publish { .. } => logged,
        _ => false,
    };
    let commands = transaction.pick(|command| in_job(command) || command.name == "select");
    let job = Job {
        user: &Arc::clone(session.user()?),
        protocol: session.replies.protocol,
        db: session.db,
        commands: &commands,
        logged,
        reads: session.reads,
        transaction: Some(&watched),
    };
    let done = match transaction.publishes {
        counts @ (1.., _) if logged => run_among_publishes(session, job, counts).await?,
        _ => session.node.keys.run(job).await?,
    };
    match done.verdict {
        Verdict::Conflict => session.replies.null_array(),
        Verdict::Full => {
            let cause = belfry_keyspace::Error::OutOfMemory;
            return Err(Failure::new(format!(
                "EXECABORT Transaction discarded because of: {cause}"
            )));
        }
        Verdict::Ran => {
            let (bytes, mut ends, mut start) = (&done.answer.bytes, done.reply_ends.iter(), 0);
            reply(session, &transaction, |command| {
                let end = *in_job(command).then(|| ends.next())??;
                Some(&bytes[std::mem::replace(&mut start, end)..end])
            })
            .await?;
        }
    }
    done.pressure.relieve().await;
    Ok(())
}

/// Runs a job whose publishes reach the peers through the log, and keeps them in order with those
/// that the connection sends over the bus.
async fn run_among_publishes(
    session: &mut Session,
    job: Job<'_>,
    (messages, bytes): (u64, u64),
) -> Outcome<Box<Done>> {
    let node = &session.node;
    if std::mem::take(&mut session.has_published) {
        node.bus.flush().await;
    }
    let done = node.keys.run(job).await?;
    if done.verdict == Verdict::Ran {
        node.intake.messages.fetch_add(messages, Relaxed);
        node.intake.bytes.fetch_add(bytes, Relaxed);
        node.bus.send_marker(done.index);
        if node.settings.publish_ack == PublishAck::Cluster {
            node.bus.flush().await;
        }
    }
    Ok(done)
}

/// Writes the reply of `EXEC`, running each command for which `answered` has no reply.
async fn reply<'r>(
    session: &mut Session,
    transaction: &Transaction,
    mut answered: impl FnMut(&Command) -> Option<&'r [u8]>,
) -> Outcome {
    session.replies.array(transaction.commands);
    let (mut rest, mut arguments) = (transaction.encoded.as_slice(), Vec::new());
    let mut batch = Batch::default();
    while let Some(after) = split_command(rest, &mut arguments) {
        let raw = &rest[..rest.len() - after.len()];
        rest = after;
        let command = table::find(&arguments)?;
        let user = session.user()?;
        let answer = answered(command);
        if let (None, Handler::Publish { shard }) = (answer, command.handler)
            && let Ok(message) = pubsub::message(&session.node, user, shard, &arguments)
        {
            batch.publishes.push(message);
            continue;
        }
        let permitted = permit(user, command);
        session.run_batch(&mut batch).await?;
        let outcome = match (answer, permitted) {
            (Some(answer), _) => {
                session.replies.bytes.extend_from_slice(answer);
                Ok(())
            }
            (None, Ok(()))
                if session.replies.bytes.len() > Answer::MAX && command.name != "select" =>
            {
                Err(Failure::new(
                    "ERR not run: the transaction's reply is too large",
                ))
            }
            (None, Ok(())) => {
                tokio::task::coop::consume_budget().await;
                session.call(command, &arguments, raw).await
            }
            (None, Err(denied)) => Err(denied.into()),
        };
        session.reply_to_failure(outcome)?;
    }
    session.run_batch(&mut batch).await
}
