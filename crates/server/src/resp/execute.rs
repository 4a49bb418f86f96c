//! Running a plan: its batch goes to the store, and then each step in turn writes its reply.

use std::collections::VecDeque;
use std::time::Instant;

use belfry_broker::Message;
use belfry_config::PublishAck;
use belfry_keyspace::{Answer, NotifyFlags, Reply, Watched, flags};
use belfry_resp::split_command;
use belfry_store::Publish;

use super::commands::{blocking, connection, describe, pubsub, settings};
use super::error::{Failure, Outcome, keyspace_error};
use super::plan::{Action, Plan, Step, permit};
use super::scripts::Evaluated;
use super::session::{ReplyMode, Session};
use super::submit::{HangUp, Submission};
use super::table::{Command, Handler};
use super::{queueing, transaction};
use crate::command_stats::{Ending, Tally};
use crate::publish::Backpressure;

struct Execution<'s, 'a> {
    session: &'s mut Session,
    store: Submission<'s, 'a>,
    /// The receivers of the next publishes, which have gone out ahead of their steps.
    receivers: VecDeque<u64>,
    /// How many of the next steps are scripts whose publishes have gone out too.
    scripts_sent_ahead: usize,
    backpressure: Vec<Backpressure>,
    tally: Tally,
}

impl Session {
    /// Runs `plan`, and empties it.
    pub(super) async fn execute(&mut self, plan: &mut Plan<'_>, hang_up: &HangUp) -> Outcome {
        if let Some(tracking) = &mut self.tracking {
            tracking.begin_reads();
        }
        let mut execution = Execution {
            session: self,
            store: Submission::new(&mut plan.batch, hang_up),
            receivers: VecDeque::new(),
            scripts_sent_ahead: 0,
            backpressure: Vec::new(),
            tally: Tally::default(),
        };
        let outcome = execution.run(&plan.steps).await;
        let (tally, store_time) = (execution.tally, execution.store.time);
        self.node.commands.add_tally(&tally, store_time);
        plan.clear();
        self.end_tracked_plan().await;
        outcome
    }
}

impl Execution<'_, '_> {
    async fn run(&mut self, mut steps: &[Step<'_>]) -> Outcome {
        while let Some(step) = steps.first() {
            let (unit, later) = match step.action {
                Action::Exec { steps: count, .. } => steps.split_at(1 + count),
                _ => steps.split_at(1),
            };
            if self.store.is_used_up() && unit.iter().any(|step| self.needs_store(step)) {
                // Boxed, so that other commands do not pay for its state.
                Box::pin(self.store.submit(self.session)).await;
            }
            if matches!(step.action, Action::Block(_)) {
                self.session.end_tracked_reads().await;
            }
            let is_empty_pop = matches!(step.action, Action::Pop(_)) && self.store.is_next_null();
            if is_empty_pop || unit.iter().any(Step::may_wait) {
                self.session.flush();
            }
            let session = &mut *self.session;
            let start = session.output.start_reply(&session.replies);
            let is_skipped = session.reply_mode == ReplyMode::SkipNext;
            if is_skipped {
                session.reply_mode = ReplyMode::On;
            }
            let outcome = match step.action {
                Action::Key | Action::Pop(_) if !is_empty_pop => self.store.render(session),
                Action::Exec { is_stored, .. } => self.transaction(&unit[1..], is_stored).await,
                _ => self.step(steps).await,
            };
            let confirms = outcome.is_ok() && self.confirms(step);
            self.finish(step, outcome)?;
            let session = &mut *self.session;
            if !confirms && (is_skipped || session.reply_mode == ReplyMode::Off) {
                session.output.silence(&mut session.replies, start);
            }
            session.output.end_reply(&session.replies);
            steps = later;
            while let Some(backpressure) = self.backpressure.pop() {
                Box::pin(session.relieve(backpressure)).await;
            }
            if session.has_much_to_flush() {
                session.flush_and_wait().await?;
            }
        }
        self.store.relieve(self.session).await;
        Ok(())
    }

    fn needs_store(&self, step: &Step<'_>) -> bool {
        match step.action {
            Action::Key | Action::Pop(_) | Action::Script | Action::Watch(_) => true,
            Action::Evaluated(ref script) => {
                let first = script.offsets.first();
                script.is_announced || first.is_some_and(|&at| self.store.batch.includes(at))
            }
            Action::Publish(offset) => self.store.batch.includes(offset),
            Action::Exec { is_stored, .. } => is_stored,
            _ => false,
        }
    }

    /// Whether the step's reply is sent whatever `CLIENT REPLY` has said.
    fn confirms(&self, step: &Step<'_>) -> bool {
        let (Action::Call(_), Some(command)) = (&step.action, step.command) else {
            return false;
        };
        command.has(flags::CONFIRMS)
            || command.name == "client|reply" && self.session.reply_mode == ReplyMode::On
    }

    /// Counts the step, and writes its error reply if it has one. Only a stop is passed on.
    #[inline]
    fn finish(&mut self, step: &Step<'_>, outcome: Outcome) -> Outcome {
        if let Some(command) = step.command {
            let ending = match (&step.action, &outcome) {
                (Action::Refuse(_), _) => Ending::Rejected,
                (_, Err(Failure::Reply(_))) => Ending::Failed,
                _ => Ending::Succeeded,
            };
            let uses_store = self.needs_store(step);
            self.tally.count(command.id(), ending, uses_store);
        }
        match outcome {
            Err(Failure::Reply(text)) => self.session.replies.error(text),
            other => return other,
        }
        Ok(())
    }

    /// Runs the first of `steps`.
    async fn step(&mut self, steps: &[Step<'_>]) -> Outcome {
        let (session, step) = (&mut *self.session, &steps[0]);
        match (&step.action, step.command) {
            (Action::Refuse(text), _) => return Err(Failure::new(&text[..])),
            (Action::Status(word), _) => session.replies.simple(word),
            (Action::Encoded(reply), _) => session.replies.bytes.extend_from_slice(reply),
            (Action::Key, _) => return self.store.render(session),
            (Action::Script, _) => return self.store.script(session),
            (Action::Evaluated(script), _) => {
                tokio::task::coop::consume_budget().await;
                return self.evaluated(script, steps);
            }
            (&Action::Publish(offset), Some(command)) => {
                return self.publish(command, offset, steps);
            }
            (Action::Call(raw), Some(command)) => return self.call(command, raw).await,
            (Action::Block(raw) | Action::Pop(raw), _) => {
                if matches!(step.action, Action::Pop(_)) {
                    self.store.read(session)?;
                }
                let (arguments, hang_up) = (words(raw), self.store.hang_up);
                return Box::pin(blocking::run(session, &arguments, raw, hang_up)).await;
            }
            (Action::Watch(raw), _) => return self.watch(raw),
            (Action::Config(raw), Some(command)) => {
                let flags = NotifyFlags(self.store.integer(session)? as u32);
                return settings::reply_in_transaction(session, command.name, &words(raw), flags);
            }
            (Action::Discard(error), _) => {
                session.watches = None;
                match error {
                    Some(text) => return Err(Failure::new(&text[..])),
                    None => session.replies.ok(),
                }
            }
            _ => unreachable!("transactions do not nest, and a step that runs has a command"),
        }
        Ok(())
    }

    async fn transaction(&mut self, steps: &[Step<'_>], is_stored: bool) -> Outcome {
        let session = &mut *self.session;
        session.watches = None;
        if is_stored {
            match self.store.read(session)? {
                Reply::Ok => {}
                Reply::Error(cause) => {
                    return Err(Failure::new(
                        [transaction::ABORTED, &keyspace_error(cause)].concat(),
                    ));
                }
                _ => {
                    session.replies.null_array();
                    return Ok(());
                }
            }
        }
        self.session.replies.array(steps.len());
        for (at, step) in steps.iter().enumerate() {
            let outcome = match self.may_run_queued(step) {
                Ok(()) => self.step(&steps[at..]).await,
                refusal => refusal,
            };
            self.finish(step, outcome)?;
        }
        Ok(())
    }

    /// An earlier command of the transaction may have changed the user.
    fn may_run_queued(&self, step: &Step<'_>) -> Outcome {
        let (Action::Call(_), Some(command)) = (&step.action, step.command) else {
            return Ok(());
        };
        permit(self.session.user()?, command)?;
        if self.session.replies.bytes.len() > Answer::MAX
            && !matches!(command.handler, Handler::Select)
        {
            return Err(Failure::new(
                "ERR not run: the transaction's reply is too large",
            ));
        }
        Ok(())
    }

    async fn call(&mut self, command: &'static Command, raw: &[u8]) -> Outcome {
        let (session, arguments, started) = (&mut *self.session, &words(raw)[..], Instant::now());
        tokio::task::coop::consume_budget().await;
        let outcome = match command.handler {
            Handler::Now(handler) => handler(session, arguments),
            Handler::Later(handler) => {
                // What was flushed before must not wait for the handler.
                session.output.released(session.subscriber.outbox()).await;
                handler(session, arguments).await
            }
            Handler::Describe(topic) => describe::run(session, topic, arguments),
            Handler::Select => connection::select(session, arguments),
            Handler::Unwatch => queueing::unwatch(session),
            _ => Err(Failure::arity(command.name)),
        };
        let time = started.elapsed();
        session.node.commands.add_time(command.id(), time);
        // Those commands carry passwords.
        if !command.has(flags::NO_AUTH) {
            session.log_if_slow(raw, time);
        }
        outcome
    }

    fn watch(&mut self, raw: &[u8]) -> Outcome {
        let session = &mut *self.session;
        let revision = self.store.integer(session)? as u64;
        for key in &words(raw)[1..] {
            let watched = Watched {
                db: session.db,
                key: (*key).into(),
                revision,
                existed: self.store.integer(session)? == 1,
            };
            session.watches.get_or_insert_default().add(watched);
        }
        session.replies.ok();
        Ok(())
    }

    /// Sends the script's publishes, unless the log has carried them, and writes its reply.
    fn evaluated(&mut self, script: &Evaluated, steps: &[Step<'_>]) -> Outcome {
        let session = &mut *self.session;
        if script.is_announced {
            // If the cluster has not learnt the script, a later `EVALSHA` says so.
            drop(self.store.read(session));
        }
        let mut unsent = Vec::new();
        for (publish, &offset) in script.publishes.iter().zip(&script.offsets) {
            if !self.store.batch.includes(offset) || self.store.published(session)?.is_none() {
                unsent.push(publish.message());
            }
        }
        if self.scripts_sent_ahead > 0 {
            self.scripts_sent_ahead -= 1;
        } else if script.offsets.is_empty() && !script.publishes.is_empty() {
            // A subscriber's own messages must each follow their script's reply.
            let together = if session.subscriber.count() > 0 {
                1
            } else {
                steps.len()
            };
            for step in &steps[..together] {
                if let Action::Evaluated(script) = &step.action {
                    unsent.extend(script.publishes.iter().map(Publish::message));
                }
            }
            self.scripts_sent_ahead = together - 1;
        }
        if !unsent.is_empty() {
            let backpressure = pubsub::publish_ahead(session, &unsent, &mut VecDeque::new())?;
            self.backpressure.extend(backpressure);
        }
        session.reply_to_script(&script.result)
    }

    /// A publish has gone through the log if it stood before a key command of a batch that did.
    /// Otherwise it goes over the bus now, also if that batch has failed.
    fn publish(&mut self, command: &Command, offset: usize, steps: &[Step<'_>]) -> Outcome {
        let session = &mut *self.session;
        if self.store.batch.includes(offset)
            && let Some(receivers) = self.store.published(session)?
        {
            session.replies.integer(receivers);
            return Ok(());
        }
        if self.receivers.is_empty() {
            let batch = &*self.store.batch;
            let mut arguments = Vec::new();
            let mut message = |command: &Command, offset| {
                split_command(batch.commands_at(offset), &mut arguments);
                Message {
                    shard: matches!(command.handler, Handler::Publish { shard: true }),
                    channel: arguments[1],
                    payload: arguments[2],
                }
            };
            let must_go_alone = session.subscriber.count() > 0
                || session.node.settings.publish_ack == PublishAck::Cluster
                || !batch.is_empty();
            if must_go_alone {
                let backpressure = pubsub::publish(session, &[message(command, offset)], None)?;
                self.backpressure.extend(backpressure);
                return Ok(());
            }
            // Nothing is left for the store to do, so the next publishes can go as one batch.
            let messages: Vec<_> = (steps.iter())
                .map_while(|step| match (&step.action, step.command) {
                    (&Action::Publish(offset), Some(command)) => {
                        Some(Some(message(command, offset)))
                    }
                    (Action::Exec { .. } | Action::Evaluated(_), _) => None,
                    (Action::Call(_), Some(command)) if !command.has(flags::INDEPENDENT) => None,
                    _ => Some(None),
                })
                .flatten()
                .collect();
            let backpressure = pubsub::publish_ahead(session, &messages, &mut self.receivers)?;
            self.backpressure.extend(backpressure);
        }
        session
            .replies
            .integer(self.receivers.pop_front().unwrap_or(0) as i64);
        Ok(())
    }
}

fn words(raw: &[u8]) -> Vec<&[u8]> {
    let mut words = Vec::new();
    split_command(raw, &mut words);
    words
}
