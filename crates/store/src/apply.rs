//! Applying one request to the keyspace.

use std::io;

use belfry_broker::Message;
use belfry_keyspace::{BlockingPop, Call, Cursor, Error, Keyspace, NotifyFlags, Watched, flags};

use crate::batch::Outcome;
use crate::events::EventPublisher;
use crate::request::Request;
use crate::scripts::{Committed, ScriptRunner};
use crate::steps::{Step, Steps};

/// A transaction or script that has begun may pass the keyspace's limit by this much rather than fail halfway.
pub(crate) const TRANSACTION_ALLOWANCE: u64 = 256 << 20;
/// Changes keep old values alive, and only the history bounds that, so they go there in good time.
const UNRECORDED_BYTES: usize = 1 << 20;

pub(crate) fn too_new() -> io::Error {
    io::Error::other("the log has a command from a newer belfry; upgrade this node")
}

pub(crate) fn apply_request(
    keyspace: &mut Keyspace,
    events: &mut EventPublisher,
    scripts: &mut ScriptRunner,
    request: &Request,
    time_ms: u64,
    outcome: &mut Outcome,
) -> io::Result<()> {
    if request.set_flags.is_some() || request.configured_flags.is_some() {
        scripts.end_run();
    }
    keyspace.offer_seed(request.seed);
    if let Some(flags) = request.configured_flags {
        keyspace.configure_notify_flags(NotifyFlags(flags));
    }
    if let Some(flags) = request.set_flags {
        keyspace.set_notify_flags(NotifyFlags(flags));
    }
    let mut call = request.call(time_ms);
    let mut watched: Vec<Watched> = request.watched.iter().map(Into::into).collect();
    let mut steps = Steps::new(&request.commands, request.is_transaction);
    // Where the reply to this command, or to its transaction, starts.
    let mut reply = Cursor::default();
    let mut earlier_revision = keyspace.revision();
    loop {
        steps.look_ahead(|keys| keyspace.warm(call.db, keys));
        if !steps.in_transaction {
            reply = outcome.answer.end();
            call.limits.keyspace_bytes = request.keyspace_bytes;
        }
        let Some(step) = steps.next(&outcome.answer) else {
            break;
        };
        match step {
            Step::Script(_) => {}
            Step::Key(command) if command.has(flags::BLOCKS) => {}
            _ => scripts.end_run(),
        }
        match step {
            Step::Key(command) => {
                earlier_revision = keyspace.revision();
                let visible = |key: &[u8]| outcome.visible.as_ref().is_none_or(|shows| shows(key));
                let (answer, effects) = (&mut outcome.answer, &mut events.effects);
                keyspace.apply(call, command, &steps.args, &visible, answer, effects);
                scripts.continue_run(call, &steps.args, keyspace);
                steps.must_pause |= command.has(flags::BLOCKS)
                    && !steps.in_transaction
                    && outcome.is_null_at(reply)
                    && BlockingPop::parse(&steps.args).is_ok();
            }
            Step::Publish(message) => {
                let receivers = publish(events, request, message, outcome, reply);
                outcome.answer.integer(receivers as i64);
            }
            Step::Script(command) => {
                let terms = request.script_terms.as_ref().ok_or_else(too_new)?;
                outcome.pressure.merge(events.notify());
                let effects = &mut events.effects;
                let ran = scripts.apply(command, &steps.args, terms, call, keyspace, effects)?;
                if let Some(committed) = ran {
                    finish_script(events, request, committed, outcome, reply);
                }
            }
            Step::Multi => {
                let grows = |step| matches!(step, Step::Key(command) if command.has(flags::GROWS));
                let watched = std::mem::take(&mut watched);
                if keyspace.is_full(call.limits) && steps.clone().of_transaction().any(grows) {
                    outcome.answer.error(Error::OutOfMemory);
                    steps.of_transaction().for_each(drop);
                } else if !watched.is_empty()
                    && !keyspace.unchanged(&watched, call, &mut events.effects)
                {
                    outcome.answer.null();
                    steps.of_transaction().for_each(drop);
                } else {
                    outcome.answer.ok();
                    call.limits.keyspace_bytes =
                        request.keyspace_bytes.saturating_add(TRANSACTION_ALLOWANCE);
                }
            }
            Step::IfChanged if keyspace.revision() == earlier_revision => {
                steps.of_transaction().for_each(drop);
            }
            Step::Exec | Step::IfChanged => {}
            Step::Select(db) => {
                call = Call {
                    db: db.unwrap_or(call.db),
                    ..call
                }
            }
            Step::Watch => {
                watched.extend(outcome.watch(&keyspace.view(), call.db, &steps.args[1..]))
            }
            Step::Unwatch => watched.clear(),
            Step::NotifyFlags(flags) => {
                flags
                    .into_iter()
                    .for_each(|flags| keyspace.set_notify_flags(flags));
                outcome.answer.integer(keyspace.notify_flags().0.into());
            }
            Step::Unknown => return Err(too_new()),
        }
        // Otherwise the notifications go out together, at the end.
        if outcome.outbox.is_some() && !events.effects.notifications.is_empty() {
            let pressure = behind_reply(outcome, reply, || events.notify());
            outcome.pressure.merge(pressure);
        }
        if events.effects.changes.size() > UNRECORDED_BYTES {
            scripts.end_run();
            events.record();
        }
    }
    if !events.effects.garbage.is_empty() {
        scripts.end_run();
    }
    (outcome.unrun, outcome.db) = (steps.left(), call.db);
    Ok(())
}

/// Returns its number of receivers here.
fn publish(
    events: &mut EventPublisher,
    request: &Request,
    message: Message<'_>,
    outcome: &mut Outcome,
    reply: Cursor,
) -> u64 {
    let publish = || events.publish(&request.publish_token, message);
    let (receivers, pressure) = behind_reply(outcome, reply, publish);
    outcome.pressure.merge(pressure);
    outcome.published.0 += 1;
    outcome.published.1 += message.payload.len() as u64;
    receivers
}

/// Sends a script's publishes, each after the key events of the commands before it.
fn finish_script(
    events: &mut EventPublisher,
    request: &Request,
    script: Committed,
    outcome: &mut Outcome,
    reply: Cursor,
) {
    if !script.publishes.is_empty() {
        let last = std::mem::take(&mut events.effects.notifications);
        for (earlier, kept) in script.publishes {
            events.effects.notifications = earlier;
            publish(events, request, kept.message(), outcome, reply);
        }
        events.effects.notifications = last;
    }
    outcome.script(script.result, script.has_written);
}

/// Runs `send`, such that what it sends to the client follows the reply that starts at `reply`.
fn behind_reply<T>(outcome: &mut Outcome, reply: Cursor, send: impl FnOnce() -> T) -> T {
    let has_place = outcome.places.last() == Some(&reply);
    let Some(outbox) = outcome.outbox.as_ref().filter(|_| !has_place) else {
        return send();
    };
    outbox.keep_place();
    let sent = send();
    if !outbox.release_unused_place() {
        outcome.places.push(reply);
    }
    sent
}
