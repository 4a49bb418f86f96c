//! Planning `EVAL` and `SCRIPT`, and writing their replies.

use std::collections::VecDeque;

use belfry_broker::run_long;
use belfry_keyspace::{Answer, Args, Error, flags};
use belfry_net::LogLimit;
use belfry_resp::{Replies, split_command};
use belfry_script::Value;
use belfry_store::{Batch, Note, Prepared, Publish, ScriptResult};

use super::error::{Failure, Outcome};
use super::plan::Action;
use super::session::Session;
use super::table::{self, Command, Handler};
use super::transaction::Transaction;
use crate::access;

/// Trying more of a transaction's scripts than this takes milliseconds.
const MANY_SCRIPTS: usize = 16;

static LOG_LIMIT: LogLimit = LogLimit::new(100);

/// A script that has run on this node alone.
pub(super) struct Evaluated {
    pub result: ScriptResult,
    pub publishes: Vec<Publish>,
    /// Theirs in the batch. There are none in a plan of such scripts alone.
    pub offsets: Vec<usize>,
    /// The batch tells the cluster of the script, and has a reply to that.
    pub is_announced: bool,
}

/// The flags that it adds to a batch. With none, it needs no store.
pub(super) fn store_flags(prepared: &Prepared) -> flags::Flags {
    match prepared {
        Prepared::Stored { flags, .. } => *flags,
        Prepared::Done { announcement, .. } => announcement.as_ref().map_or(0, |_| flags::WRITES),
    }
}

/// The memory that it takes until its plan has run.
pub(super) fn held_bytes(prepared: &Prepared) -> usize {
    match prepared {
        Prepared::Stored { preamble, .. } => preamble.len(),
        Prepared::Done {
            result, publishes, ..
        } => {
            let size = |publish: &Publish| publish.channel.len() + publish.payload.len();
            result.reply.size() + publishes.iter().map(size).sum::<usize>()
        }
    }
}

pub(super) fn flushes(command: &Command) -> bool {
    command.name == "script|flush"
}

/// A running script cannot be seen from a connection: it ends by itself, within its limits.
pub(super) fn kill(_: &mut Session, _: Args<'_>) -> Outcome {
    Err(Failure::new(
        "NOTBUSY No script can be killed: each ends by itself, within max-script-instructions.",
    ))
}

impl Session {
    pub(super) fn prepare_script(&self, arguments: Args<'_>, is_after_flush: bool) -> Prepared {
        let node = &self.node;
        match self.user() {
            Ok(user) => {
                (node.keys).prepare_script(arguments, self.db, user, &node.broker, is_after_flush)
            }
            Err(error) => ScriptResult::error(error.to_string()).into(),
        }
    }

    /// One for each of the transaction's commands whose handler is [`Handler::Script`].
    pub(super) fn prepare_queued_scripts(&self, queued: &Transaction) -> VecDeque<Prepared> {
        let commands = queued.commands().map(|(row, raw)| (table::at(row), raw));
        let scripts = commands.filter(|(command, _)| matches!(command.handler, Handler::Script));
        let (scripts, mut arguments) = (Vec::from_iter(scripts), Vec::new());
        let (mut is_after_flush, mut held) = (false, 0);
        let prepare = |&(command, raw): &(&'static Command, _)| {
            if held > Answer::MAX {
                return Error::Refused("not run: the transaction's reply is too large").into();
            }
            split_command(raw, &mut arguments);
            let prepared = self.prepare_script(&arguments, is_after_flush);
            is_after_flush |= flushes(command);
            held += held_bytes(&prepared);
            prepared
        };
        run_long(scripts.len() > MANY_SCRIPTS, || {
            scripts.iter().map(prepare).collect()
        })
    }

    /// Adds to `batch` what a prepared command, whose array form is `raw`, needs of it.
    pub(super) fn add_script(
        &self,
        batch: &mut Batch<'_>,
        prepared: Prepared,
        raw: &[u8],
        is_lone: bool,
    ) -> Action<'static> {
        let user = match self.user() {
            Ok(user) => user,
            Err(error) => return Action::Refuse(error.to_string().into()),
        };
        let flags = store_flags(&prepared);
        match prepared {
            Prepared::Stored { preamble, .. } => {
                batch.add_script(flags, &[&preamble, raw], user);
                Action::Script
            }
            Prepared::Done {
                result,
                publishes,
                announcement,
            } => {
                if let Some(announcement) = &announcement {
                    batch.add_script(flags, &[announcement], user);
                }
                let offsets = publishes.iter().filter(|_| !is_lone);
                Action::Evaluated(Box::new(Evaluated {
                    offsets: offsets.map(|it| batch.add_publish(&it.command())).collect(),
                    result,
                    publishes,
                    is_announced: announcement.is_some(),
                }))
            }
        }
    }

    /// Logs a script's notes, and writes its reply.
    pub(super) fn reply_to_script(&mut self, result: &ScriptResult) -> Outcome {
        for note in &result.notes {
            match note {
                Note::Denied(right, name) => access::report(self.user()?, right, name),
                Note::Log(level, message) if let Some(unlogged) = LOG_LIMIT.admit() => {
                    let text = message.escape_ascii();
                    match level {
                        0 | 1 => tracing::debug!(%text, unlogged, "a script says"),
                        2 => tracing::info!(%text, unlogged, "a script says"),
                        _ => tracing::warn!(%text, unlogged, "a script says"),
                    }
                }
                Note::Log(..) => {}
            }
        }
        match &result.reply {
            Value::Error(text) => return Err(Failure::new(&text[..])),
            reply => render(reply, &mut self.replies),
        }
        Ok(())
    }
}

fn render(value: &Value, out: &mut Replies) {
    match value {
        Value::Null => out.null(),
        Value::Integer(number) => out.integer(*number),
        Value::Data(data) => out.bulk(data),
        Value::Status(text) => out.simple(text),
        Value::Error(text) => out.error(text),
        Value::Bool(truth) => out.boolean(*truth),
        Value::Double(number) => out.double(*number),
        Value::BigNumber(digits) => out.big_number(digits),
        Value::Verbatim(format, text) => out.formatted(*format, text),
        Value::Array(elements) => out.array(elements.len()),
        Value::Set(members) => out.set(members.len()),
        Value::Map(pairs) => out.map(pairs.len() / 2),
    }
    if let Value::Array(inner) | Value::Set(inner) | Value::Map(inner) = value {
        inner.iter().for_each(|value| render(value, out));
    }
}
