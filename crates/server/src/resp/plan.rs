//! Planning: each command is checked, and becomes a step of a plan that runs as a whole. The steps
//! that need the store share one batch, whatever stands between them.

use std::borrow::Cow;

use belfry_config::User;
use belfry_keyspace::{Args, BlockingPop, flags};
use belfry_store::Batch;

use super::commands::{blocking, cluster, pubsub, settings};
use super::error::{Failure, Outcome};
use super::queueing;
use super::scripts::{self, Evaluated};
use super::session::Session;
use super::table::{self, Command, Handler};
use super::transaction::{self, Transaction};
use crate::access::{self, Denied};

/// A plan runs once it has this many steps, so that no read of input makes a large one.
const MOST_STEPS: usize = 32 * 1024;
/// Or once the scripts that have already run hold this much.
const MOST_SCRIPT_BYTES: usize = 128 << 10;
const MOST_LONE_SCRIPTS: usize = 64;

pub(super) struct Plan<'a> {
    /// What commands are borrowed from, if they can be.
    input: &'a [u8],
    pub steps: Vec<Step<'a>>,
    pub batch: Batch<'a>,
    /// The keys of planned `WATCH`es, as they count towards `max-command`.
    watch_bytes: usize,
    script_bytes: usize,
    /// How many steps are scripts that need no store, if they all are. Their publishes go as one batch.
    lone_scripts: usize,
    /// Later commands depend on the last step, and cannot be planned before it has run.
    is_closed: bool,
}

pub(super) struct Step<'a> {
    /// `None` if it is unknown or only queued, and so is not counted.
    pub command: Option<&'static Command>,
    pub action: Action<'a>,
}

/// How a step comes by its reply. Commands are kept in RESP's array form.
pub(super) enum Action<'a> {
    Refuse(Vec<u8>),
    Status(&'static str),
    /// The same in both protocols.
    Encoded(Vec<u8>),
    /// The store has it.
    Key,
    /// The store has it, as a script's result.
    Script,
    Evaluated(Box<Evaluated>),
    /// The command is at this offset of the batch.
    Publish(usize),
    /// Its handler runs once the steps before it have.
    Call(Cow<'a, [u8]>),
    /// A key command that waits, once the steps before it have run.
    Block(Cow<'a, [u8]>),
    /// A blocking pop in the batch. If it finds nothing, the store stops there and it waits.
    Pop(Cow<'a, [u8]>),
    Watch(Cow<'a, [u8]>),
    /// `CONFIG GET` or `SET`, whose use of the notification flags is part of a transaction.
    Config(Cow<'a, [u8]>),
    /// So many of the next steps are a transaction, which the store decides on if `is_stored`.
    Exec {
        steps: usize,
        is_stored: bool,
    },
    /// Forgets the watched keys, and replies with OK or this error.
    Discard(Option<Box<[u8]>>),
}

impl Step<'_> {
    /// Whether its own handler may wait.
    #[inline]
    pub(super) fn may_wait(&self) -> bool {
        matches!(self.action, Action::Block(_))
            || matches!((&self.action, self.command), (Action::Call(_), Some(command)) if matches!(command.handler, Handler::Later(_)))
    }
}

pub(super) enum Planned {
    Added,
    /// The plan has to run before this command can be added.
    NotYet,
    /// The same, and the cluster has to be at this feature level.
    NeedsLevel(u32),
}

impl<'a> Plan<'a> {
    pub(super) fn new(input: &'a [u8]) -> Self {
        Self {
            input,
            steps: Vec::new(),
            batch: Batch::default(),
            watch_bytes: 0,
            script_bytes: 0,
            lone_scripts: 0,
            is_closed: false,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// Whether there is nothing to gain by adding more.
    pub(super) fn is_due(&self) -> bool {
        let takes_script = (1..MOST_LONE_SCRIPTS).contains(&self.lone_scripts)
            && self.lone_scripts == self.steps.len();
        self.is_closed || self.batch.is_empty() && !takes_script || self.steps.len() >= MOST_STEPS
    }

    pub(super) fn clear(&mut self) {
        self.steps.clear();
        self.lone_scripts = 0;
        (
            self.batch,
            self.watch_bytes,
            self.script_bytes,
            self.is_closed,
        ) = Default::default();
    }

    #[inline]
    fn push(&mut self, command: &'static Command, action: Action<'a>) {
        let command = Some(command);
        self.steps.push(Step { command, action });
    }

    /// `raw` for as long as the plan lives.
    #[inline]
    fn keep(&self, raw: &[u8]) -> Cow<'a, [u8]> {
        let start = raw.as_ptr().addr().wrapping_sub(self.input.as_ptr().addr());
        match self
            .input
            .get(start..)
            .and_then(|rest| rest.get(..raw.len()))
        {
            Some(borrowed) => borrowed.into(),
            None => raw.to_vec().into(),
        }
    }

    /// Adds any command but those that start or end a transaction, or prepare for one.
    fn add(&mut self, command: &'static Command, raw: &[u8]) {
        let action = match command.handler {
            Handler::Key => {
                self.batch.add_key(command.flags, raw);
                Action::Key
            }
            Handler::Publish { .. } => Action::Publish(self.batch.add_publish(raw)),
            handler => {
                match handler {
                    Handler::Select => self.batch.add_select(raw),
                    Handler::Unwatch => self.batch.add_unwatch(),
                    _ => self.is_closed |= !command.has(flags::INDEPENDENT),
                }
                Action::Call(self.keep(raw))
            }
        };
        self.push(command, action);
    }

    fn discard(&mut self, command: &'static Command, error: Option<&[u8]>) {
        self.batch.add_unwatch();
        self.push(command, Action::Discard(error.map(Into::into)));
    }
}

impl Session {
    /// Adds a command, whose array form is `raw`. `command` is what its name alone stands for.
    #[inline]
    pub(super) fn plan(
        &mut self,
        plan: &mut Plan<'_>,
        command: Option<&'static Command>,
        arguments: Args<'_>,
        raw: &[u8],
    ) -> Planned {
        if plan.is_empty() {
            plan.batch = Batch::new(self.db, self.node.raft.level());
        } else if plan.lone_scripts > 0
            && !command.is_some_and(|command| matches!(command.handler, Handler::Script))
        {
            return Planned::NotYet;
        }
        let (command, admitted) = match table::resolve(command, arguments) {
            Ok(command) => (command, self.admit(command, arguments)),
            Err(unknown) => return self.refuse(plan, None, unknown),
        };
        if let Err(refusal) = admitted {
            return self.refuse(plan, Some(command), refusal);
        }
        if !plan.batch.is_current() {
            let level = command.level_with(arguments);
            if level > plan.batch.level() {
                return Planned::NeedsLevel(level);
            }
        }
        let planned = self.plan_admitted(plan, command, arguments, raw);
        if let (Some(tracking), Planned::Added) = (&mut self.tracking, &planned) {
            tracking.note(command, arguments, self.transaction.is_some());
        }
        planned
    }

    #[inline]
    fn plan_admitted(
        &mut self,
        plan: &mut Plan<'_>,
        command: &'static Command,
        arguments: Args<'_>,
        raw: &[u8],
    ) -> Planned {
        if self.transaction.is_some() && !command.has(flags::NEVER_QUEUED) {
            return match queueing::queue(self, command, raw) {
                Ok(()) => {
                    let action = Action::Status("QUEUED");
                    plan.steps.push(Step {
                        command: None,
                        action,
                    });
                    Planned::Added
                }
                Err(refusal) => self.refuse(plan, Some(command), refusal),
            };
        }
        if self.cluster_route.is_some()
            && let Some(share) = cluster::empty_share(self, command, arguments)
        {
            let refuse = |failure: Failure| Action::Refuse(failure.into_text());
            plan.push(command, share.map_or_else(refuse, Action::Encoded));
            return Planned::Added;
        }
        match command.handler {
            Handler::Key if command.has(flags::BLOCKS) && blocking::would_wait(arguments) => {
                self.plan_blocking(plan, command, arguments, raw);
            }
            Handler::Key if !plan.batch.takes_key(command.flags, raw.len()) => {
                return Planned::NotYet;
            }
            Handler::Publish { .. } if !plan.batch.takes_publish(raw.len()) => {
                return Planned::NotYet;
            }
            Handler::Key
                if plan.is_empty()
                    && let Cow::Borrowed(raw) = plan.keep(raw) =>
            {
                plan.batch.lend_key(command.flags, raw);
                plan.push(command, Action::Key);
            }
            Handler::Script => return self.plan_script(plan, command, arguments, raw),
            Handler::Multi | Handler::Exec | Handler::Discard | Handler::Watch => {
                return self
                    .plan_control(plan, command, arguments, raw)
                    .unwrap_or_else(|failure| {
                        plan.push(command, Action::Refuse(failure.into_text()));
                        Planned::Added
                    });
            }
            _ => plan.add(command, raw),
        }
        Planned::Added
    }

    fn plan_script(
        &self,
        plan: &mut Plan<'_>,
        command: &'static Command,
        arguments: Args<'_>,
        raw: &[u8],
    ) -> Planned {
        if !plan.batch.takes_key(command.flags, raw.len()) {
            return Planned::NotYet;
        }
        let prepared = self.prepare_script(arguments, false);
        let (held, flags) = (
            scripts::held_bytes(&prepared),
            scripts::store_flags(&prepared),
        );
        let is_lone = flags == 0 && plan.lone_scripts == plan.steps.len();
        // Publishes must neither pile up behind the store's commands, nor wait for later ones.
        let fits = plan.batch.takes_publish(held) && plan.batch.takes_key(flags, 0);
        if !fits || plan.lone_scripts > 0 && !is_lone {
            return Planned::NotYet;
        }
        plan.lone_scripts += usize::from(is_lone);
        plan.script_bytes += held;
        plan.is_closed |= scripts::flushes(command) || plan.script_bytes > MOST_SCRIPT_BYTES;
        let action = self.add_script(&mut plan.batch, prepared, raw, is_lone);
        plan.push(command, action);
        Planned::Added
    }

    fn plan_blocking(
        &self,
        plan: &mut Plan<'_>,
        command: &'static Command,
        arguments: Args<'_>,
        raw: &[u8],
    ) {
        let is_alone = plan.is_empty() && raw.as_ptr_range().end == plan.input.as_ptr_range().end;
        // Messages and invalidations would wait behind the replies that come after it.
        let joins_batch = !is_alone
            && self.subscriber.count() == 0
            && self.tracking.is_none()
            && plan.batch.takes_key(command.flags, raw.len())
            && BlockingPop::parse(arguments)
                .is_ok_and(|pop| self.node.keys.may_pop_in_batch(self.db, &pop, &plan.batch));
        if joins_batch {
            plan.batch.add_key(command.flags, raw);
            plan.push(command, Action::Pop(plan.keep(raw)));
        } else {
            plan.push(command, Action::Block(plan.keep(raw)));
            plan.is_closed = true;
        }
    }

    /// Plans an error reply. As in Redis, a refusal dooms an open transaction, and ends it if the
    /// refused command is `EXEC`.
    #[cold]
    pub(super) fn refuse(
        &mut self,
        plan: &mut Plan<'_>,
        command: Option<&'static Command>,
        refusal: Failure,
    ) -> Planned {
        let text = refusal.into_text();
        if let Some(exec) = command.filter(|command| matches!(command.handler, Handler::Exec)) {
            self.transaction = None;
            let cause = text.strip_prefix(b"ERR ").unwrap_or(&text);
            plan.discard(
                exec,
                Some(&[transaction::ABORTED.as_bytes(), cause].concat()),
            );
        } else {
            self.transaction.iter_mut().for_each(|open| open.doom());
            let action = Action::Refuse(text);
            plan.steps.push(Step { command, action });
        }
        if let Some(tracking) = &mut self.tracking {
            tracking.note_refusal(self.transaction.is_some());
        }
        Planned::Added
    }

    /// Checks that this connection may send the command now.
    #[inline]
    fn admit(&mut self, command: &'static Command, arguments: Args<'_>) -> Outcome {
        self.last_command = command.name;
        command.check_arity(arguments.len())?;
        if !command.has(flags::NO_AUTH) {
            let user = self.user()?;
            permit(user, command)?;
            match command.handler {
                Handler::Publish { .. } => {
                    self.node
                        .broker
                        .limits()
                        .check_message(arguments[1], arguments[2])?;
                    access::publish(user, arguments[1])?;
                }
                Handler::Key => access::keys(user, command, arguments)?,
                // Each command of the script is checked as it runs. A tracking client hears of these.
                Handler::Script => {
                    (command.keys(arguments)).try_for_each(|key| access::read(user, key))?
                }
                _ if self.transaction.is_some() => {
                    pubsub::permit_queued(user, command.name, arguments)?
                }
                _ => {}
            }
        }
        if self.is_in_subscriber_mode() && !command.has(flags::WHILE_SUBSCRIBED) {
            return Err(Failure::new(format!(
                "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context",
                command.name
            )));
        }
        Ok(())
    }

    /// `MULTI`, `EXEC`, `DISCARD` and `WATCH`, whose errors doom no transaction.
    fn plan_control(
        &mut self,
        plan: &mut Plan<'_>,
        command: &'static Command,
        arguments: Args<'_>,
        raw: &[u8],
    ) -> Outcome<Planned> {
        let misplaced = |text: &str| Err(Failure::new(text));
        match (command.handler, self.transaction.take()) {
            (Handler::Multi, None) => {
                self.transaction = Some(Box::default());
                plan.push(command, Action::Status("OK"));
            }
            (Handler::Watch, None) if !plan.batch.takes_group(0, raw.len()) => {
                return Ok(Planned::NotYet);
            }
            (Handler::Watch, None) => {
                plan.watch_bytes += queueing::check_watch(self, &arguments[1..], plan.watch_bytes)?;
                plan.batch.add_watch(raw);
                plan.push(command, Action::Watch(plan.keep(raw)));
            }
            (Handler::Exec, None) => return misplaced("ERR EXEC without MULTI"),
            (_, None) => return misplaced("ERR DISCARD without MULTI"),
            (Handler::Discard, Some(_)) => plan.discard(command, None),
            (Handler::Exec, Some(open)) if open.is_doomed => {
                let error = b"EXECABORT Transaction discarded because of previous errors.";
                plan.discard(command, Some(error));
            }
            (Handler::Exec, Some(open)) if plan.batch.takes_group(open.flags, open.bytes()) => {
                self.plan_transaction(plan, command, &open);
            }
            (handler, open) => {
                self.transaction = open;
                return match handler {
                    Handler::Multi => misplaced("ERR MULTI calls can not be nested"),
                    Handler::Watch => misplaced("ERR WATCH inside MULTI is not allowed"),
                    _ => Ok(Planned::NotYet),
                };
            }
        }
        Ok(Planned::Added)
    }

    fn plan_transaction(&self, plan: &mut Plan<'_>, exec: &'static Command, queued: &Transaction) {
        let is_watching = self.watches.is_some() || plan.batch.has_watch();
        let commands = || queued.commands().map(|(row, raw)| (table::at(row), raw));
        let sets_flags = plan.batch.is_mixed()
            && queued.flags & flags::ADMIN != 0
            && commands()
                .any(|(command, raw)| settings::new_flags(self, command.name, raw).is_some());
        let mut prepared = self.prepare_queued_scripts(queued);
        let is_stored = is_watching
            || sets_flags
            || commands().any(|(command, _)| matches!(command.handler, Handler::Key))
            || prepared.iter().any(|it| scripts::store_flags(it) != 0);
        let steps = queued.len();
        plan.push(exec, Action::Exec { steps, is_stored });
        if is_stored {
            plan.batch.begin_transaction(is_watching);
        }
        for (command, raw) in commands() {
            if sets_flags && settings::uses_flags(command.name) {
                plan.batch
                    .add_notify_flags(settings::new_flags(self, command.name, raw));
                plan.push(command, Action::Config(plan.keep(raw)));
            } else if let Handler::Script = command.handler
                && let Some(script) = prepared.pop_front()
            {
                let action = self.add_script(&mut plan.batch, script, raw, false);
                plan.is_closed |=
                    scripts::flushes(command) || matches!(action, Action::Evaluated(_));
                plan.push(command, action);
            } else {
                plan.add(command, raw);
            }
        }
        if is_stored {
            plan.batch.end_transaction();
        }
        // Publishes that need no store must not pile up behind those that wait for it.
        plan.is_closed |= !plan.batch.takes_publish(0);
    }
}

/// The right that a command needs whatever its arguments are.
#[inline]
pub(super) fn permit(user: &User, command: &Command) -> Result<(), Denied> {
    match command.has(flags::ADMIN) {
        true => access::admin(user, command.name),
        false => Ok(()),
    }
}
